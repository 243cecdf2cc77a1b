"""A model in llama-cpp-python's llama.cpp, in a process of its own, with or without the plug-in."""

import ctypes
import os
import pickle
import subprocess
import sys
import time
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

PROMPT = 512


class Engine:
    """llama.cpp's defaults hold, but for the threads and the length of the context."""

    def __init__(self, path: str, repack: bool) -> None:
        llama_cpp.llama_backend_init()
        loading = llama_cpp.llama_model_default_params()
        loading.use_extra_bufts = repack
        model = llama_cpp.llama_model_load_from_file(os.fsencode(path), loading)
        if not model:
            raise ValueError(f"llama.cpp cannot load {path}")
        running = llama_cpp.llama_context_default_params()
        running.n_ctx = PROMPT
        running.n_threads = running.n_threads_batch = len(os.sched_getaffinity(0))
        self.context = llama_cpp.llama_init_from_model(model, running)
        self.vocabulary = llama_cpp.llama_model_get_vocab(model)
        self.words = llama_cpp.llama_vocab_n_tokens(self.vocabulary)
        self.batch = llama_cpp.llama_batch_init(PROMPT, 0, 1)

    def decode(self, tokens: list[int], position: int, outputs: int) -> None:
        if position == 0:
            llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)
        batch = self.batch
        batch.n_tokens = len(tokens)
        for i, token in enumerate(tokens):
            batch.token[i], batch.pos[i] = token, position + i
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, 0
            batch.logits[i] = i >= len(tokens) - outputs
        if llama_cpp.llama_decode(self.context, batch) != 0:
            raise RuntimeError("llama_decode failed")

    def speed(self, count: int, step: int, seed: int) -> float:
        """Random tokens a second, from an empty context, as llama-bench has it."""
        tokens = np.random.default_rng(seed).integers(self.words, size=count).tolist()
        started = time.perf_counter()
        for position in range(0, count, step):
            self.decode(tokens[position : position + step], position, outputs=1)
        return count / (time.perf_counter() - started)

    def tokenize(self, text: bytes) -> list[int]:
        tokens = (ctypes.c_int32 * (len(text) + 1))()
        count = llama_cpp.llama_tokenize(
            self.vocabulary, text, len(text), tokens, len(tokens), False, False
        )
        return list(tokens[:count])

    def logits(self, tokens: list[int]) -> NDArray[np.float32]:
        self.decode(tokens, 0, outputs=len(tokens))
        pointer = llama_cpp.llama_get_logits(self.context)
        return np.ctypeslib.as_array(pointer, (len(tokens), self.words)).astype(np.float32)


class Remote:
    """Calls an Engine's methods by name. It sleeps between calls."""

    def __init__(self, path: str, *, ours: bool, repack: bool = True) -> None:
        launcher = ["moeops-llama"] if ours else []
        self.process = subprocess.Popen(
            [*launcher, sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self(path, repack)

    def __call__(self, *request: object) -> Any:
        assert self.process.stdin and self.process.stdout
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def close(self) -> None:
        self.process.communicate()


def serve() -> None:
    quiet = llama_cpp.llama_log_callback(lambda *_: None)
    llama_cpp.llama_log_set(quiet, None)
    engine = Engine(*pickle.load(sys.stdin.buffer))
    answer = None
    while True:
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        try:
            method, *arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        answer = getattr(engine, method)(*arguments)


if __name__ == "__main__":
    serve()

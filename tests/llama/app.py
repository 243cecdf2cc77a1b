"""app.py MODEL MODEL: runs several models at once in llama-cpp-python, and writes their logits."""

import sys
from concurrent.futures import ThreadPoolExecutor

from llama_cpp import Llama


def load(path, **options):
    return Llama(path, n_ctx=64, logits_all=True, verbose=False, n_threads=2, **options)


def logits(llama):
    llama.reset()
    llama.eval(list(range(3, 43)))
    for token in range(50, 58):
        llama.eval([token])
    return llama.scores[:48].tobytes()


first, second = sys.argv[1:]
llamas = [load(first), load(second), load(first, use_mmap=False)]
alone = [logits(llama) for llama in llamas]
assert alone[0] == alone[2]
with ThreadPoolExecutor(4) as pool:
    for _ in range(3):
        visitor = pool.submit(lambda: logits(load(second)))
        assert list(pool.map(logits, llamas)) == alone
        assert visitor.result() == alone[1]
sys.stdout.buffer.write(alone[0] + alone[1])

"""Measures a model's memory and speed with moeops, beside stock transformers. Needs Linux."""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import moeops.transformers
import torch
from measure_common import (
    experts_of,
    load_model,
    load_tokenizer,
    make_parser,
    positive,
    print_heading,
    print_row,
    read_tokens,
    run,
)
from tqdm.auto import tqdm  # type: ignore[import-untyped]

# The third one for CPUs, batched_mm, copies an expert for each token that uses it, and never wins.
STOCK = ("eager", "grouped_mm")
DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}


class Times(NamedTuple):
    """In seconds a token."""

    prefill: float
    decode: float
    prefill_experts: float
    decode_experts: float


class Contender:
    """A model, and a stopwatch that runs while its experts do."""

    def __init__(self, dtype: str, experts: str, model: Any) -> None:
        self.dtype, self.experts, self.model = dtype, experts, model
        self.rounds: list[Times] = []
        self.in_experts = 0.0

    def run(self, ids: torch.Tensor, prompt: int) -> Times:
        """Decodes the text's own tokens, so that all contenders do the same work."""
        self.model.set_experts_implementation(self.experts if self.experts in STOCK else "moeops")
        modules = experts_of(self.model)
        hooks = [module.register_forward_pre_hook(self._start) for module in modules]
        hooks += [module.register_forward_hook(self._stop) for module in modules]
        cache = None
        steps = []
        for step in torch.split(ids, [prompt] + [1] * (ids.shape[1] - prompt), dim=1):
            self.in_experts = 0
            start = time.perf_counter()
            output = self.model(step, cache=cache, use_cache=True, logits_to_keep=1)
            steps.append((time.perf_counter() - start, self.in_experts))
            cache = output.cache
        for hook in hooks:
            hook.remove()
        prefill, prefill_experts = (seconds / prompt for seconds in steps[0])
        decode, decode_experts = map(statistics.median, zip(*steps[1:], strict=True))
        return Times(prefill, decode, prefill_experts, decode_experts)

    def medians(self) -> Times:
        return Times(*map(statistics.median, zip(*self.rounds, strict=True)))

    def _start(self, *_: object) -> None:
        self.in_experts -= time.perf_counter()

    def _stop(self, *_: object) -> None:
        self.in_experts += time.perf_counter()


def resident_bytes(model: torch.nn.Module) -> int:
    for parameter in model.parameters():
        parameter.detach().max()  # a mapped page counts only once it has been read
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def quantize_to_file(name: str, format: str, path: Path) -> tuple[int, int, int, float]:
    """Returns the experts' bytes before, the resident bytes before and after, and the seconds."""
    model = load_model(name, "moeops")
    size = sum(p.nbytes for module in experts_of(model) for p in module.parameters())
    importance = None
    if format == "wint2":  # Without any it would calibrate, for minutes.
        importance = moeops.transformers.gather_importance(model, load_tokenizer(name), "A word")
    before = resident_bytes(model)
    start = time.perf_counter()
    moeops.transformers.quantize_experts(model, format, importance=importance)
    seconds = time.perf_counter() - start
    after = resident_bytes(model)
    moeops.transformers.save_experts(model, path)
    return size, before, after, seconds


def report_memory(name: str, files: dict[str, Path]) -> None:
    """Each format gets a new process, whose memory holds nothing else."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        results = {f: pool.submit(quantize_to_file, name, f, files[f]).result() for f in files}
    print_heading(["format", "experts, MB", "process, MB", "seconds to quantize"])
    for format, (size, before, after, seconds) in results.items():
        print_row(
            format,
            f"{size / 1e6:.0f} to {files[format].stat().st_size / 1e6:.0f}",
            f"{before / 1e6:.0f} to {after / 1e6:.0f}",
            f"{seconds:.1f}",
        )


def make_contenders(args: argparse.Namespace, files: dict[str, Path]) -> list[Contender]:
    contenders = []
    for dtype in args.dtypes:
        dense = load_model(args.model, "eager", DTYPES[dtype])
        contenders += [Contender(dtype, implementation, dense) for implementation in STOCK]
        for format in args.formats:
            model = dense
            if format in files:
                model = load_model(args.model, "moeops")
                moeops.transformers.load_experts(model, files[format], pack=True)
                if model.dtype != DTYPES[dtype]:
                    model.to(DTYPES[dtype])
            contenders.append(Contender(dtype, format, model))
    return contenders


def report_speed(contenders: list[Contender]) -> None:
    """A speedup is over the fastest stock row of the same dtype, and then of any dtype."""
    stock = [contender for contender in contenders if contender.experts in STOCK]
    phases = ("prefill", "decode")
    columns = ["dtype", "experts", *[f"{phase}, tokens/s" for phase in phases]]
    for phase in phases:
        columns += [f"experts in {phase}, ms a token", "speedup (any dtype)"]
    print_heading(columns)
    for contender in contenders:
        times = contender.medians()
        kind = "stock" if contender in stock else "moeops"
        cells = [f"{1 / times.prefill:.1f}", f"{1 / times.decode:.1f}"]
        for phase in phases:
            own = getattr(times, f"{phase}_experts")
            ratios = [(s.dtype, getattr(s.medians(), f"{phase}_experts") / own) for s in stock]
            alike = min(ratio for dtype, ratio in ratios if dtype == contender.dtype)
            cells += [f"{own * 1e3:.2f}", f"{alike:.1f} ({min(r for _, r in ratios):.1f})"]
        print_row(contender.dtype, f"{kind} {contender.experts}", *cells)


def main() -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--dtypes", nargs="+", choices=DTYPES, default=list(DTYPES), help="of the model")
    add("--prompt", type=positive, default=128, help="tokens to prefill")
    add("--decode", type=positive, default=12, help="tokens to decode")
    add("--rounds", type=positive, default=3, help="turns that each contender takes")
    args = parser.parse_args()
    ids = read_tokens(args.model, args.text, args.prompt + args.decode)

    with tempfile.TemporaryDirectory() as folder:
        files = {format: Path(folder, format) for format in args.formats if format != "dense"}
        if files:
            report_memory(args.model, files)
        contenders = make_contenders(args, files)
        for contender in tqdm(contenders, "Warming up"):
            contender.run(ids[:, :9], min(8, ids.shape[1] - 1))
        for contender in tqdm(contenders * args.rounds, "Timing"):
            contender.rounds.append(contender.run(ids, args.prompt))
    report_speed(contenders)


if __name__ == "__main__":
    run(main)

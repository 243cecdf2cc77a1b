"""Runs one layer's experts from a GGUF file, in its own types, and prints their error and speed."""

import argparse
import dataclasses
import math
import statistics
import time
from pathlib import Path
from typing import Any

import moeops
import numpy as np
from gguf_experts import Layer, find_layer
from gguf_files import Model, ModelError, read_model
from numpy.typing import NDArray

# Of the relative L2 error: see "Precision" in docs/ops.md.
BOUNDS = {"exact": 1e-5, "fast": 2e-2}
CHECKED_TOKENS = 16
TIMED_TOKENS = (1, 32, 512)
LEAST_CALLS, LEAST_SECONDS = 3, 0.2


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="examples/run.sh", description=__doc__)
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE.gguf", help="a model, or any of its parts")
    add("--layer", type=int, metavar="N", help="default: the first layer with experts")
    add("--top-k", type=int, metavar="K", help="experts per token; default: the file's")
    return parser.parse_intermixed_args()


def show(label: str, text: str) -> None:
    print(f"{label:<14}{text}", flush=True)


def rms(values: NDArray[Any]) -> float:
    return math.sqrt(np.square(values, dtype=np.float64).mean())


class Tokens:
    """Gaussian tokens, routed at random.

    They are scaled to give the first projection unit variance, as the bounds suppose.
    """

    def __init__(self, layer: Layer, top_k: int) -> None:
        first = dataclasses.replace(next(iter(layer.weights.values())), bias=None)
        self.experts, _, self.hidden = first.shape
        self.top_k = top_k
        self.random = np.random.default_rng(0)
        self.scale = 1.0
        x, expert_ids, _ = self.draw(CHECKED_TOKENS)
        gain = rms(moeops.project(first, x, expert_ids, precision="exact"))
        if 0 < gain < math.inf:
            self.scale = 1 / gain

    def draw(self, count: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """x, expert_ids and weights."""
        x = self.random.standard_normal((count, self.hidden), np.float32) * self.scale
        logits = self.random.standard_normal((count, self.experts), np.float32)
        return x, *moeops.route(logits, self.top_k, normalize=True)


def choose_top_k(layer: Layer, experts: int, given: int | None) -> int:
    if given is None and not isinstance(layer.top_k, int):
        raise ModelError(f"the file gives no {layer.architecture}.expert_used_count; use --top-k")
    top_k: int = layer.top_k if given is None else given
    if not 1 <= top_k <= experts:
        source = "the file's expert_used_count" if given is None else "--top-k"
        raise ModelError(f"{source} is {top_k}, but must be from 1 to the {experts} experts")
    return top_k


def describe(model: Model, layer: Layer, top_k: int) -> None:
    experts, hidden, width = layer.weights["down"].shape
    sizes = f"hidden size {hidden}, width {width}, top {top_k}"
    show(f"layer {layer.index}", f"{experts} experts ({layer.architecture}), {sizes}")
    for name, type in layer.types.items():
        show("tensor", f"{name:<31} {type:<8} {list(model.tensors[name].shape)}")
    size = sum(weight.data.nbytes for weight in layer.weights.values())
    count = sum(math.prod(weight.shape) for weight in layer.weights.values())
    show("size", f"{size / 1e6:.2f} MB, {8 * size / count:.2f} bits a weight")
    settings = (f"{k} {v}" if k != "activation" else v for k, v in layer.settings.items())
    show("activation", ", ".join(settings))
    for name in layer.left_out:
        show("left out", name)
    show("backend", f"{moeops.get_backend()}, threads {moeops.get_num_threads()}")


def check(layouts: dict[str, moeops.Experts], tokens: Tokens) -> list[str]:
    """Prints the errors, and returns the names of those that are beyond their bounds."""
    batch = tokens.draw(CHECKED_TOKENS)
    backend = moeops.get_backend()
    moeops.set_backend("reference")
    wanted = moeops.layer(layouts["in place"], *batch, precision="exact")
    moeops.set_backend(backend)
    if not np.isfinite(wanted).all():
        raise ModelError("the reference backend gives NaN or infinity, so the weights are damaged")

    show("checking", f"{CHECKED_TOKENS} random tokens against the reference backend, relative L2")
    failures = []
    for precision, bound in BOUNDS.items():
        errors = {}
        for name, experts in layouts.items():
            out = moeops.layer(experts, *batch, precision=precision)
            errors[name] = rms(out - wanted) / (rms(wanted) or 1)
        figures = ", ".join(f"{error:.1e} {name}" for name, error in errors.items())
        show(f"error, {precision}", f"{figures}; the bound is {bound:.0e}")
        failures += [f"{precision} {name}" for name, e in errors.items() if not e <= bound]
    return failures


def milliseconds(experts: moeops.Experts, tokens: Tokens, count: int) -> float:
    """The median of several calls, each routed afresh."""
    seconds: list[float] = []
    deadline = time.perf_counter() + LEAST_SECONDS
    while len(seconds) < LEAST_CALLS or time.perf_counter() < deadline:
        batch = tokens.draw(count)
        start = time.perf_counter()
        moeops.layer(experts, *batch)
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds)


def run(arguments: argparse.Namespace) -> None:
    model = read_model(arguments.files)
    layer = find_layer(model, arguments.layer)
    in_place = layer.experts(pack=False)
    top_k = choose_top_k(layer, in_place.num_experts, arguments.top_k)
    describe(model, layer, top_k)

    layouts = {"in place": in_place, "packed": layer.experts(pack=True)}
    tokens = Tokens(layer, top_k)
    if failures := check(layouts, tokens):
        raise SystemExit(f"error: beyond the bound: {', '.join(failures)}")
    for count in TIMED_TOKENS:
        times = (f"{milliseconds(e, tokens, count):.3f} ms {name}" for name, e in layouts.items())
        show(f"speed T = {count}", ", ".join(times))


def main() -> None:
    try:
        run(parse_arguments())
    except (ModelError, moeops.MoeError, UnicodeDecodeError) as error:
        raise SystemExit(f"error: {error}") from error


if __name__ == "__main__":
    main()

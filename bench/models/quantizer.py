"""Compares the WINT2 quantizer with ggml's IQ2_XXS, of the same size: error and speed.

Both run on one thread, in turns. Needs the packages moeops, gguf, safetensors and torch.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import gguf
import moeops
import numpy as np
from ggml_quantizer import Floats, Ggml
from safetensors import safe_open


def gaussian_matrices() -> Iterator[Floats]:
    rng = np.random.default_rng(0)
    for _ in range(8):
        yield rng.standard_normal((768, 2048), np.float32)


def model_matrices(path: str, part: str) -> Iterator[Floats]:
    """A different expert from each [E, N, K] tensor that has `part` in its name."""
    with safe_open(path, "pt") as file:
        names = [name for name in sorted(file.keys()) if part in name]
        for i, name in enumerate(names):
            experts = file.get_tensor(name)
            if experts.ndim == 3:
                yield experts[i % len(experts)].float().numpy()


def timed(quantize: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return quantize(*arguments, **options), time.perf_counter() - start


def compare(ggml: Ggml, matrix: Floats) -> tuple[float, ...]:
    """Squared error over variance, and millions of weights a second: ours, then theirs."""
    importance = np.ones(matrix.shape[1], np.float32)
    weight, our_time = timed(moeops.quantize, matrix, "wint2", importance=importance)
    blocks, their_time = timed(ggml.quantize, matrix, importance)
    decoded = moeops.dequantize(weight), gguf.dequantize(blocks, ggml.type)
    errors = [float(np.mean((each - matrix) ** 2) / matrix.var()) for each in decoded]
    return *errors, matrix.size / our_time / 1e6, matrix.size / their_time / 1e6


def report(ggml: Ggml, name: str, matrices: Iterator[Floats]) -> None:
    rows = [compare(ggml, matrix) for matrix in matrices]
    if not rows:
        raise SystemExit(f'no tensor of three axes has "{name}" in its name')
    ours, theirs, our_rate, their_rate = map(statistics.median, zip(*rows, strict=True))
    print(
        f"{name}: error {ours:.4f} against {theirs:.4f}, "
        f"lower on {sum(row[0] < row[1] for row in rows)} of {len(rows)} matrices; "
        f"{our_rate:.1f} against {their_rate:.2f} million weights a second, "
        f"{statistics.median(row[2] / row[3] for row in rows):.1f}x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ggml", help="the path of libggml-base.so, from a native build")
    parser.add_argument("checkpoint", nargs="?", help="a safetensors file with stacked experts")
    parser.add_argument(
        "--tensors",
        nargs="+",
        default=["input_linear", "output_linear"],
        help="parts of the names of the experts' tensors (default: Granite's)",
    )
    arguments = parser.parse_args()
    ggml = Ggml(arguments.ggml, "iq2_xxs")
    moeops.set_num_threads(1)
    report(ggml, "Gaussian", gaussian_matrices())
    for part in arguments.tensors if arguments.checkpoint else ():
        report(ggml, part, model_matrices(arguments.checkpoint, part))


if __name__ == "__main__":
    main()

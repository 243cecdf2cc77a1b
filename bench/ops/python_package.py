"""Times the Python package's cost per call, and what it costs to take turns with PyTorch."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import moeops
import torch

ROUNDS = 15
ROUND_SECONDS = 0.1

Work = Callable[[], object]


def microseconds(*works: Work) -> list[float]:
    """The median time of each. They take turns, so that a busy spell weighs on all alike."""
    rounds: list[list[float]] = [[] for _ in works]
    for _ in range(ROUNDS):
        for work, times in zip(works, rounds, strict=True):
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
                work()
                calls += 1
            times.append(elapsed / calls * 1e6)
    return [statistics.median(times) for times in rounds]


def make_layer(tokens: int, hidden: int, width: int, convert: Callable[[Any], Any]) -> Work:
    gate_up, down = torch.randn(4, 2 * width, hidden), torch.randn(4, hidden, width)
    experts = moeops.Experts(moeops.Bank(gate_up=convert(gate_up), down=convert(down)))
    ids, weights = moeops.route(torch.randn(tokens, 4), 2)
    inputs = map(convert, (torch.randn(tokens, hidden), ids, weights))
    return functools.partial(moeops.layer, experts, *inputs)


def report_overhead() -> None:
    """With no tokens, C only checks the arguments."""
    on_torch, on_numpy = microseconds(
        make_layer(0, 64, 64, torch.as_tensor), make_layer(0, 64, 64, torch.Tensor.numpy)
    )
    print(f"An empty layer call: {on_torch:.1f} us on tensors, {on_numpy:.1f} us on NumPy arrays")


def make_banks(banks: int, convert: Callable[[Any], Any]) -> Work:
    """One token goes to 8 of 384 experts, which are so small that C takes next to no time."""
    shapes = (384 // banks, 32, 16), (384 // banks, 16, 16)
    pairs = ([convert(torch.randn(shape)) for shape in shapes] for _ in range(banks))
    experts = moeops.Experts(moeops.Bank(gate_up, down=down) for gate_up, down in pairs)
    inputs = map(convert, (torch.randn(1, 16), torch.arange(0, 384, 48)[None], torch.rand(1, 8)))
    return functools.partial(moeops.layer, experts, *inputs)


def report_banks() -> None:
    counts, libraries = (1, 8, 48, 384), (torch.as_tensor, torch.Tensor.numpy)
    times = microseconds(*(make_banks(n, convert) for n in counts for convert in libraries))
    for banks, on_torch, on_numpy in zip(counts, times[::2], times[1::2], strict=True):
        print(f"{banks:3} banks: {on_torch:.1f} us on tensors, {on_numpy:.1f} us on NumPy arrays")


def report_turns(tokens: int) -> None:
    """The weights of both fit in the cache together, so that the threads alone could interfere."""
    ours = make_layer(tokens, 512, 256, torch.as_tensor)
    theirs = functools.partial(torch.mm, torch.randn(tokens, 512), torch.randn(512, 1024))
    layer, matmul, both = microseconds(ours, theirs, lambda: (ours(), theirs()))
    print(
        f"{tokens:3} tokens: layer {layer:.0f} us, torch.mm {matmul:.0f} us, "
        f"in turns {both:.0f} us, which is {both / (layer + matmul):.2f} times their sum"
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    print(f"{moeops.get_backend()}, {moeops.get_num_threads()} threads, torch {torch.__version__}")
    report_overhead()
    report_banks()
    for batch in (1, 16, 128):
        report_turns(batch)

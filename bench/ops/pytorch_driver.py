"""The child process of `moeops-bench --ops --pytorch`. It answers each line with one line.

A JSON object loads a workload, and is answered with the name of its fastest formulation. An empty
line asks for one turn of that formulation, and is answered with the milliseconds per call.
"""

import json
import math
import mmap
import sys
import time
from typing import TypedDict

import pytorch_ops
import torch
from pytorch_ops import Way
from torch import Tensor

DTYPES = {
    "F32": torch.float32,
    "BF16": torch.bfloat16,
    "I32": torch.int32,
    "I64": torch.int64,
    "BOOL": torch.bool,
}
SELECTION_TURNS = 3

Placement = tuple[str, int, list[int]]  # dtype, offset in the file, shape


class Workload(TypedDict):
    name: str
    threads: int
    turn_ms: float
    tolerance: float
    stray_rows: float
    file: int  # an inherited descriptor
    operands: list[Placement]  # the inputs, then the outputs before any call
    results: list[Placement]  # the outputs as libmoeops leaves them


def mapped(memory: mmap.mmap, placement: Placement) -> Tensor:
    dtype, offset, shape = placement
    flat = torch.frombuffer(memory, dtype=DTYPES[dtype], count=math.prod(shape), offset=offset)
    return flat.view(shape)


def agrees(found: Tensor, expected: Tensor, workload: Workload) -> bool:
    found = found.reshape(expected.shape)
    if workload["tolerance"] == 0:
        return bool(torch.equal(found.to(expected.dtype), expected))
    error = (found.float() - expected.float()).norm(dim=-1)
    right = error <= workload["tolerance"] * expected.float().norm(dim=-1)
    return bool((~right).float().mean() <= workload["stray_rows"])


def turn(way: Way, least_ms: float) -> float:
    """Milliseconds per call, by the same method as on the C side."""
    way()
    calls, batch, elapsed = 0, 1, 0.0
    start = time.perf_counter()
    while elapsed < least_ms:
        for _ in range(batch):
            way()
        calls += batch
        batch *= 2
        elapsed = (time.perf_counter() - start) * 1e3
    return elapsed / calls


def fastest_way(workload: Workload) -> Way:
    """Checks every formulation against libmoeops, then races them."""
    torch.set_num_threads(workload["threads"])
    memory = mmap.mmap(workload["file"], 0)
    originals = [mapped(memory, placement) for placement in workload["operands"]]
    results = [mapped(memory, placement) for placement in workload["results"]]
    # In ordinary memory, like the C side's.
    operands = [original.clone() for original in originals]
    ways: list[Way] = getattr(pytorch_ops, workload["name"])(*operands)
    for way in ways:
        for operand, original in zip(operands, originals, strict=True):
            operand.copy_(original)
        if not all(agrees(*pair, workload) for pair in zip(way(), results, strict=True)):
            sys.exit(f"{workload['name']}: PyTorch's {way.__name__} differs from libmoeops")
    times = [[turn(way, workload["turn_ms"]) for way in ways] for _ in range(SELECTION_TURNS)]
    best = [min(column) for column in zip(*times, strict=True)]
    return ways[best.index(min(best))]


def serve() -> None:
    for line in sys.stdin:
        if line.strip():
            workload: Workload = json.loads(line)
            way = fastest_way(workload)
            print(way.__name__, flush=True)
        else:
            print(turn(way, workload["turn_ms"]), flush=True)


if __name__ == "__main__":
    with torch.inference_mode():
        serve()

"""Times whole models against the depth of their context: in llama.cpp, with and without
moeops-llama, and in ik_llama.cpp. The three take turns.

It takes the build folders of the two projects, and runs their own benchmarks.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

PROMPT, DECODED = 512, 64
OURS, IK, STOCK = "moeops-llama", "ik_llama.cpp", "llama.cpp"
COLOURS = {OURS: "#d1495b", IK: "#00798c", STOCK: "#8d96a3"}
WORKLOADS = "prompt", "decoding"

Sample = tuple[str, int, float]  # the workload, the depth, and tokens a second
Speeds = dict[tuple[str, str, int], list[float]]  # by contender, workload and depth; round by round


def records(*command: object) -> list[dict[str, Any]]:
    threads = ["-t", str(len(os.sched_getaffinity(0)))]
    done = subprocess.run([*map(str, command), *threads], capture_output=True, errors="replace")
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    lines = {*done.stdout.splitlines(), *done.stderr.splitlines()}
    return [json.loads(line) for line in lines if line.startswith('{"')]


def time_llama(command: list[object], model: Path, depths: list[int]) -> Iterator[Sample]:
    sizes = "-p", PROMPT, "-n", DECODED, "-d", ",".join(map(str, depths))
    for record in records(*command, "-m", model, *sizes, "-fa", 1, "-r", 1, "-o", "jsonl"):
        yield WORKLOADS[record["n_gen"] > 0], record["n_depth"], record["avg_ts"]


def time_ik(folder: Path, model: Path, depths: list[int]) -> Iterator[Sample]:
    sizes = "-ub", PROMPT, "-n", DECODED, "-c", max(depths) + PROMPT
    stride = "--sweep-stride", max(math.gcd(*depths) // PROMPT, 1)
    command = folder / "bin/llama-sweep-bench", "-m", model, "-rtr", "-wb", *sizes, *stride
    for record in records(*command, "--output-format", "jsonl"):
        yield "prompt", record["n_kv"], record["speed_pp"]
        yield "decoding", record["n_kv"], record["speed_tg"]


def measure(model: Path, arguments: argparse.Namespace) -> Speeds:
    bench, depths = arguments.llama / "bin/llama-bench", arguments.depths
    speeds: Speeds = defaultdict(list)
    for _ in range(arguments.rounds):
        turns = {
            OURS: time_llama([OURS, bench], model, depths),
            IK: time_ik(arguments.ik, model, depths),
            STOCK: time_llama([bench], model, depths),
        }
        for contender, samples in turns.items():
            for workload, depth, speed in samples:
                speeds[contender, workload, depth].append(speed)
    return speeds


def print_row(model: str, depth: int, speeds: Speeds) -> None:
    cells = []
    for workload in WORKLOADS:
        medians = {name: statistics.median(speeds[name, workload, depth]) for name in COLOURS}
        cells.append(" / ".join(f"{speed:.0f}" for speed in medians.values()))
        cells.append(f"{medians[OURS] / medians[IK]:.2f}")
    print(f"| {model} | {depth} | {' | '.join(cells)} |", flush=True)


def draw(results: dict[str, Speeds], depths: list[int]) -> Figure:
    figure = Figure(figsize=(2.2 * len(results) + 0.4, 4), layout="constrained")
    grid = figure.subplots(2, len(results), sharex=True, squeeze=False)
    for row, workload in zip(grid, WORKLOADS, strict=True):
        row[0].set_ylabel(f"{workload.capitalize()}, tokens/s")
        for axes, speeds in zip(row, results.values(), strict=True):
            for name, colour in COLOURS.items():
                medians = [statistics.median(speeds[name, workload, depth]) for depth in depths]
                axes.plot(depths, medians, marker=".", color=colour, label=name)
            axes.set(xticks=[0, max(depths) // 2, max(depths)], ylim=(0, 1.05 * axes.get_ylim()[1]))
            axes.spines[["top", "right"]].set_visible(False)
    for top, bottom, model in zip(*grid, results, strict=True):
        top.set_title(model)
        bottom.set_xlabel("Tokens of context")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama", type=Path, help="the folder with bin/llama-bench")
    parser.add_argument("ik", type=Path, help="the folder with bin/llama-sweep-bench")
    parser.add_argument("models", nargs="+", type=Path, help="GGUF files")
    parser.add_argument("--depths", nargs="+", type=int, default=[0, 2048, 8192])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="an SVG file to draw")
    arguments = parser.parse_args()
    if any(depth % PROMPT for depth in arguments.depths):
        parser.error(f"each depth must be a multiple of {PROMPT}")
    print(f"| model | depth | prompt | over ik | decoding | over ik |\n{'| --- ' * 6}|")
    results = {}
    for model in arguments.models:
        results[model.stem] = measure(model, arguments)
        for depth in arguments.depths:
            print_row(model.stem, depth, results[model.stem])
    if arguments.chart:
        with rc_context({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "moeops"}):
            draw(results, arguments.depths).savefig(arguments.chart)


if __name__ == "__main__":
    main()

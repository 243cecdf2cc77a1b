"""Times whole models in llama.cpp, with and without moeops-llama, taking turns."""

import argparse
import statistics
from pathlib import Path

from engine import PROMPT, Remote
from matplotlib import rc_context
from matplotlib.figure import Figure

CONTENDERS = {
    "moeops-llama": {"ours": True, "repack": True},
    "moeops-llama, no repacking": {"ours": True, "repack": False},
    "stock": {"ours": False, "repack": True},
    "stock, no repacking": {"ours": False, "repack": False},
}
WORKLOADS = {"prompt": (PROMPT, PROMPT), "decoding": (32, 1)}

Speeds = dict[str, list[float]]  # each contender's tokens a second, round by round


def measure(path: Path, rounds: int) -> dict[str, Speeds]:
    engines = {name: Remote(str(path), **options) for name, options in CONTENDERS.items()}
    results: dict[str, Speeds] = {}
    for workload, (count, step) in WORKLOADS.items():
        turns = [
            {name: engine("speed", count, step, seed) for name, engine in engines.items()}
            for seed in range(1 + rounds)
        ]
        results[workload] = {name: [turn[name] for turn in turns[1:]] for name in engines}
    for engine in engines.values():
        engine.close()
    return results


def best_stock(speeds: Speeds) -> list[float]:
    return max((speeds[name] for name in speeds if name.startswith("stock")), key=statistics.median)


def ratios(speeds: Speeds) -> list[float]:
    return [a / b for a, b in zip(speeds["moeops-llama"], best_stock(speeds), strict=True)]


def print_row(model: str, workload: str, speeds: Speeds) -> None:
    medians = " | ".join(f"{statistics.median(each):.1f}" for each in speeds.values())
    gains = ratios(speeds)
    gain = f"{statistics.median(gains):.2f} ({min(gains):.2f} to {max(gains):.2f})"
    print(f"| {model} | {workload} | {medians} | {gain} |", flush=True)


def draw(results: dict[str, dict[str, Speeds]]) -> Figure:
    figure = Figure(figsize=(8, 0.8 + 0.42 * len(results)), layout="constrained")
    for axes, workload in zip(figure.subplots(1, 2, sharey=True), WORKLOADS, strict=True):
        rows = [each[workload] for each in results.values()]
        ours = [statistics.median(row["moeops-llama"]) for row in rows]
        stock = [statistics.median(best_stock(row)) for row in rows]
        places = range(len(rows))
        bars = axes.barh(
            [p - 0.2 for p in places], ours, 0.4, color="#d1495b", label="moeops-llama"
        )
        gains = (statistics.median(ratios(row)) for row in rows)
        axes.bar_label(
            bars, [f"{a:.0f} ({g:.2f}x)" for a, g in zip(ours, gains, strict=True)], padding=2
        )
        bars = axes.barh([p + 0.2 for p in places], stock, 0.4, color="#8d96a3", label="llama.cpp")
        axes.bar_label(bars, fmt="%.0f", padding=2)
        axes.set(title=f"{workload.capitalize()}, tokens a second", xticks=[])
        axes.set_yticks(places, list(results))
        axes.margins(x=0.35)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.invert_yaxis()
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="GGUF files")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="an SVG file to draw")
    arguments = parser.parse_args()
    print(f"| model | workload | {' | '.join(CONTENDERS)} | gain |\n{'| --- ' * 7}|")
    results = {}
    for path in arguments.models:
        results[path.stem] = measure(path, arguments.rounds)
        for workload, speeds in results[path.stem].items():
            print_row(path.stem, workload, speeds)
    if arguments.chart:
        with rc_context({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "moeops"}):
            draw(results).savefig(arguments.chart)


if __name__ == "__main__":
    main()

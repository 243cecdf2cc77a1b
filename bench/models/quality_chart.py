"""Draws KL against bits, from measure_quality.py's table: quality_chart.py CHART.svg < TABLE"""

import sys

from matplotlib import rc_context
from matplotlib.figure import Figure

LEAST_BITS, MOST_BITS = 2, 5
COLORS = {"moeops": "#d1495b", "ik": "#00798c", "ggml": "#8d96a3"}


def color_of(label: str) -> str:
    if "moeops quantize" in label:
        return COLORS["moeops"]
    return COLORS["ik" if "ggml" in label else "ggml"]


def draw(rows: list[list[str]]) -> Figure:
    figure = Figure(figsize=(9, 6.5), layout="constrained")
    axes = figure.subplots()
    for label, bits, divergence, *_ in rows:
        point = float(bits), float(divergence.split()[0])
        if LEAST_BITS <= point[0] <= MOST_BITS:
            side = 1 if point[0] < (LEAST_BITS + MOST_BITS) / 2 else -1
            axes.scatter(*point, color=color_of(label))
            axes.annotate(
                label.replace("`", ""),
                point,
                (7 * side, 0),
                textcoords="offset points",
                horizontalalignment="left" if side > 0 else "right",
                verticalalignment="center",
                color=color_of(label),
            )
    axes.set(xlabel="bits a weight, in the experts", ylabel="KL divergence, less is better")
    axes.set(xscale="log", yscale="log")
    axes.minorticks_off()
    axes.set_xticks(widths := (2, 2.25, 2.5, 3, 3.5, 4, 4.5), map(str, widths))
    axes.set_yticks(ticks := (0.02, 0.05, 0.1, 0.2, 0.5, 1, 2), map(str, ticks))
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    rows = [line.strip("| \n").split(" | ") for line in sys.stdin if "±" in line]
    with rc_context({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "moeops"}):
        draw(rows).savefig(sys.argv[1])


if __name__ == "__main__":
    main()

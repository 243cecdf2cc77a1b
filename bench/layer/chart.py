"""Draws the layer results of `moeops-bench --json` as a chart: chart.py RUN.json... CHART.svg"""

import json
import sys
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLORS = {"moeops": "#d1495b", "ik": "#00798c", "ggml": "#8d96a3"}
NAMES = {"moeops": "libmoeops", "ik": "ik_llama.cpp", "ggml": "ggml"}

Row = dict[str, Any]


def draw_panel(axes: Axes, rows: list[Row]) -> None:
    labels = [f"{NAMES[r['library']]} {r['format']} {r['variant']}".strip() for r in rows]
    bars = axes.barh(labels, [r["ms"] for r in rows], color=[COLORS[r["library"]] for r in rows])
    axes.bar_label(bars, fmt=lambda ms: f"{ms:.3g}" if ms < 1000 else f"{ms:.0f}", padding=2)
    axes.set_title(f"{rows[0]['shape']}, T = {rows[0]['T']}")
    axes.margins(x=0.2)
    axes.set_xticks([])
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(run: Row) -> Figure:
    rows = run["results"]
    shapes = list(dict.fromkeys(r["shape"] for r in rows))
    batches = sorted({r["T"] for r in rows})
    figure = Figure(figsize=(10, 0.6 + 0.24 * len(rows) / len(batches) + 0.4 * len(shapes)))
    figure.set_layout_engine("constrained")
    figure.suptitle(
        f"Milliseconds a layer, less is better: {run['cpu']}, {run['backend']}, "
        f"{run['threads']} threads"
    )
    grid = figure.subplots(len(shapes), len(batches), sharey="row", squeeze=False)
    for panels, shape in zip(grid, shapes, strict=True):
        for axes, tokens in zip(panels, batches, strict=True):
            draw_panel(axes, [r for r in rows if (r["shape"], r["T"]) == (shape, tokens)])
        panels[0].invert_yaxis()
    return figure


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    runs = [json.loads(Path(name).read_text()) for name in sys.argv[1:-1]]
    merged = runs[0] | {"results": [row for run in runs for row in run["results"]]}
    with rc_context({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "moeops"}):
        draw(merged).savefig(sys.argv[-1])


if __name__ == "__main__":
    main()

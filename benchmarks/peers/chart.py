"""Draws the ratios of a Markdown table: `python -m benchmarks.peers.chart TABLE.md CHART.png`."""

import re
import sys
from pathlib import Path

from matplotlib.figure import Figure


def draw(table, output):
    rows = re.findall(r"^\| ([^|]+) \| [^|]+ s \| [^|]+ \| [^|]+ s \| ([\d.]+)x \|$", table, re.MULTILINE)
    names, ratios = [name for name, _ in rows], [float(ratio) for _, ratio in rows]
    figure = Figure(figsize=(9, 0.2 * len(rows) + 0.8), layout="constrained")
    axes = figure.subplots()
    colours = ["#2563c9" if ratio >= 2 else "#8a93a5" for ratio in ratios]
    bars = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio}x" for ratio in ratios], padding=3, fontsize=8)
    axes.set(xscale="log", xlim=(min(ratios) / 1.5, 1.4 * max(ratios)), ylim=(len(rows), -1))
    axes.set_xticks([1, 2, 4, 8, 16], ["1x", "2x", "4x", "8x", "16x"])
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Speed against the fastest peer (grey: under 2x)")
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(output, dpi=100)


if __name__ == "__main__":
    draw(Path(sys.argv[1]).read_text("utf-8"), sys.argv[2])

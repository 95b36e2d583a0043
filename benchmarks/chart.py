"""Draw the README's chart from the table of spatial joins in docs/performance.md."""

import re

from matplotlib.figure import Figure

from benchmarks.layout import REPOSITORY

_ROW = re.compile(r"^\| ([^|]+) \| [^|]+ \| [\d.]+ \(([\d.]+)x\)", re.MULTILINE)


def main() -> None:
    section = (REPOSITORY / "docs/performance.md").read_text("utf-8").split("## Spatial joins")[1].split("\n## ")[0]
    ratios = sorted((float(ratio), title) for title, ratio in _ROW.findall(section))
    figure = Figure((8, 0.8 + 0.26 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([title for _, title in ratios], [ratio for ratio, _ in ratios], color="#2a6f97")
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("times as fast as the fastest peer")
    axes.margins(x=0.08, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(REPOSITORY / "docs/speed.png", dpi=100)


if __name__ == "__main__":
    main()

"""Draws the speed-ups."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.timing import Row


def draw(rows: Sequence[Row], hardware: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.2 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7ab0" if row.ratio >= 1 else "#c8553d" for row in rows]
    axes.barh(range(len(rows)), [row.ratio - 1 for row in rows], left=1, color=colours)
    axes.secondary_yaxis("right").set_yticks(range(len(rows)), [f"{row.ratio:.3g}x" for row in rows])
    targets = [(row.target, position) for position, row in enumerate(rows) if row.target]
    if targets:
        axes.scatter(*zip(*targets, strict=True), marker="|", color="black", s=160, label="target", zorder=3)
        axes.legend(loc="lower left")
    axes.set_yticks(range(len(rows)), [f"{row.work}, beside {row.beside}" for row in rows])
    axes.set(xscale="log", xlabel=f"gradwire's speed-up; below 1, it loses\n{hardware}", ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlim(min(row.ratio for row in rows) / 1.5, max(row.ratio for row in rows) * 1.5)
    axes.axvline(1, color="grey", linewidth=0.8)
    figure.savefig(path, dpi=90)

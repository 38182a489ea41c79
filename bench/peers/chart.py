"""One run's standings as an SVG of horizontal bars."""

import math
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.peers.standings import Standing

TASKYARD, PEER, INK, FAINT_INK = "#0b62d6", "#a9b1bb", "#1f2328", "#59636e"
STYLE = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.color": INK,
    # Text stays text and ids are fixed, so that the file is small and changes only with the figures.
    "svg.fonttype": "none",
    "svg.hashsalt": "bench",
}


def draw(standings: list[Standing], path: Path) -> None:
    """On a white ground of its own, which reads the same on a light page and a dark one."""
    columns = min(2, len(standings))
    rows = math.ceil(len(standings) / columns)
    row_inches = 0.8 + 0.22 * max(len(each.ranking()) for each in standings)
    with rc_context(STYLE):
        figure = Figure((4.6 * columns, row_inches * rows), layout="constrained", facecolor="white")
        figure.get_layout_engine().set(w_pad=0.15, h_pad=0.12)
        for number, standing in enumerate(standings, 1):
            _draw_bars(figure.add_subplot(rows, columns, number), standing)
        figure.savefig(path, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))


def _draw_bars(axes: Axes, standing: Standing) -> None:
    ranking = standing.ranking()
    values = [standing.medians[each] for each in ranking]
    colors = [PEER if each.is_peer else TASKYARD for each in ranking]
    bars = axes.barh([each.name for each in ranking], values, height=0.7, color=colors)
    axes.bar_label(bars, fmt="{:,.1f}" if standing.is_latency else "{:,.0f}", padding=3)
    for label, entrant in zip(axes.get_yticklabels(), ranking, strict=True):
        label.set_color(INK if entrant.is_peer else TASKYARD)
    better = "lower" if standing.is_latency else "higher"
    axes.set_title(standing.title, loc="left", fontsize=10, fontweight="bold")
    axes.set_xlabel(f"{standing.unit}, {better} is better", loc="left", color=FAINT_INK)
    axes.set(xticks=[], xlim=(0, max(values) * 1.2), frame_on=False)
    axes.tick_params(length=0)
    axes.invert_yaxis()

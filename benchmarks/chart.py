"""The README's chart: our time divided by the peer's, wins and losses alike."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

PATH = Path(__file__).parent.parent / "docs" / "speed.svg"
WIN, LOSS = "#2b7bba", "#d1603d"


def draw(panels, path=PATH):
    """`panels` maps each title to its ratios by label."""
    sizes = [len(ratios) for ratios in panels.values()]
    figure = Figure(figsize=(8, 0.9 * len(sizes) + 0.27 * sum(sizes)), layout="constrained")
    rows = figure.subplots(len(sizes), sharex=True, height_ratios=sizes)
    for axes, (title, ratios) in zip(rows, panels.items(), strict=True):
        colours = [WIN if ratio <= 1 else LOSS for ratio in ratios.values()]
        bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
        axes.set_xscale("log")
        axes.bar_label(bars, labels=[f"{ratio:.2f}" for ratio in ratios.values()], padding=3)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_title(title, loc="left")
        axes.invert_yaxis()
        axes.use_sticky_edges = False
        axes.margins(x=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    rows[-1].set_xlabel("Our time ÷ the peer's (left of 1 we are faster)")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "speed"}):
        figure.savefig(path, metadata={"Date": None})

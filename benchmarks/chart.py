"""Draws the ratios."""

import matplotlib

matplotlib.use("Agg")
import matplotlib.pyplot as plt


def draw(lines, path):
    """Each line is a title, who it is against, the ratio, and the target or None."""
    plt.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    figure, axes = plt.subplots(figsize=(9, 0.42 * len(lines) + 1), layout="constrained")
    for place, (_, _, ratio, target) in enumerate(lines):
        colour = "#d64545" if target and ratio < target else "#2e9e5b"
        axes.barh(place, ratio - 1, left=1, color=colour, height=0.6)
        axes.text(max(ratio, target or 0, 1) * 1.08, place, f"{ratio:.3g}x", va="center")
        if target:
            axes.vlines(target, place - 0.4, place + 0.4, color="black")
    labels = [f"{title.replace('`', '')}\nagainst {against}" for title, against, _, _ in lines]
    axes.set_yticks(range(len(lines)), labels)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlim(
        min(0.5, *(line[2] * 0.9 for line in lines)), max(line[2] for line in lines) * 1.6
    )
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(
        "queuety-mp's speed over the other's; a black tick is the target, and red misses it"
    )
    figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)

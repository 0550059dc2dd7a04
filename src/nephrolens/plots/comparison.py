"""The pathomics paper's overviews of a comparison. Each takes rows of its `results`."""

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from nephrolens.analysis.paper_rule import ALPHA
from nephrolens.features.names import title_of
from nephrolens.plots.figure import COLORS, FONT_SIZE, GREY, color, label, legend, new_figure, ticks

ISOLINES = range(1, 11)
GRID_ROWS = 30


def z_scores(results: pd.DataFrame) -> Figure:
    """Each feature's mean z-score over subjects against its SD. Along an isoline their ratio is constant."""
    figure, (axes,) = new_figure(5.5, 4)
    results = results.dropna(subset=["mean_z", "sd_z"])
    classes = list(results["class"].unique())
    reach = 1.3 * (results["mean_z"].abs().quantile(0.95) or 1)
    top = 1.3 * (results["sd_z"].quantile(0.95) or 1)
    for position, name in enumerate(classes):
        own = results[results["class"] == name]
        picked = own["selected_paper"].fillna(False).to_numpy(bool)
        axes.scatter(
            own["mean_z"].clip(-reach, reach),
            own["sd_z"].clip(upper=top),
            12,
            np.where(picked, color(position), "none"),
            edgecolors=color(position),
            linewidths=0.5,
            clip_on=False,
        )
    for ratio in ISOLINES:
        axes.plot([-reach, 0, reach], [reach / ratio, 0, reach / ratio], color=GREY, linewidth=0.4, zorder=0)
        if ratio in (1, 2, 3, 5, 10):
            end = min(reach, top * ratio)
            axes.text(end, end / ratio, str(ratio), color=GREY, fontsize=FONT_SIZE - 1)
    axes.set(xlim=(-reach, reach), ylim=(0, top))
    label(axes, "mean z-score over subjects (filled: selected by the paper's rule)", "SD of the z-score")
    legend(axes, classes)
    return figure


def significance_grid(results: pd.DataFrame, per_subject: pd.DataFrame) -> Figure:
    """For the leading features, the direction of change in each subject, dark where its own test is significant."""
    keys = ["stain", "class", "group", "feature"]
    each = results.head(GRID_ROWS)[keys].reset_index(names="place").merge(per_subject)
    each = each.assign(shade=each["trend"] * np.where(each["p_bonferroni"] <= ALPHA, 2, 1))
    grid = each.pivot_table("shade", ["place", "class", "feature"], "subject", observed=True)
    figure, (axes,) = new_figure(5.5 + 0.12 * grid.shape[1], 1.4 + 0.17 * len(grid))
    shades = ListedColormap([COLORS[0], "#B3D5E8", "white", "#F2CFB3", COLORS[1]])
    mesh = axes.imshow(grid, cmap=shades, vmin=-2.5, vmax=2.5, aspect="auto", interpolation="nearest")
    ticks(axes.xaxis, list(grid.columns), rotation=90)
    ticks(axes.yaxis, [f"{name}: {title_of(feature)}"[:60] for _, name, feature in grid.index])
    scale = figure.colorbar(mesh, shrink=0.6)
    scale.set_ticks(
        range(-2, 3),
        labels=["lower, significant", "lower", "equal", "higher", "higher, significant"],
        fontsize=FONT_SIZE,
    )
    return figure


def selected_counts(results: pd.DataFrame) -> Figure:
    """Selected out of tested features, for each class and family, by subjects and by the paper's rule."""
    rules = {"selected": "by subjects"} | (
        {"selected_paper": "by the paper's rule"} if results["selected_paper"].notna().any() else {}
    )
    cells = results.dropna(subset="p").fillna({"family": "all"}).groupby(["class", "family"], sort=False)
    tested = cells.size().unstack()
    figure, panels = new_figure((1.4 + 0.65 * tested.shape[1]) * len(rules), 1.7 + 0.3 * len(tested), len(rules))
    for axes, (column, title) in zip(panels, rules.items(), strict=True):
        selected = cells[column].sum().astype(float).unstack().reindex_like(tested)
        axes.imshow(selected / tested, cmap="Blues", vmin=0, vmax=1.6, aspect="auto", interpolation="nearest")
        for row, col in np.argwhere(tested.notna().to_numpy()):
            text = f"{selected.iloc[row, col]:.0f}/{tested.iloc[row, col]:.0f}"
            axes.text(col, row, text, ha="center", va="center", fontsize=FONT_SIZE)
        ticks(axes.xaxis, list(tested.columns), rotation=40, ha="right")
        ticks(axes.yaxis, list(tested.index))
        label(axes, title=f"Selected {title}")
    return figure

"""A figure for a paper: rows of pictures with scale bars, and panels with a dot for each animal.

All of it is drawn on one pair of axes, in millimetres. Twenty panels with axes of their own would take seconds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from nephrolens.plots.figure import GREY, color, plain
from nephrolens.plots.gallery import Picture

PAGE = 180.0  # a journal's two columns
MM_PER_INCH = 25.4
FONT, LINE, LETTER = 7, 3.0, 1.33  # in points; and the height of a line of it and the width of a letter, in mm
AXIS, PLOT, GAP, DOT = 16.5, 25.0, 2.0, 1.3
LARGEST_PICTURE, PICTURES_IN_ROW = 43.0, 6
THOUSANDS = " × 1,000"


@dataclass(frozen=True, eq=False)
class Dots:
    """One panel. `values` are under group and subject, as are the `rows` of the objects that a click should show.

    `above` has a p-value's text under a group's name, and `remarks` are lines over the panel.
    """

    label: str
    values: pd.Series
    above: dict[str, str] = field(default_factory=dict)
    remarks: Sequence[str] = ()
    rows: pd.Series | None = None


class _Canvas:
    """Positions run right and down from the top left corner."""

    def __init__(self) -> None:
        self.figure = Figure()
        self.axes = self.figure.add_axes((0, 0, 1, 1), autoscale_on=False, xticks=[], yticks=[])
        self.axes.set_axis_off()
        self.lines: list[tuple[Any, str, float]] = []
        self.dots: list[tuple[float, float, str, int]] = []
        self.letters = (first + second for first in ("", *ascii_uppercase) for second in ascii_uppercase)
        self.right = 0.0

    def text(self, x: float, y: float, text: str, ha: str = "center", va: str = "center", **style: Any) -> None:
        self.axes.text(x, y, text, ha=ha, va=va, fontsize=style.pop("fontsize", FONT), **style)

    def line(self, *points: tuple[float, float], shade: str = "black", width: float = 0.6) -> None:
        self.lines.append((points, shade, width))

    def letter(self, x: float, y: float) -> None:
        self.text(x + 0.5, y, next(self.letters), "left", "top", fontsize=FONT + 3, fontweight="bold")

    def finished(self, height: float) -> Figure:
        if self.lines:
            points, shades, widths = zip(*self.lines, strict=True)
            self.axes.add_collection(LineCollection(points, colors=shades, linewidths=widths, zorder=2))
        if self.dots:
            table = pd.DataFrame(self.dots, columns=["x", "y", "shade", "row"])
            for has_object, own in table.groupby(table["row"] >= 0):
                dots: Any = self.axes.scatter(
                    own["x"], own["y"], 13, own["shade"], edgecolors="white", linewidths=0.3, zorder=3
                )
                if has_object:
                    dots.rows = own["row"].to_numpy()
        self.axes.set(xlim=(0, self.right), ylim=(height, 0))
        self.figure.set_size_inches(self.right / MM_PER_INCH, height / MM_PER_INCH)
        return self.figure


def _pictures(canvas: _Canvas, left: float, top: float, side: float, pictures: Sequence[Picture]) -> None:
    canvas.letter(left, top)
    for n, one in enumerate(pictures):
        row, column = divmod(n, PICTURES_IN_ROW)
        x, y = left + 5 + column * (side + 1), top + 2 * LINE + row * (side + 2 * LINE + 1)
        canvas.axes.imshow(one.rgb, extent=(x, x + side, y + side, y), aspect="auto", interpolation="none", zorder=0)
        canvas.text(x + side / 2, y - 0.5, _fitted(one.caption, side, 2), va="bottom")
        length, words = side * one.bar_share, one.bar_text
        plate = max(length, len(words) * LETTER) + 2
        corner = x + side - plate - 0.6, y + side - 5.4
        canvas.axes.add_patch(Rectangle(corner, plate, 4.8, facecolor="white", alpha=0.85, linewidth=0, zorder=1))
        middle = corner[0] + plate / 2
        canvas.line((middle - length / 2, y + side - 1.5), (middle + length / 2, y + side - 1.5), width=1.6)
        canvas.text(middle, y + side - 2.1, words, va="bottom", fontsize=FONT - 1)
        canvas.right = max(canvas.right, x + side + 1)


def _fitted(text: str, width: float, lines: int) -> str:
    own = plain(text, max(int(width / LETTER), 4)).split("\n")
    return "\n".join(own[:lines]) + "…" * (len(own) > lines)


def _ticks(low: float, high: float) -> np.ndarray:
    """From zero, unless that would flatten the values."""
    low = 0 if 0 <= low < 0.6 * high else low
    if high - low <= 1e-9 * abs(high):
        low, high = min(0, 2 * low), max(0, 2 * high) or (1 if low == 0 else 0)
    return np.asarray(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high))


def _swarm(heights: np.ndarray, reach: float) -> np.ndarray:
    """Offsets that set dots of nearly one height side by side."""
    order, offsets = np.argsort(heights, kind="stable"), np.zeros(len(heights))
    for run in np.split(order, np.flatnonzero(np.diff(heights[order]) > DOT) + 1):
        across = int(np.max(np.searchsorted(heights[run], heights[run] + DOT, "right") - np.arange(len(run))))
        offsets[run] = (np.arange(len(run)) % across - (across - 1) / 2) * min(DOT, 2 * reach / across)
    return offsets


def _dots(
    canvas: _Canvas, left: float, top: float, slot: float, panel: Dots, groups: Sequence[str], paired: bool
) -> None:
    """`top` is that of the axis."""
    values, x0, bottom = panel.values.dropna(), left + AXIS, top + PLOT
    own = [values[values.index.get_level_values("group") == group] for group in groups]
    ranges = np.array([(one.mean(), one.std() if len(one) > 1 else 0) for one in own])
    ends = [*values, *(ranges[:, 0] - ranges[:, 1]), *(ranges[:, 0] + ranges[:, 1])]
    floor = 0 if (values >= 0).all() else -np.inf  # a share's SD may reach below zero, where its axis shouldn't
    ticks = _ticks(max(np.nanmin(ends), floor), np.nanmax(ends)) if len(values) else np.array([0.0, 1.0])

    def height(value: Any) -> Any:
        return bottom - PLOT * (np.maximum(value, ticks[0]) - ticks[0]) / np.ptp(ticks)

    in_thousands = np.abs(ticks).max() >= 1e4
    canvas.line((x0, top), (x0, bottom), (x0 + slot * len(groups), bottom))
    for tick in ticks:
        canvas.line((x0 - 0.8, height(tick)), (x0, height(tick)))
        canvas.text(x0 - 1.2, height(tick), f"{tick / 1000**in_thousands + 0:,.6g}".replace("-", "−"), "right")
    label = _fitted(panel.label + THOUSANDS * bool(in_thousands), PLOT + 4, 3)
    if in_thousands and label.endswith("…"):
        label = f"{_fitted(panel.label, PLOT + 4, 2)}\n{THOUSANDS.strip()}"
    canvas.text(left + 5.2, top + PLOT / 2, label, rotation=90, multialignment="center", linespacing=1)
    places: dict[str, list[tuple[float, float]]] = {}
    for n, (group, one, (mean, spread)) in enumerate(zip(groups, own, ranges, strict=True)):
        x, reach = x0 + slot * (n + 0.5), min(slot * 0.3, 3.2)
        if len(one):
            y = height(one.to_numpy())
            rows = np.full(len(one), -1) if panel.rows is None else panel.rows.reindex(one.index, fill_value=-1)
            for (_, subject), at, level, row in zip(one.index, x + _swarm(y, reach), y, rows, strict=True):
                canvas.dots.append((at, level, color(n), row))
                places.setdefault(subject, []).append((at, level))
            canvas.line((x - reach, height(mean)), (x + reach, height(mean)), width=1)
            canvas.line((x, height(mean - spread)), (x, height(mean + spread)))
            for end in (mean - spread, mean + spread):
                if spread and end >= ticks[0]:
                    canvas.line((x - reach / 2, height(end)), (x + reach / 2, height(end)))
        if _fit_level(groups, slot):
            canvas.text(x, bottom + 1, plain(group, int(slot / LETTER)), va="top", linespacing=1)
        else:
            canvas.text(
                x, bottom + 1, _fitted(group, 28, 2), "right", rotation=45, linespacing=0.9, rotation_mode="anchor"
            )
        if group in panel.above and len(groups) == 2:
            canvas.line((x - slot, top - 0.8), (x - slot, top - 1.6), (x, top - 1.6), (x, top - 0.8))
            canvas.text(x - slot / 2, top - 1.9, f"p {panel.above[group]}", va="bottom")
        elif group in panel.above and slot >= 8:
            canvas.text(x, top - 1, panel.above[group].replace(" ", "").lstrip("="), va="bottom", fontsize=FONT - 1)
    for points in places.values() if paired else ():
        canvas.lines.insert(0, (points, GREY, 0.4))
    if panel.remarks:
        above = 1 + LINE * bool(panel.above)
        canvas.text(
            x0 + slot * len(groups),
            top - above,
            "\n".join(map(plain, panel.remarks)),
            "right",
            "bottom",
            fontsize=FONT - 1,
        )


def _fit_level(groups: Sequence[str], slot: float) -> bool:
    """Whether each name fits under its group in two lines, with no word broken."""
    letters = int(slot / LETTER)
    return all(
        max(map(len, name.split() or [""])) <= letters and plain(name, letters).count("\n") < 2 for name in groups
    )


def panel_figure(
    panels: Sequence[Dots], groups: Sequence[str], paired: bool, pictures: Sequence[Sequence[Picture]] = ()
) -> Figure:
    """Each row of `pictures`, and then each panel, under a letter. Bars are the mean and the SD."""
    canvas, top, left = _Canvas(), 1.0, 0.0
    for n, row in enumerate(pictures):
        across = min(len(row), PICTURES_IN_ROW)
        shares_line = len(pictures) > 1 and max(map(len, pictures)) <= 2
        side = min(LARGEST_PICTURE, (PAGE / (1 + shares_line) - 5) / across - 1)
        _pictures(canvas, left, top, side, row)
        left = PAGE / 2 if shares_line and not left and n + 1 < len(pictures) else 0
        top += 0 if left else math.ceil(len(row) / across) * (side + 2 * LINE + 1) + GAP
    columns = max(int(PAGE // (AXIS + max(26, 9.5 * len(groups)) + 1)), 1)
    width = min(PAGE / columns, AXIS + 22 * len(groups))
    slot = (width - AXIS - 1) / len(groups)
    head = 6 + max((2.5 * len(one.remarks) for one in panels), default=0)
    lines = 1 + any(len(name) > slot / LETTER for name in groups)
    foot = lines * LINE + 1 if _fit_level(groups, slot) else 5 + min(max(map(len, groups)), 20) * LETTER * 0.72
    for n, panel in enumerate(panels):
        row_number, column = divmod(n, columns)
        y = top + row_number * (head + PLOT + foot + 1)
        if len(panels) + len(pictures) > 1:
            canvas.letter(column * width, y)
        _dots(canvas, column * width, y + head, slot, panel, groups, paired)
        canvas.right = max(canvas.right, (column + 1) * width)
    return canvas.finished(top + math.ceil(len(panels) / columns) * (head + PLOT + foot + 1))

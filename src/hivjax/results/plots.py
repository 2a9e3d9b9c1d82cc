"""The look that all figures share. Figures never touch pyplot, so no window opens."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00"
BLUE, ORANGE, GREEN, PINK = COLOURS[:4]
GREY = "#999999"
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,  # ids and labels are users' text
}


def panels(count: int, columns: int = 3, height: float = 3.0, **options: Any) -> tuple[Figure, list[Axes]]:
    """A page-wide figure of `count` panels."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(min(9.0, 6.0 * columns), rows * height + 0.4), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options).ravel().tolist()
    for spare in axes[count:]:
        spare.set_visible(False)
    return figure, axes[:count]


def log_axis(axes: Axes, which: str) -> None:
    """A log scale with plain numbers for labels. Call it after plotting."""
    getattr(axes, f"set_{which}scale")("log")
    low, high = getattr(axes, f"get_{which}lim")()
    axis = getattr(axes, f"{which}axis")
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,), numticks=6))
    axis.set_major_formatter(
        ticker.FuncFormatter(lambda value, _: f"{value:g}".replace("e+0", "e").replace("e-0", "e-"))
    )
    axis.set_minor_locator(ticker.NullLocator())


def label_cells(axes: Axes, table: np.ndarray, dark: np.ndarray) -> None:
    """Writes a heat map's numbers on it, in white where it is `dark`."""
    for (row, column), value in np.ndenumerate(table):
        colour = "white" if dark[row, column] else "black"
        axes.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize=7, color=colour)


def forest(
    names: Iterable[str], rows: pd.DataFrame, label: str, mark: float | None = None, *, logarithmic: bool = True
) -> Figure:
    """Rows' estimates and intervals. An end at 0 or infinity is an arrow to the edge."""
    figure, (panel,) = panels(1, height=0.7 + 0.2 * len(rows))
    numbers, places = rows[["estimate", "lower", "upper"]].to_numpy(float), -np.arange(len(rows))
    known = np.append(numbers[np.isfinite(numbers) & (numbers > 0)], [] if mark is None else mark)
    edges = known.min() / 3, known.max() * 3
    estimate, lower, upper = numbers.clip(*edges).T
    panel.hlines(places, lower, upper, BLUE, linewidth=1)
    for ends, shown, marker in (
        (estimate, estimate < edges[1], "o"),
        (lower, lower == edges[0], "<"),
        (upper, upper == edges[1], ">"),
    ):
        panel.plot(ends[shown], places[shown], marker, color=BLUE, markersize=4)
    if mark is not None:
        panel.axvline(mark, color=GREY, linewidth=0.8)
    panel.set_yticks(places, list(names))
    panel.set(xlabel=label, ylim=(0.4 - len(rows), 0.6))
    if logarithmic:
        log_axis(panel, "x")
    return figure

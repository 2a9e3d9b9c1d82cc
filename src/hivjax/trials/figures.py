"""Figures of simulated trials."""

import itertools

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hivjax.results.plots import COLOURS, GREY, label_cells, log_axis, panels
from hivjax.results.text import format_cell

_MOST_LINES = 6
_MOST_PEOPLE = 40


def _split(table: pd.DataFrame, axes: list[str]) -> list[tuple[str, pd.DataFrame]]:
    if not axes:
        return [("", table)]
    return [
        (
            ", ".join(f"{axis.split('.')[-1]} {format_cell(value)}" for axis, value in zip(axes, values, strict=True)),
            rows,
        )
        for values, rows in table.groupby(axes, sort=False)
    ]


def survival_figure(survival: pd.DataFrame, axes: list[str]) -> Figure:
    parts = _split(survival, axes)
    figure, places = panels(len(parts), sharey=True)
    for panel, (title, rows) in zip(places, parts, strict=True):
        for arm, curve in rows.groupby("arm", sort=False):
            panel.step(curve.day, curve.event_free, where="post", label=f" {arm}")
        panel.set(title=title, xlabel="days off therapy", ylim=(0, 1.02))
    places[0].set_ylabel("fraction without the event")
    places[0].legend()
    return figure


def ranked_axes(rows: pd.DataFrame, axes: list[str]) -> list[str]:
    """The axes that vary, those with the most values first."""
    return sorted((axis for axis in axes if rows[axis].nunique() > 1), key=lambda axis: -rows[axis].nunique())


def middle_values(rows: pd.DataFrame, axes: list[str]) -> dict[str, object]:
    return {axis: rows[axis].unique()[rows[axis].nunique() // 2] for axis in axes}


def _slice(rows: pd.DataFrame, axes: list[str], free: tuple[str, ...]) -> pd.DataFrame:
    for axis, value in middle_values(rows, [axis for axis in axes if axis not in free]).items():
        rows = rows[rows[axis] == value]
    return rows


def curves_figure(rows: pd.DataFrame, axes: list[str], quantity: str) -> Figure:
    """One panel per axis, with a line for some values of the axis that has the fewest."""
    figure, places = panels(len(axes), columns=2, height=3.2, sharey=True)
    for panel, axis in zip(places, axes, strict=True):
        other = [name for name in axes if name != axis][-1:]
        lines = _split(_slice(rows, axes, (axis, *other)), other)
        for place in np.unique(np.linspace(0, len(lines) - 1, _MOST_LINES).round().astype(int)):
            label, line = lines[place]
            numeric = line[axis].dtype.kind in "fi"
            line = line.sort_values(axis) if numeric else line
            errors = [line.estimate - line.lower, line.upper - line.estimate]
            panel.errorbar(
                line[axis] if numeric else line[axis].astype(str),
                line.estimate,
                errors,
                fmt="o-" if numeric else "o",
                markersize=3,
                label=label,
            )
        panel.axhline(0.8, color=GREY, linestyle="--", linewidth=0.8)
        panel.set(xlabel=axis, ylabel=quantity, ylim=(0, 1.02))
        panel.margins(x=0.05 if numeric else 0.3)
        if other:
            panel.legend(fontsize=8)
    return figure


def heat_figure(rows: pd.DataFrame, axes: list[str], quantity: str) -> Figure:
    pairs = list(itertools.combinations(axes, 2))[:6]
    figure, places = panels(len(pairs), columns=2, height=3.6)
    for panel, (across, up) in zip(places, pairs, strict=True):
        table = _slice(rows, axes, (across, up)).pivot_table("estimate", up, across)
        image = panel.imshow(table, origin="lower", vmin=0, vmax=1, aspect="auto", cmap="viridis")
        for axis, labels in ((panel.xaxis, table.columns), (panel.yaxis, table.index)):
            every = -(-len(labels) // 10)
            axis.set_ticks(range(0, len(labels), every), [format_cell(label) for label in labels[::every]])
        if max(table.shape) <= 10:
            label_cells(panel, table.to_numpy(), table.to_numpy() <= 0.6)
        panel.set(xlabel=across, ylabel=up)
    figure.colorbar(image, ax=places, label=quantity, shrink=0.7)
    return figure


def size_figure(curve: pd.DataFrame, axes: list[str], target: float, quantity: str) -> Figure:
    figure, (panel,) = panels(1, height=4.4 if axes else 3.4)
    for label, rows in _split(curve, axes)[:_MOST_LINES]:
        panel.plot(rows.smallest_arm, rows.power, "o-", markersize=3, label=label)
    panel.axhline(target, color=GREY, linestyle="--")
    panel.set(xlabel="people in the smallest arm", ylabel=quantity, ylim=(0, 1.02))
    log_axis(panel, "x")
    if axes:
        figure.legend(loc="outside lower center", fontsize=8)
    return figure


def loads_figure(loads: pd.DataFrame) -> Figure:
    arms = list(loads.groupby("arm", sort=False))
    figure, places = panels(len(arms), sharey=True, sharex=True)
    for panel, (arm, rows), colour in zip(places, arms, itertools.cycle(COLOURS), strict=False):
        for _, person in itertools.islice(rows.groupby("id"), _MOST_PEOPLE):
            panel.plot(
                person.day, np.log10(person.viral_load), ".-", color=colour, linewidth=0.5, markersize=2, alpha=0.7
            )
        panel.set(title=str(arm), xlabel="days off therapy")
    places[0].set_ylabel("log10 copies/mL")
    return figure

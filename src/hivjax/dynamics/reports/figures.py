"""Figures of a dynamics fit."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hivjax.dynamics.study import BEGUN, IMPUTED, LOAD, Study
from hivjax.results.plots import BLUE, GREEN, GREY, ORANGE, label_cells, panels

MOST_PEOPLE = 60
_MARKERS = {0: "o", 1: "v", -1: "^"}
_BINS = 12
_SHARES = (0.1, 0.5, 0.9)


def _days_axis(axes: Axes, study: Study) -> None:
    """Most of what happens after an infection, or one start of therapy, happens in the first weeks."""
    if study.rows.time.max() > 100 and study.observations.time.median() < study.rows.time.max() / 5:
        axes.set_xscale("symlog", linthresh=30, linscale=1.5)
        axes.set_xticks([0, 30, 100, 300], ["0", "30", "100", "300"])
        axes.set_xticks([], minor=True)


def people_figure(study: Study, curves: Sequence[tuple[np.ndarray, np.ndarray]]) -> Figure:
    """`curves` has each person's times, and their log10 loads as (draws, times)."""
    columns = 5 if study.rows.slot.max() < 40 else 2
    figure, axes = panels(len(curves), columns=columns, height=1.55 if len(curves) > 5 else 2.6, sharey=True)
    loads = np.log10(study.observations.viral_load[study.observations.role != BEGUN])
    for who, panel, (times, draws) in zip(study.people.index, axes, curves, strict=False):
        low, middle, high = np.quantile(draws, [0.025, 0.5, 0.975], axis=0)
        panel.fill_between(times, low, high, color=BLUE, alpha=0.25, linewidth=0)
        panel.plot(times, middle, color=BLUE, linewidth=1)
        rows = study.rows[study.rows.id == who]
        panel.fill_between(
            rows.time,
            0,
            rows.therapy,
            step="post",
            color=GREY,
            alpha=0.15,
            linewidth=0,
            transform=panel.get_xaxis_transform(),
        )
        for (role, side), own in rows[rows.role.isin([LOAD, IMPUTED])].groupby(["role", "censored"]):
            colour = GREEN if role == IMPUTED else ORANGE if side else "black"
            panel.plot(own.time, np.log10(own.viral_load), _MARKERS[side], color=colour, markersize=2.5)
        panel.set_title(who, fontsize=8, pad=2)
        _days_axis(panel, study)
        panel.set(ylim=(loads.min() - 1, loads.max() + 0.7), xlim=(max(times[0], -28) - 1, 1.03 * times[-1] + 1))
    figure.supxlabel("days from the first measured load" if study.from_infection else "days from the start", fontsize=9)
    figure.supylabel("log10 copies/mL", fontsize=9)
    return figure


def predictive_figure(study: Study, rows: pd.DataFrame, simulated: np.ndarray) -> Figure:
    """Quantiles of the loads in bins of time, against those of `simulated` cohorts: (cohorts, rows)."""
    figure, (panel,) = panels(1, height=3.4)
    bins = pd.qcut(rows.time, min(_BINS, max(len(rows) // 15, 1)), labels=False, duplicates="drop").fillna(0).to_numpy()
    groups = [bins == number for number in np.unique(bins)]
    days, observed = [rows.time[own].median() for own in groups], np.log10(rows.viral_load.to_numpy())
    for share in _SHARES:
        colour = ORANGE if share == 0.5 else BLUE
        quantiles = np.column_stack([np.quantile(simulated[:, own], share, axis=1) for own in groups])
        panel.fill_between(days, *np.quantile(quantiles, [0.025, 0.975], axis=0), color=colour, alpha=0.25, linewidth=0)
        panel.plot(days, [np.quantile(observed[own], share) for own in groups], "o-", color=colour, markersize=3)
    panel.plot(rows.time, observed, ".", color=GREY, markersize=2, zorder=0)
    _days_axis(panel, study)
    panel.set(xlabel="days", ylabel="log10 copies/mL")
    return figure


def correlation_figure(correlations: dict[str, pd.DataFrame]) -> Figure:
    figure, axes = panels(len(correlations), height=3.9)
    for panel, (title, table) in zip(axes, correlations.items(), strict=True):
        panel.imshow(table, cmap="RdBu_r", vmin=-1, vmax=1)
        panel.set_xticks(range(len(table)), table.columns, rotation=45, ha="right")
        panel.set_yticks(range(len(table)), table.index)
        panel.set_title(title)
        label_cells(panel, table.to_numpy(), table.abs().to_numpy() > 0.6)
    return figure

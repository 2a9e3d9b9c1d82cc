"""The report of `dynamics simulate`."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hivjax.dynamics.declaration import Model
from hivjax.dynamics.reports.model import reactions_table
from hivjax.engine.intervals import central
from hivjax.results.plots import GREY, log_axis, panels
from hivjax.results.report import Report, Section
from hivjax.results.text import with_interval

_MOST_CURVES = 30
_METHODS = {
    "ode": "The ODE was solved with adaptive steps, stopping at every visit and switch of therapy.",
    "leap": "Cells and virions were counted, in leaps that let each species act in turn.",
    "fixed": "Cells and virions were counted, by the plain tau-leap with a fixed step.",
    "exact": "Cells and virions were counted, one event at a time.",
}


def _figure(crossings: np.ndarray, loads: pd.DataFrame | None, threshold: float, limit: float) -> Figure:
    figure, axes = panels(1 + (loads is not None), height=3.4, width_ratios=None if loads is None else [1, 2])
    days = np.sort(crossings[np.isfinite(crossings)])
    axes[0].step([0, *days], np.arange(len(days) + 1) / len(crossings), where="post")
    axes[0].set(xlabel="days off therapy", ylabel=f"fraction that has reached {threshold:g} copies/mL", ylim=(0, 1.02))
    if loads is not None:
        for who in loads.id.unique()[:_MOST_CURVES]:
            own = loads[loads.id == who]
            axes[1].plot(own.day, own.true_load.where(own.true_load > 1e-8), linewidth=0.8)
        axes[1].axhline(limit, color=GREY, linestyle="--")
        axes[1].set(xlabel="day", ylabel="true load, copies/mL")
        log_axis(axes[1], "y")
    return figure


def simulation_report(
    model: Model,
    summary: pd.DataFrame,
    patients: pd.DataFrame,
    tables: dict[str, pd.DataFrame],
    threshold: float,
    limit: float,
) -> Report:
    crossings = tables.get("paths", patients).iloc[:, -1].to_numpy()
    reached, top = crossings[np.isfinite(crossings)], summary[summary.id == ""].set_index("quantity")
    answer = [
        f"{len(patients):,} patient{'s' * (len(patients) > 1)} of the {model.name} model, with a median R0 of "
        f"{patients.r0.quantile(interpolation='lower'):.3g}."
    ]
    if "extinction_probability" in top.index:
        answer.append(f"The infection dies out with probability {with_interval(top.loc['extinction_probability'])}.")
    if len(reached):
        middle, low, high = central(reached)
        answer.append(
            f"Off therapy, {len(reached) / len(crossings):.0%} reach {threshold:g} copies/mL, after a median of "
            f"{middle:.3g} days (95 % from {low:.3g} to {high:.3g})."
        )
    words = (
        "Probabilities and means have Monte Carlo intervals; other rows give the median and the central 95 % of "
        f"patients or paths. The plot has up to {_MOST_CURVES} patients, and the dashed line is the assay's limit."
    )
    sections = [
        Section(
            "Courses",
            [words],
            [_figure(crossings, tables.get("loads"), threshold, limit)],
            [top.reset_index().iloc[:, [0, 2, 3, 4]]],
        ),
        Section("Patients", tables=[patients.head(_MOST_CURVES).reset_index()]),
        Section("Method", [_METHODS[summary.method[0]]], tables=[reactions_table(model)]),
    ]
    return Report("Simulated viral dynamics", answer, sections)

"""The report of `rebound fit --by`."""

import numpy as np
import pandas as pd

from hivjax.engine.inference.posterior import PASSING
from hivjax.rebound.phase import USED
from hivjax.results.diagnostics_report import APPROXIMATE_RULES, RULES
from hivjax.results.plots import BLUE, ORANGE, log_axis, panels
from hivjax.results.report import Report, Section

_MOST_LABELS = 30


def groups_report(by: str, law: str, summary: pd.DataFrame, fits: pd.DataFrame, visits: pd.DataFrame) -> Report:
    counts = ", ".join(f"{count:,} {status}" for status, count in fits.status.value_counts().items())
    population = summary[(summary.id == "") & summary.estimate.notna()]
    shown = [name for name in population.quantity.unique() if name in ("rate", "growth", "v0") or "[" in name][:9]
    figure, axes = panels(len(shown), height=max(2.5, 0.16 * min(len(fits), _MOST_LABELS)))
    answer = [f"{len(fits):,} data sets, one for each {by}: {counts}."]
    for panel, name in zip(axes, shown, strict=True):
        rows = population[population.quantity == name].sort_values("estimate")
        passed, place = rows.status.isin(PASSING), np.arange(len(rows))
        panel.hlines(
            place,
            rows.lower,
            rows.upper,
            [BLUE if ok else ORANGE for ok in passed],
            linewidth=min(1.5, 100 / len(rows)),
        )
        panel.plot(rows.estimate, place, ".", color="black", markersize=min(6, 300 / len(rows) + 1))
        panel.set_yticks(*((place, rows.group) if len(rows) <= _MOST_LABELS else ([],)))
        panel.set_ylim(-1, len(rows))
        panel.set_xlabel(name + (", %" if "[" in name else ""))
        if "[" not in name:
            log_axis(panel, "x")
        if passed.any():
            low, middle, high = rows.estimate[passed].quantile([0, 0.5, 1])
            answer.append(
                f"Among those that passed, {name} has a median of {middle:.3g} and runs from {low:.3g} to {high:.3g}."
            )
    unused = visits[visits.role != USED].role.value_counts().rename_axis("reason").reset_index(name="rows")
    method = (
        f"Each group was fitted on its own with the {law} model of van Dorp et al. (2020); nothing is shared between "
        "groups. Numeric covariates are centred within each. Fit one group alone for its full report."
    )
    legend = "Medians and 95 % intervals, in order of the estimate. Orange fits failed their diagnostics."
    rules = APPROXIMATE_RULES if summary.method.iloc[0] == "variational" else RULES
    worst_first = fits.sort_values("problem", ascending=False, kind="stable").dropna(axis=1, how="all")
    sections = [
        Section(
            "Population values",
            [legend],
            [figure],
            [population[["group", "quantity", "estimate", "lower", "upper", "status"]]],
        ),
        Section("Diagnostics", [rules], tables=[worst_first]),
        Section("What was left out", ["visits.csv has every row's role."], tables=[unused]),
        Section("Method", [method]),
    ]
    return Report(f"Viral rebound by {by}", answer, sections)

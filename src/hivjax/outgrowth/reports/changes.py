"""The reports of `outgrowth compare` and `outgrowth cohort`."""

from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hivjax.results.diagnostics_report import diagnostics_section
from hivjax.results.plots import BLUE, GREY, forest, log_axis, panels
from hivjax.results.report import Report, Section
from hivjax.results.text import with_interval
from hivjax.tables.covariates import Term, in_order

_COHORT = (
    "Log IUPM is normal between people, and between one person's samples; both sds are in log10. Each plate enters "
    "by its whole likelihood, so those with no positive or no negative well count for what they show. The typical "
    "IUPM is at the mean time and covariates, and the reference levels. A half-life is infinite in draws where the "
    "reservoir does not fall."
)
_PAIRS = (
    "A person's fold change is the ratio of two posteriors, and its p-value is from a likelihood-ratio test. They "
    "allow for the chance of plating alone, not for the variation between samples or assay runs, which a cohort's "
    "fold change includes."
)


def cohort_report(
    summary: pd.DataFrame, samples: pd.DataFrame, draws: xr.DataTree, check: dict[str, Any], terms: list[Term]
) -> Report:
    top = summary[summary.id == ""].set_index("quantity")
    answer = [
        f"Over {len(samples):,} samples of {samples.id.nunique():,} people, the typical IUPM is "
        f"{with_interval(top.loc['iupm'])}."
    ]
    for term in terms:
        against = f"against {term.reference}" if term.reference else "for each unit"
        answer.append(
            f"With {term.name} it is multiplied by {with_interval(top.loc[f'fold_change[{term.name}]'])}, {against}."
        )
    if "half_life_months" in top.index:
        answer.append(f"The reservoir's half-life is {with_interval(top.loc['half_life_months'], unit=' months')}.")
    figure, (panel,) = panels(1, height=3.4)
    axis = next((name for name in ("day", "visit") if name in samples), None)
    if axis == "visit":
        visits = in_order(samples.visit)
        place = samples.visit.map(visits.index)
        panel.set_xticks(range(len(visits)), visits)
    else:
        place = samples.day / 365.25 if axis else samples.estimate.rank(method="first")
    for _, own in islice(samples.assign(place=place).sort_values("place").groupby("id"), 200):
        panel.plot(own.place, own.estimate, "o-", color=BLUE, markersize=3, linewidth=0.5, alpha=0.6)
    panel.axhline(top.estimate["iupm"], color=GREY, linestyle="--")
    panel.set(xlabel="years" if axis == "day" else axis or "rank", ylabel="IUPM of each sample, fitted alone")
    log_axis(panel, "y")
    sections = [
        Section("Cohort", [_COHORT], [figure], [top.drop(columns=["id", "method"]).reset_index()]),
        Section("Each person", tables=[summary[summary.id != ""].drop(columns=["method", "status"])]),
        diagnostics_section(
            check, draws["posterior"].to_dataset().drop_vars("half_life_months", errors="ignore"), summary
        ),
    ]
    return Report("Reservoirs of a cohort", answer, sections)


def comparison_report(paired: pd.DataFrame, terms: list[Term], cohort: Report | None) -> Report:
    folds = paired[paired.quantity.str.startswith("fold")]
    names = folds.id + ", " + folds.quantity.str.slice(len("fold_change["), -1)
    answer = [
        f"{name}: {with_interval(row)} times the IUPM of {terms[0].reference}."
        for name, (_, row) in zip(names[:6], folds.iterrows(), strict=False)
    ]
    sections = []
    if len(folds):
        figure = forest(np.asarray(names)[:60], folds.head(60), f"fold change from {terms[0].reference}", 1.0)
        sections.append(Section("Pairs of samples", [_PAIRS], [figure], [paired.drop(columns=["method", "status"])]))
    return Report(
        "Changes in the reservoir", cohort.answer if cohort else answer, sections + (cohort.sections if cohort else [])
    )

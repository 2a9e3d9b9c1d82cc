"""The report of `dynamics fit`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hivjax.dynamics import predictions
from hivjax.dynamics.accuracy import MAX_ERROR
from hivjax.dynamics.declaration import ONSET, Model
from hivjax.dynamics.inference import CHECKED_DRAWS, Fit
from hivjax.dynamics.reports import figures
from hivjax.dynamics.reports.model import priors_table, reactions_table
from hivjax.dynamics.study import IMPUTED, Study
from hivjax.engine.devices import computing
from hivjax.results.diagnostics_report import RULES, diagnostics_section
from hivjax.results.report import Report, Section
from hivjax.results.text import with_interval

_WORDS = {
    "r0": "R0 is {}",
    "r0_on_therapy": "on therapy it is {}",
    ONSET: "the load passed 0.01 copies/mL {} days before it was first measured",
}


def _answer(model: Model, study: Study, summary: pd.DataFrame) -> Iterator[str]:
    top = summary[summary.id == ""].set_index("quantity")
    people = summary[summary.id != ""].groupby("quantity").estimate
    opening = (
        f"The {model.name} model was fitted to {len(study.observations):,} loads of {len(study.people):,} "
        f"{'people' if len(study.people) > 1 else 'person'}"
    )
    if len(top):
        facts = [words.format(with_interval(top.loc[name])) for name, words in _WORDS.items() if name in top.index]
        yield f"{opening}. For the typical person, {'; '.join(facts)}."
        yield f"Loads scatter about the curves with an sd of {with_interval(top.loc['residual_sd'])} log10."
        if "r_squared" in top.index:
            yield f"The curves explain {top.estimate['r_squared']:.0%} of the variance of the measured loads."
    else:
        low, high = people.min(), people.max()
        facts = [
            words.format(f"{low[name]:.3g}" + f" to {high[name]:.3g}" * (len(study.people) > 1))
            for name, words in _WORDS.items()
            if name in low
        ]
        yield f"{opening}, each alone. By their medians, {'; '.join(facts)}."


def _checks(model: Model, study: Study, fits: Sequence[Fit]) -> list[Section]:
    shown, rng = fits[: figures.MOST_PEOPLE], np.random.default_rng(0)
    with computing("auto"):
        curves = [curve for fit in shown for curve in predictions.fitted_curves(model, fit)][: figures.MOST_PEOPLE]
        rows, loads = zip(*(predictions.replicate_loads(model, fit, rng) for fit in shown), strict=True)
    on_curves = "Lines and bands are the median and 95 % interval of the true load. Triangles are censored."
    on_curves += " Green points are predicted from APTIMA signals." * bool((study.rows.role == IMPUTED).any())
    on_curves += " Therapy is shaded." * study.treated
    on_check = (
        "Lines join the data's median (orange) and 10th and 90th percentiles (blue). Bands hold 95 % of the same in "
        "cohorts simulated on these visits and therapy. A line outside its band shows where the model misfits; but "
        "where loads decided the visits or the therapy, the simulated cohorts vary more than real ones would."
    )
    return [
        Section("Fitted curves", [on_curves], [figures.people_figure(study, curves)]),
        Section(
            "Visual predictive check", [on_check], [figures.predictive_figure(study, pd.concat(rows), np.hstack(loads))]
        ),
    ]


def fit_report(
    model: Model,
    study: Study,
    fits: Sequence[Fit],
    summary: pd.DataFrame,
    draws: xr.DataTree,
    checks: list[dict[str, Any]],
    correlations: pd.DataFrame,
    fixing: list[str],
    left: pd.Series,
) -> Report:
    top = summary[summary.id == ""]
    people = summary[summary.id != ""].pivot_table("estimate", "id", "quantity", sort=False).rename_axis(columns=None)
    estimates = (
        "Medians and 95 % intervals. A name ending in _sd is the sd between people of the log (or logit); an effect "
        "is the % change (of the odds, for a fraction) per unit of the covariate."
    )
    on_fixing = [
        *(fixing or ["The sensitivities show no combination of parameters that the visits cannot fix at all."]),
        "The table gives the share of each typical value's prior variance that is left: near 1, the prior decides.",
    ]
    matrices = {
        f"Posterior correlations, {level}": table.drop(columns="level").set_index("parameter")
        for level, table in correlations.groupby("level", sort=False)
    }
    solving = (
        f"Sampling used up to {max(fit.steps for fit in fits)} fixed steps a person. At {CHECKED_DRAWS} posterior "
        f"draws they differ from the adaptive solver by at most {max(fit.solver_error for fit in fits):.2g} log10 "
        f"(under {MAX_ERROR} passes). Loads are normal in log10, and censored ones count as below or above their "
        "limit."
    )
    roles = study.table().role.value_counts().rename("rows").rename_axis("used as").reset_index()
    sections = [
        *(
            [Section("Population", [estimates], tables=[top.drop(columns=["id", "method", "status"])])]
            if len(top)
            else []
        ),
        *_checks(model, study, fits),
        Section(
            "What the data can fix",
            on_fixing,
            [figures.correlation_figure(matrices)],
            [left.round(3).rename("share left").reset_index()],
        ),
        Section("Each person", ["Medians; summary.csv has the intervals."], tables=[people.reset_index()]),
        diagnostics_section(checks[0], draws["posterior"].to_dataset(), summary)
        if len(top)
        else Section("Diagnostics", [RULES], tables=[pd.DataFrame(checks).dropna(axis=1)]),
        Section("Method", [solving], tables=[reactions_table(model), priors_table(model), roles]),
    ]
    return Report("Viral dynamics fit", list(_answer(model, study, summary)), sections)

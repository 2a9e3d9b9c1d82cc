"""`rebound fit --by`: each group of a table as a data set of its own, all in one batch."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hivjax.engine.devices import Hardware
from hivjax.engine.inference.posterior import PASSING, Settings
from hivjax.errors import InputError
from hivjax.rebound.model import ReboundModel
from hivjax.rebound.packing import pack_all
from hivjax.rebound.study import Choices, Study, select_study
from hivjax.results import posteriors
from hivjax.results.batches import Outcome, fit_many
from hivjax.results.command import unfinished
from hivjax.results.result import Result
from hivjax.tables.loads import ViralLoads

NOT_FITTED = "not fitted"


def _population_draws(studies: dict[str, Study], outcomes: dict[str, Outcome]) -> xr.DataTree:
    """Groups may have different terms, so each effect is a variable of its own, NaN where it is absent."""
    quantities: dict[str, dict[str, np.ndarray]] = {}
    for group, outcome in outcomes.items():
        for name, draws in _named_draws(studies[group], outcome).items():
            quantities.setdefault(name.replace("/", "\N{DIVISION SLASH}"), {})[group] = draws  # HDF5 reserves /
    blank = np.full_like(outcomes[next(iter(outcomes))].draws["growth"], np.nan)
    variables = {
        name: (("chain", "draw", "group"), np.stack([found.get(group, blank) for group in outcomes], axis=-1))
        for name, found in quantities.items()
    }
    coords = {"chain": range(blank.shape[0]), "draw": range(blank.shape[1]), "group": np.array(list(outcomes), object)}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables, coords)})


def _named_draws(study: Study, outcome: Outcome) -> dict[str, np.ndarray]:
    """Population draws under their names in the summary."""
    terms = study.effect_terms()
    effects = {f"{name}[{term}]": outcome.draws[name][..., at] for name in terms for at, term in terms[name].items()}
    return {name: draws for name, draws in outcome.draws.items() if name not in terms} | effects


def fit_groups(
    loads: ViralLoads,
    by: str,
    choices: Choices,
    model: ReboundModel,
    priors: dict[str, np.ndarray],
    settings: Settings,
    hardware: Hardware,
    placement: dict[str, Any],
) -> Result:
    studies, refusals = {}, dict(loads.refused)
    for group, rows in loads.visits.groupby("group").groups.items():
        try:
            studies[str(group)] = select_study(loads, rows, choices)
        except InputError as error:
            refusals[str(group)] = str(error)
    if not studies:
        group, reason = next(iter(refusals.items()))
        raise InputError(f"No group can be fitted. In {by} {group}: {reason}")
    fitted, job = fit_many(model, pack_all(list(studies.values()), priors), settings, hardware, **placement)
    if fitted is None:
        return unfinished(placement["shard"])

    outcomes, rows, checks, failures = dict(zip(studies, fitted, strict=True)), [], [], []
    for group in loads.groups:
        if group in refusals:
            check, problem = {"status": NOT_FITTED}, refusals[group]
            own = [("", "growth" if choices.acute else "rate", *[np.nan] * 5)]
        else:
            study, check = studies[group], outcomes[group].check
            problem = "" if check["status"] in PASSING else posteriors.explain_failure(check, settings.min_ess)
            own = study.summary_rows(outcomes[group].described)
        rows += [(*row, settings.algorithm, check["status"], group) for row in own]
        checks.append({"group": group, **check, "problem": problem})
        failures += [f"{by} {group}: {problem}"] * bool(problem)
    summary, fits = posteriors.summary_table(rows, ["method", "status", "group"]), pd.DataFrame(checks)
    if by not in summary:
        summary[by] = summary.group
    visits = pd.concat({group: study.visits for group, study in studies.items()}, names=["group", "row"]).reset_index()

    def describe() -> Any:
        from hivjax.rebound.reports.groups import groups_report  # deferred: matplotlib is slow to import

        return groups_report(by, model.law, summary, fits, visits)

    tables, run = {"fits": fits, "visits": visits}, {"job": job, "failures": failures}
    return Result(summary, _population_draws(studies, outcomes), tables, run, describe)

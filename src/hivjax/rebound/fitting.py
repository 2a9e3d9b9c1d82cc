"""`rebound fit`: from a table of viral loads to a posterior and its report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hivjax.engine.devices import Hardware, find_hardware
from hivjax.engine.inference.posterior import PASSING, POINTWISE, Settings
from hivjax.engine.inference.sampler import sample
from hivjax.engine.progress import progress
from hivjax.errors import InputError, check_choice, check_numbers, listed
from hivjax.rebound.groups import fit_groups
from hivjax.rebound.model import MODELS, ReboundModel
from hivjax.rebound.packing import pack_all
from hivjax.rebound.phase import USED
from hivjax.rebound.priors import PriorChoices, choose_priors
from hivjax.rebound.study import NO_VISITS, UNSUPPRESSED, Choices, Study, select_study
from hivjax.results import posteriors
from hivjax.results.command import Destination, command, recordable
from hivjax.results.result import Result
from hivjax.tables.covariates import check_categorical
from hivjax.tables.files import Source
from hivjax.tables.loads import read_loads

Names = str | Sequence[str]


@command("rebound fit")
def fit(
    table: Source,
    *,
    covariate: Names = (),
    rate_covariate: Names = (),
    growth_covariate: Names = (),
    categorical: Names = (),
    model: str = "exact",
    until: str | None = None,
    all_rows: bool = False,
    stop: str | float | None = None,
    threshold: float | None = None,
    washout: float = 0.0,
    never_rebound: bool = False,
    prior: PriorChoices | None = None,
    by: str | None = None,
    column: Mapping[str, str] | None = None,
    limit: float | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    method: str | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    max_draws: int = 10_000,
    min_ess: int = 400,
    shard: str | None = None,
    scheduler: Any = None,
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Fits the hierarchical rebound model to viral loads measured after a treatment interruption.

    Args:
        table: A path or a DataFrame. `column`, `limit`, `decimal` and `date_order` help to read it.
        covariate: Columns that act on both rate and growth; `rate_covariate` and `growth_covariate` act on one.
        categorical: Covariates whose numbers are labels.
        model: "exact", "diffusion", "spaced" or "single"; or "acute" for growth after infection.
        until: A column with each person's last day to use, in place of the automatic growth phase.
        all_rows: Use every row after the interruption.
        stop: The day or date when therapy stopped, or "first" for each person's first row.
        threshold: The load that defines the day of rebound; by default the commonest assay limit.
        washout: Days before a reactivation can take hold.
        never_rebound: Also estimate a fraction of people who never rebound.
        prior: Priors to change, such as {"v0": (0.1, 0.5)} for a median and an sd of the log.
        by: A column whose groups are fitted as separate data sets, in one batch that can be resumed.
            `shard` and `scheduler` spread it as in `trials.sweep`.
        method: "nuts", "hmc" (fixed trajectories) or "variational" (quick, and checked by importance
            sampling). By default NUTS, but HMC on a GPU and for 16 or more groups.
        draws: Draws per chain. By default sampling goes on until it converges or reaches `max_draws`.
    """
    check_choice("model", model, MODELS)
    acute = model == "acute"
    if acute and (rate_covariate or never_rebound or washout):
        raise InputError(
            "The acute model has no reactivations, so no rate covariate, washout or never-rebound fraction."
        )
    if until and all_rows:
        raise InputError("Give until or all_rows, not both.")
    if by is None and (shard is not None or scheduler is not None):
        raise InputError("shard and scheduler spread a batch of fits, so they need --by.")
    on_growth, categorical = listed(covariate, growth_covariate), listed(categorical)
    on_rate = [] if acute else listed(covariate, rate_covariate)
    check_categorical(categorical, on_rate + on_growth)
    choices = Choices(
        rate_covariates=on_rate,
        growth_covariates=on_growth,
        categorical=categorical,
        until=until,
        all_rows=all_rows,
        stop=stop,
        threshold=None if threshold is None else float(check_numbers("threshold", threshold)),
        washout=float(check_numbers("washout", washout, zero=True)),
        acute=acute,
    )
    priors, hardware = choose_priors(prior), find_hardware(device)
    loads = read_loads(table, column=column, limit=limit, decimal=decimal, date_order=date_order, by=by)
    settings = Settings.choose(hardware, len(loads.groups), seed, method, chains, warmup, draws, max_draws, min_ess)
    fitting = (ReboundModel(model, never_rebound), priors, settings, hardware)
    if by is None:
        result = _fit_one(select_study(loads, loads.visits.index, choices), *fitting)
    else:
        placement = {"out": out, "shard": shard, "scheduler": scheduler, "device": device}
        result = fit_groups(loads, by, choices, *fitting, placement)
    result.run |= {"input_sha256": loads.sheet.digest, "model": model, "notes": loads.notes + result.run["notes"]}
    return result


def _notes(study: Study) -> list[str]:
    notes = []
    for role in (UNSUPPRESSED, NO_VISITS):
        if len(ids := study.visits.id[study.visits.role == role].unique()):
            notes.append(f"Left out, {role}: {', '.join(ids)}.")
    accounted = study.visits.role.isin([USED, UNSUPPRESSED, NO_VISITS]).groupby(study.visits.id).any()
    if not accounted.all():
        notes.append(f"Left out, {NO_VISITS}: {', '.join(accounted.index[~accounted])}.")
    if not study.people.all() and not study.choices.acute:
        notes.append(f"No rebound seen, kept as censored: {', '.join(study.people.index[~study.people])}.")
    return notes


def _fit_one(
    study: Study, model: ReboundModel, priors: dict[str, np.ndarray], settings: Settings, hardware: Hardware
) -> Result:
    with progress("Fitting", None) as update:
        (posterior,) = sample(model, pack_all([study], priors), settings, hardware, update)
    ids, terms, rows = list(study.people.index), study.effect_terms(), study.observations
    check = posteriors.diagnostics(posterior)
    summary = posteriors.summary_table(study.summary_rows(posteriors.describe_draws(posterior)))
    summary = summary.assign(method=settings.algorithm, status=check["status"])
    pointwise = posterior.draws[POINTWISE][:, :, rows.slot, rows.person]
    draws = posteriors.draws_tree(posterior, ids, terms, pointwise, rows[["id", "day", "viral_load", "censored"]])
    run = {
        "diagnostics": recordable(check),
        "priors": recordable(priors),
        "threshold": study.threshold,
        "washout": study.choices.washout,
        "terms": {
            term.name: {"covariate": term.covariate, "centre": term.centre, "reference": term.reference}
            for term in study.terms
        },
        "notes": _notes(study),
        "failures": [] if check["status"] in PASSING else [posteriors.explain_failure(check, settings.min_ess)],
    }

    def describe() -> Any:
        from hivjax.rebound.reports.fit import fit_report  # deferred: matplotlib is slow to import

        return fit_report(study, model.law, priors, summary, draws, check)

    visits: pd.DataFrame = study.visits.rename_axis("row").reset_index()
    return Result(summary, draws, {"visits": visits}, run, describe)

"""`outgrowth cohort`: covariates' effects on the reservoir, and its half-life, from many samples."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from hivjax.engine.devices import find_hardware
from hivjax.engine.inference.posterior import PASSING, POINTWISE, Settings
from hivjax.engine.inference.sampler import sample
from hivjax.engine.progress import progress
from hivjax.errors import InputError, listed
from hivjax.outgrowth import posterior
from hivjax.outgrowth.hierarchy import Cohort, ReservoirModel
from hivjax.outgrowth.plates import Plates, for_distinct
from hivjax.outgrowth.priors import DEFAULT
from hivjax.results import posteriors
from hivjax.results.command import Destination, command, recordable
from hivjax.results.result import Result
from hivjax.tables.covariates import Term, check_categorical, covariate_terms
from hivjax.tables.files import Source
from hivjax.tables.wells import Wells, read_wells

MAX_PEOPLE, MAX_SAMPLES = 5000, 50
_YEAR = 365.25


def sample_terms(wells: Wells, name: str, categorical: bool, reference: str | None = None) -> list[Term]:
    """A covariate may change from one of a person's samples to the next."""
    names = wells.names()
    return covariate_terms(
        name,
        wells.cells(name),
        wells.sample_of_row.map(names.set_axis(wells.samples["sample"])),
        names,
        wells.mark,
        categorical,
        reference,
    )


def _pack(wells: Wells, samples: pd.DataFrame, terms: list[Term], estimates: np.ndarray) -> Cohort:
    count, table = samples.person.max() + 1, posterior.likelihood_table(Plates.pack(wells.plates), DEFAULT)
    width = -(-count // 16) * 16
    place = np.tile(samples.index[samples.slot == 0], (samples.slot.max() + 1, 1))
    used = np.zeros(place.shape, bool)
    place[samples.slot, samples.person], used[samples.slot, samples.person] = samples.index, True
    place, used = (part[:, np.arange(width) % count] for part in (place, used))
    columns = np.array([term.values for term in terms]).reshape(len(terms), len(samples))
    cohort = Cohort(
        np.arange(width) < count,
        used,
        table.logs[:, place],
        table.first[place],
        np.asarray(table.spacing),
        np.log(estimates[0])[place],
        columns[:, place],
        np.array([term.unit for term in terms]),
    )
    return jax.tree.map(lambda leaf: leaf if leaf.dtype == bool else leaf.astype(np.float32), cohort)


def fit_cohort(wells: Wells, terms: list[Term], settings: Settings, device: str) -> Result:
    samples = wells.samples.assign(
        slot=wells.samples.groupby("id").cumcount(), person=wells.samples.groupby("id").ngroup()
    )
    ids = sorted(samples.id.unique())
    if not 2 <= len(ids) <= MAX_PEOPLE or samples.slot.max() >= MAX_SAMPLES:
        raise InputError(
            f"A cohort has 2 to {MAX_PEOPLE:,} people, with up to {MAX_SAMPLES} samples each; this has {len(ids):,} "
            "people."
        )
    years, notes = samples.get("day", samples.slot * 0.0) / _YEAR, []
    timed = years.std() > 0
    time = (
        [Term("year", "year", ((years - years.mean()) / years.std()).to_numpy(), years.mean(), years.std())]
        if timed
        else []
    )
    if (
        timed
        and np.linalg.matrix_rank([np.ones(len(years)), *(term.values for term in terms + time)], 1e-6) < len(terms) + 2
    ):
        timed, time = False, []
        notes.append("Time is left out, since the covariates already tell it: their fold changes include any decay.")
    estimates = for_distinct(lambda own: posterior.iupm_posterior(own, DEFAULT), Plates.pack(wells.plates))
    with progress("Fitting", None) as update:
        (drawn,) = sample(
            ReservoirModel(bool(timed)),
            [_pack(wells, samples, terms + time, estimates)],
            settings,
            find_hardware(device),
            update,
        )
    names = {"fold_change": {place: term.name for place, term in enumerate(terms)}}
    check = posteriors.diagnostics(drawn)
    summary = posteriors.summary_table(posteriors.summary_rows(posteriors.describe_draws(drawn), ids, names))
    summary = summary.assign(method=settings.algorithm, status=check["status"])
    observed = wells.samples.drop(columns="sample").assign(
        estimate=estimates[0], lower=estimates[1], upper=estimates[2]
    )
    pointwise = drawn.draws[POINTWISE][:, :, samples.slot, samples.person]
    draws = posteriors.draws_tree(drawn, ids, names, pointwise, observed, "wells")
    failures = [] if check["status"] in PASSING else [posteriors.explain_failure(check, settings.min_ess)]
    run = {
        "input_sha256": wells.sheet.digest,
        "diagnostics": recordable(check),
        "failures": failures,
        "notes": wells.notes + notes,
    }

    def describe() -> Any:
        from hivjax.outgrowth.reports.changes import cohort_report  # deferred: matplotlib is slow to import

        return cohort_report(summary, observed, draws, check, terms)

    return Result(summary, draws, {"samples": observed}, run, describe)


@command("outgrowth cohort")
def cohort(
    table: Source,
    *,
    covariate: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    region: str | None = None,
    ignore_variants: bool = False,
    column: Mapping[str, str] | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    method: str | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    max_draws: int = 10_000,
    min_ess: int = 400,
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Fits log IUPM over a cohort, with a fold change for each covariate, and a half-life if samples have times.

    Args:
        table: Wells, where `id` is the person, and a `visit`, `day` or `date` column tells their samples apart.
        covariate: Columns that describe a person or a sample. `categorical` ones have numbers for labels.
        region: The sequenced region to use. By default each sample's with the most variants.
    """
    names, labels = listed(covariate), listed(categorical)
    check_categorical(labels, names)
    settings = Settings.choose(find_hardware(device), 1, seed, method, chains, warmup, draws, max_draws, min_ess)
    wells = read_wells(table, column=column, decimal=decimal, date_order=date_order, apart=names)
    wells = wells.without_variants() if ignore_variants else wells.one_region(region)
    return fit_cohort(
        wells,
        [term for name in dict.fromkeys(names) for term in sample_terms(wells, name, name in labels)],
        settings,
        device,
    )

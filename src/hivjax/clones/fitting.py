"""`clones fit`: birth and death rates, and their spread among clones, from samples over time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr

from hivjax.clones import consequences
from hivjax.clones.model import CloneModel, Counts, pack, quantities
from hivjax.clones.modes import equal_rates_p, with_curvature
from hivjax.clones.series import Series, select_series
from hivjax.engine.arrays import single_precision
from hivjax.engine.devices import find_hardware
from hivjax.engine.inference.posterior import PASSING, Posterior, Settings
from hivjax.engine.inference.sampler import sample
from hivjax.engine.intervals import central
from hivjax.engine.progress import progress
from hivjax.errors import check_numbers, listed
from hivjax.results import posteriors
from hivjax.results.command import Destination, command, recordable
from hivjax.results.result import Result
from hivjax.tables.clones import read_clones
from hivjax.tables.files import Source

PRIOR_ONLY = "left to the prior"
_TRAINING_STEPS, _FIRST_DRAWS = 1500, 300
_NEED_SIZES = ("net_rate", "birth_rate", "death_rate")
_SPLIT = ("birth_sd", "death_sd", "birth_fluctuation_sd", "death_fluctuation_sd")


def _left_to_prior(data: Counts, posterior: Posterior, sized: bool) -> list[str]:
    """What no counts can fix, and what these narrowed by less than a third."""
    vectors = data.mean + data.sd * np.random.default_rng(0).standard_normal((4000, len(data.mean)))
    prior, names = jax.jit(jax.vmap(quantities, (None, 0)))(data, vectors), [*_SPLIT, *(() if sized else _NEED_SIZES)]
    for name in ("net_rate_sd", "fluctuation_sd", *_NEED_SIZES):
        logged = name in ("birth_rate", "death_rate")
        before, after = (
            np.ptp(central(np.log(np.ravel(draws)) if logged else np.ravel(draws)))
            for draws in (prior[name], posterior.draws[name])
        )
        names += [name] * int(after > 2 / 3 * before)
    return names


def _summary(series: Series, data: Counts, posterior: Posterior, p_value: float, settings: Settings) -> pd.DataFrame:
    sized, described = np.isfinite(series.sizes).sum() > 1, posteriors.describe_draws(posterior)
    described = {
        name: numbers for name, numbers in described.items() if "fluctuation" not in name or len(series.years) > 2
    }
    rows = posteriors.summary_rows(described, [], {"net_rate_effect": dict(enumerate(series.design.columns))})
    rows.append(("", "equal_rates_p", p_value, *[np.nan] * 4))
    rows += [
        ("", name, *central(draws), np.nan, np.nan)
        for name, draws in consequences.fate(data, posterior).items()
        if sized
    ]
    summary = posteriors.summary_table(rows).assign(method=settings.algorithm, status=posterior.status)
    summary = summary.sort_values(
        "quantity", key=lambda names: ~names.str.contains("^net_rate_|^fluct|^equal"), kind="stable"
    )
    return summary.assign(
        caveat=np.where(summary.quantity.isin(_left_to_prior(data, posterior, bool(sized))), PRIOR_ONLY, "")
    )


def _draws(series: Series, posterior: Posterior) -> xr.Dataset:
    extra = {"net_rate_effect": "net_rate_effect_term", "reservoir_size": "year"}
    kept = {name: rows for name, rows in posterior.draws.items() if name != "parameters" and rows.size}
    variables = {
        name: (("chain", "draw", *[extra[name]][: rows.ndim - 2]) if name in extra else ("chain", "draw"), rows)
        for name, rows in kept.items()
    }
    terms = {"net_rate_effect_term": np.array(series.design.columns, object)} if len(series.design.columns) else {}
    return xr.Dataset(variables, {"year": series.years} | terms).isel(chain=slice(posteriors.KEPT_CHAINS))


@command("clones fit")
def fit(
    table: Source,
    *,
    only: str | Sequence[str] = (),
    covariate: str | Sequence[str] = (),
    samples: Source | None = None,
    size_sd: float = 0.1,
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
    """Fits each id's samples over time, and tests whether its clones' rates are equal. Rates are per year.

    Args:
        table: Counts of clones, as for `summary`.
        only: The ids to fit. By default all with samples at two or more times.
        covariate: A label of the clones, such as "cell_type"; or some of its levels, as in "gene=BACH2,MKL2".
        samples: A table of each sample's `id`, time and `reservoir_size`, in infected cells of the whole body.
        size_sd: The error of those sizes, in log10.
    """
    clones = read_clones(table, samples=samples, column=column, decimal=decimal, date_order=date_order)
    hardware = find_hardware(device)
    notes, error = list(clones.notes), float(check_numbers("size_sd", size_sd))
    everyone = select_series(clones, listed(only), listed(covariate), notes)
    settings = Settings.choose(hardware, 1, seed, method, chains, warmup, draws, max_draws, min_ess)
    settings = replace(settings, training=_TRAINING_STEPS, draws=draws or min(settings.draws, _FIRST_DRAWS))
    groups: dict[str, xr.Dataset] = {}
    summaries, rates, checks, failures = [], [], [], []
    for series in everyone:
        with progress(f"Fitting {series.id}", None) as update:
            update(note="finding the mode")
            data, places = pack(series, error)
            data, (p_value, _) = with_curvature(data), equal_rates_p(data)
            rough = single_precision(data)
            (posterior,) = sample(CloneModel(), [rough], settings, hardware, update)
        check = posteriors.diagnostics(posterior)
        checks.append({"id": series.id} | check)
        failures += (
            []
            if check["status"] in PASSING
            else [f"Id {series.id}: {posteriors.explain_failure(check, settings.min_ess)}"]
        )
        summaries.append(_summary(series, data, posterior, p_value, settings).assign(id=series.id))
        rates.append(consequences.clone_rates(series, rough, places, posterior))
        groups["posterior" if len(everyone) == 1 else f"posterior_{len(groups) + 1}"] = _draws(
            series, posterior
        ).assign_attrs(id=series.id)
        if len(series.years) == 2:
            notes.append(
                f"Id {series.id} has two visits, so its spread includes whatever rates fluctuated between them."
            )
    summary, each = pd.concat(summaries, ignore_index=True), pd.concat(rates, ignore_index=True)
    if len(unknown := summary.quantity[summary.caveat == PRIOR_ONLY].unique()):
        notes.append(f"Left to the prior, not fixed by these data: {', '.join(unknown)}.")
    run = {
        "input_sha256": clones.digest,
        "diagnostics": recordable(checks),
        "failures": failures,
        "notes": list(dict.fromkeys(notes)),
    }

    def describe() -> Any:
        from hivjax.clones.reports.fit import fit_report  # deferred: matplotlib is slow to import

        return fit_report(everyone, summary, each, checks)

    return Result(summary, xr.DataTree.from_dict(groups), {"clones": each}, run, describe)

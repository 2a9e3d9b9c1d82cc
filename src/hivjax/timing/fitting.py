"""`timing fit`: trains a population on a cohort, and dates that cohort."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hivjax import dynamics
from hivjax.dynamics.declaration import ONSET, Model
from hivjax.dynamics.library import ModelSource, find_model
from hivjax.dynamics.options import Numbers
from hivjax.dynamics.states import SEED_LOAD, lanes
from hivjax.dynamics.stochastic import HORIZON, MOST_ATTEMPTS, VOLUME, Stochastic
from hivjax.dynamics.study import select_study
from hivjax.engine.devices import current_hardware
from hivjax.engine.inference.posterior import PERSON, thinned
from hivjax.engine.intervals import central
from hivjax.engine.kinetics.passages import Goal
from hivjax.engine.progress import progress
from hivjax.results.command import Destination, command
from hivjax.results.result import Result
from hivjax.tables.aptima import AptimaChoice, choose_regression
from hivjax.tables.files import Source
from hivjax.tables.loads import read_loads
from hivjax.timing.dating import Phases, draw_lags, read_lag
from hivjax.timing.exposure import Exposure
from hivjax.timing.outcome import person_draws, timing_summary

_DRAWS, _SENSITIVITY_DRAWS = 2000, 100
_SCENARIOS = [(1, 0.1), (1, 0.2), (1, 1), (1, 10), (10, 1), (100, 1), (1000, 1)]  # founders, and a factor on the volume


def stochastic_days(process: Stochastic, draws: Mapping[str, np.ndarray]) -> np.ndarray:
    """One surviving path for each posterior draw of each person, as (draws, people)."""
    model = process.model
    values = lanes(model.values({name: draws[PERSON + name].astype(float).ravel() for name in model.free}))
    count, goal = draws[PERSON + ONSET].size, Goal(SEED_LOAD, HORIZON, MOST_ATTEMPTS)
    with progress("Simulating the stochastic phase", count) as update:
        days, _ = process.crossings(process.founded(values), values, count, goal, current_hardware(), update)
    return np.nan_to_num(days.astype(float), nan=np.inf, posinf=np.inf).reshape(draws[PERSON + ONSET].shape)


def _sensitivity(process: Stochastic, posterior: xr.Dataset) -> pd.DataFrame:
    draws, rows = thinned(posterior.data_vars, _SENSITIVITY_DRAWS), []
    for founders, factor in _SCENARIOS:
        changed = replace(process, founders=founders, volume=process.volume * factor)
        rows.append((founders, changed.volume, *central(stochastic_days(changed, draws).ravel())))
    return pd.DataFrame(rows, columns=["founders", "volume", "stochastic_days", "lower", "upper"])


@command("timing fit")
def fit(
    table: Source,
    *,
    model: ModelSource = "density",
    founders: int = 1,
    volume: float = VOLUME,
    lag: float | str | Sequence[float] = 0.0,
    fixed: Numbers | None = None,
    shared: str | Sequence[str] = (),
    correlated: str | Sequence[str] | None = None,
    prior: Numbers | None = None,
    aptima: AptimaChoice = "published",
    doses: Source | None = None,
    concentrations: Source | None = None,
    half_life: float | str | Sequence[float] | None = None,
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
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Fits a model of acute infection to a cohort, and adds each person's stochastic phase.

    The result is a `population` for `estimate`. The options are those of `dynamics.fit` and of `estimate`.
    """
    declared, delay = find_model(model), read_lag(lag)
    process = Stochastic(declared, seed, volume, founders)
    reading: dict[str, Any] = {"column": column, "limit": limit, "decimal": decimal, "date_order": date_order}
    loads = read_loads(table, **reading)
    exposure = Exposure.read(loads, doses, concentrations, half_life)
    study = select_study(loads, declared, "infection", choose_regression(aptima, loads.visits), cd4=False)
    fitted = dynamics.fit(
        table,
        model=declared,
        start="infection",
        fixed=fixed,
        shared=shared,
        correlated=correlated,
        prior=prior,
        ignore_cd4=True,
        aptima=aptima,
        method=method,
        chains=chains,
        warmup=warmup,
        draws=draws,
        max_draws=max_draws,
        min_ess=min_ess,
        seed=seed,
        device=device,
        **reading,
    )
    assert fitted.draws is not None

    posterior, ids = fitted.draws["posterior"].to_dataset(), study.people.index
    process = replace(process, model=Model.from_data(fitted.run["declaration"]))
    own, status = thinned(posterior.data_vars, _DRAWS), fitted.summary.groupby("id").status.first()[ids].to_numpy()
    phases = Phases(
        own[PERSON + ONSET].astype(float),
        stochastic_days(process, own),
        draw_lags(delay, own[PERSON + ONSET].shape),
        status,
    )
    dates, notes = timing_summary(loads, study, phases, exposure, seed)
    dates = dates[dates.quantity != ONSET]  # the fit's own rows have R-hat
    dates = dates.assign(
        status=dates.status.mask(dates.id == "", fitted.summary.status[0]), method=fitted.summary.method[0]
    )
    summary = pd.concat([dates, fitted.summary]).sort_values("id", kind="stable", ignore_index=True)
    summary = summary[[*fitted.summary, *(name for name in dates if name not in fitted.summary)]]
    summary = summary.fillna({name: "" for name in summary if name.startswith(("date", "caveat"))})
    variables = {PERSON + name: (("sample", "id"), rows) for name, rows in person_draws(study, phases).items()}
    fitted.draws["infection"] = xr.Dataset(variables, {"id": ids.to_numpy(object)})
    sensitivity = _sensitivity(process, posterior)

    def describe() -> Any:
        from hivjax.timing.reports import fit_report  # deferred: matplotlib is slow to import

        return fit_report(study, dates, phases, process, sensitivity, fitted.described())

    run = fitted.run | {"notes": fitted.run["notes"] + notes}
    return Result(summary, fitted.draws, fitted.tables | {"sensitivity": sensitivity}, run, describe)

"""`timing estimate`: the infection dates of new people, against a trained population."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hivjax.dynamics.populations import PopulationSource
from hivjax.dynamics.stochastic import VOLUME, Stochastic
from hivjax.dynamics.study import NEVER_POSITIVE, select_study
from hivjax.errors import InputError, check_count
from hivjax.results.command import Destination, command
from hivjax.results.result import Result
from hivjax.tables.aptima import AptimaChoice, choose_regression
from hivjax.tables.files import Source
from hivjax.tables.loads import read_loads
from hivjax.timing.dating import FAILED, before_therapy, date_study, read_lag
from hivjax.timing.exposure import Exposure
from hivjax.timing.outcome import person_draws, timing_summary
from hivjax.timing.trained import trained_population

MAX_PEOPLE, MAX_DRAWS = 100_000, 2 * 10**8
_KEPT_DRAWS = 2**21  # of each quantity, over all people


@command("timing estimate")
def estimate(
    table: Source,
    *,
    population: PopulationSource | None = None,
    look_back: float = 180.0,
    founders: int = 1,
    volume: float = VOLUME,
    lag: float | str | Sequence[float] = 0.0,
    aptima: AptimaChoice = "published",
    doses: Source | None = None,
    concentrations: Source | None = None,
    half_life: float | str | Sequence[float] | None = None,
    column: Mapping[str, str] | None = None,
    limit: float | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    draws: int = 1024,
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Dates each person's infection from their own visits, of which one negative and one positive are enough.

    Args:
        table: A path or a DataFrame. `column`, `limit`, `decimal` and `date_order` help to read it.
        population: A `timing.fit` or its folder. By default the RV217 cohort's, which ships with hivjax.
        look_back: Before the visits, infection is as likely on any of this many days before the first positive.
        founders: Infected cells that start the infection, in `volume` µL.
        lag: Days from exposure to those cells, or a range such as (0, 1).
        aptima: How APTIMA signals become loads: "published", "refit", or (intercept, slope, sd).
        doses: A table of `id`, `day` or `date`, and optionally the concentration that each `dose` adds.
        concentrations: A table of `id`, `day` or `date`, and the measured `concentration`.
        half_life: The drug's, in days; or that and the sd of its log.
        draws: Particles for each person.
    """
    trained, delay = trained_population(population), read_lag(lag)
    process = Stochastic(trained.model, seed, volume, founders)
    particles = check_count("draws", draws, least=256, most=2**16)
    loads = read_loads(table, column=column, limit=limit, decimal=decimal, date_order=date_order)
    regression = choose_regression(aptima, loads.visits)
    exposure = Exposure.read(loads, doses, concentrations, half_life)
    study = before_therapy(select_study(loads, trained.model, "infection", regression, cd4=False))
    ids = study.people.index
    if len(ids) > MAX_PEOPLE or len(ids) * particles > MAX_DRAWS:
        raise InputError(f"One call dates at most {MAX_PEOPLE:,} people, with {MAX_DRAWS:,} draws in all.")
    phases = date_study(study, trained, process, look_back, delay, particles)
    summary, notes = timing_summary(loads, study, phases, exposure, seed)
    undated = loads.visits.id[~loads.visits.id.isin(ids)].unique()
    blank = pd.DataFrame({"id": undated, "quantity": "infection_day", "status": f"{NEVER_POSITIVE} before therapy"})
    summary = pd.concat([summary, blank], ignore_index=True) if len(blank) else summary

    kept = np.linspace(0, particles - 1, min(particles, max(_KEPT_DRAWS // len(ids), 20))).astype(int)
    variables = {
        f"person_{name}": (("chain", "draw", "id"), rows[None, kept])
        for name, rows in person_draws(study, phases).items()
    }
    posterior = xr.Dataset(variables, {"chain": [0], "draw": np.arange(len(kept)), "id": ids.to_numpy(object)})
    failures = [
        f"Id {who}: the particles did not settle. Check that person's visits, or raise --draws or --look-back."
        for who in ids[phases.status == FAILED]
    ]
    run = {"input_sha256": loads.sheet.digest, "aptima": list(regression), "model": trained.model.name}
    run |= {"notes": loads.notes + study.notes + notes, "failures": failures}

    def describe() -> Any:
        from hivjax.timing.reports import estimate_report  # deferred: matplotlib is slow to import

        return estimate_report(study, summary, phases, process, look_back)

    return Result(summary, xr.DataTree.from_dict({"posterior": posterior}), {"visits": study.table()}, run, describe)

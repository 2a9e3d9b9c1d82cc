"""`timing study`: how well infections can be dated under a schedule of visits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hivjax.dynamics.deterministic import Patients
from hivjax.dynamics.populations import Population, PopulationSource
from hivjax.dynamics.states import SEED_LOAD
from hivjax.dynamics.stochastic import HORIZON, MOST_ATTEMPTS, VOLUME, Stochastic
from hivjax.dynamics.study import LOAD, select_study
from hivjax.engine.devices import current_hardware
from hivjax.engine.intervals import central, mean_of, proportion
from hivjax.engine.kinetics.passages import Goal
from hivjax.errors import InputError, check_count, check_numbers, listed, parse_numbers
from hivjax.results.command import Destination, command
from hivjax.results.result import COLUMNS, Result
from hivjax.tables.aptima import PUBLISHED
from hivjax.tables.loads import read_loads
from hivjax.timing.dating import FAILED, FOLLOW_UP, MAX_LOOK_BACK, date_study
from hivjax.timing.slopes import SLOPES, slope_estimates
from hivjax.timing.trained import trained_population

SCHEMES = {
    "daily": "1:1",
    "weekly-weekly": "7:7",
    "weekly-monthly": "7:28",
    "monthly-weekly": "28:7",
    "monthly-monthly": "28:28",
}
_DETECTION_DAYS = 120  # someone who is still negative after this long, and two visits, is never diagnosed


def _read_scheme(scheme: str, follow_up: float) -> tuple[float, np.ndarray]:
    """Days between tests, and the days of visits after the first positive one."""
    before, _, after = SCHEMES.get(scheme, scheme).partition(":")
    every, days = parse_numbers(before), parse_numbers(after)
    if (
        len(every) != 1
        or not days
        or not 1 <= every[0] <= 200
        or min(days) < 0.5
        or max(days) > FOLLOW_UP
        or (np.diff(days) <= 0).any()
    ):
        raise InputError(
            f"A scheme is one of {', '.join(SCHEMES)}; or the days between tests (1 to 200), a colon, and the days "
            f"between later visits or a rising list of them, as in 28:14,28,56. {scheme!r} is not."
        )
    return every[0], np.arange(days[0], follow_up + 1e-9, days[0]) if len(days) == 1 else np.array(days)


def _cohort(
    patients: Patients,
    start_day: np.ndarray,
    every: float,
    after: np.ndarray,
    sd: np.ndarray,
    limit: float,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Tests until the first positive one, then the later visits. Day 0 is the last test before infection."""
    count, visits = len(start_day), []
    state, day, taken = patients.start("infection"), np.full(count, -3 * every), np.full(count, -1)
    while (present := np.where(taken < 0, day < _DETECTION_DAYS + 2 * every, taken < len(after))).any():
        gaps = np.where(taken < 0, every, np.append(np.diff(after, prepend=0), 0)[taken]) * present
        state, day = patients.advance(state, 0, np.clip(day + gaps - start_day, 0, gaps)), day + gaps
        load = 10 ** (
            np.where(day > start_day, patients.log10(patients.model.load, state), -99) + sd * rng.standard_normal(count)
        )
        visit = {
            "id": np.arange(count),
            "day": day,
            "viral_load": np.maximum(load, limit),
            "censored": (load < limit).astype(int),
        }
        visits.append(pd.DataFrame(visit)[present])
        taken += present & ((taken >= 0) | (load >= limit))
    table = pd.concat(visits, ignore_index=True)
    return table[taken[table.id] >= 0]


def _errors(
    scheme: str, population: Population, process: Stochastic, count: int, follow_up: float, limit: float, particles: int
) -> pd.DataFrame:
    """The truth is solved by the adaptive solver. Every scheme has the same people."""
    every, after = _read_scheme(scheme, follow_up)
    rng = np.random.default_rng(process.seed)
    hardware = current_hardware()
    draws = rng.integers(population.draws, size=count)
    patients = population.enrol(draws, "infection", {}, limit, rng, hardware)
    goal = Goal(SEED_LOAD, HORIZON, MOST_ATTEMPTS)
    stochastic, _ = process.crossings(
        process.founded(patients.values), patients.values, count, goal, hardware, lambda _: None
    )
    infection, sd = rng.uniform(0, every, count), np.asarray(population.residual_sd)[draws]
    table = _cohort(
        patients, infection + np.nan_to_num(stochastic, nan=np.inf, posinf=np.inf), every, after, sd, limit, rng
    )
    cohort = select_study(read_loads(table), population.model, "infection", PUBLISHED, cd4=False)
    phases = date_study(cohort, population, process, min(max(180.0, 4 * every), MAX_LOOK_BACK), (0, 0), particles)
    ids, rows = cohort.people.index, cohort.observations
    days = pd.DataFrame(central(cohort.people.origin.to_numpy() - phases.total).T, ids, ["error", "lower", "upper"])
    days = days.join(slope_estimates(rows[(rows.role == LOAD) & (rows.censored == 0)])).sub(
        infection[ids.astype(int)], axis=0
    )
    return days.assign(
        scheme=scheme, days_to_diagnosis=cohort.people.origin - infection[ids.astype(int)], status=phases.status
    )


def _rows(scheme: str, errors: pd.DataFrame, simulated: int) -> list[tuple]:
    error, covered = errors.error.to_numpy(), (errors.lower <= 0) & (errors.upper >= 0)
    rows = [
        ("bias_days", *mean_of(error)),
        ("mean_absolute_error_days", *mean_of(np.abs(error))),
        ("rms_error_days", *np.sqrt(np.maximum(mean_of(error**2), 0))),
        ("coverage", *proportion(int(covered.sum()), len(errors))),
        ("interval_days", *mean_of((errors.upper - errors.lower).to_numpy())),
        ("diagnosed_fraction", *proportion(len(errors), simulated)),
        ("not_converged_fraction", *proportion(int((errors.status == FAILED).sum()), len(errors))),
    ]
    for name in SLOPES:
        known = errors[name].dropna().to_numpy()
        rows.append((f"dated_fraction_{name}", *proportion(len(known), len(errors))))
        rows += [(f"median_error_days_{name}", np.median(known), np.nan, np.nan)] if len(known) else []
    return [(scheme, *row) for row in rows]


@command("timing study")
def study(
    *,
    scheme: str | Sequence[str] = tuple(SCHEMES),
    people: int = 500,
    population: PopulationSource | None = None,
    follow_up_days: float = 84.0,
    limit: float = 20.0,
    founders: int = 1,
    volume: float = VOLUME,
    draws: int = 512,
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Simulates infections under each scheme of visits, dates them, and reports bias, error and coverage.

    Args:
        scheme: By default the five of Reeves et al. 2020. One of your own is "28:7" for tests every 28 days
            and weekly visits after diagnosis, or "28:14,28,56" for visits on those days after it.
        follow_up_days: How long regular visits go on after diagnosis.
        draws: Particles for each person.
    """
    trained, count = trained_population(population), check_count("people", people, least=10, most=100_000)
    process = Stochastic(trained.model, seed, volume, founders)
    particles = check_count("draws", draws, least=256, most=2**16)
    follow_up = min(float(check_numbers("follow_up_days", follow_up_days, zero=True)), FOLLOW_UP)
    limit = float(check_numbers("limit", limit))
    schemes = {name: _read_scheme(name, follow_up) for name in listed(scheme)}
    errors = {name: _errors(name, trained, process, count, follow_up, limit, particles) for name in schemes}
    summary = pd.DataFrame(
        [row for name, table in errors.items() for row in _rows(name, table, count)], columns=COLUMNS
    )
    table = pd.concat(errors.values()).rename_axis("person").reset_index()
    failed = (table.status == FAILED).mean()
    run = {
        "failures": [f"The particles did not settle for {failed:.0%} of the people. Raise --draws."]
        * int(failed > 0.02)
    }

    def describe() -> Any:
        from hivjax.timing.reports import study_report  # deferred: matplotlib is slow to import

        return study_report(summary, table, schemes, count)

    return Result(summary, None, {"errors": table}, run, describe)

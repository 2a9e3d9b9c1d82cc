"""`dynamics simulate`: virtual patients under a protocol, by the ODE or as a stochastic process."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from hivjax.dynamics import populations, protocols
from hivjax.dynamics.declaration import STARTS, THERAPY, Model
from hivjax.dynamics.deterministic import Patients
from hivjax.dynamics.library import ModelSource, find_model
from hivjax.dynamics.options import one_number
from hivjax.dynamics.populations import Population, PopulationSource
from hivjax.dynamics.states import SEED_LOAD, reported
from hivjax.dynamics.stochastic import HORIZON, MOST_ATTEMPTS, VOLUME, Stochastic
from hivjax.engine.devices import Hardware, find_hardware
from hivjax.engine.intervals import central, mean_of, proportion
from hivjax.engine.kinetics.leaping import Census
from hivjax.engine.kinetics.passages import Goal
from hivjax.engine.progress import progress
from hivjax.errors import InputError, check_choice, check_count, check_numbers, parse_numbers
from hivjax.results.command import Destination, command, recordable
from hivjax.results.result import COLUMNS, Result

MAX_PATIENTS, MAX_PATHS, MAX_ROWS = 100_000, 10**8, 2 * 10**7
_LISTED = 1000  # patients with rows of their own in the summary
_KEPT_PATHS = 100_000


def _population(model: ModelSource | None, source: PopulationSource | None) -> Population:
    if source is None:
        return (
            populations.find_population(populations.LUO) if model is None else populations.at_medians(find_model(model))
        )
    population = populations.find_population(source)
    if model is not None and find_model(model).name != population.model.name:
        raise InputError(f"That population is of the {population.model.name} model. Leave out --model.")
    return population


def _enrol(
    population: Population,
    count: int | None,
    start: str,
    given: dict[str, float],
    limit: float,
    rng: np.random.Generator,
    hardware: Hardware,
) -> tuple[list[str], Patients]:
    if count is None:
        scaled = np.array([draws[rng.integers(len(draws))] for draws in population.members.values()]).T
        return list(population.members), Patients(population.model, population.values(scaled, given), hardware)
    draws = rng.integers(population.draws, size=check_count("patients", count, most=MAX_PATIENTS))
    return [str(number + 1) for number in range(len(draws))], population.enrol(
        draws, start, given, limit, rng, hardware
    )


def _protocol(
    name: str | None, start: str, switch: Any, days: float | None, every: float | None, cycling: dict[str, Any]
) -> protocols.Protocol:
    check_choice("protocol", name or "autovac", ["autovac"])
    every = None if every is None else float(check_numbers("visit_every_days", every))
    if name is None and not cycling:
        switches = [0.0] * (start == "treated") if switch is None else parse_numbers(switch)
        if switch is not None and not switches:
            raise InputError(f"switch must be days, such as 0,28; not {switch!r}.")
        check_numbers("switch", switches, zero=True)
        return protocols.fixed_protocol(
            start == "treated", switches, float(check_numbers("days", 84 if days is None else days)), every or 1.0
        )
    if switch is not None or days is not None:
        raise InputError("Cycles with load-triggered restarts set their own days. Leave out --switch and --days.")
    rules: dict[str, Any] = protocols.AUTOVAC | {
        key: float(check_numbers(key, value)) for key, value in cycling.items()
    }
    return protocols.cycling_protocol(
        every, **rules | {key: check_count(key, rules[key], most=100) for key in ("restart_visits", "cycles")}
    )


def _visits(
    model: Model,
    protocol: protocols.Protocol,
    state: Any,
    advance: Any,
    level: Any,
    sd: tuple[float, float],
    rng: np.random.Generator,
) -> pd.DataFrame:
    def measure(state: Any) -> dict[str, np.ndarray]:
        truth = level(model.load, state)
        counted = {"cd4": level(model.cd4, state) * 10 ** rng.normal(0, sd[1], len(truth))} if model.cd4 else {}
        return {"viral_load": truth * 10 ** rng.normal(0, sd[0], len(truth)), "true_load": truth} | counted

    if len(level(model.load, state)) * len(protocol.days) > MAX_ROWS:
        raise InputError(f"That is over the limit of {MAX_ROWS:,} visits in all. Ask for fewer patients or visits.")
    with progress("Simulating visits", len(protocol.days)) as update:
        return protocols.follow(protocol, state, advance, measure, update)


def _stochastic_visits(
    process: Stochastic,
    starts: Any,
    values: dict,
    count: int,
    survivors: bool,
    protocol: protocols.Protocol,
    sd: tuple[float, float],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """With `survivors`, a patient whose infection has died out by the last visit is simulated again."""
    starts, values = jax.tree.map(lambda leaf: np.resize(leaf, count), (starts, values))
    kept, wanted = [], np.arange(count)
    for attempt in range(MOST_ATTEMPTS):
        numbers = np.arange(count) + attempt * count
        visits = _visits(
            process.model,
            protocol,
            Census(starts, starts),
            lambda census, therapy, days, turn, at=numbers: process.advance(
                census, values | {THERAPY: therapy}, days, at, turn
            ),
            lambda formula, census: process.level(formula, census, values),
            sd,
            rng,
        )
        extinct = visits.groupby("person").true_load.last().loc[wanted].to_numpy() == 0
        kept.append(visits[visits.person.isin(wanted[~(extinct & survivors)])])
        if not len(wanted := wanted[extinct & survivors]):
            return pd.concat(kept).sort_values("person", kind="stable", ignore_index=True)
    raise InputError(f"An infection died out {MOST_ATTEMPTS} times in a row. Leave out --survivors, or add founders.")


def _crossing_rows(days: np.ndarray, attempts: np.ndarray) -> list[tuple]:
    crossed, tried = days[np.isfinite(days)], int(attempts.sum(dtype=int))
    rows: list[tuple] = [("", "extinction_probability", *proportion(tried - int((~np.isinf(days)).sum()), tried))]
    rows.append(("", "crossed_fraction", *proportion(len(crossed), len(days))))
    if len(crossed):
        rows += [("", "mean_crossing_day", *mean_of(crossed)), ("", "crossing_day", *map(float, central(crossed)))]
    return rows


def _patient_rows(table: pd.DataFrame) -> list[tuple]:
    solved = table.dropna()
    rows = [("", name, *central(column.to_numpy())) for name, column in solved.items() if len(solved) > 1]
    return rows + [
        (who, name, value, np.nan, np.nan) for who, own in table.head(_LISTED).iterrows() for name, value in own.items()
    ]


@command("dynamics simulate")
def simulate(
    *,
    model: ModelSource | None = None,
    population: PopulationSource | None = None,
    patients: int | None = None,
    parameter: Mapping[str, float | str] | None = None,
    start: str | None = None,
    days: float | None = None,
    switch: str | Sequence[float] | None = None,
    protocol: str | None = None,
    restart_load: float | None = None,
    restart_visits: int | None = None,
    max_off_days: float | None = None,
    on_days: float | None = None,
    cycles: int | None = None,
    visit_every_days: float | None = None,
    limit: float = 50.0,
    assay_sd: float = 0.0,
    cd4_sd: float = 0.0,
    threshold: float | None = None,
    stochastic: bool = False,
    paths: int = 10_000,
    trajectories: int = 0,
    survivors: bool = False,
    founders: int = 1,
    volume: float = VOLUME,
    solver: str = "leap",
    step: float | None = None,
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Simulates patients' viral loads. `result.tables["loads"]` is a table that `dynamics.fit` can read.

    Args:
        model: Simulate this model at its parameters' medians. With neither it nor a population, Luo's patients.
        population: "luo", or a dynamics fit or its folder.
        patients: Draw this many new people. By default, the population's own people, once each.
        parameter: Values to give everyone, such as {"lambda_y": 1e-6}.
        start: "infection", or the "treated" or "untreated" steady state.
        days: The last day (default 84).
        switch: Days on which therapy stops or starts. From the treated state, the default is a stop on day 0.
        protocol: "autovac" for its cycles of interruption; `restart_load` to `cycles` alter or imply it.
        assay_sd: Measurement error of loads, in log10; `cd4_sd` is that of CD4 counts.
        threshold: The load whose first crossing, off therapy, is reported. By default the `limit`; for a
            stochastic infection, 0.01 copies/mL.
        stochastic: Follow counts of cells and virions along `paths` paths, which take the patients in turn.
        trajectories: Also follow this many stochastic paths through the protocol's visits.
        survivors: Start a path again when its infection dies out.
        volume: In µL; counts are concentrations times this.
        solver: "leap"; or as references the plain tau-leap with a "fixed" step, or "exact" events.
        step: In days: the longest leap (0.05), or the fixed step (0.0001).
    """
    source, hardware, rng = _population(model, population), find_hardware(device), np.random.default_rng(seed)
    declared = source.model
    start = start or ("infection" if declared.acute else "treated" if declared.has_therapy else "untreated")
    check_choice("start", start, STARTS)
    cycling = {
        "restart_load": restart_load,
        "restart_visits": restart_visits,
        "max_off_days": max_off_days,
        "on_days": on_days,
        "cycles": cycles,
    }
    plan = _protocol(
        protocol,
        start,
        switch,
        days,
        visit_every_days,
        {key: value for key, value in cycling.items() if value is not None},
    )
    if plan.therapy.any() and not declared.has_therapy:
        raise InputError(f"The protocol has therapy, but no rate of the {declared.name} model depends on u.")
    if not stochastic and (trajectories or survivors or founders != 1 or solver != "leap" or step is not None):
        raise InputError("trajectories, survivors, founders, solver and step need --stochastic.")
    limit = float(check_numbers("limit", limit))
    sd = (float(check_numbers("assay_sd", assay_sd, zero=True)), float(check_numbers("cd4_sd", cd4_sd, zero=True)))
    usual = SEED_LOAD if stochastic and start == "infection" else limit
    threshold = usual if threshold is None else float(check_numbers("threshold", threshold))
    given = {name: one_number(name, value) for name, value in (parameter or {}).items()}
    ids, people = _enrol(source, patients, start, given, limit, rng, hardware)
    table = pd.DataFrame(jax.device_get(reported(declared, people.values)), pd.Index(ids, name="id"))
    tables, rows, crossings = {}, [], None

    if stochastic:
        process = Stochastic(declared, seed, volume, founders, solver, step)
        starts = process.founded(people.values) if start == "infection" else process.counts(np.exp(people.start(start)))
        if not np.isfinite(starts).all():
            raise InputError(f"Some patients have no {start} steady state with an infection in it.")
        paths = check_count("paths", paths, most=MAX_PATHS)
        goal = Goal(threshold, HORIZON, MOST_ATTEMPTS if survivors else 1)
        with progress("Simulating paths", paths) as update:
            crossings, attempts = process.crossings(starts, people.values, paths, goal, hardware, update)
        rows, kept = _crossing_rows(crossings, attempts), crossings[:_KEPT_PATHS].astype(float)
        tables["paths"] = pd.DataFrame({"id": np.resize(ids, len(kept)), "crossing_day": kept})
        count = check_count("trajectories", trajectories, least=0, most=MAX_PATIENTS)
        visits = (
            _stochastic_visits(process, starts, dict(people.values), count, survivors, plan, sd, rng) if count else None
        )
        ids = [str(number + 1) for number in range(count)]
    else:
        state = people.start(start)
        table["rebound_day" if start == "treated" else "crossing_day"] = people.days_to_reach(state, threshold, HORIZON)
        visits = _visits(
            declared, plan, state, people.advance, lambda formula, at: 10 ** people.log10(formula, at), sd, rng
        )

    failed = [] if visits is None else [ids[place] for place in visits.person[visits.true_load.isna()].unique()]
    if visits is not None:
        visits.insert(0, "id", np.array(ids, object)[visits.pop("person")])
        visits.insert(3, "censored", (visits.viral_load < limit).astype(int))
        tables["loads"] = visits.assign(viral_load=visits.viral_load.clip(lower=limit))
    summary = pd.DataFrame(rows + _patient_rows(table), columns=COLUMNS)
    summary = summary.assign(
        method=solver if stochastic else "ode", status=np.where(summary.id.isin(failed), "not solved", "solved")
    )
    run = {
        "model": declared.name,
        "declared": recordable(declared),
        "threshold": threshold,
        "failures": [],
    }
    if failed:
        run["failures"] = [f"The model has no {start} state, or could not be solved, for id {', '.join(failed[:10])}."]

    def describe() -> Any:
        from hivjax.dynamics.reports.simulation import simulation_report  # deferred: matplotlib is slow to import

        return simulation_report(declared, summary, table, tables, threshold, limit)

    return Result(summary, None, tables | {"patients": table.reset_index()}, run, describe)

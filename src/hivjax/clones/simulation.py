"""`clones simulate`: branching lineages, and samples of their cells."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hivjax.clones import diversity
from hivjax.clones.branching import Rates, Shape, lineage_effects
from hivjax.clones.persistence import Numbers
from hivjax.clones.reservoirs import History, Reservoir
from hivjax.clones.survival import LAWS
from hivjax.engine.intervals import central, proportion
from hivjax.engine.progress import progress
from hivjax.engine.random import philox, seed_key
from hivjax.errors import InputError, check_choice, check_count, check_list, check_numbers, parse_numbers
from hivjax.results.command import Destination, command
from hivjax.results.result import COLUMNS, Result

MAX_LINEAGES, MAX_STEPS, MAX_DEPTH, MAX_TYPES = 4 * 10**9, 100_000, 10**7, 8
_SWITCHED_PER_STEP = 0.02


def _each(name: str, value: Numbers, count: int) -> np.ndarray:
    numbers = check_list(name, value, zero=True)
    if len(numbers) not in (1, count):
        raise InputError(f"{name} needs one value, or {count}; not {len(numbers)}.")
    return np.resize(numbers, count)


def _changes(name: str, given: Mapping[Any, Any] | None) -> tuple[np.ndarray, np.ndarray]:
    """The times at which a rate changes, and its factor before the first and after each."""
    pairs = sorted(parse_numbers([time, factor]) for time, factor in (given or {}).items())
    if not all(len(pair) == 2 and min(pair) >= 0 for pair in pairs):
        raise InputError(f"{name} takes TIME=FACTOR, both 0 or more; not {given!r}.")
    return np.array([time for time, _ in pairs]), np.array([1.0, *(factor for _, factor in pairs)])


def _switches(given: Mapping[str, Any] | None, types: list[str]) -> dict[tuple[int, int], float]:
    switches = {}
    for route, rate in (given or {}).items():
        source, _, target = (part.strip() for part in route.partition(":"))
        for name in (source, target):
            check_choice("A transition is FROM:TO=RATE, and a cell type", name, types)
        switches[types.index(source), types.index(target)] = float(
            check_numbers(f"The transition {route}", rate, zero=True)
        )
    return switches


def _switch_chances(switches: dict[tuple[int, int], float], step: float | None) -> np.ndarray:
    """Each switch's chance among the cells that earlier ones left in their type.

    Without a `step`, rates are chances.
    """
    chances, left = [], dict.fromkeys((source for source, _ in switches), 1.0)
    for (source, _), rate in switches.items():
        total = sum(other for (origin, _), other in switches.items() if origin == source)
        if step is None and total > 1:
            raise InputError("In generations a transition is a chance, so those from one type add up to 1 at most.")
        chance = rate if step is None else -np.expm1(-total * step) * rate / max(total, 1e-300)
        chances.append(chance / max(left[source], 1e-12))
        left[source] -= chance
    return np.array(chances, np.float32).clip(0, 1)


def _clone_table(reservoir: Reservoir, history: History, types: list[str], labels: int | None) -> pd.DataFrame:
    tables = []
    for place, sample in history.samples.items():
        cells = pd.DataFrame({"clone": sample.lineage, "cell_type": np.array(types, object)[sample.kind]})
        if labels:  # distinct lineages that draw the same label are counted as one
            cells["clone"] = np.asarray(philox(reservoir.rates.key, sample.lineage, 0, 0, 2**16)[0]) % labels
        counted = cells.value_counts(sort=False).reset_index()
        tables.append(counted.assign(id="1", year=reservoir.times[place], reservoir_size=float(sample.out_of)))
    table = pd.concat(tables, ignore_index=True)[["id", "year", "clone", "count", "cell_type", "reservoir_size"]]
    if not labels:
        scores = np.asarray(lineage_effects(reservoir.rates.key, table.clone.to_numpy()), float)
        table["true_net_effect"] = reservoir.rates.sd[0] * scores[0] - reservoir.rates.sd[1] * scores[1]
    return table.astype({"clone": str}).drop(columns=["cell_type"] * (len(types) == 1))


def _rows(reservoir: Reservoir, history: History, types: list[str], clones: pd.DataFrame | None) -> list[tuple]:
    continuous, rates, (*cells, alive) = reservoir.shape.law == "continuous", reservoir.rates, history.totals[-1]
    rows: list[tuple] = []
    for side, name in enumerate(("birth", "death") if continuous else ("offspring",)):
        rows += [
            (kind * (len(types) > 1), name + "_rate" * continuous, float(str(mean)))
            for kind, mean in zip(types, rates.mean[side], strict=True)
        ]
        rows.append(("", f"{name}_sd", float(str(rates.sd[side]))))
    rows += [("", "cells", sum(cells) / reservoir.replicates), ("", "lineages", alive / reservoir.replicates)]
    rows += [
        (kind, "cells", count / reservoir.replicates)
        for kind, count in zip(types, cells, strict=True)
        if len(types) > 1
    ]
    rows = [(*row, np.nan, np.nan) for row in rows] + [
        ("", "surviving_fraction", *proportion(int(alive), reservoir.count))
    ]
    if not reservoir.immigrants:
        ends = np.append(reservoir.times[1:], np.inf)[history.lifetimes]
        rows.append(("", "extinct_fraction", *proportion(int(np.isfinite(ends).sum()), len(ends))))
        rows.append(("", "extinction_time" if continuous else "extinction_generation", *central(ends)))
    for year, own in clones.groupby("year") if clones is not None else ():
        counts = own.groupby("clone")["count"].sum().to_numpy()
        measured = diversity.rarefied(diversity.Tally.of([counts]), int(counts.sum()))[0]
        measures = zip(diversity.MEASURES[:3], measured, strict=False)
        rows += [(f"year {year:g}", name, value, np.nan, np.nan) for name, value in measures]
    return rows


@command("clones simulate")
def simulate(
    *,
    lineages: int = 100_000,
    years: float = 10.0,
    birth: Numbers | None = None,
    death: Numbers | None = None,
    offspring: Numbers | None = None,
    law: str = "geometric",
    birth_sd: float = 0.0,
    death_sd: float = 0.0,
    birth_fluctuation: float = 0.0,
    death_fluctuation: float = 0.0,
    birth_from: Mapping[Any, Any] | None = None,
    death_from: Mapping[Any, Any] | None = None,
    size: float = 1.0,
    size_sd: float = 0.0,
    immigration: float = 0.0,
    types: str | Sequence[str] = "cell",
    shares: Numbers = 1.0,
    transition: Mapping[str, Any] | None = None,
    labels: int | None = None,
    depth: Numbers = 1000,
    visits: Numbers | None = None,
    replicates: int = 1,
    step: float = 1.0,
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Simulates lineages in continuous time or in generations. `result.tables["clones"]` is a table for `clones.fit`.

    Args:
        birth: With `death`, rates per cell and year (default 1 each): one, or one for each cell type.
        offspring: In place of those, the mean for one cell in a generation of one year, by the "geometric" or
            the "poisson" `law`. The options on births then act on it.
        birth_sd: The sd of the rate between lineages. Rates are normal, and not below 0.
        birth_fluctuation: The sd of a lineage's own departure from its rate, drawn anew each `step`.
        birth_from: From each time on, a factor on the mean rate, as in {5: 0.5}.
        size: The median cells of a lineage at the start, and `size_sd` the sd of its log.
        immigration: New lineages a year, of one cell each.
        types: Names of cell types. New lineages are of each in proportion to `shares`.
        transition: Rates of changing type, as in {"CM:EM": 0.2}; in generations, chances.
        labels: Lineages draw one of this many labels, so that some collide. By default each has its own.
        depth: Cells sampled at each of `visits`, which are by default the start, the middle and the end.
        replicates: Whole reservoirs, for the law of their extinction. They are not sampled.
        step: Years between the recorded totals, in continuous time. Each step is exact.
    """
    check_choice("law", law, LAWS)
    names = [name.strip() for name in (types.split(",") if isinstance(types, str) else types)]
    kinds = check_count("The number of distinct types", len(names) * (len(set(names)) == len(names)), most=MAX_TYPES)
    continuous = offspring is None
    if not continuous and (
        birth is not None or death is not None or death_sd or death_fluctuation or death_from or step != 1
    ):
        raise InputError("With offspring, time runs in generations: leave out birth, step and the options on deaths.")
    means = (
        [_each("birth", 1 if birth is None else birth, kinds), _each("death", 1 if death is None else death, kinds)]
        if offspring is None
        else [_each("offspring", offspring, kinds)] * 2
    )
    sds = {
        "birth_sd": birth_sd,
        "death_sd": death_sd,
        "birth_fluctuation": birth_fluctuation,
        "death_fluctuation": death_fluctuation,
    }
    sd, fluctuation = np.array([check_numbers(*item, zero=True) for item in sds.items()], np.float32).reshape(2, 2)
    end, period = float(check_numbers("years", years)), float(check_numbers("step", step))
    count = check_count("lineages", lineages, most=MAX_LINEAGES)
    copies = check_count("replicates", replicates, most=10**6)
    switches = _switches(transition, names)
    changes = [_changes("birth_from", birth_from), _changes("death_from", death_from)]
    when = np.unique(
        [0, end / 2 if continuous else end // 2, end] if visits is None else check_list("visits", visits, zero=True)
    )
    fastest = max(sum(switches.values()), 0) if continuous else 0
    pace = period / np.ceil(max(period * fastest / _SWITCHED_PER_STEP, 1))
    check_count("The number of steps", int(np.ceil(end / pace)), most=MAX_STEPS)
    marks = np.concatenate([[end], when, *(times for times, _ in changes)])
    off_grid = np.abs(marks / pace - np.round(marks / pace)) > 1e-6
    if when.max() > end or ((not continuous or switches) and off_grid.any()):
        raise InputError(
            "Visits must lie within the years simulated; and in generations, or with transitions, all times on whole "
            "steps."
        )
    times = np.unique(np.append(np.arange(0, end, pace), marks[marks <= end]).round(9))
    depths = [check_count("depth", value, least=0, most=MAX_DEPTH) for value in _each("depth", depth, len(when))]
    arrivals = float(check_numbers("immigration", immigration, zero=True)) * end * copies
    check_count("The number of lineages in all", int(count * copies + arrivals), most=MAX_LINEAGES)
    weights = check_numbers("The sum of shares", (ratios := _each("shares", shares, kinds)).sum())
    reservoir = Reservoir(
        shape=Shape("continuous" if continuous else law, bool(sd.any()), bool(fluctuation.any()), tuple(switches)),
        rates=Rates(
            seed_key(seed),
            np.array(means, np.float32),
            sd,
            fluctuation,
            _switch_chances(switches, pace if continuous else None),
        ),
        factors=np.column_stack([factors[np.searchsorted(starts, times[:-1] + 1e-9)] for starts, factors in changes]),
        times=times,
        period=period,
        lineages=count,
        replicates=copies,
        immigrants=int(np.random.default_rng(seed).poisson(arrivals)),
        shares=ratios / weights,
        size=(check_count("size", size, most=10**12), min(float(check_numbers("size_sd", size_sd, zero=True)), 5.0)),
        depths={
            int(np.abs(times - time).argmin()): cells
            for time, cells in zip(when, depths, strict=True)
            if cells and copies == 1
        },
        seed=seed,
    )
    marked = labels and check_count("labels", labels, most=2**31)
    with progress("Simulating lineages", 1) as update:
        history = reservoir.run(update)
    clones = _clone_table(reservoir, history, names, marked) if history.samples else None
    summary = pd.DataFrame(_rows(reservoir, history, names, clones), columns=COLUMNS)
    totals = pd.DataFrame(
        history.totals / copies,
        pd.Index(times, name="year"),
        [*(f"{name} cells" if kinds > 1 else "cells" for name in names), "lineages"],
    )
    tables = {"totals": totals.reset_index()} | ({} if clones is None else {"clones": clones})

    def describe() -> Any:
        from hivjax.clones.reports.branching import simulation_report  # deferred: matplotlib is slow to import

        return simulation_report(summary, totals, clones, reservoir.shape.law)

    return Result(summary, None, tables, content=describe)

"""`clones extinction`: the exact law of the time when a reservoir's last cell dies."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from hivjax.clones import survival as lineages
from hivjax.clones.survival import LAWS, LONGEST, first_time, normal_mixture
from hivjax.errors import InputError, check_choice, check_count, check_list, check_numbers
from hivjax.results.command import Destination, command
from hivjax.results.result import COLUMNS, Result

Numbers = str | float | Sequence[float]

MAX_CELLS, MAX_KINDS = 10**15, 20_000
_POINTS = 400


class Reservoir(NamedTuple):
    name: str
    extinct_by: Callable[[float], float]
    half_life: float

    def quantile(self, share: float, whole: bool) -> float:
        return first_time(lambda time: self.extinct_by(time) >= share, whole)


def _reservoir(name: str, alive: lineages.Survival, growth: np.ndarray, shares: np.ndarray, cells: Any) -> Reservoir:
    """With one number of `cells`, each is of a random kind; with one for each kind, they are as given."""

    def extinct_by(time: float) -> float:
        with np.errstate(divide="ignore"):
            chances = np.minimum(alive(time) if np.ndim(cells) else shares @ alive(time), 1)
            return float(np.exp(np.sum(cells * np.log1p(-chances))))

    def log_size(time: float) -> float:
        return float(logsumexp(growth * time, b=shares))

    # The expected size falls until it has halved, or until the growing lineages take over.
    turn = first_time(
        lambda time: log_size(time) <= -np.log(2) or log_size(time * 1.001) > log_size(time) + 1e-12, False
    )
    return Reservoir(name, extinct_by, turn if turn < np.inf and log_size(turn) <= -np.log(2) else np.inf)


def _numbers(name: str, value: Numbers, *, zero: bool = True) -> np.ndarray:
    numbers = check_list(name, value, zero=zero)
    if len(numbers) > MAX_KINDS or numbers.max() > (MAX_CELLS if name == "cells" else 1e6):
        raise InputError(
            f"{name} takes at most {MAX_KINDS:,} values, each at most {MAX_CELLS if name == 'cells' else 1e6:g}."
        )
    return numbers


def _curve(reservoir: Reservoir, whole: bool) -> pd.DataFrame:
    ever = reservoir.extinct_by(LONGEST)
    ends = [reservoir.quantile(share * ever, whole) for share in (1e-6, 0.995)]
    times = np.linspace(max(ends[0] - whole, 0), ends[1], _POINTS)
    times = np.unique(times.round()) if whole else times
    return pd.DataFrame(
        {"id": reservoir.name, "time": times, "extinct": [reservoir.extinct_by(time) for time in times]}
    )


@command("clones extinction")
def extinction(
    *,
    cells: Numbers,
    offspring: Numbers | None = None,
    law: str = "geometric",
    birth: Numbers | None = None,
    death: Numbers | None = None,
    rate_sd: float = 0.0,
    together: bool = False,
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """The median and 95 % range of the time to extinction, and the half-life, for each combination of the values.

    Args:
        cells: At the start; each founds a lineage.
        offspring: The mean for one cell and generation, by the "geometric" or the "poisson" `law`.
        birth: With `death`, rates in continuous time, in place of `offspring`.
        rate_sd: The sd between lineages of the offspring or the birth rate, which are normal and not below 0.
        together: The values are not alternatives, but the kinds of lineage in one reservoir.
    """
    check_choice("law", law, LAWS)
    whole, spread = offspring is not None, float(check_numbers("rate_sd", rate_sd, zero=True))
    if whole == (birth is not None) or whole == (death is not None):
        raise InputError("Give offspring, or else both birth and death.")
    given = {"cells": cells} | ({"offspring": offspring} if whole else {"birth": birth, "death": death})
    columns = {name: _numbers(name, value) for name, value in given.items()}  # type: ignore[arg-type]
    for count in columns["cells"]:
        check_count("cells", count, most=MAX_CELLS)

    def build(name: str, count: Any, rates: np.ndarray, shares: np.ndarray, dying: Any = None) -> Reservoir:
        if not whole:
            return _reservoir(name, lineages.birth_death_survival(rates, dying), rates - dying, shares, count)
        alive = (lineages.geometric_survival if law == "geometric" else lineages.poisson_survival)(rates)
        return _reservoir(name, alive, np.log(np.maximum(rates, 1e-300)), shares, count)

    if together:
        if spread or len({len(values) for values in columns.values()} - {1}) > 1:
            raise InputError("With together, give one value or one for each kind of lineage, and no rate_sd.")
        counts, rates, *dying = np.broadcast_arrays(*columns.values())
        reservoirs = [build("", counts, rates, counts / counts.sum(), *dying)]
    else:
        check_count("The number of combinations", int(np.prod([len(values) for values in columns.values()])), most=200)
        reservoirs = []
        for count, rate, *dying in product(*columns.values()):
            labels = [
                f"{name} {value:g}"
                for name, value in zip(columns, (count, rate, *dying), strict=True)
                if len(columns[name]) > 1
            ]
            reservoirs.append(build(", ".join(labels), count, *normal_mixture(rate, spread, 2001), *dying))

    rows = []
    for one in reservoirs:
        times = [one.quantile(share, whole) for share in (0.5, 0.025, 0.975)]
        rows.append((one.name, "extinction_generation" if whole else "extinction_time", *times))
        rows += [
            (one.name, "half_life", one.half_life, np.nan, np.nan),
            (one.name, "extinction_probability", one.extinct_by(LONGEST), np.nan, np.nan),
        ]
    summary = pd.DataFrame(rows, columns=COLUMNS)
    curves = pd.concat([_curve(one, whole) for one in reservoirs], ignore_index=True)

    def describe() -> Any:
        from hivjax.clones.reports.branching import extinction_report  # deferred: matplotlib is slow to import

        return extinction_report(summary, curves, f"{law} offspring" if whole else None)

    return Result(summary, None, {"distribution": curves}, content=describe)

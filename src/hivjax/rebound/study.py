"""From checked viral loads to the rows, people and covariates that one rebound fit uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hivjax.errors import InputError
from hivjax.rebound.model import Cohort
from hivjax.rebound.phase import USED, find_blips, growth_phase
from hivjax.tables.covariates import Term, covariate_terms, per_person
from hivjax.tables.loads import ViralLoads

BEFORE, RESTARTED, PAST_UNTIL = "before the interruption", "back on therapy", "past the chosen last day"
UNSUPPRESSED, NO_VISITS = "not suppressed at the interruption", "no usable load after the interruption"
MAX_PEOPLE = 5000
_SUPPRESSED_BELOW = 200.0
_USUAL_LIMIT = 50.0


@dataclass(frozen=True)
class Choices:
    """The options of a fit that decide what its data are."""

    rate_covariates: Sequence[str] = ()
    growth_covariates: Sequence[str] = ()
    categorical: Sequence[str] = ()
    until: str | None = None
    all_rows: bool = False
    stop: str | float | None = None
    threshold: float | None = None
    washout: float = 0.0
    acute: bool = False


@dataclass(frozen=True)
class Study:
    """`visits` has every load with its `role`; days count from the interruption."""

    visits: pd.DataFrame
    people: pd.Series  # whether each fitted id rebounded
    terms: list[Term]
    threshold: float
    choices: Choices

    def observations(self) -> pd.DataFrame:
        """The rows that enter the likelihood, with their `slot` and `person` in the padded arrays.

        A person who did not rebound counts once, at the last visit.
        """
        used = self.visits[self.visits.role == USED]
        if not self.choices.acute:
            used = used[used.id.map(self.people) | ~used.id.duplicated(keep="last")]
        return used.assign(slot=used.groupby("id").cumcount(), person=self.people.index.get_indexer(used.id))

    def terms_of(self, parameter: str) -> list[bool]:
        return [term.covariate in getattr(self.choices, f"{parameter}_covariates") for term in self.terms]

    def shape(self) -> tuple[int, int, int]:
        return int(self.observations().slot.max()) + 1, len(self.people), len(self.terms)


def _stop_days(loads: ViralLoads, visits: pd.DataFrame, stop: str | float | None) -> pd.Series:
    """For each row, the day on the table's axis when that person stopped therapy."""
    if stop == "first":
        return visits.groupby("id").day.transform("min")
    if stop is not None:
        return loads.on_day_axis(pd.Series(stop, index=visits.index, name="--stop", dtype=object))
    if "stop" in loads.sheet:
        return visits.id.map(per_person(visits.stop, visits.id))
    if "art" in loads.sheet:
        treated = (visits.art == 1).groupby(visits.id).cummax()
        stopped = visits.day.where((visits.art == 0) & treated).groupby(visits.id).transform("min")
        first_off = visits.day.where((visits.art == 0) & ~treated).groupby(visits.id).transform("min")
        # Off therapy from the first row: a day axis then counts from the stop, and dates start at it.
        return first_off.clip(upper=0).fillna(stopped).fillna(np.inf)
    if loads.origins is not None:
        raise InputError(
            "The table has dates but not the day therapy stopped. Add an art column (1 on, 0 off) or a "
            "stop_date column, or give --stop DATE, or --stop first if it was each person's first date."
        )
    return pd.Series(0.0, index=visits.index)


def _roles(day: np.ndarray, load: np.ndarray, censored: np.ndarray, ends: np.ndarray, choices: Choices) -> Any:
    restart, until = ends
    roles = np.select([day < 0, day > restart, day > until], [BEFORE, RESTARTED, PAST_UNTIL], USED).astype(object)
    open_rows = roles == USED
    if not choices.acute:
        last_treated = np.flatnonzero(day <= 0)[-1:]
        viraemic = (censored != 1) & (load >= _SUPPRESSED_BELOW) & ~find_blips(day, load, censored != 1)
        if (viraemic & (day > -30))[last_treated].any():
            return np.full(len(day), UNSUPPRESSED, object)
    if np.isinf(until) and not choices.all_rows:
        roles[open_rows] = growth_phase(day[open_rows], load[open_rows], censored[open_rows])
    if not ((roles == USED) & (day > 0)).any():
        roles[roles == USED] = NO_VISITS
    return roles


def select_study(loads: ViralLoads, rows: pd.Index, choices: Choices) -> Study:
    """The study made of `rows` of the table."""
    visits = loads.visits.loc[rows]
    if choices.acute:  # days count from infection, and the growth phase ends when therapy starts
        stop = pd.Series(0.0, index=rows) if loads.origins is None else _stop_days(loads, visits, choices.stop)
    else:
        stop = _stop_days(loads, visits, choices.stop)
    restart = visits.day.where((visits.art == 1) & (visits.day > stop)).groupby(visits.id).transform("min")
    until = pd.Series(np.nan, index=rows)
    if choices.until:
        until = visits.id.map(
            per_person(loads.on_day_axis(loads.cells(choices.until)[rows]), visits.id, required=False)
        )
    ends = np.nan_to_num(np.column_stack([restart - stop, until - stop]), nan=np.inf, posinf=np.inf)
    measured = visits.viral_load.notna().to_numpy()
    shown = visits.day - stop.where(np.isfinite(stop), visits.day.groupby(visits.id).transform("max") + 1)
    ids, visits, ends = visits.id, visits.assign(day=shown)[measured], ends[measured]

    roles = np.empty(len(visits), object)
    columns = [visits[name].to_numpy() for name in ("day", "viral_load", "censored")]
    for own in visits.groupby("id").indices.values():
        day, load, censored = (column[own] for column in columns)
        roles[own] = _roles(day, load, censored, ends[own[0]], choices)
    visits = visits[["id", "day", "viral_load", "censored"]].assign(role=roles)
    used = visits[visits.role == USED]
    people = (used.censored != 1).groupby(used.id).any()
    if not people.any():
        reasons = ", ".join(f"{count} {role}" for role, count in visits.role.value_counts().items() if role != USED)
        raise InputError(
            "No one has a sustained detectable load after day 0, so there is no growth to fit"
            + (f" (rows set aside: {reasons})." if reasons else ".")
        )
    if len(people) > MAX_PEOPLE:
        raise InputError(
            f"{len(people):,} people are over the limit of {MAX_PEOPLE:,} in one fit. Split them with --by."
        )

    terms = [
        term
        for name in dict.fromkeys([*choices.rate_covariates, *choices.growth_covariates])
        for term in covariate_terms(
            name, loads.cells(name)[rows], ids, people.index, loads.mark, name in choices.categorical
        )
    ]
    limits = used.viral_load[used.censored == 1]
    threshold = choices.threshold or (float(limits.mode().max()) if len(limits) else _USUAL_LIMIT)
    return Study(visits, people, terms, threshold, choices)


def _guesses(day: np.ndarray, log_load: np.ndarray, detected: np.ndarray, choices: Choices) -> tuple[float, ...]:
    """A rough wait (or day of detection), log growth and log capacity, for warm-up to start from."""
    if not detected.any():
        return max(day.max(), 1.0), 0.0, 7.0
    peak = np.where(detected, log_load, -np.inf).argmax()
    below = np.flatnonzero(~detected[:peak])
    start = day[below[-1]] if len(below) else 0.0
    height = max(log_load[peak], 0.5)
    growth = np.clip(1.3 * height / max(day[peak] - start, 1.0), 0.05, 3.0)
    wait = start + 0.5 if choices.acute else start - choices.washout - 3 / growth
    return max(wait, 0.5), np.log(growth), height + 0.5


def padded_shape(shapes: Sequence[tuple[int, int, int]]) -> tuple[int, int, int]:
    """One shape for all the studies, rounded up so that similar data reuse a compiled fit."""
    rows, people, terms = np.max(shapes, axis=0).tolist()

    def bucket(count: int, least: int) -> int:
        power = max(least, 1 << (count - 1).bit_length())
        return power * 3 // 4 if count <= power * 3 // 4 and power > 2 * least else power

    return bucket(rows, 4 if rows > 8 else 8), bucket(people, 16), terms


def pack(study: Study, shape: tuple[int, int, int], priors: dict[str, np.ndarray]) -> Any:
    """The study as the model's padded arrays."""
    depth, width, term_count = shape
    rows, count = study.observations(), len(study.people)
    log_load = np.log(rows.viral_load / study.threshold)

    def grid(column: Any) -> np.ndarray:
        values = np.zeros((depth, width))
        values[rows.slot, rows.person] = column
        return values

    day, log_loads, censored, filled = grid(rows.day), grid(log_load), grid(rows.censored), grid(1) > 0
    rebounded = np.pad(study.people.to_numpy(bool), (0, width - count))
    guesses = np.tile([1.0, 0.0, 7.0], (width, 1))
    for person in range(count):
        own = filled[:, person]
        guesses[person] = _guesses(day[own, person], log_loads[own, person], censored[own, person] != 1, study.choices)
    terms, units = {name: np.zeros((term_count, width)) for name in ("rate", "growth")}, np.ones(term_count)
    for index, term in enumerate(study.terms):
        units[index] = term.unit
        for name, table in terms.items():
            table[index, :count] = term.values * study.terms_of(name)[index]
    fields: dict[str, Any] = {
        "day": day,
        "log_load": log_loads,
        "censored": censored,
        "used": filled & (rebounded | study.choices.acute),
        "present": np.arange(width) < count,
        "rebounded": rebounded,
        "last_day": day[0],
        "last_log_limit": log_loads[0],
        "rate_terms": terms["rate"],
        "growth_terms": terms["growth"],
        "term_units": units,
        "guess_day": guesses[:, 0].copy(),
        "guess_log_growth": guesses[:, 1].copy(),
        "guess_log_capacity": guesses[:, 2].copy(),
        "threshold": np.asarray(float(study.threshold)),
        "washout": np.asarray(float(study.choices.washout)),
    }
    return Cohort(**fields, priors=dict(priors))

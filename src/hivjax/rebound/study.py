"""From checked viral loads to the rows, people and covariates that one rebound fit uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hivjax.engine.inference.posterior import PERSON
from hivjax.errors import InputError
from hivjax.rebound.model import QUANTITIES
from hivjax.rebound.phase import USED, find_blips, growth_phase
from hivjax.results.posteriors import summary_rows
from hivjax.tables.covariates import Term, covariate_terms, per_person
from hivjax.tables.loads import ViralLoads

BEFORE, RESTARTED, PAST_UNTIL = "before the interruption", "back on therapy", "past the chosen last day"
UNSUPPRESSED, NO_VISITS = "not suppressed at the interruption", "no usable load after the interruption"
MAX_PEOPLE = 5000
_SUPPRESSED_BELOW = 200.0
USUAL_LIMIT = 50.0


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

    @cached_property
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

    def effect_terms(self) -> dict[str, dict[int, str]]:
        """For each vector of effects, the places and names of the terms that act there."""
        return {
            f"{name}_effect": {place: term.name for place, term in enumerate(self.terms) if self.terms_of(name)[place]}
            for name in ("rate", "growth")
        }

    def summary_rows(self, described: dict[str, np.ndarray]) -> list[tuple]:
        names = sorted(described, key=lambda name: QUANTITIES.index(name.removeprefix(PERSON)))
        return summary_rows({name: described[name] for name in names}, list(self.people.index), self.effect_terms())

    def shape(self) -> tuple[int, int, int]:
        return int(self.observations.slot.max()) + 1, len(self.people), len(self.terms)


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
        # With no switch from on to off, the table starts off therapy: at day 0, or at its first date.
        return stopped.fillna(first_off.clip(upper=0)).fillna(np.inf)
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
    threshold = choices.threshold or (float(limits.mode().max()) if len(limits) else USUAL_LIMIT)
    return Study(visits, people, terms, threshold, choices)

"""From checked viral loads to the people, rows and therapy of a dynamics fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from hivjax.dynamics.declaration import STARTS, Model
from hivjax.dynamics.states import SEED_LOAD
from hivjax.errors import InputError, check_choice
from hivjax.tables.aptima import Regression
from hivjax.tables.covariates import Term, check_categorical, covariate_terms
from hivjax.tables.loads import ViralLoads

LOAD, IMPUTED, BEGUN = "load", "load from APTIMA", "infection had begun"
EARLY, NO_LOAD, NEVER_POSITIVE = "long before the first positive", "no load", "never positive"
SWITCH = "switch of therapy"  # not a row of the file
USED = (LOAD, IMPUTED, BEGUN)
_SUPPRESSED_BELOW = 200.0
_NEGATIVES = 3  # before the first positive; earlier ones add nothing


@dataclass(frozen=True)
class Study:
    """`visits` has every row with its `role`, the `therapy` from it on, and its own `sd` if it is imputed.

    `people` has each id's `start` and `origin`: the day of the first measured load, or of the steady state.
    """

    visits: pd.DataFrame
    people: pd.DataFrame
    notes: list[str]
    terms: Sequence[Term] = ()

    @property
    def from_infection(self) -> bool:
        return bool((self.people.start == "infection").all())

    @property
    def treated(self) -> bool:
        return bool(self.rows.therapy.any() or (self.people.start == "treated").any())

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The rows that the solver stops at, with their `slot` and `person` in the padded arrays."""
        visits = self.visits[self.visits.id.isin(self.people.index)]
        switches = visits.therapy != visits.groupby("id").therapy.shift().fillna(
            (visits.id.map(self.people.start) == "treated") * 1.0
        )
        rows = visits[visits.role.isin(USED) | visits.cd4.notna() | switches]
        person = self.people.index.get_indexer(rows.id)
        return rows.assign(
            slot=rows.groupby("id").cumcount(), person=person, time=rows.day - self.people.origin.to_numpy()[person]
        )

    @cached_property
    def observations(self) -> pd.DataFrame:
        return self.rows[self.rows.role.isin(USED)]

    def table(self) -> pd.DataFrame:
        """The file's rows, as they were used."""
        columns = ["id", "day", "viral_load", "censored", "cd4", "therapy", "role"]
        return self.visits.loc[self.visits.role != SWITCH, columns].rename_axis("row").reset_index()

    def only(self, ids: Sequence[str]) -> "Study":
        return replace(self, visits=self.visits[self.visits.id.isin(ids)], people=self.people.loc[list(ids)])


def _first_day(visits: pd.DataFrame, chosen: pd.Series) -> pd.Series:
    """For each row, the day of that person's first chosen row."""
    return visits.day.where(chosen).groupby(visits.id).transform("min")


def _after_infection(visits: pd.DataFrame, regression: Regression) -> tuple[pd.DataFrame, pd.DataFrame]:
    measured = _first_day(visits, (visits.role == LOAD) & (visits.censored == 0)).fillna(np.inf)
    signalled = visits.signal.notna() & (visits.role == NO_LOAD) & (visits.day < measured)
    imputed = 10 ** regression.log10_loads(visits.signal.where(signalled))
    begun = signalled & imputed.isna()
    visits = visits.assign(
        viral_load=visits.viral_load.fillna(imputed).mask(begun, SEED_LOAD),
        censored=visits.censored.mask(begun, -1),
        sd=np.where(imputed.notna(), regression.sd, np.nan),
        role=visits.role.mask(imputed.notna(), IMPUTED).mask(begun, BEGUN),
    )
    positive = _first_day(visits, visits.role.isin(USED) & (visits.censored != 1))
    negative = (visits.role == LOAD) & (visits.day < positive)
    early = negative & (negative[::-1].groupby(visits.id).cumsum()[visits.index] > _NEGATIVES)
    visits["role"] = visits.role.mask(early, EARLY).mask(positive.isna(), NEVER_POSITIVE)
    visits["therapy"] = visits.art.groupby(visits.id).ffill().fillna(0)
    origin = measured.where(np.isfinite(measured), positive).groupby(visits.id).first().dropna()
    return visits, pd.DataFrame({"start": "infection", "origin": origin})


def _from_steady_states(visits: pd.DataFrame, start: str | None, notes: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    first = visits[visits.role == LOAD].groupby("id").head(1).set_index("id")
    suppressed = (first.censored == 1) | (first.viral_load < _SUPPRESSED_BELOW)
    starts = suppressed.map({True: "treated", False: "untreated"}) if start is None else pd.Series(start, first.index)
    if visits.art.isna().all():
        if starts.nunique() > 1:
            raise InputError(
                f"There is no art column, and the first load is low for some people (id {suppressed.idxmax()}) but not "
                f"for others (id {suppressed.idxmin()}). Add the column, or give --start treated or --start untreated."
            )
        stopping = (starts == "treated").all()
        days = visits.stop.groupby(visits.id).first().fillna(0) if stopping else pd.Series(0.0, starts.index)
        switch = {"id": days.index, "day": days.to_numpy(), "art": float(not stopping), "role": SWITCH, "censored": 0}
        visits = pd.concat([pd.DataFrame(switch, index=-1 - np.arange(len(days))), visits])
        visits = visits.sort_values(["id", "day"], kind="stable")
        when = "its stop day" if days.any() else "day 0"
        notes.append(f"There is no art column, so therapy {'stops' if stopping else 'starts'} on {when}.")
    if start is None:
        counts = " and ".join(f"{count} start at the {name}" for name, count in starts.value_counts().items())
        notes.append(f"Going by their first loads, {counts} steady state. --start overrides this.")
    visits["therapy"] = visits.art.groupby(visits.id).ffill().fillna((visits.id.map(starts) == "treated") * 1.0)
    return visits, pd.DataFrame({"start": starts, "origin": visits.groupby("id").day.min()[starts.index]})


def select_study(loads: ViralLoads, model: Model, start: str | None, regression: Regression, cd4: bool) -> Study:
    check_choice("start", start or STARTS[0], STARTS)
    visits, notes = loads.visits.drop(columns="group"), []
    visits = visits.assign(
        cd4=loads.cd4_counts() if cd4 and model.cd4 else np.nan,
        sd=np.nan,
        role=np.where(visits.viral_load.notna(), LOAD, NO_LOAD),
    )
    if start == "infection" or (start is None and model.acute and not (visits.groupby("id").art.first() == 1).all()):
        visits, people = _after_infection(visits, regression)
        if start is None:
            notes.append("People start at their infection. For chronic infection, give --start.")
    else:
        visits, people = _from_steady_states(visits, start, notes)
    if len(missing := visits.id[~visits.id.isin(people.index)].unique()):
        notes.append(
            f"Left out, with no {'positive visit' if 'infection' in people.start.tolist() else 'load'}: id "
            f"{', '.join(missing)}."
        )
    if not (visits.role.isin(USED) & (visits.censored != 1)).any():
        raise InputError("No load in the table is detectable, so there is nothing to fit.")
    study = Study(visits, people, notes)
    if study.treated and not model.has_therapy:
        raise InputError(f"People are on therapy, but no rate of the {model.name} model depends on u.")
    return study


def with_detectable_loads(study: Study) -> Study:
    """Without the people whom only a population could say anything of."""
    seen = study.people.index.isin(study.observations.id[study.observations.censored != 1])
    notes = [f"Left out, with no detectable load: id {', '.join(study.people.index[~seen])}."] * (not seen.all())
    return replace(study, people=study.people[seen], notes=study.notes + notes)


def with_covariates(study: Study, loads: ViralLoads, names: Sequence[str], categorical: Sequence[str]) -> Study:
    check_categorical(categorical, names)
    terms = [
        term
        for name in dict.fromkeys(names)
        for term in covariate_terms(
            name, loads.cells(name), loads.visits.id, study.people.index, loads.mark, name in categorical
        )
    ]
    return replace(study, terms=terms)

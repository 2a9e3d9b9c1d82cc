"""Columns that describe people, as the numeric terms of a regression."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hivjax.errors import InputError, check_choice
from hivjax.tables import values
from hivjax.tables.files import cell_text, describe_rows, texts

_REFERENCE_LEVELS = ("control", "placebo", "untreated", "sham", "none", "no", "false", "before", "pre", "baseline")


@dataclass(frozen=True)
class Term:
    """A numeric covariate in sd from its mean, or one level of a category against the reference level."""

    name: str
    covariate: str
    values: np.ndarray
    centre: float = 0.0
    unit: float = 1.0
    reference: str = ""


def in_order(levels: Collection[str], first: Collection[str] = _REFERENCE_LEVELS) -> list[str]:
    """With a reference level first, and week 4 before week 12."""

    def key(level: str) -> tuple[bool, str]:
        return level.casefold() not in first, re.sub(r"\d+", lambda digits: digits[0].zfill(12), level)

    return sorted(dict.fromkeys(levels), key=key)


def per_person(column: pd.Series, ids: pd.Series, *, required: bool = True) -> pd.Series:
    """The one value that each id has in `column`; it may be written in just one of that id's rows."""
    grouped = column.groupby(ids)
    if (changing := grouped.nunique() > 1).any():
        person = changing.idxmax()
        rows = describe_rows(column[ids == person].dropna().drop_duplicates())
        raise InputError(f"Column {column.name} must have one value per person, but id {person} has {rows}.")
    found = grouped.first()
    if required and found.isna().any():
        raise InputError(f"Column {column.name} has no value for id {', '.join(found.index[found.isna()][:5])}.")
    return found


def covariate_terms(
    name: str,
    cells: pd.Series,
    ids: pd.Series,
    people: Collection[str],
    mark: str | None,
    categorical: bool,
    reference: str | None = None,
) -> list[Term]:
    """The terms of one covariate, for `people` in their order."""
    cells, ids = cells[ids.isin(people)], ids[ids.isin(people)]
    given = ~values.tidy(cells).isin(values.MISSING - {"none"})
    number = values.numbers(cells, mark, strict=False)
    words = given & number.isna()
    if not categorical and words.any() and number.notna().any():
        raise InputError(
            f"Covariate {name} mixes numbers with text: {describe_rows(cells[words])}. "
            f"Correct those cells, or use --categorical {name}."
        )
    categorical = categorical or bool(words.any())
    column = texts(cells).where(given) if categorical else number
    if categorical:
        column = column.groupby(column.str.casefold()).transform("min")  # Control and control are one level
    found = per_person(column, ids)[list(people)]
    if found.nunique() < 2:
        raise InputError(f"Covariate {name} is {cell_text(found.iloc[0])} for everyone, so it can have no effect.")
    if not categorical:
        centre, unit = float(found.mean()), float(found.std())
        return [Term(name, name, (found.to_numpy(float) - centre) / unit, centre, unit)]
    usual = _REFERENCE_LEVELS if reference is None else [str(reference).casefold()]
    check_choice(
        f"The reference level of {name}", usual[0], usual if reference is None else found.str.casefold().unique()
    )
    first, *levels = in_order(found, usual)
    if len(levels) > 2 and len(levels) + 1 == len(found) and reference is None:
        raise InputError(f"Covariate {name} has a different level for every person, so it explains nothing.")
    return [Term(f"{name}={level}", name, (found == level).to_numpy(float), reference=first) for level in levels]


def check_categorical(categorical: Sequence[str], covariates: Sequence[str]) -> None:
    if unused := [name for name in categorical if name not in covariates]:
        raise InputError(f"{unused[0]} is named as categorical but is not a covariate. Add --covariate {unused[0]}.")

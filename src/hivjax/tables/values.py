"""Numbers, flags and dates as people type them. Whatever has two readings is refused."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping
from datetime import date

import numpy as np
import pandas as pd

from hivjax.errors import InputError, check_choice
from hivjax.tables.files import cell_text, describe_rows, each_distinct

MISSING = frozenset(["", ".", "-", "--", "–", "—", "na", "n/a", "nan", "null", "none", "missing", "#n/a", "?"])
YES_NO = dict.fromkeys(["1", "true", "yes", "y", "t"], 1) | dict.fromkeys(["0", "false", "no", "n", "f"], 0)

_MARKS = {"point": ".", "comma": ","}
_DAYS_IN = {r"week|\bwks?\b": 7.0, r"hour|\bh(rs?)?\b": 1 / 24, r"month": 365.25 / 12, r"year|\byrs?\b": 365.25}
_TWO_READINGS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_NUMBER = {
    mark: rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?"
    for mark, group in (".,", ",.")
}
_SUPERSCRIPT_POWER = re.compile(r"10(?=[⁰¹²³⁴⁵⁶⁷⁸⁹⁻])")


def tidy(cells: pd.Series) -> pd.Series:
    """Lower-case text with one spelling of minus signs, spaces and powers of ten."""

    def one(cell: object) -> str:
        if (text := cell_text(cell)).isascii() and "^" not in text:
            return text.lower()
        text = unicodedata.normalize("NFKC", _SUPERSCRIPT_POWER.sub("10^", text))
        return re.sub(r"\s*[x×*]\s*10\^", "e", text.casefold().replace("−", "-")).strip()

    return each_distinct(one, cells)


def _is_text(cells: pd.Series) -> np.ndarray:
    return np.array([isinstance(cell, str) for cell in cells], bool)


def choose_mark(decimal: str | None, columns: Iterable[pd.Series]) -> str | None:
    """The decimal mark that the user named; or that the table's unambiguous numbers use, if they agree."""
    if decimal:
        check_choice("decimal", decimal, _MARKS)
        return _MARKS[decimal]
    marks = set()
    for cells in columns:
        text = tidy(cells[_is_text(cells)].drop_duplicates()).str.lstrip("<>≤≥= ")
        point, comma = (text.str.fullmatch(_NUMBER[mark]) for mark in ".,")
        marks |= {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}
    return marks.pop() if len(marks) == 1 else None


def numbers(cells: pd.Series, mark: str | None, *, large: bool = False, strict: bool = True) -> pd.Series:
    """Floats, NaN where missing. `large` values may well have thousands marks, so `45.000` is in doubt.

    Unless `strict`, text that is no number is NaN too.
    """
    if cells.dtype.kind in "iuf" and not np.isinf(cells.astype(float)).any():
        return cells.astype(float)
    text, typed = tidy(cells), ~_is_text(cells)
    doubtful = text.str.fullmatch(_TWO_READINGS) & ~typed & (large | text.str.contains(","))
    if mark is None and doubtful.any():
        raise InputError(
            f"In column {cells.name}, {describe_rows(cells[doubtful])} could have a decimal mark or a thousands "
            "mark. Say which is the decimal mark with --decimal point or --decimal comma."
        )
    values = pd.Series(np.nan, index=cells.index, name=cells.name)
    for own in ("," if mark != "," else ".", mark or "."):  # the table's own mark has the last word
        fits = text.str.fullmatch(_NUMBER[own]) & (~typed | (own == "."))
        digits = text[fits].str.replace(rf"[^\de+\-{own}]", "", regex=True).str.replace(",", ".")
        values[fits] = digits.astype(float)
    bad = ~np.isfinite(values) & ~text.isin(MISSING)
    if strict and bad.any():
        raise InputError(f"Column {cells.name} must hold numbers, but has {describe_rows(cells[bad])}.")
    return values.mask(bad)


def days_per_unit(header: str, *, coarse: bool = False) -> float:
    """By the unit that a header names. Months and years are accepted only for `coarse` times."""
    unit = next(
        (days for name, days in _DAYS_IN.items() if re.search(name, header.replace("_", " "), re.IGNORECASE)), 1.0
    )
    if unit > 7 and not coarse:
        raise InputError(f"Column {header} is not in days or weeks. Give the visits as days or dates.")
    return unit


def days(cells: pd.Series, mark: str | None, *, coarse: bool = False) -> pd.Series:
    return numbers(cells, mark) * days_per_unit(str(cells.name), coarse=coarse)


def flags(cells: pd.Series, meanings: Mapping[str, int], rule: str) -> pd.Series:
    """Coded values, NaN where missing."""
    text = tidy(cells).str.replace(r"(?<=\d)[.,]0+$", "", regex=True)
    values = text.map(dict(meanings)).astype(float)
    if (bad := values.isna() & ~text.isin(MISSING)).any():
        raise InputError(f"Column {cells.name} must hold {rule}, but has {describe_rows(cells[bad])}.")
    return values


def _slashed_dates(parts: pd.DataFrame, cells: pd.Series, order: str | None) -> pd.Series:
    first, second, year = (parts[column].astype(int) for column in range(3))
    year = year.where(year > 99, year + np.where(year < 69, 2000, 1900))
    readings = {
        name: pd.to_datetime(pd.DataFrame({"year": year, "month": month, "day": day}), errors="coerce")
        for name, day, month in (("dmy", first, second), ("mdy", second, first))
    }
    if order:
        return readings[order]
    differ = readings["dmy"] != readings["mdy"]
    if differ.any() and all(reading.notna().all() for reading in readings.values()):
        raise InputError(
            f"In column {cells.name}, {describe_rows(cells[differ], 2)} could be day first or month first. "
            "Say which with --date-order dmy or --date-order mdy."
        )
    return max(readings.values(), key=lambda reading: reading.count())


def dates(cells: pd.Series, order: str | None) -> pd.Series:
    """Days since 1970, NaN where missing. Times of day are dropped."""
    check_choice("date_order", order or "dmy", ("dmy", "mdy"))
    text = tidy(cells.map(lambda cell: cell.isoformat()[:10] if isinstance(cell, date) and pd.notna(cell) else cell))
    text = text[~text.isin(MISSING)].str.replace(r"[ t]\d{1,2}:\d\d.*$", "", regex=True)
    parts = text.str.extract(r"^(\d{1,2})[/.-](\d{1,2})[/.-](\d{4}|\d{2})$").dropna()
    # A parser would fill in a missing year or day by itself, so three parts are required.
    whole = (text.str.count(r"\d+|[^\W\d]{3,}") >= 3) | text.str.fullmatch(r"(?:19|20)\d{6}")
    with warnings.catch_warnings(action="ignore"):
        parsed = pd.to_datetime(text[whole].drop(parts.index), format="mixed", errors="coerce")
    if len(parts):
        parsed = pd.concat([parsed, _slashed_dates(parts, cells[parts.index], order)])
    days = ((parsed - pd.Timestamp(0)) / pd.Timedelta(days=1)).reindex(text.index)
    if days.isna().any():
        bad = describe_rows(cells[days.index[days.isna()]])
        raise InputError(f"Column {cells.name} must hold dates such as 2026-03-22, but has {bad}.")
    return days.reindex(cells.index)

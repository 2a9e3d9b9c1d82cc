"""A user's file or DataFrame as a grid of cells under recognised column names."""

import csv
import hashlib
import io
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase, translate
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from bs4.dammit import UnicodeDammit

from hivjax.errors import InputError

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

_SEPARATORS = (",", ";", "\t", "|", " ")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_HEADER_DEPTH = 50
MAX_BYTES, MAX_ROWS, MAX_CELLS = 2**30, 5 * 10**6, 5 * 10**7


@dataclass(frozen=True)
class Sheet:
    """`cells` keeps the file's own headers, and is indexed by the row numbers that the user sees."""

    cells: pd.DataFrame
    headers: dict[str, str]  # our name for a column -> the file's
    digest: str

    def __contains__(self, name: str) -> bool:
        return name in self.headers

    def __getitem__(self, name: str) -> pd.Series:
        return self.cells[self.headers[name]]


def plain(header: str) -> str:
    """A header without its case, punctuation and bracketed unit."""
    return re.sub(r"[\W_]+", "", re.sub(r"[(\[].*", "", header).casefold())


def find_column(headers: Collection[str], name: str) -> str:
    """The header that the user means by `name`."""
    for spelling in (str, str.casefold, plain):
        matches = [header for header in headers if spelling(header) == spelling(name.strip())]
        if len(matches) == 1:
            return matches[0]
    raise InputError(f"There is no single column named {name!r}. The columns are: {', '.join(headers)}.")


def cell_text(value: Any) -> str:
    """A typed cell as text; whole numbers lose the `.0` that spreadsheets give them."""
    if not isinstance(value, str) and pd.isna(value):
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value).strip()


def each_distinct(function: Callable[[Any], str], cells: pd.Series) -> pd.Series:
    """`function` of every cell, called once for each value."""
    codes, distinct = pd.factorize(cells.astype(object), use_na_sentinel=False)
    return pd.Series(np.array([*map(function, distinct)], object)[codes], cells.index, object, cells.name)


def texts(cells: pd.Series) -> pd.Series:
    return each_distinct(cell_text, cells)


def describe_rows(cells: pd.Series, most: int = 5) -> str:
    """`row 3 ('TND'), row 4 ('0')` for the offending cells of a column."""
    listed = ", ".join(f"row {row} ({cell_text(cell)!r})" for row, cell in cells.head(most).items())
    return listed + (f" and {len(cells) - most} more" if len(cells) > most else "")


def refuse_rows(bad: pd.Series, cells: pd.Series, problem: str) -> None:
    if bad.any():
        raise InputError(f"Column {cells.name} {problem}: {describe_rows(cells[bad.index[bad]])}.")


def _check_size(rows: int, columns: float) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise InputError(
            f"The table is over the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. Split it, or drop columns."
        )


def _header_row(rows: Sequence[Sequence[Any]], known: Collection[str]) -> tuple[int, int]:
    """The row with the most known names, which passes over titles; and a score for choosing grids."""
    # A wildcard would also match a whole line that the wrong separator left in one cell.
    names = re.compile("|".join(map(translate, known)))
    counts = [
        sum(name in known or (len(row) > 1 and bool(names.match(name))) for name in map(plain, map(cell_text, row)))
        for row in rows[:_HEADER_DEPTH]
    ]
    return (counts.index(max(counts)), max(counts)) if counts else (0, 0)


def _split(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)


def decoded(content: bytes) -> str:
    return UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""


def _text_rows(content: bytes, known: Collection[str]) -> list[list[str]]:
    text = decoded(content)
    if "\0" in text:
        raise InputError("The file is not text. Save it as CSV, TSV, Excel (.xlsx) or Parquet.")

    def merit(separator: str) -> tuple[int, int]:
        rows = list(_split(text[:20_000], separator))
        row, count = _header_row(rows, known)
        return count, len(rows[row]) if rows and separator != " " else 0

    separator = max(_SEPARATORS, key=merit)
    lines = max(text.count("\n"), text.count("\r"))
    _check_size(lines, text.count(separator) / (1 + lines))
    return list(_split(text, separator))


def _workbook_rows(content: bytes, known: Collection[str]) -> list[list[Any]]:
    sheets = pd.read_excel(
        io.BytesIO(content), sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    grids = {name: sheet.to_numpy().tolist() for name, sheet in sheets.items()}
    tables = [name for name, grid in grids.items() if _header_row(grid, known)[1] >= 2]
    if len(tables) > 1:
        raise InputError(f"Sheets {', '.join(map(str, tables))} all hold such a table. Put the rows on one sheet.")
    return grids[tables[0] if tables else next(iter(grids))]


def _below_header(rows: Sequence[Sequence[Any]], known: Collection[str], row_names: str | None) -> pd.DataFrame:
    if not any(rows):
        raise InputError("The file is empty.")
    top, _ = _header_row(rows, known)
    headers = [cell_text(cell) for cell in rows[top]]
    if row_names and {len(row) for row in rows[top + 1 :] if row} == {len(headers) + 1}:
        headers.insert(0, "")  # as R writes row names
    if row_names and not headers[0] and not any(plain(name) in known for name in headers):
        headers[0] = row_names
    body = {}
    for number, row in enumerate(rows[top + 1 :], start=top + 2):
        if any(cell_text(cell) for cell in row[len(headers) :]):
            raise InputError(
                f"Row {number} has {len(row)} cells but the header has {len(headers)}. "
                "Put quotes around values that contain the separator."
            )
        comment = bool(row) and str(row[0]).startswith("#") and not any(map(cell_text, row[1:]))
        if not comment and list(row) != list(rows[top]):
            body[number] = [*row, *[""] * len(headers)][: len(headers)]
    return pd.DataFrame(list(body.values()), index=list(body), columns=headers, dtype=object)


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    unnamed = not any(name and name not in frame.columns for name in frame.index.names)
    frame = frame.reset_index(drop=unnamed)
    return frame.set_axis(frame.index + 1).set_axis([cell_text(name) for name in frame.columns], axis=1)


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB for a table.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _load(path: Path, known: Collection[str], row_names: str | None) -> tuple[pd.DataFrame, bytes]:
    content = read_bytes(path)
    try:
        if path.suffix.lower() == ".parquet":
            from pyarrow import parquet  # deferred: slow to import

            shape = parquet.read_metadata(io.BytesIO(content))
            _check_size(shape.num_rows, shape.num_columns)
            return _numbered(pd.read_parquet(io.BytesIO(content))), content
        if path.suffix.lower() in _WORKBOOKS:
            return _below_header(_workbook_rows(content, known), known, row_names), content
        return _below_header(_text_rows(content, known), known, row_names), content
    except InputError:
        raise
    except Exception as error:  # each parser has its own family of errors for a damaged file
        raise InputError(f"Cannot read {path} as a table: {error}") from None


def _match(headers: list[str], aliases: Mapping[str, Sequence[str]], chosen: Mapping[str, str]) -> dict[str, str]:
    if unknown := [name for name in chosen if name not in aliases]:
        raise InputError(f"--column {unknown[0]}=... names none of this table's columns: {', '.join(aliases)}.")
    found = {ours: find_column(headers, theirs) for ours, theirs in chosen.items()}
    for ours, others in aliases.items():
        free = [header for header in headers if header not in found.values() and ours not in found]
        matches = [h for h in free if plain(h) == plain(ours)] or [
            h for h in free if any(fnmatchcase(plain(h), other) for other in others)
        ]
        if len(matches) > 1:
            raise InputError(f"Columns {' and '.join(matches)} could each be {ours}. Choose with --column {ours}=NAME.")
        if matches:
            found[ours] = matches[0]
    return found


def read_cells(source: Source, names: Collection[str], row_names: str | None = None) -> Sheet:
    """The grid under the row that has most of `names`. `row_names` names a first column that has no header."""
    if isinstance(source, pd.DataFrame):
        cells = _numbered(source)
        content = repr(list(cells)).encode() + pd.util.hash_pandas_object(cells).to_numpy().tobytes()
    elif isinstance(source, str | os.PathLike):
        cells, content = _load(
            Path(source).expanduser(), {name if "*" in name else plain(name) for name in names}, row_names
        )
    else:
        raise InputError(f"A table must be a path or a pandas DataFrame, not {type(source).__name__}.")
    cells = cells.loc[:, cells.columns != ""]
    if cells.columns.has_duplicates:
        raise InputError(f"Two columns are named {cells.columns[cells.columns.duplicated()][0]!r}. Rename one.")
    _check_size(len(cells), cells.shape[1])
    filled = np.zeros(len(cells), bool)
    for name in cells:
        filled[~filled] = texts(cells[name][~filled]) != ""
    if not filled.any():
        raise InputError("The table has no rows under its header.")
    return Sheet(cells[filled], {}, hashlib.sha256(content).hexdigest())


def read_sheet(
    source: Source,
    aliases: Mapping[str, Sequence[str]],
    chosen: Mapping[str, str],
    cased: Mapping[str, str] | None = None,
    row_names: str | None = None,
) -> Sheet:
    """`aliases` lists the usual spellings of each of our columns; `chosen` is the user's own mapping.

    `cased` maps headers whose letter case is their meaning to our names.
    """
    sheet = read_cells(
        source, [*aliases, *chosen.values(), *(name for others in aliases.values() for name in others)], row_names
    )
    headers = {ours: theirs for theirs, ours in (cased or {}).items() if theirs in sheet.cells.columns}
    return replace(sheet, headers=headers | _match(list(sheet.cells.columns), aliases, chosen))

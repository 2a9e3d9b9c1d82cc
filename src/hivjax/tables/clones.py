"""Counts of clones: a long or a wide table, a list of integration sites, or a FASTA file."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from hivjax.errors import InputError
from hivjax.tables import values
from hivjax.tables.files import Sheet, Source, decoded, find_column, plain, read_bytes, read_sheet, refuse_rows, texts
from hivjax.tables.loads import ALIASES as LOAD_ALIASES
from hivjax.tables.loads import labels

ALIASES = {
    "id": LOAD_ALIASES["id"] + " originid donor",
    "sample": "sampleid samplename",
    "clone": "cloneid barcode integrationsite site lineage variant sequence",
    "count": "counts abundance n cells size estabundance reads",
    "time": "day days week weeks month months year years yearsonart timepoint",
    "date": LOAD_ALIASES["date"],
    "chromosome": "chr chrom",
    "position": "pos insertposition integrationposition",
    "orientation": "strand insertorientation",
    "ltr": "",
    "gene": "insertedgene",
    "reservoir_size": "reservoir reservoircells",
}
_FASTA = (".fa", ".fas", ".fasta", ".fna", ".aln")
_UNITS = {"y": 1.0, "m": 1 / 12, "w": 7 / 365.25, "d": 1 / 365.25}
_UNIT, _NUMBER = r"y(?:rs?|ears?)?|m(?:o|onths?)?|w(?:ks?|eeks?)?|d(?:ays?)?", r"\d+(?:\.\d+)?"
_TIMED = re.compile(rf"(?:^|[_ -])(?:({_UNIT})[ _]?({_NUMBER})|({_NUMBER})[ _]?({_UNIT}))(?:$|[_ -])", re.IGNORECASE)
_JUNCTION_GAP = 5  # base pairs that integration duplicates


@dataclass(frozen=True)
class Clones:
    """`counts` has `sample, clone, count` and the file's `row`; `samples` has `id, year, reservoir_size`."""

    counts: pd.DataFrame
    samples: pd.DataFrame
    sheet: Sheet | None
    digest: str
    notes: list[str]

    def label(self, name: str) -> pd.Series:
        """A column of the file, for the rows of `counts`."""
        if self.sheet is None:
            raise InputError(f"A FASTA file has no column {name}.")
        header = self.sheet.headers.get(name) or find_column(list(self.sheet.cells.columns), name)
        return self.sheet.cells.loc[self.counts.row, header]


def is_fasta(table: Source) -> bool:
    return not isinstance(table, pd.DataFrame) and Path(str(table)).suffix.lower() in _FASTA


def _read_fasta(path: Path) -> Clones:
    content = read_bytes(path)
    start, *records = re.split(r"(?m)^>", "\n".join(decoded(content).splitlines()))
    sequences = [re.sub(r"[\s.~-]", "", record.partition("\n")[2]).upper() for record in records]
    if (
        start.strip()
        or not sequences
        or not all(
            sequence.isascii() and sequence.replace("?", "").replace("*", "").isalpha() for sequence in sequences
        )
    ):
        raise InputError(
            f"{path} is not FASTA: each record needs a line that starts with >, and then a sequence of letters."
        )
    names = dict(zip(sequences[::-1], (record.partition("\n")[0].strip() for record in records[::-1]), strict=True))
    found = Counter(sequences)
    counts = pd.DataFrame(
        {"sample": path.stem, "clone": [names[one] for one in found], "count": list(found.values()), "row": 0}
    )
    notes = [
        f"{len(sequences):,} sequences were collapsed to {len(found):,} sets of identical sequences, which need not "
        "be clones."
    ]
    if unclear := sum(bool(re.search("[^ACGTU]", sequence)) for sequence in sequences):
        notes.append(f"{unclear:,} sequences have letters other than A, C, G and T, which match only themselves.")
    samples = pd.DataFrame(
        {"id": path.stem, "year": np.nan, "reservoir_size": np.nan}, pd.Index([path.stem], name="sample")
    )
    return Clones(counts, samples, None, hashlib.sha256(content).hexdigest(), notes)


def _from_name(name: str) -> tuple[str, float]:
    """The series and the years in a sample's name, such as PT1_Y4.8 or m13_TCELLS."""
    if not (found := _TIMED.search(name)):
        return name, np.nan
    unit, number = (found[1], found[2]) if found[1] else (found[4], found[3])
    return (name[: found.start()] + " " + name[found.end() :]).strip(), float(number) * _UNITS[unit[0].lower()]


def _describe(sheet: Sheet, names: pd.Series, mark: str | None, date_order: str | None) -> pd.DataFrame:
    """Each row's `id`, `year` and `reservoir_size`, from its columns or else from its sample's name."""
    parsed = {name: _from_name(name) for name in names.unique()}
    rows = pd.DataFrame(
        {"id": names.map(lambda name: parsed[name][0] or "1"), "year": names.map(lambda name: parsed[name][1])}
    )
    if "id" in sheet and ("sample" in sheet or "time" in sheet or "date" in sheet):
        rows["id"] = labels(sheet["id"])
    if "time" in sheet and not re.search(r"day|week|month|year", sheet.headers["time"], re.IGNORECASE):
        raise InputError(f"Column {sheet.headers['time']} has no unit. Name it day, week, month or year.")
    if axis := next((name for name in ("time", "date") if name in sheet), None):
        days = values.days(sheet[axis], mark, coarse=True) if axis == "time" else values.dates(sheet[axis], date_order)
        refuse_rows(days.isna(), sheet[axis], "is empty")
        rows["year"] = (days - (days.groupby(rows.id).transform("min") if axis == "date" else 0)) / 365.25
    rows["reservoir_size"] = (
        values.numbers(sheet["reservoir_size"], mark, large=True) if "reservoir_size" in sheet else np.nan
    )
    return rows


def _whole(cells: pd.Series, mark: str | None) -> pd.Series:
    counts = values.numbers(cells, mark)
    refuse_rows(
        (counts < 0) | (counts % 1 > 0) | (counts > 1e12),
        cells,
        "must hold whole counts, not proportions, of 0 or more",
    )
    return counts


def _sites(sheet: Sheet, people: pd.Series, mark: str | None) -> tuple[pd.Series, pd.Series]:
    """Each row's provirus, and its junction. A provirus's two junctions are named after the first."""
    position = _whole(sheet["position"], mark)
    refuse_rows(position.isna(), sheet["position"], "is empty")
    chromosome, strand = labels(sheet["chromosome"]), texts(sheet["orientation"]) if "orientation" in sheet else ""
    junction = texts(sheet["ltr"]).str[:1] if "ltr" in sheet else pd.Series("", people.index)
    rows = pd.DataFrame(
        {"id": people, "chromosome": chromosome, "strand": strand, "junction": junction, "position": position}
    )
    known = set(rows.itertuples(index=False, name=None))
    other = rows.assign(junction=junction.map({"5": "3", "3": "5"}), position=position - _JUNCTION_GAP)
    paired = np.array([row in known for row in other.itertuples(index=False, name=None)])
    return chromosome + ":" + (position - _JUNCTION_GAP * paired).astype(int).astype(str) + strand, junction


def _long(
    sheet: Sheet, mark: str | None, date_order: str | None, notes: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    named = next((name for name in ("sample", "id") if name in sheet), None)
    names = labels(sheet[named]) if named else pd.Series("1", sheet.cells.index)
    rows = _describe(sheet, names, mark, date_order)
    if "id" in sheet and "sample" in sheet and (rows.id.groupby(names).nunique() > 1).any():
        names = rows.id + " " + names
    if (rows.year.groupby(names).nunique() > 1).any():
        axis = sheet["time" if "time" in sheet else "date"]
        when = values.numbers(axis, mark, strict=False).map("{:g}".format, na_action="ignore").astype(object)
        when = when.where(when.notna(), texts(axis))
        names = (names + " " if named else "") + f"{plain(str(axis.name))} " * ("time" in sheet) + when
    clone, junction = (labels(sheet["clone"]), "") if "clone" in sheet else _sites(sheet, rows.id, mark)
    count = _whole(sheet["count"], mark) if "count" in sheet else pd.Series(1.0, names.index)
    refuse_rows(count.isna(), sheet.cells[sheet.headers.get("count", sheet.cells.columns[0])], "is empty")
    table = pd.DataFrame({"sample": names, "clone": clone, "junction": junction, "count": count, "row": names.index})
    each = table.groupby(["sample", "clone", "junction"], sort=False).agg(count=("count", "sum"), row=("row", "first"))
    if "count" in sheet and len(each) < len(table):
        notes.append(f"{len(table) - len(each):,} rows repeat a clone within a sample; their counts were added.")
    counts = each.groupby(["sample", "clone"], sort=False).agg({"count": "max", "row": "first"}).reset_index()
    merged = each.groupby("sample").size() - counts.groupby("sample").size()
    if merged.any():
        listing = ", ".join(f"{name} {number}" for name, number in merged[merged > 0].head(12).items())
        notes.append(
            f"{merged.sum():,} pairs of junctions were merged into one provirus each, with the larger count: {listing}."
        )
    if (rows.reservoir_size.groupby(names).nunique() > 1).any():
        raise InputError(f"Column {sheet.headers['reservoir_size']} must have one value for each sample.")
    return counts, rows.groupby(names.rename("sample")).first()


def _wide(sheet: Sheet, mark: str | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    clone = labels(sheet["clone"] if "clone" in sheet else sheet.cells.iloc[:, 0])
    refuse_rows(clone.duplicated(), clone, "repeats a clone")
    headers = [
        name
        for name in sheet.cells
        if name != clone.name and name not in sheet.headers.values() and _is_counts(sheet.cells[name], mark)
    ]
    if not headers:
        raise InputError(
            "The table has no clone column, nor a column of counts for each sample; its columns are: "
            f"{', '.join(sheet.cells.columns)}."
        )
    counts = pd.concat(
        [
            pd.DataFrame({"sample": name, "clone": clone, "count": _whole(sheet.cells[name], mark), "row": clone.index})
            for name in headers
        ]
    )
    described = [(series or "1", year, np.nan) for series, year in map(_from_name, headers)]
    return counts, pd.DataFrame(described, pd.Index(headers, name="sample"), ["id", "year", "reservoir_size"])


def _is_counts(cells: pd.Series, mark: str | None) -> bool:
    return bool(
        values.numbers(cells, mark, strict=False).notna().sum() > (~values.tidy(cells).isin(values.MISSING)).sum() / 2
    )


def _with_samples(clones: Clones, source: Source, aliases: dict, decimal: str | None, date_order: str | None) -> Clones:
    sheet = read_sheet(source, {name: aliases[name] for name in ("id", "sample", "time", "date", "reservoir_size")}, {})
    names = labels(sheet["sample"] if "sample" in sheet else sheet.cells.iloc[:, 0])
    refuse_rows(names.duplicated(), names, "repeats a sample")
    if not names.isin(clones.samples.index).any():
        raise InputError(f"The table of samples names none of them. They are: {', '.join(clones.samples.index[:10])}.")
    described = _describe(
        sheet, names, values.choose_mark(decimal, [sheet.cells[name] for name in sheet.cells]), date_order
    ).set_axis(names)
    described = described if "id" in sheet and "sample" in sheet else described.drop(columns="id")
    return replace(clones, samples=described.reindex(clones.samples.index).combine_first(clones.samples))


def read_clones(
    table: Source,
    *,
    samples: Source | None = None,
    column: Mapping[str, str] | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
) -> Clones:
    """`samples` is a table of each sample's `id`, time and `reservoir_size`."""
    aliases = {ours: others.split() for ours, others in ALIASES.items()}
    if is_fasta(table):
        clones = _read_fasta(Path(str(table)).expanduser())
    else:
        if isinstance(table, pd.DataFrame) and table.index.name is None and table.index.inferred_type == "string":
            table = table if {"clone", "count"} & set(map(plain, map(str, table))) else table.rename_axis("clone")
        notes: list[str] = []
        sheet = read_sheet(table, aliases, dict(column or {}), row_names="clone")
        mark = values.choose_mark(decimal, [sheet[name] for name in ("time", "reservoir_size") if name in sheet])
        named = "clone" in sheet or ("chromosome" in sheet and "position" in sheet)
        spare = [name for name in sheet.cells if name not in sheet.headers.values()]
        listed = any(name in sheet for name in ("id", "sample", "count", "time", "date", "position"))
        long = named and (listed or not any(_is_counts(sheet.cells[name], mark) for name in spare))
        if listed and not named:
            raise InputError(
                f"The table has no clone column; its columns are: {', '.join(sheet.cells.columns)}. Name it with "
                "--column clone=NAME."
            )
        counts, described = _long(sheet, mark, date_order, notes) if long else _wide(sheet, mark)
        counts = counts[counts["count"] > 0].astype({"count": int}).reset_index(drop=True)
        if counts.empty:
            raise InputError("The table has no count above 0.")
        if (empty := described.index.difference(counts["sample"].unique())).size:
            notes.append(f"Left out, with no counts: {', '.join(empty)}.")
        clones = Clones(counts, described.drop(empty), sheet, sheet.digest, notes)
    clones = clones if samples is None else _with_samples(clones, samples, aliases, decimal, date_order)
    depth = clones.counts.groupby("sample")["count"].sum()[clones.samples.index]
    if (small := clones.samples.reservoir_size < depth).any():
        raise InputError(
            f"The reservoir_size of {small.idxmax()} is less than its sample. Give infected cells in the whole body, "
            "not per million."
        )
    return replace(clones, samples=clones.samples.sort_values(["id", "year"], kind="stable"))

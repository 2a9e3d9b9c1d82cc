"""The table of an outgrowth assay, by dilution or well by well, as one checked plate for each sample and region."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from hivjax.errors import InputError, check_choice
from hivjax.tables import values
from hivjax.tables.files import Sheet, Source, describe_rows, find_column, read_sheet, refuse_rows, texts
from hivjax.tables.loads import ALIASES as LOAD_ALIASES
from hivjax.tables.loads import labels

ALIASES = {
    "id": LOAD_ALIASES["id"] + " donor",
    "visit": "sample sampleid timepoint",
    "day": "days time studyday visitday week weeks studyweek month months year years yearsonart",
    "date": LOAD_ALIASES["date"],
    "cells": "cellsplated cellsperwell cellswell ncells cellnumber cellcount inputcells dilution dose",
    "millions": "u millioncells millioncellsperwell",
    "wells": "replicates nwells totalwells numberofwells wellstested tested total",
    "positive": "pos positives positivewells wellspositive npositive p24positive p24 response mp",
    "well": "wellnumber wellid wellname",
    "region": "gene",
    "sequenced": "sequencedwells",
    "variant": "variantid variantnumber lineage haplotype",
    "present": "presence presenceofvariant",
}
_OUTCOMES = values.YES_NO | dict.fromkeys(["+", "pos", "positive"], 1) | dict.fromkeys(["-", "neg", "negative"], 0)
_COUNT_COLUMN = r"(?:y|variant)[ _]?\d+"
MAX_WELLS, MAX_DILUTIONS, MAX_VARIANTS = 100_000, 100, 2000


@dataclass(frozen=True)
class Plate:
    """One entry per dilution, from the most cells down."""

    cells: np.ndarray
    wells: np.ndarray
    positive: np.ndarray
    sequenced: np.ndarray
    found: np.ndarray  # (variants, dilutions), the commonest first; no rows without sequencing
    variants: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Wells:
    """`samples` has a row for each plate: `id`, and `visit`, `day` and `region` where the table has them."""

    plates: list[Plate]
    samples: pd.DataFrame
    sample_of_row: pd.Series  # each row's place among the samples, whatever the region
    sheet: Sheet
    mark: str | None
    notes: list[str]

    def cells(self, name: str) -> pd.Series:
        return self.sheet.cells.loc[self.sample_of_row.index, find_column(list(self.sheet.cells.columns), name)]

    def names(self) -> pd.Series:
        """Each plate's id and labels in one."""
        words = [
            texts(column).radd("day " * (name == "day")) for name, column in self.samples.drop(columns="sample").items()
        ]
        return words[0].str.cat(words[1:], sep=" ").str.strip() if len(words) > 1 else words[0]

    def _keeping(self, places: Sequence[int], plates: list[Plate]) -> "Wells":
        return replace(
            self,
            plates=plates,
            samples=self.samples.loc[places].drop(columns="region", errors="ignore").reset_index(drop=True),
        )

    def without_variants(self) -> "Wells":
        """One plate for each sample, since its regions are the same wells."""
        places = self.samples.drop_duplicates("sample").index
        return self._keeping(
            places, [replace(self.plates[at], found=self.plates[at].found[:0], variants=[]) for at in places]
        )

    def one_region(self, region: str | None) -> "Wells":
        """The named region, or each sample's with the most variants; so that no well counts twice."""
        regions = self.samples.get("region", pd.Series("", self.samples.index))
        check_choice("region", regions[0] if region is None else region, regions.unique())
        merit = pd.Series([len(plate.found) for plate in self.plates]) + MAX_VARIANTS * (regions == region)
        places = merit.groupby(self.samples["sample"]).idxmax().tolist()
        chosen = self._keeping(places, [self.plates[at] for at in places])
        used = ", ".join(regions[places].unique())
        return replace(
            chosen, notes=self.notes + [f"One region of each sample was used: {used}."] * (len(places) < len(regions))
        )


def _plate(arrays: list[np.ndarray], names: list[str]) -> Plate:
    cells, wells, positive, sequenced, found = arrays
    if len(cells) > MAX_DILUTIONS or wells.sum() > MAX_WELLS or len(found) > MAX_VARIANTS:
        raise InputError(
            f"A plate has at most {MAX_DILUTIONS} dilutions, {MAX_WELLS:,} wells and {MAX_VARIANTS:,} variants."
        )
    order = np.argsort(-cells)
    ranked = [place for place in np.argsort(-found.sum(axis=1), kind="stable") if found[place].any()]
    return Plate(
        cells[order],
        wells[order],
        positive[order],
        sequenced[order],
        found[ranked][:, order],
        [names[place] for place in ranked],
    )


def _counts(cells: pd.Series, mark: str | None) -> pd.Series:
    numbers = values.numbers(cells, mark)
    refuse_rows(~((numbers >= 0) & (numbers % 1 == 0)), cells, "must hold whole numbers of 0 or more")
    return numbers


def _cells_per_well(sheet: Sheet, mark: str | None) -> pd.Series:
    cells = sheet["cells" if "cells" in sheet else "millions"]
    millions = "cells" not in sheet or re.search(r"million|10\^?6|10⁶|1e6", str(cells.name), re.IGNORECASE)
    numbers = values.numbers(cells, mark, large=not millions)
    refuse_rows(~(numbers > 0), cells, "must hold numbers above 0")
    if not millions and numbers.max() < 100:
        raise InputError(
            f"The numbers in column {cells.name} look like millions of cells (the largest is {numbers.max():g}). "
            f"If they are, use --column 'millions={cells.name}'."
        )
    numbers *= 1e6 if millions else 1
    refuse_rows(numbers > 1e10, cells, "has over 1e10 cells in a well")
    return numbers.round(6)


def _by_dilution(sheet: Sheet, rows: pd.DataFrame, mark: str | None) -> list[Plate]:
    rows = rows.assign(wells=_counts(sheet["wells"], mark), positive=_counts(sheet["positive"], mark))
    refuse_rows(rows.positive > rows.wells, sheet["positive"], "has more positive wells than wells")
    if (twice := rows.index[rows.duplicated(["plate", "cells"], keep=False)]).size:
        raise InputError(
            f"Rows {', '.join(map(str, twice[:4]))} repeat a sample's dilution. If they are different samples, name "
            "the column that says so with --column id=NAME or --column visit=NAME; if they are replicates, add them "
            "up."
        )
    names = [name for name in sheet.cells if re.fullmatch(_COUNT_COLUMN, name, re.IGNORECASE)]
    blank_as_0 = (sheet.cells[name].mask(values.tidy(sheet.cells[name]).isin(values.MISSING), 0) for name in names)
    found = np.array([_counts(cells, mark) for cells in blank_as_0]).reshape(len(names), len(rows))
    rows["sequenced"] = (
        _counts(sheet["sequenced"], mark) if names and "sequenced" in sheet else rows.positive * found.any(axis=0)
    )
    blamed = sheet["sequenced" if "sequenced" in sheet else "positive"]
    refuse_rows(rows.sequenced > rows.positive, blamed, "has more sequenced wells than positive ones")
    refuse_rows(rows.sequenced < found.max(axis=0, initial=0), blamed, "is less than a variant's count of wells")
    refuse_rows(rows.sequenced > found.sum(axis=0), blamed, "counts sequenced wells that hold no variant")
    refuse_rows(rows.wells.groupby(rows.plate).transform("sum") == 0, sheet["wells"], "has no wells for a sample")
    columns, used = rows[["cells", "wells", "positive", "sequenced"]].to_numpy().T, rows.wells.to_numpy() > 0
    groups = (own[used[own]] for _, own in sorted(rows.groupby("plate").indices.items()))
    return [_plate([*columns[:, own], found[:, own]], names) for own in groups]


def _well_by_well(sheet: Sheet, rows: pd.DataFrame, notes: list[str]) -> list[Plate]:
    rule = "1 or 0 for each well (for counts, add a column of wells)"
    rows = rows.assign(positive=values.flags(sheet["positive"], _OUTCOMES, rule), variant="", present=0.0)
    rows["well"] = labels(sheet["well"]) if "well" in sheet else rows.index.astype(str)
    if "variant" in sheet:
        if "well" not in sheet:
            raise InputError("A table with variants needs a well column, to tell which rows are one well.")
        rows["variant"] = texts(sheet["variant"]).mask(values.tidy(sheet["variant"]).isin(values.MISSING), "")
        held = values.flags(sheet["present"], _OUTCOMES, "1 or 0").fillna(0) if "present" in sheet else 1.0
        rows["present"] = held * (rows.variant != "")
        refuse_rows(
            (rows.present == 1) & (rows.positive != 1), sheet["variant"], "has a variant in a well that is not positive"
        )
        if "sequenced" in sheet:
            unread = values.flags(sheet["sequenced"], values.YES_NO, "1 or 0") == 0
            refuse_rows(
                unread & (rows.present == 1), sheet["variant"], "has a variant in a well that was not sequenced"
            )
    well = ["sample", "cells", "well"]
    if "well" in sheet:
        refuse_rows(
            rows.groupby(well).positive.transform("nunique") > 1, sheet["positive"], "disagrees between one well's rows"
        )
        refuse_rows(rows.duplicated(["plate", "cells", "well", "variant"]), sheet["well"], "repeats a well")
    unread = rows.groupby(well).positive.transform("count") == 0
    if unread.any():
        notes.append(f"Skipped wells without a result: {describe_rows(sheet['positive'][unread])}.")
    refuse_rows(unread.groupby(rows["sample"]).transform("all"), sheet["positive"], "has no result for a sample")
    outcomes = rows[~unread].groupby(well).positive.max().groupby(["sample", "cells"]).agg(["size", "sum"])
    plates = []
    for _, own in rows.groupby("plate"):
        counts, held = outcomes.loc[own["sample"].iloc[0]], own[own.present == 1]
        found = pd.crosstab(held.variant, held.cells).reindex(columns=counts.index, fill_value=0)
        # No variant read means not sequenced.
        sequenced = held.groupby("cells").well.nunique().reindex(counts.index, fill_value=0)
        columns = (np.asarray(part, float) for part in (counts.index, counts["size"], counts["sum"], sequenced, found))
        plates.append(_plate(list(columns), list(found.index)))
    return plates


def _samples(sheet: Sheet, mark: str | None, date_order: str | None) -> pd.DataFrame:
    keys = pd.DataFrame(
        {"id": labels(sheet["id" if "id" in sheet else "visit"]) if "id" in sheet or "visit" in sheet else "1"},
        sheet.cells.index,
    )
    if "id" in sheet and "visit" in sheet:
        keys["visit"] = labels(sheet["visit"])
    if (axis := next((name for name in ("day", "date") if name in sheet), None)) is not None:
        keys["day"] = (
            values.days(sheet[axis], mark, coarse=True) if axis == "day" else values.dates(sheet[axis], date_order)
        )
        refuse_rows(keys.day.isna(), sheet[axis], "is empty")
        keys["day"] -= keys.groupby("id").day.transform("min") if axis == "date" else 0
    return keys


def read_wells(
    table: Source,
    *,
    column: Mapping[str, str] | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    apart: Sequence[str] = (),
) -> Wells:
    """Columns in `apart` also tell a person's samples apart, where nothing else does."""
    chosen, aliases = dict(column or {}), {ours: others.split() for ours, others in ALIASES.items()}
    notes: list[str] = []
    sheet = read_sheet(table, aliases, chosen, {"M": "wells", "m": "sequenced"})
    if "millions" in chosen:
        sheet.headers.pop("cells", None)
    for name in ("cells", "positive"):
        if name not in sheet and (name == "positive" or "millions" not in sheet):
            raise InputError(
                f"The table has no {name} column; its columns are: {', '.join(sheet.cells.columns)}. Name it with "
                f"--column {name}=NAME."
            )
    mark = values.choose_mark(decimal, [sheet[name] for name in ("cells", "millions", "day") if name in sheet])
    keys = _samples(sheet, mark, date_order)
    for header in (find_column(list(sheet.cells.columns), name) for name in apart):
        label = texts(sheet.cells[header])
        if (
            header not in sheet.headers.values()
            and (label[label != ""].groupby([keys[name] for name in keys]).nunique() > 1).any()
        ):
            keys["visit"] = (keys.get("visit", "") + " " + labels(sheet.cells[header])).str.strip()
    rows = pd.DataFrame({"sample": keys.groupby(list(keys)).ngroup(), "cells": _cells_per_well(sheet, mark)})
    if "region" in sheet:  # a well that was not sequenced may name none, and belongs to them all
        region = texts(sheet["region"]).mask(values.tidy(sheet["region"]).isin(values.MISSING))
        keys["region"] = region.fillna(region.groupby(rows["sample"]).transform("first")).fillna("")
    rows["plate"] = keys.groupby(list(keys)).ngroup()
    by_dilution = "wells" in sheet and "well" not in sheet
    plates = _by_dilution(sheet, rows, mark) if by_dilution else _well_by_well(sheet, rows, notes)
    samples = keys.assign(sample=rows["sample"]).groupby(rows.plate).first().reset_index(drop=True)
    return Wells(plates, samples, rows["sample"], sheet, mark, notes)

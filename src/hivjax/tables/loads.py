"""The viral-load table: one checked row per visit."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hivjax.errors import InputError, check_numbers
from hivjax.tables import values
from hivjax.tables.files import Sheet, Source, describe_rows, find_column, plain, read_sheet, texts
from hivjax.tables.readings import holds_loads, read_measurements

ALIASES = {
    "id": "subject subjectid subjid usubjid patient patientid patid pid ptid participant participantid person "
    "animal animalid monkey macaque",
    "day": "days t time studyday visitday timepoint week weeks studyweek timedays timeweeks dpi wpi "
    "day*post* day*since* day*after* day*from* days*off* week*post* week*since* week*after* week*from* weeks*off*",
    "date": "visitdate sampledate collectiondate drawdate",
    "viral_load": "vl pvl dv load rna hivrna hiv1rna sivrna plasmaviralload copies copiesml viralloadcopiesml",
    "log10_viral_load": "log10vl logvl log10rna logrna log10load logviralload log10hivrna log10copiesml",
    "censored": "cens cc censoring blq bloq",
    "limit": "lod llod loq lloq detectionlimit assaylimit",
    "art": "onart therapy",
    "stop": "stopdate stopday artstop artstopdate atistart atidate",
    "mdv": "",
    "evid": "",
    "cd4": "cd4count cd4cells cd4tcells cd4abs absolutecd4",
    "aptima": "aptimanum aptimasignal aptimasco",
}
_NOT_AN_ANIMAL = (
    r"(?:geo(?:metric)?)?mean.*|average|median|sd|sem|total|.*weight.*|age|dose|cd8.*|.*(?:load|rna|copies).*"
)


@dataclass(frozen=True)
class ViralLoads:
    """`visits` has `group, id, day, viral_load, censored, signal, art, stop`, indexed by the file's row numbers.

    A censored row holds its limit. A row without a load stays, with NaN, since it may switch therapy,
    or have a CD4 count or a reactive APTIMA `signal`.
    """

    visits: pd.DataFrame
    sheet: Sheet
    mark: str | None
    date_order: str | None
    origins: pd.Series | None  # for dated tables: the date that each row's day counts from
    notes: list[str]
    groups: list[str]  # in the file's order
    refused: dict[str, str]  # groups that could not be read, and why

    def cells(self, name: str) -> pd.Series:
        """Any column of the file, for the rows of `visits`."""
        return self.sheet.cells.loc[self.visits.index, find_column(list(self.sheet.cells.columns), name)]

    def cd4_counts(self) -> pd.Series:
        """Cells per µL, NaN where there is no count."""
        if "cd4" not in self.sheet:
            return pd.Series(np.nan, index=self.visits.index)
        cells = self.sheet["cd4"][self.visits.index]
        counts = values.numbers(cells, self.mark)
        if re.search(r"%|percent|pct", str(cells.name), re.IGNORECASE) or counts.max() < 5:
            raise InputError(f"Column {cells.name} is not in cells/µL. Convert it, or use --ignore-cd4.")
        if (odd := (counts <= 0) | (counts > 20_000)).any():
            raise InputError(f"Column {cells.name} must hold cells/µL above 0, but has {describe_rows(cells[odd])}.")
        return counts

    def on_day_axis(self, cells: pd.Series) -> pd.Series:
        """Days or dates, whichever the table uses, as values comparable to `day`."""
        if self.origins is None:
            return values.numbers(cells, self.mark) * values.days_per_unit(self.sheet.headers["day"])
        return values.dates(cells, self.date_order) - self.origins[cells.index]


def labels(cells: pd.Series) -> pd.Series:
    text = texts(cells)
    if (text == "").any():
        raise InputError(f"Column {cells.name} is empty in {describe_rows(cells[text == ''])}. Fill in every row.")
    spellings = pd.Series(text.unique())
    folded = spellings.str.normalize("NFKC").str.casefold().str.rstrip(".")
    if (clash := spellings[folded.duplicated(keep=False)]).size:
        raise InputError(
            f"Column {cells.name} has {', '.join(clash[:4])}, which differ only in case or form. Use one spelling."
        )
    return text


def _require_columns(sheet: Sheet) -> None:
    for ours, other in (("day", "date"), ("viral_load", "log10_viral_load")):
        if ours not in sheet and other not in sheet:
            raise InputError(
                f"The table has no {ours} or {other} column; its columns are: {', '.join(sheet.cells.columns)}. "
                f"Name it with --column {ours}=NAME."
            )


def _one_row_per_load(sheet: Sheet) -> tuple[Sheet, list[str]]:
    """A table with a column of times and one column for each animal, stacked.

    Its rows are named like `7 (column RM3)`.
    """
    others = [name for name in sheet.cells if name not in sheet.headers.values()]
    animals = [name for name in others if holds_loads(sheet.cells[name])]
    if (
        {"id", "viral_load", "log10_viral_load"} & set(sheet.headers)
        or not {"day", "date"} & set(sheet.headers)
        or len(animals) < 2
    ):
        return sheet, []
    if summaries := [name for name in animals if re.fullmatch(_NOT_AN_ANIMAL, plain(name))]:
        raise InputError(
            f"Column {summaries[0]} does not look like one animal's loads. Remove it, or name the loads' column with "
            "--column viral_load=NAME."
        )
    shared = sheet.cells.drop(columns=others)
    parts = [
        shared.assign(id=name, viral_load=sheet.cells[name]).rename(lambda row, at=name: f"{row} (column {at})")
        for name in animals
    ]
    cells = pd.concat(parts)
    notes = [f"Each of these columns was read as one animal's loads: {', '.join(animals)}."]
    notes += [
        f"Left out, as not loads: column {name}."
        for name in others
        if name not in animals and (texts(sheet.cells[name]) != "").any()
    ]
    return replace(sheet, cells=cells, headers=sheet.headers | {"id": "id", "viral_load": "viral_load"}), notes


def _without_repeats(visits: pd.DataFrame, sheet: Sheet, notes: list[str]) -> pd.DataFrame:
    loaded = visits[visits.viral_load.notna()]
    copies = loaded.index[loaded.duplicated()]
    if len(copies):
        notes.append(f"Skipped exact repeats of earlier rows: {', '.join(map(str, copies[:10]))}.")
    loaded = loaded.drop(copies)
    clashes = loaded[loaded.duplicated(["group", "id", "day"], keep=False)]
    if len(clashes):
        first = clashes.sort_values(["group", "id", "day"], kind="stable").head(2)
        fix = "Keep one load per visit" if "id" in sheet else "Name the people's column with --column id=NAME"
        raise InputError(
            f"Rows {first.index[0]} and {first.index[1]} give different loads for id {first.id.iloc[0]} "
            f"on day {first.day.iloc[0]:g}. {fix}."
        )
    return visits.drop(copies)


def read_loads(
    table: Source,
    *,
    column: Mapping[str, str] | None = None,
    limit: float | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    by: str | None = None,
) -> ViralLoads:
    """Reads and checks a table. Under `by`, the same id may stand in several groups."""
    limit = None if limit is None else float(check_numbers("limit", limit))
    chosen = dict(column or {})
    sheet = read_sheet(table, {ours: others.split() for ours, others in ALIASES.items()}, chosen)
    for pair in (("day", "date"), ("viral_load", "log10_viral_load")):
        for named, rival in (pair, pair[::-1]):
            if named in chosen and rival not in chosen:
                sheet.headers.pop(rival, None)
    if "date" in sheet and "day" in sheet and plain(sheet.headers["day"]) == "time":
        del sheet.headers["day"]  # beside a date, this is the time of day
    sheet, notes = _one_row_per_load(sheet)
    _require_columns(sheet)
    numeric = [sheet[name] for name in ("day", "viral_load", "log10_viral_load", "limit") if name in sheet]
    mark = values.choose_mark(decimal, numeric)

    groups = pd.Series("", index=sheet.cells.index)
    if by is None:
        loads = _read_rows(sheet, groups, mark, limit, date_order)
        return replace(loads, notes=notes + loads.notes)
    groups = labels(sheet.cells[find_column(list(sheet.cells.columns), by)])
    parts, refused, pending = [], {}, [list(groups.unique())]
    while pending:  # a fault in one group must not cost the others, so halve until it stands alone
        names = pending.pop()
        own = groups.isin(names)
        try:
            parts.append(_read_rows(replace(sheet, cells=sheet.cells[own]), groups[own], mark, limit, date_order))
        except InputError as error:
            if len(names) == 1:
                refused[names[0]] = str(error)
            else:
                pending += [names[len(names) // 2 :], names[: len(names) // 2]]
    if not parts:
        raise InputError(next(iter(refused.values())))
    visits, notes = pd.concat([part.visits for part in parts]), [note for part in parts for note in part.notes]
    origins = None if parts[0].origins is None else pd.concat([part.origins for part in parts])
    return ViralLoads(
        visits, sheet, mark, date_order, origins, list(dict.fromkeys(notes)), list(groups.unique()), refused
    )


def _read_rows(
    sheet: Sheet, groups: pd.Series, mark: str | None, limit: float | None, date_order: str | None
) -> ViralLoads:
    notes: list[str] = []
    visits = read_measurements(sheet, groups, mark, limit, notes)
    visits.insert(0, "id", labels(sheet["id"]) if "id" in sheet else "1")
    visits.insert(0, "group", groups)
    origins = None
    if "day" in sheet:
        times, unit = sheet["day"], values.days_per_unit(sheet.headers["day"])
        visits.insert(2, "day", values.numbers(times, mark) * unit)
        if unit != 1:
            notes.append(f"Column {times.name} was converted to days.")
    else:
        times = sheet["date"]
        days = values.dates(times, date_order)
        origins = days.groupby([visits.group, visits.id]).transform("min")
        visits.insert(2, "day", days - origins)
        notes.append("Dates were read as days from each person's first date.")
    if (timeless := visits.day.isna() & (visits.viral_load.notna() | visits.signal.notna())).any():
        raise InputError(f"Column {times.name} is empty in {describe_rows(times[timeless])}, where there is a load.")
    therapy = values.YES_NO | {"on": 1, "off": 0}
    visits["art"] = values.flags(sheet["art"], therapy, "1 (on therapy) or 0 (off)") if "art" in sheet else np.nan
    visits = _without_repeats(visits[visits.day.notna()], sheet, notes).sort_values(["group", "id", "day"])
    loads = ViralLoads(visits, sheet, mark, date_order, origins, notes, list(groups.unique()), {})
    visits["stop"] = loads.on_day_axis(sheet["stop"][visits.index]) if "stop" in sheet else np.nan
    return loads

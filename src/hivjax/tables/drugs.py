"""Doses of a drug, or its measured concentrations, on the day axis of a viral-load table."""

import pandas as pd

from hivjax.errors import InputError
from hivjax.tables import values
from hivjax.tables.files import Source, describe_rows, read_sheet
from hivjax.tables.loads import ALIASES, ViralLoads, labels

_AMOUNTS = {"dose": ["amt", "amount"], "concentration": ["conc", "level", "druglevel", "dv"]}


def read_drug(table: Source, amount: str, loads: ViralLoads) -> pd.DataFrame:
    """`id, day, amount`, where the amount is a "dose" (1 if the column is left out) or a "concentration"."""
    aliases = {name: ALIASES[name].split() for name in ("id", "day")} | {amount: _AMOUNTS[amount]}
    sheet = read_sheet(table, aliases | {"date": [*ALIASES["date"].split(), "dosedate", "infusiondate"]}, {})
    axis, ids = "day" if loads.origins is None else "date", loads.visits.id.unique()
    for name in [axis, *["id"] * (len(ids) > 1), *["concentration"] * (amount == "concentration")]:
        if name not in sheet:
            raise InputError(
                f"The {amount} table needs a {name} column to go with the loads; it has: "
                f"{', '.join(sheet.cells.columns)}."
            )
    if amount not in sheet and (others := [name for name in sheet.cells if name not in sheet.headers.values()]):
        raise InputError(
            f"The dose table has no dose column, but has {', '.join(others)}. Name the amounts dose, or leave out the "
            "other columns to give each dose the amount 1."
        )
    mark = values.choose_mark(None, [sheet[name] for name in ("day", amount) if name in sheet]) or loads.mark
    rows = pd.DataFrame({"id": labels(sheet["id"]) if "id" in sheet else ids[0], "amount": 1.0}, sheet.cells.index)
    if not rows.id.isin(ids).any():
        raise InputError(f"No id of the {amount} table, such as {rows.id.iloc[0]}, is in the table of loads.")
    if loads.origins is None:
        rows["day"] = values.days(sheet["day"], mark)
    else:
        rows["day"] = values.dates(sheet["date"], loads.date_order) - rows.id.map(
            loads.origins.groupby(loads.visits.id).first()
        )
    if amount in sheet:
        rows["amount"] = values.numbers(sheet[amount], mark)
        if (negative := rows.amount < 0).any():
            raise InputError(
                f"Column {sheet.headers[amount]} has negative values: {describe_rows(sheet[amount][negative])}."
            )
    rows = rows[rows.id.isin(ids) & (rows.amount.notna() | (amount == "dose"))]
    if rows.empty:
        raise InputError(f"Column {sheet.headers[amount]} has no value for anyone in the table of loads.")
    for name, column in ((axis, "day"), (amount, "amount")):
        if (blank := rows.index[rows[column].isna()]).size:
            raise InputError(
                f"In the {amount} table, column {sheet.headers[name]} is empty in {describe_rows(sheet[name][blank])}."
            )
    if (twice := rows.index[rows.duplicated(["id", "day"])]).size:
        raise InputError(
            f"The {amount} table repeats a person's day in {describe_rows(sheet[axis][twice])}. Keep one row."
        )
    return rows.sort_values(["id", "day"])

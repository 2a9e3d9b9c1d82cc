"""Calls a public function with a command's options, and prints its result."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from hivjax.errors import InputError

BAD_INPUT, FAILED_DIAGNOSTICS, INTERRUPTED = 2, 3, 130
_PAIRS = {"column": "OURS=THEIRS", "prior": "NAME=NUMBERS"}
_MOST_ROWS = 60


def _pairs(name: str, items: list[str]) -> dict[str, str]:
    for item in items:
        if "=" not in item:
            raise InputError(f"--{name} takes {_PAIRS[name]}, not {item!r}.")
    return {key.strip(): value for key, _, value in (item.partition("=") for item in items)}


def _unused_folder(stem: str) -> Path:
    names = (Path(stem if number == 1 else f"{stem}-{number}") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def _show(result: Any, out: Path | None) -> None:
    from hivjax.results.text import format_cell

    table = result.summary
    if "fits" in result.tables:
        table = result.tables["fits"]
    elif len(table) > _MOST_ROWS and (table.quantity == "power").sum() > 2:
        table = table[table.quantity.isin(["total_size", "power", "assurance"]) & (table.id == "")]
    elif len(table) > _MOST_ROWS and (table.id == "").any():
        table = table[table.id == ""]
    shown = table.head(_MOST_ROWS).astype(object).map(format_cell)
    if len(shown):
        typer.echo(shown.loc[:, (shown != "").any()].to_string(index=False))
    if len(shown) < len(result.summary):
        typer.echo(f"All {len(result.summary):,} rows are in summary.csv" + ("." if out else ", with --out DIR."))
    for line in result.run["notes"] + [f"FAILED: {failure}" for failure in result.run["failures"][:10]]:
        typer.echo(line, err=True)
    if out and not result.run.get("unfinished"):
        typer.echo(f"Report: {out / 'report.html'}", err=True)


def run(function: Callable[..., Any], options: dict[str, Any], folder: str | None = None) -> None:
    """Work too long to lose is saved in a new folder named after `folder` when there is no --out."""
    options = {name: value for name, value in options.items() if value is not None}
    if folder and "out" not in options and "shard" not in options:
        options["out"] = _unused_folder(folder)
    try:
        result = function(**options | {name: _pairs(name, options[name]) for name in _PAIRS if name in options})
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(BAD_INPUT) from None
    except KeyboardInterrupt:
        resumable = "out" in options and Path(f"{options['out']}.partial").exists()
        typer.echo(
            "Stopped. " + ("Run the same command again to resume." if resumable else "Nothing was written."), err=True
        )
        os._exit(INTERRUPTED)  # an ordinary exit would wait for every fit that is still running
    _show(result, options.get("out"))
    if not result.passed:
        raise typer.Exit(FAILED_DIAGNOSTICS)

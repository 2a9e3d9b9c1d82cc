"""`hivjax` and its top-level commands."""

import atexit
import gc
import os
from pathlib import Path
from typing import Annotated

import typer

import hivjax
from hivjax.cli import clones, dynamics, outgrowth, rebound, running, timing, trial
from hivjax.cli import options as common

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(rebound.app, name="rebound")
app.add_typer(dynamics.app, name="dynamics")
app.add_typer(timing.app, name="timing")
app.command()(outgrowth.iupm)
app.add_typer(outgrowth.app, name="outgrowth")
app.add_typer(clones.app, name="clones")
app.add_typer(trial.app, name="trial")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"hivjax {version('hivjax')}")
        raise typer.Exit


@app.callback()
def _hivjax(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    """Within-host HIV/SIV simulation, Bayesian inference and trial design."""


@app.command()
def demo(
    out: common.Out = None, overwrite: common.Overwrite = False, seed: common.Seed = None, device: common.Device = None
) -> None:
    """Fit a bundled simulated cohort, then size a trial from that fit."""
    running.run(hivjax.demo, locals(), "hivjax-demo")


@app.command()
def check(
    table: common.Table,
    kind: Annotated[
        str | None, common.option("Default: the headers decide.", "loads|wells|clones", common.TABLE)
    ] = None,
    column: common.Column = None,
    limit: common.Limit = None,
    decimal: common.Decimal = None,
    date_order: common.DateOrder = None,
    out: common.Out = None,
    overwrite: common.Overwrite = False,
    seed: common.Seed = None,
    device: common.Device = None,
) -> None:
    """Show how a table is read."""
    running.run(hivjax.check, locals())


@app.command()
def compare(
    fits: Annotated[list[Path], typer.Argument(help="Folders of fits to the same data.", metavar="DIR DIR...")],
    out: common.Out = None,
    overwrite: common.Overwrite = False,
    seed: common.Seed = None,
    device: common.Device = None,
) -> None:
    """Compare fits by WAIC and leave-one-out."""
    running.run(hivjax.compare, locals())


@app.command()
def repeat(
    run: Annotated[Path, typer.Argument(help="A result's folder, or its run.json.", metavar="DIR")],
    out: common.Out = None,
    overwrite: common.Overwrite = False,
    device: common.Device = None,
) -> None:
    """Run a saved result's command again."""
    running.run(hivjax.repeat, locals(), "hivjax-repeat")


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # so that processes can share a GPU
    # Imports and tracing make millions of objects that stay, so collecting among them only wastes time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    app()

"""`hivjax` and its top-level commands."""

import os
from pathlib import Path
from typing import Annotated

import typer

import hivjax
from hivjax.cli import options as shared
from hivjax.cli import rebound, trial
from hivjax.cli.running import run

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(rebound.app, name="rebound")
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
    out: shared.Out = None, overwrite: shared.Overwrite = False, seed: shared.Seed = None, device: shared.Device = None
) -> None:
    """Fit a bundled simulated cohort, then size a trial from that fit."""
    run(hivjax.demo, locals(), "hivjax-demo")


@app.command()
def compare(
    fits: Annotated[list[Path], typer.Argument(help="Folders of fits to the same data.", metavar="DIR DIR...")],
    out: shared.Out = None,
    overwrite: shared.Overwrite = False,
    seed: shared.Seed = None,
    device: shared.Device = None,
) -> None:
    """Compare fits by WAIC and leave-one-out."""
    run(hivjax.compare, locals())


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # so that processes can share a GPU
    app()

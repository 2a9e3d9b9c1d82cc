"""`trial export`: simulated trials as ordinary viral-load tables."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from hivjax.engine.random import seed_key
from hivjax.errors import InputError, check_count
from hivjax.results.command import Destination, command
from hivjax.results.result import Result
from hivjax.trials.grid import Cell, DesignSource, read_grid
from hivjax.trials.kernels import arm_samples, trial_p_values
from hivjax.trials.plan import Layout, common_layout, make_plan

MAX_ROWS = 20_000_000


def trial_loads(cell: Cell, layout: Layout, seed: int, trials: np.ndarray, arms: Sequence[int]) -> pd.DataFrame:
    """The visits of the numbered trials (from 0), for the given places among the simulated arms."""
    plan, limit, tables = make_plan(cell, layout), cell.design.protocol.limit, []
    if (rows := len(trials) * int(plan.treatments.size[list(arms)].sum()) * int(plan.schedule.visits)) > MAX_ROWS:
        raise InputError(
            f"These trials have up to {rows:,} visits, over the limit of {MAX_ROWS:,}. Ask for fewer trials."
        )
    for place in arms:
        arm = jax.tree.map(lambda column, at=place: column[at], plan.treatments)
        name, people = cell.design.arm_names[arm.stream], np.arange(arm.size, dtype=np.int32)
        day, load, taken = (
            part.T for part in jax.device_get(arm_samples(layout, seed_key(seed), plan, arm, people, trials))
        )
        baseline = ((0, 0), (0, 0), (1, 0))  # everyone is suppressed on day 0
        day = np.pad(day, baseline)
        load = np.pad(load, baseline, constant_values=-99)
        taken = np.pad(taken, baseline, constant_values=True)
        (trial, person, _), below = np.nonzero(taken), load[taken] < plan.schedule.limit
        ids = np.array([f"{name}-{number + 1:0{len(str(arm.size))}}" for number in people])
        columns = {"trial": trials[trial] + 1, "id": ids[person], "arm": name, "day": day[taken].astype(float).round(4)}
        copies = np.maximum(10 ** load[taken].astype(float), limit).round(4)
        tables.append(
            pd.DataFrame(columns | {"viral_load": np.where(below, limit, copies), "censored": below.astype(int)})
        )
    return pd.concat(tables).sort_values("trial", kind="stable", ignore_index=True)


@command("trial export")
def export(
    design: DesignSource,
    *,
    trial: int = 1,
    trials: int = 1,
    null: bool = False,
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """The data of `trials` trials from number `trial` on: the very ones that `run` counts at this seed.

    `result.tables["loads"]`, saved as loads.csv, is a table for `rebound.fit`; the summary has each
    trial's `p_value`. With `null`, they are the trials behind the type I error.
    """
    grid = read_grid(design)
    if grid.axes:
        raise InputError(f"Export needs one design, but {grid.axes[0]} has several values. Give one, in full.")
    (cell,), layout = grid.cells, common_layout(grid.cells)
    numbers = check_count("trial", trial, most=10**9) - 1 + np.arange(check_count("trials", trials, most=10**6))
    real, compared = len(cell.design.arms), cell.design.compared
    arms = [*range(real - len(compared)), *range(real, real + len(compared))] if null else range(real)
    loads = trial_loads(cell, layout, seed, numbers, arms)
    p_values = np.asarray(trial_p_values(layout, seed_key(seed), make_plan(cell, layout), numbers))[int(null)]
    summary = pd.DataFrame(
        {
            "id": np.tile(compared, len(numbers)),
            "quantity": "p_value",
            "estimate": p_values.T.ravel(),
            "lower": np.nan,
            "upper": np.nan,
        }
    ).assign(method=layout.tests[0], trial=(numbers + 1).repeat(len(compared)))

    def describe() -> Any:
        from hivjax.trials.reports import export_report  # deferred: matplotlib is slow to import

        return export_report(grid, summary, loads)

    return Result(summary, None, {"loads": loads}, grid.provenance(), describe)

"""The fitted rebound model as a trial's analysis: each simulated trial is exported and fitted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hivjax.engine.devices import Hardware
from hivjax.engine.inference.posterior import PASSING, Settings
from hivjax.errors import InputError
from hivjax.rebound.model import ReboundModel
from hivjax.rebound.packing import pack_all
from hivjax.rebound.priors import choose_priors
from hivjax.rebound.study import Choices, Study, select_study
from hivjax.results.batches import Outcome, fit_many
from hivjax.tables.loads import read_loads
from hivjax.trials.exporting import trial_loads
from hivjax.trials.grid import Cell
from hivjax.trials.kernels import decisions
from hivjax.trials.plan import Layout, make_plan

MAX_FITS = 200_000
_TOLERATED_FAILURES = 0.05


def _studies(cell: Cell, layout: Layout, seed: int, arm: int) -> list[Study | None]:
    """Each trial's control and one other arm. None stands for a trial in which no one rebounded."""
    design = cell.design
    table = trial_loads(cell, layout, seed, np.arange(design.trials), [0, arm])
    loads = read_loads(table.assign(arm=np.where(table.arm == design.control, "control", "treated")), by="trial")
    on_rate, on_growth = (["arm"] * (design.analysis.effect == name) for name in ("rate", "growth"))
    choices = Choices(on_rate, on_growth, threshold=design.protocol.limit, washout=cell.value("washout_days"))
    studies: list[Study | None] = [None] * design.trials
    for number, rows in loads.visits.groupby("group").groups.items():
        try:
            studies[int(str(number)) - 1] = select_study(loads, rows, choices)
        except InputError:
            continue
    return studies


def _p_value(outcome: Outcome | None, cell: Cell) -> float:
    """The posterior's tail probability; at most alpha when the 1 - alpha interval leaves out 0."""
    if outcome is None or outcome.check["status"] not in PASSING:
        return 1.0
    harm = float(np.mean(outcome.draws[f"{cell.design.analysis.effect}_effect"] >= 0))
    return harm if cell.design.analysis.sides == 1 else 2 * min(harm, 1 - harm)


def model_rejections(
    cells: Sequence[Cell], layout: Layout, seed: int, hardware: Hardware, placement: dict[str, Any]
) -> tuple[dict[int, np.ndarray] | None, dict[str, list[str]]]:
    """Rejections of the cells whose test is "model", or None while other shards owe fits; and what to report."""
    chosen = {place: cell for place, cell in enumerate(cells) if cell.design.analysis.test == "model"}
    if (fits := sum(2 * len(cell.design.compared) * cell.design.trials for cell in chosen.values())) > MAX_FITS:
        raise InputError(
            f'test = "model" would need {fits:,} fits, over the limit of {MAX_FITS:,}. Ask for fewer trials.'
        )
    rejections, checks = {}, {"notes": [], "failures": [], "jobs": []}  # type: ignore[var-annotated]
    failed = 0
    for place, cell in chosen.items():
        plan = make_plan(cell, layout)
        studies = [study for arm in range(1, len(plan.treatments.size)) for study in _studies(cell, layout, seed, arm)]
        usable = [study for study in studies if study]
        outcomes: list[Outcome] | None = []
        if usable:
            model = ReboundModel("exact", never=cell.value("never_fraction") > 0)
            settings = Settings.choose(hardware, len(studies), seed=seed, method="hmc")
            outcomes, job = fit_many(model, pack_all(usable, choose_priors(None)), settings, hardware, **placement)
            checks["jobs"].append(job)
        if outcomes is not None:
            failed += len(studies) - sum(outcome.check["status"] in PASSING for outcome in outcomes)
            remaining = iter(outcomes)
            p_values = np.reshape(
                [_p_value(next(remaining) if study else None, cell) for study in studies], (2, -1, cell.design.trials)
            )
            rejections[place] = np.stack([np.sum(decisions(scenario, plan), axis=1) for scenario in p_values])
    if failed:
        message = f"{failed:,} of {fits:,} model fits did not converge or had no rebound, and count as no effect found."
        checks["failures" if failed > _TOLERATED_FAILURES * fits else "notes"].append(message)
    return rejections if len(rejections) == len(chosen) else None, checks

"""`hivjax demo`: the workflow on a simulated cohort."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hivjax.rebound.cohorts import simulate_cohort
from hivjax.rebound.fitting import fit
from hivjax.results.command import Destination, command
from hivjax.results.result import Result
from hivjax.trials.power import run as run_trial
from hivjax.trials.sizing import size

TRUTH = {
    "rate": 0.25,
    "rate_sd": 0.4,
    "rate_effect": 20.0,
    "growth": 0.7,
    "growth_sd": 0.25,
    "growth_effect": -5.0,
    "v0": 0.3,
    "capacity": 1e5,
    "capacity_sd": 1.0,
    "residual_sd": 0.2,
}


def demo_cohort() -> pd.DataFrame:
    """Thirty simulated people who began therapy 2 to 12 weeks after infection; the same in every run."""
    weeks = np.tile([2.0, 4, 6, 8, 12], 6)
    days = [0, 4, 7, 11, 14, 18, 21, 28, 35, 42, 56]
    table, _ = simulate_cohort(TRUTH, weeks, days, 50.0, np.random.default_rng(0))
    return table.rename(columns={"covariate": "art_delay"}).round({"viral_load": 0})


DESIGN: dict[str, Any] = {
    "trials": 10_000,
    "arms": {"control": {"size": 50}, "treated": {"size": 50, "rate_ratio": 0.5}},
    "protocol": {
        "visit_every_days": 7,
        "follow_up_days": 84,
        "assay_sd": 0.2,
        "restart_load": 1000,
        "restart_visits": 2,
    },
}


@command("demo")
def demo(*, out: Destination = None, overwrite: bool = False, seed: int = 0, device: str = "auto") -> Result:
    """Fits the bundled simulated cohort, then sizes a trial of a therapy that halves the reactivation rate.

    The cohort is saved with the result as cohort.csv, an example of an input table.
    """
    cohort = demo_cohort()
    fitted = fit(cohort, covariate="art_delay", seed=seed, device=device)
    truth = ", ".join(f"{name} {value:g}" for name, value in TRUTH.items())
    notes = [f"The cohort is simulated; art_delay is weeks from infection to therapy. True values: {truth}."]
    run, tables = fitted.run | {"notes": notes + fitted.run["notes"]}, fitted.tables | {"cohort": cohort}
    if not fitted.passed:
        return Result(fitted.summary, fitted.draws, tables, run, fitted.content)

    design = DESIGN | {"population": {"posterior": fitted}}
    sized = size(design, seed=seed, device=device)
    resized = {name: arm | {"size": int(sized.summary.estimate[1])} for name, arm in DESIGN["arms"].items()}
    powered = run_trial(design | {"arms": resized}, seed=seed, device=device)
    trial = pd.concat([sized.summary[sized.summary.quantity.str.endswith("size")], powered.summary])
    summary = pd.concat([fitted.summary, trial.drop(columns="trials")], ignore_index=True).fillna({"status": ""})

    def describe() -> Any:
        first, second = (result.content() for result in (fitted, sized))  # type: ignore[operator]
        first.title = "From a rebound fit to the size of the next trial"
        first.answer = [*first.answer, "To test a therapy that halves the reactivation rate, " + second.answer[0]]
        first.sections += [
            replace(section, title=f"Next trial: {section.title.lower()}") for section in second.sections
        ]
        return first

    return Result(summary, fitted.draws, tables | sized.tables, run | {"design": DESIGN}, describe)

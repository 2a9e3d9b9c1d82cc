"""`hivjax demo`: the workflow on a simulated cohort."""

import numpy as np
import pandas as pd

from hivjax.rebound.cohorts import simulate_cohort
from hivjax.rebound.fitting import fit
from hivjax.results.command import Destination, command
from hivjax.results.result import Result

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


@command("demo")
def demo(*, out: Destination = None, overwrite: bool = False, seed: int = 0, device: str = "auto") -> Result:
    """Fits the bundled simulated cohort, which is saved with the result as an example of an input table."""
    cohort = demo_cohort()
    result = fit(cohort, covariate="art_delay", seed=seed, device=device)
    result.tables["cohort"] = cohort
    truth = ", ".join(f"{name} {value:g}" for name, value in TRUTH.items())
    result.run["notes"].insert(
        0, f"The cohort is simulated; art_delay is weeks from infection to therapy. True values: {truth}."
    )
    return result

"""`rebound calibrate`: simulation-based calibration of the rebound fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hivjax.engine.devices import find_hardware
from hivjax.engine.inference import calibration
from hivjax.engine.inference.posterior import PASSING, Settings
from hivjax.engine.intervals import proportion
from hivjax.engine.progress import progress
from hivjax.errors import check_choice, check_count, check_numbers
from hivjax.rebound.cohorts import simulate_cohort
from hivjax.rebound.groups import fit_groups
from hivjax.rebound.model import MODELS, ReboundModel
from hivjax.rebound.priors import PriorChoices, choose_priors, prior_quantile
from hivjax.rebound.study import MAX_PEOPLE, Choices
from hivjax.results.command import Destination, command, unfinished
from hivjax.results.result import Result
from hivjax.tables.loads import read_loads

_LIMIT = 50.0
# The fit's own priors reach cohorts that no lab has seen, such as noise-free loads or tenfold spreads in growth.
_PLAUSIBLE: PriorChoices = {
    "rate": (0.3, 1),
    "growth": (0.7, 0.4),
    "capacity": (1e5, 1.5),
    "rate_sd": 0.7,
    "growth_sd": 0.4,
    "capacity_sd": 1.5,
    "residual_sd": (0.2, 0.1),
    "rate_effect": (0, 0.7),
    "growth_effect": (0, 0.3),
}
_POPULATION = ("rate", "growth", "v0", "capacity", "rate_sd", "growth_sd", "capacity_sd", "residual_sd")
_EFFECTS = ("rate_effect", "growth_effect")


def _simulate(
    cohorts: int, people: int, days: np.ndarray, priors: dict[str, np.ndarray], seed: int
) -> tuple[pd.DataFrame, dict[str, dict[str, float]]]:
    covariate = np.linspace(-1, 1, people)
    covariate /= covariate.std(ddof=1)
    tables, truths = {}, {}
    with progress("Simulating cohorts", cohorts) as update:
        for number in range(1, cohorts + 1):
            rng = np.random.default_rng([seed, number])
            truth = {
                name: float(prior_quantile(name, priors[name], np.array(rng.random())))
                for name in _POPULATION + _EFFECTS
            }
            truth |= {name: 100 * np.expm1(truth[name]) for name in _EFFECTS}
            tables[str(number)], _ = simulate_cohort(truth, covariate, days, _LIMIT, rng)
            truths[str(number)] = {name + "[covariate]" * (name in _EFFECTS): value for name, value in truth.items()}
            update(1)
    return pd.concat(tables, names=["cohort", None]).reset_index("cohort").reset_index(drop=True), truths


def _ranks(fits: Result, truths: dict[str, dict[str, float]]) -> pd.DataFrame:
    """Whether a fit passes depends on its data alone, so leaving the others out keeps the ranks uniform."""
    rows = fits.summary[(fits.summary.id == "") & fits.summary.status.isin(PASSING)]
    rows = rows[(rows.lower < rows.upper)][["cohort", "quantity", "estimate", "lower", "upper"]]
    posterior = fits.draws["posterior"] if fits.draws else {}  # type: ignore[var-annotated]
    pairs = list(zip(rows.cohort, rows.quantity, strict=True))
    truth = [truths[cohort][name] for cohort, name in pairs]
    ranks = [
        calibration.rank(truths[cohort][name], posterior[name].sel(group=cohort).to_numpy()) for cohort, name in pairs
    ]
    return rows.assign(truth=truth, rank=ranks).reset_index(drop=True)


@command("rebound calibrate")
def calibrate(
    cohorts: int = 200,
    *,
    people: int = 25,
    visit_days: Sequence[float] = (3, 7, 10, 14, 21, 28, 42, 56),
    model: str = "exact",
    prior: PriorChoices | None = None,
    method: str | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    max_draws: int = 10_000,
    shard: str | None = None,
    scheduler: Any = None,
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Draws populations from the priors, simulates a cohort from each by events, fits it, and ranks the truth.

    The same priors make and fit the cohorts; by default they are narrower than those of `fit`.
    The summary has each quantity's `coverage` by 95 % intervals, and whether its ranks stay in a band that
    holds for all quantities at once. A `model` other than "exact" shows what that approximation costs.
    """
    cohorts = check_count("cohorts", cohorts, least=2, most=10**5)
    people = check_count("people", people, least=2, most=MAX_PEOPLE)
    check_choice("model", model, [name for name in MODELS if name != "acute"])
    priors, hardware = choose_priors({**_PLAUSIBLE, **(prior or {})}), find_hardware(device)
    settings = Settings.choose(hardware, cohorts, seed, method, chains, warmup, draws, max_draws)
    table, truths = _simulate(cohorts, people, np.unique(check_numbers("visit_days", visit_days)), priors, seed)
    loads = read_loads(table, by="cohort")
    choices = Choices(["covariate"], ["covariate"], all_rows=True, threshold=_LIMIT)
    placement = {"out": out, "shard": shard, "scheduler": scheduler, "device": device}
    fits = fit_groups(loads, "cohort", choices, ReboundModel(model), priors, settings, hardware, placement)
    if fits.run.get("unfinished"):
        return unfinished(shard)
    ranks = _ranks(fits, truths)
    count, quantities = ranks.cohort.nunique(), max(ranks.quantity.nunique(), 1)
    band, covering = calibration.uniform_band(max(count, 1), quantities), calibration.coverage_range(count, quantities)
    rows = []
    for name, own in ranks.groupby("quantity", sort=False):
        covered = int(own.truth.between(own.lower, own.upper).sum())
        counts = calibration.cumulative_counts(own["rank"].to_numpy())
        uniform = bool(((band[0] <= counts) & (counts <= band[1])).all())
        status = "calibrated" if uniform and covering[0] <= covered <= covering[1] else "miscalibrated"
        rows.append(("", f"coverage[{name}]", *proportion(covered, count), uniform, count, status))
    summary = pd.DataFrame(
        rows, columns=["id", "quantity", "estimate", "lower", "upper", "ranks_in_band", "cohorts", "status"]
    )
    failures = [
        f"{name} or its ranks lie outside what chance allows."
        for name in summary.quantity[summary.status != "calibrated"]
    ]
    if count < cohorts / 2:
        failures.append(f"Only {count} of {cohorts} fits passed their diagnostics, too few to judge the method by.")
    notes = [f"{cohorts - count} of {cohorts} fits did not pass and are left out; cohorts.csv says why."] * (
        count < cohorts
    )

    def describe() -> Any:
        from hivjax.rebound.reports.calibration import calibration_report  # deferred: matplotlib is slow to import

        return calibration_report(model, people, summary, ranks, band, covering)

    run = {"job": fits.run["job"], "notes": notes, "failures": failures}
    return Result(summary, None, {"ranks": ranks, "cohorts": fits.tables["fits"]}, run, describe)

"""Cohorts simulated from known population values, as ordinary viral-load tables."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import truncnorm

from hivjax.engine.likelihood import LOG_10
from hivjax.rebound.priors import MAX_GROWTH
from hivjax.rebound.simulation import rebound_days


def _truncated(rng: np.random.Generator, count: int, mean: float, sd: float, low: float, high: float) -> np.ndarray:
    sd = max(sd, 1e-9)
    return truncnorm.rvs((low - mean) / sd, (high - mean) / sd, mean, sd, size=count, random_state=rng)


def simulate_cohort(
    truth: Mapping[str, float], covariate: np.ndarray, days: ArrayLike, limit: float, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The loads, and each person's true values, for one person per entry of `covariate`.

    `truth` is named like the population rows of a fit. Rebound days come from following every
    reactivation, so a fit to these data also checks the law that it uses.
    """
    count, centred, days = len(covariate), covariate - covariate.mean(), np.asarray(days, float)
    shift = {name: np.log1p(truth.get(f"{name}_effect", 0) / 100) * centred for name in ("rate", "growth")}
    rate = truth["rate"] * np.exp(shift["rate"] + truth["rate_sd"] * rng.normal(size=count))
    growth = np.exp(
        shift["growth"]
        + _truncated(rng, count, np.log(truth["growth"]), truth["growth_sd"], -np.inf, np.log(MAX_GROWTH))
    )
    capacity = np.exp(_truncated(rng, count, np.log(truth["capacity"]), truth["capacity_sd"], np.log(limit), np.inf))
    rebound = rebound_days(
        rate, growth, truth["v0"], limit, method="events", seed=int(rng.integers(2**63)), device="cpu"
    )

    log_loads = np.log(capacity) - np.logaddexp(0, np.log(capacity / limit - 1) - growth * (days[:, None] - rebound))
    loads = np.exp(log_loads + LOG_10 * truth["residual_sd"] * rng.normal(size=log_loads.shape)).T.ravel()
    ids = np.array([f"P{number:0{len(str(count))}}" for number in range(1, count + 1)])
    table = pd.DataFrame(
        {
            "id": ids.repeat(len(days)),
            "day": np.tile(days, count),
            "viral_load": np.maximum(loads, limit),
            "censored": (loads <= limit).astype(int),
            "covariate": covariate.repeat(len(days)),
        }
    )
    return table, pd.DataFrame({"rate": rate, "growth": growth, "capacity": capacity, "rebound_day": rebound}, ids)

"""Simulation-based calibration: whether true values fall uniformly among their posterior draws."""

import numpy as np
from scipy.stats import binom

RANK_DRAWS = 99  # so that a rank is one of 100 values
_LEVEL = 0.05
_SIMULATIONS = 20_000


def rank(truth: float, draws: np.ndarray) -> int:
    """Among draws spread evenly over the chains, which are then close to independent."""
    flat = draws.ravel()
    return int(np.sum(flat[np.linspace(0, len(flat) - 1, RANK_DRAWS).astype(int)] < truth))


def cumulative_counts(ranks: np.ndarray) -> np.ndarray:
    return np.cumsum(np.bincount(ranks, minlength=RANK_DRAWS + 1))[:-1]


def uniform_band(count: int, quantities: int) -> tuple[np.ndarray, np.ndarray]:
    """Bounds that the cumulative counts of all quantities' uniform ranks keep, everywhere, 95 % of the time.

    The pointwise level is found by simulation (Säilynoja, Bürkner and Vehtari 2022).
    """
    shares = np.arange(1, RANK_DRAWS + 1) / (RANK_DRAWS + 1)
    bins = np.random.default_rng(0).multinomial(count, np.full(RANK_DRAWS + 1, shares[0]), _SIMULATIONS)
    possible = np.arange(count + 1)[:, None]
    tails = np.minimum(binom.cdf(possible, count, shares), binom.sf(possible - 1, count, shares))
    extremes = np.take_along_axis(tails, np.cumsum(bins, axis=1)[:, :-1], axis=0).min(axis=1)
    inside = tails >= np.quantile(extremes, _LEVEL / quantities, method="lower")
    return inside.argmax(axis=0), count - inside[::-1].argmax(axis=0)


def coverage_range(count: int, quantities: int) -> tuple[int, int]:
    """How many of `count` right 95 % intervals hold the truth, for all quantities at once 95 % of the time."""
    low, high = binom.interval(1 - _LEVEL / quantities, count, 0.95)
    return int(low), int(high)

"""Abundance that falls as rank^-exponent, fitted to how many clones were seen once, twice and so on."""

from typing import NamedTuple

import numpy as np
from scipy.special import exprel, pdtrc, xlogy

from hivjax.engine.intervals import Z95

EXPONENTS = np.arange(0.05, 3.0, 0.01)
MOST_CLONES = 1e9
_RICHNESS_POINTS, _MEAN_POINTS = 48, 240


class PowerLaw(NamedTuple):
    exponent: tuple[float, float, float]
    richness: tuple[float, float, float]
    grid: np.ndarray  # of richness
    profile: np.ndarray  # the log-likelihood there, less its peak


def fit_power_law(counts: np.ndarray) -> PowerLaw:
    """Ranks are continuous, and each clone's count is Poisson.

    The likelihood is of the clones seen, given the depth.
    """
    total = counts.sum()
    edges = np.unique(np.round(1.4 ** np.arange(np.log(counts.max()) / np.log(1.4) + 1)))  # each class's least count
    observed = np.bincount(np.searchsorted(edges, counts, "right") - 1, minlength=len(edges))
    bounds = np.linspace(np.log(1e-3), np.log(total), _MEAN_POINTS)  # of a clone's log mean count
    means = np.exp((bounds[1:] + bounds[:-1]) / 2)
    chances = -np.diff(pdtrc(edges[:, None] - 1, means), axis=0, append=0)

    richness = np.geomspace(len(counts), MOST_CLONES, _RICHNESS_POINTS)
    exponent, last = EXPONENTS[:, None, None], np.log(2 * richness + 1)[:, None]  # ranks run from 1/2, in units of that

    def cells_up_to(log_rank: np.ndarray) -> np.ndarray:
        return log_rank * exprel((1 - exponent) * log_rank) / 2

    log_top = np.log(total / cells_up_to(last))
    ranks = np.clip((log_top - bounds) / exponent, 0, last)
    expected = -np.diff(np.exp(ranks) / 2) @ chances.T
    # The rarest are only ever seen once.
    expected[..., 0] += total * (1 - cells_up_to(ranks[..., :1]) / cells_up_to(last))[..., 0]
    surface = np.sum(xlogy(observed, expected.clip(1e-12)) - expected, axis=-1)
    surface -= surface.max()

    def interval(values: np.ndarray, profile: np.ndarray) -> tuple[float, float, float]:
        fine = np.linspace(0, len(values) - 1, 20 * len(values))
        inside = fine[np.interp(fine, np.arange(len(values)), profile) > -(Z95**2) / 2]
        places = np.interp([profile.argmax(), inside[0], inside[-1]], np.arange(len(values)), np.log(values))
        return (
            float(np.exp(places[0])),
            float(np.exp(places[1])),
            np.inf if inside[-1] == fine[-1] else float(np.exp(places[2])),
        )

    return PowerLaw(
        interval(EXPONENTS, surface.max(axis=1)), interval(richness, surface.max(axis=0)), richness, surface.max(axis=0)
    )

"""Estimates and intervals as the tools that labs compare with define them."""

import numpy as np
from scipy.special import binom

from hivjax.engine.intervals import Z95
from hivjax.outgrowth import likelihood
from hivjax.outgrowth.likelihood import ONE_SIDED_DROP, Fit, negative_odds, profile_interval
from hivjax.outgrowth.plates import Plates

_DIFFERENCE = 1e-4
_MOST_ROUNDED = 200  # wells at a dilution, beyond which rounding the number sequenced changes nothing


def sldeepassay(plates: Plates, fitted: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Its standard error and corrected estimate.

    It rounds the number of wells that would be sequenced. Its correction takes the information's slope by a
    forward difference, and leaves the unsequenced wells out of each rate's own third derivative.
    """
    share, millions, wells = likelihood.sequenced_share(plates), plates.millions, plates.wells
    rounded, slope = share.copy(), np.zeros_like(share)
    with np.errstate(all="ignore"):
        if (uneven := (share % 1 > 0) & (wells <= _MOST_ROUNDED) & ~plates.saturated).any():
            count, units = np.arange(wells[uneven].max() + 1)[:, None], (fitted.iupm * millions)[uneven]
            chance, total = -np.expm1(-units), wells[uneven]
            terms = (
                binom(total, count)
                * chance**count
                * np.exp(-units * (total - count).clip(0))
                * np.round(share[uneven] * count)
                / (total * chance)
            )
            rounded[uneven] = terms.sum(axis=0)
            slope[uneven] = np.sum(terms * ((count - 1) * negative_odds(units) - total + count), axis=0)
        own, pooled = negative_odds(fitted.rates[:, None] * millions), negative_odds(fitted.iupm * millions)
        information = wells * rounded * own, wells * (1 - share) * pooled
        spread = likelihood.covariance(plates, *information)
        omitted = spread.own * (information[1] * (1 + 2 * pooled) * millions**3).sum(axis=0) / 2
        omitted -= (
            spread.own
            * _DIFFERENCE
            / 2
            * np.where(plates.seen, (information[0] * (1 + own) * (1 + 2 * own) * millions**3).sum(axis=1), 0)
        )
        moved = spread.with_total * np.where(plates.seen, (wells * slope * own * millions**3).sum(axis=1), 0)
        bias = likelihood.first_order_bias(plates, spread, *information) + np.sum(
            spread.with_total * (omitted - moved), axis=0
        )
        return np.sqrt(spread.total) + 0 * fitted.corrected, fitted.iupm - bias + 0 * fitted.corrected


def wald(estimate: np.ndarray, se: np.ndarray) -> np.ndarray:
    """(estimate, lower, upper), symmetric in the log."""
    with np.errstate(all="ignore"):
        return np.stack([estimate, estimate * np.exp(-Z95 * se / estimate), estimate * np.exp(Z95 * se / estimate)])


def usual_se(plates: Plates, fitted: Fit) -> np.ndarray:
    """From the observed information, as in IUPMStats; with variants from the expected, as in SLDeepAssay."""
    sequenced = plates.seen.sum(axis=0) > 1
    return (
        np.where(sequenced, sldeepassay(plates, fitted)[0], fitted.observed_se)
        if sequenced.any()
        else fitted.observed_se
    )


def conventional(plates: Plates, fitted: Fit) -> np.ndarray:
    """The estimate and interval that labs compare with."""
    answer = wald(fitted.iupm, usual_se(plates, fitted))
    none = fitted.iupm == 0
    answer[:, none] = np.array([np.log(2), 0, ONE_SIDED_DROP])[:, None] / plates.plated[none]
    if len(saturated := np.flatnonzero(plates.saturated)):
        answer[1:, saturated] = profile_interval(plates.take(saturated))
    return answer


def ngsa(plates: Plates) -> np.ndarray:
    """The QVOA-NGSA estimate, from the wells with the most cells; NaN unless all of those were sequenced."""
    top = np.argmax(plates.millions * (plates.wells > 0), axis=0)
    millions, wells, unsequenced, found = (
        part[..., top, np.arange(len(top))] for part in (*plates[:2], plates.unsequenced, plates.found)
    )
    with np.errstate(divide="ignore"):
        return np.where(unsequenced == 0, -np.log1p(-found / wells).sum(axis=0) / millions, np.nan)

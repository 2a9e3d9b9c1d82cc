"""Rank-normalised R-hat and bulk ESS (Vehtari et al. 2021), for many quantities in one pass."""

from functools import lru_cache

import numpy as np
from scipy import fft
from scipy.special import ndtri

MAX_R_HAT = 1.01
MAX_DIVERGENT = 0.001


@lru_cache(maxsize=8)
def _rank_scores(count: int) -> np.ndarray:
    """The normal score of every whole and half rank."""
    return ndtri((np.arange(2 * count - 1) / 2 + 5 / 8) / (count + 1 / 4))


def _normal_scores(halves: np.ndarray) -> np.ndarray:
    flat = halves.reshape(len(halves), -1)
    count, order = flat.shape[1], np.argsort(flat, axis=1)
    ordered, place = np.take_along_axis(flat, order, axis=1), np.arange(count)
    # Ties share their mean rank. They are common: a rejected proposal repeats a draw.
    rises, edge = ordered[:, 1:] != ordered[:, :-1], np.ones((len(flat), 1), bool)
    first = np.maximum.accumulate(np.where(np.hstack([edge, rises]), place, 0), axis=1)
    last = np.minimum.accumulate(np.where(np.hstack([rises, edge]), place, count)[:, ::-1], axis=1)[:, ::-1]
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, _rank_scores(count)[first + last], axis=1)
    return scores.reshape(halves.shape)


def _variances(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Within-chain variance, and the estimate of the total."""
    within, length = scores.var(axis=2, ddof=1).mean(axis=1), scores.shape[2]
    return within, within * (length - 1) / length + scores.mean(axis=2).var(axis=1, ddof=1)


def _effective_size(scores: np.ndarray, within: np.ndarray, total: np.ndarray) -> np.ndarray:
    _, chains, length = scores.shape
    padded = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(scores - scores.mean(axis=2, keepdims=True), padded)
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), padded)[:, :length] / length
    correlation = 1 - (within[:, None] - covariance) / total[:, None]
    correlation[:, 0] = 1
    pairs = correlation[:, : length - length % 2].reshape(len(scores), -1, 2).sum(axis=2)
    time = 2 * np.minimum.accumulate(np.maximum(pairs, 0), axis=1).sum(axis=1) - 1  # Geyer's sequence
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))


def r_hat_and_ess(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For draws shaped (chain, draw, ...). A constant quantity gets 1 and the number of draws."""
    chains, length, *shape = draws.shape
    series = np.moveaxis(draws.reshape(chains, length, -1), 2, 0)
    halves = np.concatenate([series[:, :, : length // 2], series[:, :, length - length // 2 :]], axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        scores = _normal_scores(halves)
        within, total = _variances(scores)
        finite = np.nan_to_num(halves) / 4
        folded = _variances(_normal_scores(np.abs(finite - np.median(finite, axis=(1, 2), keepdims=True))))
        r_hat = np.sqrt(np.fmax(total / within, folded[1] / folded[0]))
        ess = _effective_size(scores, within, total)
    constant = (halves == halves[:, :1, :1]).all(axis=(1, 2))
    broken = np.isnan(halves).any(axis=(1, 2))
    r_hat = np.where(broken, np.inf, np.where(constant, 1.0, r_hat))
    ess = np.where(broken, 0.0, np.where(constant, chains * length, ess))
    return r_hat.reshape(shape), ess.reshape(shape)

"""Clonality, richness and diversity of one sample's counts, as it is and at a smaller depth."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaln, xlogy

from hivjax.engine.intervals import Z95

MEASURES = ("clonality_by_sequence", "clonality_by_variant", "richness", "hill_1", "hill_2", "coverage")
_RESAMPLES, _MOST_UNSEEN = 200, 10**5


def chao1(counts: np.ndarray) -> tuple[float, float, float]:
    """Chao's lower bound on richness, with her log-normal interval; bias-corrected when there is no doubleton."""
    seen, shrink = len(counts), 1 - 1 / counts.sum()
    once, twice = (float((counts == size).sum()) for size in (1, 2))
    if twice:
        unseen = shrink * once**2 / (2 * twice)
        variance = unseen + 4 * unseen**2 / max(once, 1) + unseen**2 / twice
    else:
        unseen = shrink * once * (once - 1) / 2
        variance = unseen + shrink**2 * (once * (2 * once - 1) ** 2 - once**4 / (seen + unseen)) / 4
    if unseen <= 0:
        missed = np.exp(-counts.astype(float))
        share = missed.mean()
        return (
            seen,
            seen,
            (seen + Z95 * np.sqrt(np.sum(missed * (1 - missed)) - missed @ (missed * counts**2.0) / counts.sum()))
            / (1 - share),
        )
    factor = np.exp(Z95 * np.sqrt(np.log1p(variance / unseen**2)))
    return seen + unseen, seen + unseen / factor, seen + unseen * factor


def _coverage(counts: np.ndarray) -> float:
    """The share of the reservoir's cells whose clones were seen (Chao and Jost 2012)."""
    once, twice, total = (counts == 1).sum(), (counts == 2).sum(), counts.sum()
    return 1 - once / total * ((total - 1) * once / max((total - 1) * once + 2 * twice, 1) if total > 1 else 1)


def _log_choose(total: np.ndarray | int, part: np.ndarray | int) -> np.ndarray:
    return gammaln(total + 1) - gammaln(part + 1) - gammaln(total - part + 1)


def _contributions(size: int, total: int, depth: int) -> list[float]:
    """What a clone of that size adds to a mean subsample's richness, singletons, entropy and Simpson's sum."""
    mean = size * depth / total
    reach = int(8 * np.sqrt(mean * (1 - depth / total))) + 8
    drawn = np.arange(max(int(mean) - reach, 0, depth + size - total), min(int(mean) + reach, size, depth) + 1)
    chance = np.exp(_log_choose(size, drawn) + _log_choose(total - size, depth - drawn) - _log_choose(total, depth))
    share = drawn / depth
    return [chance @ part / chance.sum() for part in (drawn > 0, drawn == 1, -xlogy(share, share), share**2)]


class Tally(NamedTuple):
    """Samples of one total, by how many of their clones have each size."""

    sizes: np.ndarray
    clones: np.ndarray  # (samples, sizes)
    coverage: np.ndarray

    @classmethod
    def of(cls, samples: list[np.ndarray]) -> Self:
        found = [np.unique(counts, return_counts=True) for counts in samples]
        sizes = np.unique(np.concatenate([own for own, _ in found]))
        clones = [np.bincount(np.searchsorted(sizes, own), times, len(sizes)) for own, times in found]
        return cls(sizes, np.array(clones), np.array([*map(_coverage, samples)]))


def rarefied(tally: Tally, depth: int) -> np.ndarray:
    """(samples, MEASURES), from the expected counts in a subsample of `depth`."""
    total = int(tally.clones[0] @ tally.sizes)
    table = np.array([_contributions(size, total, depth) for size in tally.sizes.tolist()])
    richness, once, entropy, simpson = (tally.clones @ table).T
    coverage = tally.coverage if depth == total else 1 - once / depth
    return np.column_stack([1 - once / depth, 1 - once / richness, richness, np.exp(entropy), 1 / simpson, coverage])


def resamples(counts: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """New samples from the estimated reservoir, with its unseen clones (Chao et al. 2014)."""
    total, missing = int(counts.sum()), 1 - _coverage(counts)
    shares, unseen = counts / total, int(np.ceil(min(chao1(counts)[0] - len(counts), _MOST_UNSEEN))) or 1
    escape = np.exp(total * np.log1p(-np.minimum(shares, 1 - 1e-12)))
    seen = shares * (1 - missing * escape / max(shares @ escape, 1e-300)).clip(0)
    shares = np.append(seen, np.full(unseen, missing / unseen))
    drawn = (rng.multinomial(total, shares / shares.sum()) for _ in range(_RESAMPLES))
    return [sample[sample > 0] for sample in drawn]


def with_intervals(tally: Tally, depth: int) -> np.ndarray:
    """(MEASURES, 3) for the first sample, with intervals from the spread of the others, its resamples."""
    values = rarefied(tally, depth)
    margin = Z95 * values[1:].std(axis=0, ddof=1)
    return np.column_stack([values[0], values[0] - margin, values[0] + margin]).clip(
        [[0], [0], [1], [1], [1], [0]], [[1], [1], [depth], [depth], [depth], [1]]
    )

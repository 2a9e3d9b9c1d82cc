"""The posterior of IUPM and of the variants' frequencies, by quadrature.

In the variants' own rates, the likelihood and the Dirichlet prior factorise. So the density of their sum
is a chain of convolutions, done on a grid of logarithms so that tails of any weight keep their accuracy.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hivjax.engine.arrays import namespace, over_last_axis, repeat
from hivjax.outgrowth.likelihood import variant_likelihoods
from hivjax.outgrowth.plates import Plates
from hivjax.outgrowth.priors import Prior

SHARES = np.array([0.5, 0.025, 0.975])
_LOWEST, _RANGE = 1e-4, 27.0  # the grid starts at this many units on the whole plate, and spans this much in logs
_LOGIT_RANGE, _TAPS, _FINER = 12.0, 6, 8
_MOST_UNSEEN = 300
_SHARP = 30  # wells with one variant, from which the grid's spacing is halved each time that they quadruple


def _interpolation(places: np.ndarray, size: int) -> np.ndarray:
    """(places, size): Lagrange weights that read a table of `size` nodes between its nodes."""
    taps = np.clip(np.floor(places).astype(int) - _TAPS // 2 + 1, 0, size - _TAPS)[:, None] + np.arange(_TAPS)
    weights = np.zeros((len(places), size))
    for tap in range(_TAPS):
        others = np.delete(taps, tap, axis=1)
        weights[np.arange(len(places)), taps[:, tap]] = np.prod(
            (places[:, None] - others) / (taps[:, [tap]] - others), axis=1
        )
    return weights


@dataclass(frozen=True)
class Grid:
    spacing: float

    @property
    def nodes(self) -> np.ndarray:
        return self.spacing * np.arange(round(_RANGE / self.spacing))

    @property
    def logits(self) -> np.ndarray:
        """Of one part's share in a sum of two."""
        return np.linspace(-_LOGIT_RANGE, _LOGIT_RANGE, round(1.6 * _LOGIT_RANGE / self.spacing) + 1)

    def log_iupm(self, plates: Plates) -> Any:
        return self.nodes[:, None] + namespace(plates.wells).log(_LOWEST / plates.plated)


@cache
def _shifts(grid: Grid) -> np.ndarray:
    """Reads a window of nodes that ends three past a sum's node, at each share of that sum."""
    behind = int(_LOGIT_RANGE / grid.spacing) + _TAPS
    return _interpolation(behind - np.logaddexp(0, -grid.logits) / grid.spacing, behind + 4)


def _at_shares(grid: Grid, table: Any) -> Any:
    """(shares, nodes, plates). Past its ends a table goes on in a line, as a power law does."""
    xp, shifts = namespace(table), _shifts(grid)
    before, after = np.arange(4 - shifts.shape[1], 0)[:, None], np.arange(1, 4)[:, None]
    longer = xp.concat([table[0] + before * (table[1] - table[0]), table, table[-1] + after * (table[-1] - table[-2])])
    return xp.tensordot(shifts, longer[np.arange(shifts.shape[1])[:, None] + np.arange(len(table))], axes=1)


def _log_sum(terms: Any, axis: int) -> Any:
    xp = namespace(terms)
    top = terms.max(axis=axis, keepdims=True)
    return xp.log(xp.exp(xp.maximum(terms - top, -50.0)).sum(axis=axis)) + top.squeeze(axis)


def _unseen_weight(plates: Plates) -> Any:
    """The Dirichlet weight of all variants never seen. It is large when most were found in one well only."""
    xp, wells = namespace(plates.wells), plates.found.sum(axis=1)
    once, total = (wells == 1).sum(axis=0), wells.sum(axis=0)
    return xp.where(plates.seen.sum(axis=0) > 1, xp.minimum(once**2 / (total - once + 1), _MOST_UNSEEN), 0)


def _joint(grid: Grid, prior: Prior, plates: Plates, weights: Any, last_apart: bool) -> Any:
    """The log-likelihood of each log IUPM with the frequencies integrated out; or all but the last one's logit."""
    xp, log_iupm = namespace(plates.wells), grid.log_iupm(plates)
    rates, absent, seen = xp.exp(log_iupm), plates.absent, plates.seen

    def own(variant: Any) -> Any:
        return weights[variant] * log_iupm + variant_likelihoods(
            plates.found[variant][:, None], absent[variant], plates.millions[:, None], rates
        )

    def pairs(total: Any, variant: Any) -> Any:
        return _at_shares(grid, total)[::-1] + _at_shares(grid, own(variant))

    def add(turn: Any, total: Any) -> Any:
        return xp.where(seen[turn + 1], _log_sum(pairs(total, turn + 1), 0), total)

    total, unseen = own(0), 0.0
    if prior.is_default and len(seen) > 1:
        unseen, searched = _unseen_weight(plates), absent[0] + (plates.found[0] * plates.millions).sum(axis=0)
        both = _at_shares(grid, unseen * log_iupm - searched * rates)[::-1] + _at_shares(grid, total)
        total = xp.where(unseen > 0, _log_sum(both, 0), total)
    total = repeat(len(seen) - 1 - last_apart, add, total)
    rest = variant_likelihoods(plates.unsequenced[:, None], 0, plates.millions[:, None], rates)
    rest -= (unseen + weights[0] + (weights * seen)[1:].sum(axis=0)) * log_iupm
    return rest + (pairs(total, -1) if last_apart else total)


class Density(NamedTuple):
    """Log densities on evenly spaced nodes, as (nodes, plates)."""

    first: Any
    spacing: Any
    logs: Any

    def on(self, points: np.ndarray) -> np.ndarray:
        """(points, plates): the logs at shared points, held level beyond the nodes."""
        places = ((points[:, None] - self.first) / self.spacing).clip(0, len(self.logs) - 1)
        return np.column_stack(
            [_interpolation(own, len(logs)) @ logs for own, logs in zip(places.T, self.logs.T, strict=True)]
        )

    def quantiles(self, shares: Any) -> Any:
        """(shares, plates). Tails beyond the nodes are exponential."""
        xp, count, step = namespace(self.logs), len(self.logs), self.spacing / _FINER
        logs = xp.maximum(self.logs - self.logs.max(axis=0), -1e9)
        places = np.arange((count - 1) * _FINER + 1) / _FINER
        # Far tails must not ring.
        near = xp.maximum(logs[np.floor(places).astype(int)], logs[np.ceil(places).astype(int)]) + 2
        density = xp.exp(xp.minimum(_finer(count) @ logs, near))
        rise, fall = (
            xp.maximum(inner - outer, 1e-9) / self.spacing
            for inner, outer in ((logs[1], logs[0]), (logs[-2], logs[-1]))
        )
        below = xp.cumsum(xp.concat([density[:1] / rise, (density[1:] + density[:-1]) * (step / 2)]), axis=0)
        total = below[-1] + density[-1] / fall
        wanted = xp.asarray(shares).reshape(len(shares), -1) * total
        cell = xp.clip((below[:, None] < wanted).sum(axis=0) - 1, 0, len(below) - 2)
        left, right = (xp.take_along_axis(below, at, axis=0) for at in (cell, cell + 1))
        inside = (cell + (wanted - left) / (right - left)) * step
        after = (count - 1) * self.spacing + (logs[-1] - xp.log(fall * (total - wanted))) / fall
        return self.first + xp.where(
            wanted < below[0], xp.log(wanted / below[0]) / rise, xp.where(wanted > below[-1], after, inside)
        )


@cache
def _finer(count: int) -> np.ndarray:
    return _interpolation(np.arange((count - 1) * _FINER + 1) / _FINER, count)


def _weights(plates: Plates, prior: Prior) -> Any:
    """The commonest variant comes first."""
    return namespace(plates.wells).asarray(np.append(prior.commonest, np.full(len(plates.found) - 1, prior.weight)))[
        :, None
    ]


def _with_prior(grid: Grid, prior: Prior, plates: Plates, logs: Any) -> Any:
    log_iupm = grid.log_iupm(plates)
    return logs + prior.shape * log_iupm - prior.rate * namespace(logs).exp(log_iupm)


def _iupm_quantiles(grid: Grid, prior: Prior, plates: Plates) -> Any:
    logs = _with_prior(grid, prior, plates, _joint(grid, prior, plates, _weights(plates, prior), False))
    return namespace(logs).exp(Density(grid.log_iupm(plates)[0], grid.spacing, logs).quantiles(SHARES))


def _grid(plates: Plates, prior: Prior) -> Grid:
    most = plates.found.sum(axis=1).max() + max(prior.weight, prior.commonest) if len(plates.found) > 1 else 0
    most = max(
        most, plates.found.sum(axis=(0, 1)).max() / 20, plates.positive.sum(axis=0).max() / 2, prior.shape / 20, 1
    )
    return Grid(0.2 / 2 ** min(max(np.ceil(np.log2(most / _SHARP) / 2), 0), 3))


def iupm_posterior(plates: Plates, prior: Prior) -> np.ndarray:
    """The median and the central 95 % interval.

    Under the default prior, an end that only the prior would set is 0 or infinite instead.
    """
    answer = over_last_axis(_iupm_quantiles, (_grid(plates, prior), prior), plates, width=16, compile_from=2000)
    if prior.is_default:
        answer[1, plates.positive.sum(axis=0) == 0], answer[2, plates.saturated] = 0, np.inf
    return answer


def likelihood_table(plates: Plates, prior: Prior) -> Density:
    """The likelihood of log IUPM, with the variants' frequencies integrated out."""
    grid = _grid(plates, prior)
    logs = over_last_axis(
        lambda own: _joint(grid, prior, own, _weights(own, prior), False), (), plates, width=16, compile_from=10**9
    )
    return Density(grid.log_iupm(plates)[0], grid.spacing, logs - logs.max(axis=0))


def posterior_table(plates: Plates, prior: Prior) -> Density:
    table = likelihood_table(plates, prior)
    return table._replace(logs=_with_prior(Grid(table.spacing), prior, plates, table.logs))


def frequency_posterior(plate: Plates, prior: Prior) -> np.ndarray:
    """For one plate: each variant's median and 95 % interval, as (3, variants).

    Variants that are alike are done once.
    """
    count, grid, weights = len(plate.found), _grid(plate, prior), _weights(plate, prior)[:, 0]
    if count == 1:
        return np.ones((3, 1))
    _, first, inverse = np.unique(
        np.column_stack([plate.found[..., 0], weights]), axis=0, return_index=True, return_inverse=True
    )
    orders = np.array([[*np.delete(np.arange(count), last), last] for last in first]).T
    copies = plate.take(np.zeros(len(first), int))._replace(found=plate.found[orders, :, 0].swapaxes(1, 2))
    with np.errstate(all="ignore"):
        logs = _log_sum(_with_prior(grid, prior, copies, _joint(grid, prior, copies, weights[orders], True)), 1)
        logits = Density(grid.logits[0], grid.logits[1] - grid.logits[0], logs).quantiles(SHARES)
    return 1 / (1 + np.exp(-logits[:, inverse.ravel()]))

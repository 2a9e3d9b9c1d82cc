"""The likelihood of clones' counts over visits, with every clone's size and rate integrated out.

A clone's size is on a grid of logs that moves with its own net rate, so only drift and fluctuation move it
between nodes. Drift is that of births and deaths, extinction included. Counts are Poisson, and the
likelihood is of the clones that were seen at least once.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.scipy.special import ndtr

from hivjax.clones.series import Series, Tree, pattern_tree
from hivjax.clones.transitions import SPACING, by_drift, by_fluctuation, drift_table
from hivjax.engine.compiling import stored
from hivjax.engine.hierarchy import free_value
from hivjax.engine.likelihood import softplus

_SMALLEST = -7.0  # of the grid of log expected counts at the first visit
SCORES = np.linspace(-3.5, 3.5, 15, dtype=np.float32)  # of a clone's rate
_SHARES = np.exp(-(SCORES**2) / 2) / np.exp(-(SCORES**2) / 2).sum()
# The share of the rates' variance that fills the gaps between the scores.
_BLUR = 0.25 * float(SCORES[1] - SCORES[0]) ** 2
_SHARPEST = 50.0  # a count says no more of a clone's size than this one does: about the grid's spacing
_KNOTS = 10
_TINY = 1e-12

# Normal priors, on the scale of the sampler: the mean and the sd.
SINGLE = {
    "scatter": (0.0, 1.0),  # half the sd between clones of their log growth over all the visits
    "angle": (0.0, 1.0),  # that divides it between lasting and passing differences
    "net": (0.0, 0.3),
    "log_turnover": (0.0, 1.2),
    "log_size": (float(np.log(1e7)), float(2 * np.log(10))),
    "birth_share": (0.0, 1.0),
}


class Counts(NamedTuple):
    present: Any
    years: Any  # from the first visit
    log_depths: Any
    log_sizes: Any  # of the reservoir, 0 where unknown
    size_weights: Any  # 1 over the sd of each, or 0
    grid: Any
    drift_table: Any
    basis: Any  # (knots, nodes): of the log density of clones' sizes
    design: Any
    trees: list[Tree]
    mean: Any  # of the parameters' priors
    sd: Any
    centre: Any  # of the posterior's normal approximation
    root: Any


class Parameters(NamedTuple):
    spread: Array  # the sd between clones of the net rate, a year
    fluctuation: Array  # the sd of a clone's own departure from it, over one year
    net: Array
    turnover: Array  # about the lesser of the birth and the death rate
    log_sampled: Array  # the share of the reservoir in each sample
    birth_share: Array  # of the variance between clones
    log_scales: Array  # from a size on the grid to each visit's expected count
    shape: Array
    effects: Array
    tilts: Array  # of each group's sizes

    @property
    def birth(self) -> Array:
        """Both common rates are at least two spreads, so that hardly any clone's own would be negative."""
        return jnp.hypot(self.turnover, 2 * self.spread) + softplus(20 * self.net) / 20


def _half_normal(free: Array) -> Array:
    """Smooth and increasing, so that a normal `free` gives about a half-normal value with no edge at 0."""
    return softplus(6 * free) / 6


def unpack(data: Counts, vector: Array, allowed: Any = (1.0, 1.0)) -> Parameters:
    """`allowed` says whether clones' rates may differ at all, and whether they may fluctuate."""
    cuts = np.cumsum([len(SINGLE), len(data.years) - 1, _KNOTS, data.design.shape[1]])
    single, scales, shape, effects, tilts = jnp.split(vector, cuts)
    own = dict(zip(SINGLE, single, strict=True))
    scatter = 2 * _half_normal(own["scatter"]) * allowed[0]
    angle = np.pi / 2 * ndtr(own["angle"]) * allowed[1] * (len(data.years) > 2)  # two visits show only the sum
    log_scales = jnp.pad(scales, (1, 0)) + data.log_depths - data.log_depths[0]
    return Parameters(
        spread=scatter * jnp.cos(angle) / data.years[-1],
        fluctuation=scatter * jnp.sin(angle) / jnp.sqrt(data.years[-1]),
        net=own["net"],
        turnover=jnp.exp(own["log_turnover"]),
        log_sampled=data.log_depths[0] - own["log_size"] + log_scales - own["net"] * data.years,
        birth_share=ndtr(own["birth_share"]),
        log_scales=log_scales,
        shape=shape,
        effects=effects / data.years[-1],
        tilts=jnp.pad(tilts, (1, 0)),
    )


def _emissions(log_means: Array, counts: Array) -> tuple[Array, Array]:
    """(rates, patterns, nodes), and the same for a clone that has died out; up to a factor of the count alone."""
    counts, log_means = counts[:, None], log_means[:, None]
    logs = counts * (log_means - jnp.log(jnp.maximum(counts, 1))) - (jnp.exp(jnp.minimum(log_means, 30)) - counts)
    return jnp.exp(jnp.maximum(logs * (_SHARPEST / jnp.maximum(counts, _SHARPEST)), -27)), counts[:, 0] == 0


def rate_weights(data: Counts, parameters: Parameters, group: int) -> tuple[Array, Array]:
    """log P(pattern and rate | seen) as (rates, patterns); and those rates, less the common net rate."""
    years, grid, tree = data.years, data.grid, data.trees[group]
    rates = parameters.spread * float(np.sqrt(1 - _BLUR)) * SCORES + data.design[group] @ parameters.effects
    births = parameters.birth * softplus(4 + 4 * parameters.birth_share * rates / parameters.birth) / 4
    sizes = jax.nn.softmax(parameters.shape @ data.basis + (parameters.tilts[group] - 1) * grid)
    living, dead = (_SHARES[:, None] * sizes)[:, None], jnp.zeros((len(SCORES), 1), grid.dtype)
    seen, log_scale = jnp.zeros((), grid.dtype), jnp.zeros(1, grid.dtype)
    for visit, level in enumerate(tree.levels):
        if visit:
            gap = years[visit] - years[visit - 1]
            decline = jnp.clip(-(parameters.net + rates), -30 / years[-1], 30 / years[-1])
            elapsed = gap * jnp.exp(decline * (years[visit] - gap / 2)) * (1 + (decline * gap) ** 2 / 24)
            drift = births * jnp.exp(parameters.log_sampled[0]) * elapsed + _TINY
            move = stored(by_drift(data.drift_table, grid, drift))
            dead += jnp.sum(living * jnp.maximum(1 - move.sum(axis=2), 0)[:, None], axis=2)
            wobble = by_fluctuation(grid, gap * (parameters.fluctuation**2 + _BLUR * parameters.spread**2 * years[-1]))
            living = jnp.matmul(jnp.matmul(living, move, precision="highest"), wobble, precision="highest")
        log_means = grid + rates[:, None] * years[visit] + parameters.log_scales[visit]
        seen += jnp.exp(log_scale[0]) * jnp.sum(living[:, 0] * -jnp.expm1(-jnp.exp(jnp.minimum(log_means, 30))))
        emitted, unseen = stored(_emissions(log_means, level.count))
        living, dead = stored((living[:, level.parent] * emitted, dead[:, level.parent] * unseen))
        weights = living.sum(axis=2) + dead
        scale = jax.lax.stop_gradient(weights.sum(axis=0)) + 1e-30  # against underflow; it cancels
        living, dead, log_scale = living / scale[:, None], dead / scale, log_scale[level.parent] + jnp.log(scale)
    return jnp.log(weights / scale + _TINY) + log_scale - jnp.log(seen), rates


def log_posterior(data: Counts, vector: Array, allowed: Any = (1.0, 1.0)) -> Array:
    parameters = unpack(data, vector, allowed)
    errors = (data.log_depths - parameters.log_sampled - data.log_sizes) * data.size_weights
    total = -jnp.sum(((vector - data.mean) / data.sd) ** 2) / 2 - jnp.sum(errors**2) / 2
    for group, tree in enumerate(data.trees):
        total += jnp.sum(tree.clones * jax.nn.logsumexp(rate_weights(data, parameters, group)[0], axis=0), dtype=float)
    return total


def quantities(data: Counts, vector: Array) -> dict[str, Array]:
    own = unpack(data, vector)
    return {
        "net_rate_sd": own.spread,
        "fluctuation_sd": own.fluctuation,
        "net_rate_effect": own.effects,
        "net_rate": own.net,
        "birth_rate": own.birth,
        "death_rate": own.birth - own.net,
        "birth_sd": own.spread * jnp.sqrt(own.birth_share),
        "death_sd": own.spread * jnp.sqrt(1 - own.birth_share),
        "birth_fluctuation_sd": own.fluctuation * jnp.sqrt(own.birth_share),
        "death_fluctuation_sd": own.fluctuation * jnp.sqrt(1 - own.birth_share),
        "reservoir_size": jnp.exp(data.log_depths - own.log_sampled),
    }


@dataclass(frozen=True)
class CloneModel:
    def start(self, data: Counts) -> dict[str, Array]:
        return {}

    def __call__(self, data: Counts) -> None:
        vector = numpyro.deterministic(
            "parameters", data.centre + data.root @ free_value("parameters", data.centre.shape)
        )
        numpyro.factor("clones", log_posterior(data, vector))
        for name, value in quantities(data, vector).items():
            numpyro.deterministic(name, value)


def pack(series: Series, size_sd: float) -> tuple[Counts, np.ndarray]:
    """The model's data, and each clone's place among its group's patterns."""
    counts, place, trees = series.counts.to_numpy(), np.zeros(len(series.counts), int), []
    for group in range(len(series.design)):
        tree, place[series.group == group] = pattern_tree(counts[series.group == group])
        trees.append(tree)
    depths = counts.sum(axis=0)
    largest = np.log((counts * depths[0] / depths).max()) + 1.5
    grid = _SMALLEST + SPACING * np.arange(max(16 * np.ceil((largest - _SMALLEST) / SPACING / 16), 48))
    knots = np.linspace(-4, max(largest - 2, 1), _KNOTS - 1)[:, None]
    bends = np.logaddexp(0, 3 * np.where(knots < 0, knots - grid, grid - knots)) / 3  # level about one count
    means, sds = zip(
        *SINGLE.values(),
        *[(0, 3)] * (len(depths) - 1),
        (0, 1),
        *[(0, 0.4)] * 4,
        *[(0, 1)] * (_KNOTS - 5 + series.design.shape[1]),
        *[(0, 0.5)] * (len(trees) - 1),
        strict=True,
    )
    mean, known = np.array(means, float), np.isfinite(series.sizes)
    data = Counts(
        np.ones(1, bool),
        series.years - series.years[0],
        np.log(depths),
        np.log(np.where(known, series.sizes, 1)),
        known / (size_sd * np.log(10)),
        grid,
        drift_table(len(grid)),
        np.vstack([grid, bends]),
        series.design.to_numpy(float),
        trees,
        mean,
        np.array(sds, float),
        mean,
        np.diag(sds).astype(float),
    )
    return data, place

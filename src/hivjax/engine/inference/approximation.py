"""The quick mode: the learned transport as a proposal, corrected and checked by importance sampling.

People are independent given the population, so each person gets proposals of their own and is
summed out. The weights then depend on a few population values, not on hundreds of coordinates.
"""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_t

from hivjax.engine.compiling import kernel
from hivjax.engine.inference.chains import at_positions
from hivjax.engine.inference.posterior import POINTWISE, Posterior, Settings, without_padding
from hivjax.engine.inference.target import Model
from hivjax.engine.inference.transport import Transport, log_weights
from hivjax.engine.random import new_key

_BLOCK = 500
_ROUNDS = (1, 1, 4)  # blocks of population proposals; each round fits the proposal of the next
_TRIES = 32  # per person and population proposal
_WIDENING = 1.1
_FREEDOM = 7
_MIN_ESS = 100
_DRAWS = 2000


@kernel(static=1)
def _weigh(model: Model, data: Any, transport: Transport, shared: Array, key: Array) -> tuple[Array, Array]:
    """For each population proposal: its log marginal density, and one draw of each person given it."""

    def one(proposal: tuple[Array, Array]) -> tuple[Array, Array]:
        population, (noise_key, choice_key) = proposal[0], jax.random.split(proposal[1])
        half = jax.random.normal(noise_key, (_TRIES // 2, *transport.people.centre.shape), jnp.float32)
        tries = jnp.concatenate([half, -half])[: _TRIES if half.size else 1]

        def weigh(people: Array) -> tuple[Array, Array]:
            noise = jnp.concatenate([population, _WIDENING * people.ravel()])
            top, each, _ = log_weights(model, data, transport, noise)
            return top, jnp.where(data.present, each + jnp.sum(people**2, axis=0) / 2, 0)

        top, each = jax.vmap(weigh)(tries)
        each = jnp.where(jnp.isnan(each), -jnp.inf, each)
        chosen = jax.random.categorical(choice_key, each, axis=0)
        people = _WIDENING * jnp.take_along_axis(tries, chosen[None, None], axis=0)
        return top[0] + jax.nn.logsumexp(each, axis=0).sum(dtype=float), people.ravel()

    return jax.lax.map(one, (shared, jax.random.split(key, len(shared))))


def _smoothed(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    from arviz_stats.base import array_stats  # deferred: slow to import

    with warnings.catch_warnings(action="ignore"):
        log_weight, pareto_k = array_stats.psislw(-log_ratios, r_eff=1.0)  # it takes a log-likelihood, and negates it
    return np.exp(log_weight - logsumexp(log_weight)), float(pareto_k)


def approximate(
    model: Model, data: Any, transport: Transport, rng: np.random.Generator, settings: Settings
) -> Posterior:
    size = transport.population.centre.size
    centre, scatter = np.zeros(size), 1.5 * np.eye(size)
    for blocks in _ROUNDS:
        proposal = multivariate_t(centre, scatter, df=_FREEDOM, seed=rng)
        shared = proposal.rvs(blocks * _BLOCK).reshape(-1, size)
        parts = [_weigh(model, data, transport, block, new_key(rng)) for block in np.split(shared, blocks)]
        density, people = (np.concatenate(column) for column in zip(*parts, strict=True))
        log_ratios = np.nan_to_num(density - proposal.logpdf(shared), nan=-1e30, neginf=-1e30)
        weights = softmax(log_ratios)
        trust = 1 / (1 + 2 * size * np.sum(weights**2))  # few effective draws move the proposal little
        moved = weights @ shared
        scatter += trust * (
            (weights * (shared - moved).T) @ (shared - moved)
            + np.outer(moved - centre, moved - centre) * (1 - trust)
            - scatter
        )
        centre += trust * (moved - centre)

    weights, pareto_k = _smoothed(log_ratios)
    picks = np.searchsorted(np.cumsum(weights), (np.arange(_DRAWS) + rng.random()) / _DRAWS).clip(max=len(weights) - 1)
    positions = np.hstack([shared, people])[rng.permutation(picks)][None]
    draws = without_padding(at_positions(model, data, transport, positions, settings.pointwise), data.present)
    shapes = {name: rows.shape[2:] for name, rows in draws.items() if name != POINTWISE and rows.size}
    ess = {name: np.full(shape, 1 / np.sum(weights**2)) for name, shape in shapes.items()}
    r_hat = {name: np.full(shape, np.nan) for name, shape in shapes.items()}
    return Posterior(draws, {}, r_hat, ess, _MIN_ESS, pareto_k if np.isfinite(pareto_k) else np.inf)

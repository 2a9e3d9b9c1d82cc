"""Sequential Monte Carlo for a small posterior that may have several modes: from the prior, by tempering."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_KEPT = 0.5  # the share of the particles' effective number that each stage keeps
_MOVES, _LAST_MOVES = 4, 12
_MOST_STAGES = 60


class Particles(NamedTuple):
    position: Array  # (coordinates, particles)
    log_prior: Array
    log_likelihood: Array


class Tempered(NamedTuple):
    position: Array
    finished: Array
    moved: Array  # the share of the particles that the last stage moved


def _next_power(log_likelihood: Array, power: Array) -> Array:
    """The largest rise, among a geometric ladder, that keeps enough of the particles."""
    rises = (1 - power) * 0.8 ** jnp.arange(64, dtype=log_likelihood.dtype)
    weights = jnp.exp(rises[:, None] * (log_likelihood - log_likelihood.max()))
    enough = weights.sum(axis=1) ** 2 >= _KEPT * jnp.isfinite(log_likelihood).sum() * (weights**2).sum(axis=1)
    return jnp.where(enough[0], 1, power + rises[jnp.argmax(enough.at[-1].set(True))])


def temper(key: Array, start: Array, log_densities: Callable[[Array], tuple[Array, Array]]) -> Tempered:
    """`start` holds draws from the prior; `log_densities` gives each particle's log prior and log-likelihood."""
    size, count = start.shape

    def weighed(position: Array) -> Particles:
        return Particles(position, *(jnp.where(jnp.isnan(part), -jnp.inf, part) for part in log_densities(position)))

    def stage(carry: tuple) -> tuple:
        turn, power, particles, _ = carry
        resampling, moving = jax.random.split(jax.random.fold_in(key, turn))
        risen = _next_power(particles.log_likelihood, power)
        weights = jnp.cumsum(jax.nn.softmax((risen - power) * particles.log_likelihood))
        marks = (jnp.arange(count) + jax.random.uniform(resampling, dtype=weights.dtype)) / count * weights[-1]
        particles = jax.tree.map(
            lambda rows: rows[..., jnp.searchsorted(weights, marks, method="sort").clip(max=count - 1)], particles
        )
        centre = particles.position.mean(axis=1, keepdims=True)
        root = jnp.linalg.cholesky(jnp.cov(particles.position.astype(float)) + 1e-8 * jnp.eye(size))
        root, inverse = root.astype(start.dtype), jnp.linalg.inv(root).astype(start.dtype)

        # Proposals leave the particles' own normal law unchanged, and range from small steps to fresh draws.
        def move(step: Array, state: tuple[Particles, Array]) -> tuple[Particles, Array]:
            old, (noise_key, choice_key) = state[0], jax.random.split(jax.random.fold_in(moving, step))
            reach, luck = jax.random.uniform(choice_key, (2, count), start.dtype)
            score = jnp.dot(inverse, old.position - centre, precision="highest")
            reach = jnp.minimum(1.3 * reach, 1) ** 1.5
            proposed = jnp.sqrt(1 - reach**2) * score + reach * jax.random.normal(noise_key, start.shape, start.dtype)
            new = weighed(centre + jnp.dot(root, proposed, precision="highest"))
            gain = new.log_prior - old.log_prior + risen * (new.log_likelihood - old.log_likelihood)
            accepted = jnp.log(luck) < gain + jnp.sum(proposed**2 - score**2, axis=0) / 2
            return jax.tree.map(lambda this, other: jnp.where(accepted, this, other), new, old), state[1] | accepted

        moves = jnp.where(risen == 1, _LAST_MOVES, _MOVES)
        particles, moved = jax.lax.fori_loop(0, moves, move, (particles, jnp.zeros(count, bool)))
        return turn + 1, risen, particles, moved.mean(dtype=start.dtype)

    zero = jnp.zeros((), start.dtype)
    _, power, particles, moved = jax.lax.while_loop(
        lambda c: (c[1] < 1) & (c[0] < _MOST_STAGES), stage, (0, zero, weighed(start), zero)
    )
    return Tempered(particles.position, (power == 1) & jnp.isfinite(particles.log_likelihood).all(), moved)

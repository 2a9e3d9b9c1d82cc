"""Building blocks of hierarchical NumPyro models."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from hivjax.engine.compiling import spread, stored
from hivjax.engine.likelihood import LOG_SQRT_2PI, log_normal_cdf, softplus

UNITS = "units"
_FLAT = dist.ImproperUniform(dist.constraints.real, (), ())


def units(present: Array) -> Any:
    """The plate of people. Sites inside it have people on their last axis; padding is not `present`."""
    return numpyro.plate(UNITS, present.shape[0], dim=-1)


def normal_parameter(name: str, mean: Array | float, sd: Array | float, shape: tuple[int, ...] = ()) -> Array:
    """A normal population parameter, sampled as its score so that sd 0 holds it fixed."""
    return mean + sd * numpyro.sample(f"{name}_score", dist.Normal().expand(shape).to_event())


def scale_parameter(name: str, scale: Array | float) -> Array:
    """A half-normal population parameter, on a scale that is logarithmic only near 0; warm-up learns how near."""
    free = numpyro.sample(f"{name}_score", _FLAT)
    softness = 0.2 * jnp.exp(numpyro.param(f"{name}_log_softness", jnp.zeros_like(free)))
    ramp = softplus(free / softness)
    numpyro.factor(f"{name}_prior", free / softness - ramp - (softness * ramp) ** 2 / 2)
    return scale * softness * ramp


def free_value(name: str, shape: tuple[int, ...] = (), batch: tuple[int, ...] = ()) -> Array:
    """A coordinate with a flat density, to which the caller gives a law."""
    return numpyro.sample(f"{name}_free", dist.ImproperUniform(dist.constraints.real, batch, shape))


def correlation_root(name: str, size: int, concentration: float = 2.0) -> Array:
    """The Cholesky factor of an LKJ correlation matrix, through its partial correlations."""
    rows, columns = np.tril_indices(size, -1)
    free = free_value(name, (len(rows),))
    log_rest = 2 * (float(np.log(2)) + free - softplus(2 * free))  # log(1 - tanh²)
    numpyro.factor(f"{name}_prior", jnp.sum((concentration + (size - 2 - columns) / 2).astype(free.dtype) * log_rest))
    place = np.zeros((len(rows), size, size), free.dtype)
    place[np.arange(len(rows)), rows, columns] = 1
    partial, rest = (jnp.sum(entries[:, None, None] * place, axis=0) for entries in (jnp.tanh(free), log_rest))
    return (partial + np.eye(size, dtype=free.dtype)) * jnp.exp((jnp.cumsum(rest, axis=1) - rest) / 2)


def _as_normal_score(name: str, score: Array, slope: Array, edge: Array | None) -> Array:
    """Gives `score`, which has this slope in the free value, a normal law, truncated above at `edge`."""
    log_mass = jnp.zeros_like(score)
    if edge is not None:
        excess = softplus(2 * (score - edge) / slope)
        score -= excess * slope / 2  # a soft minimum with the edge; its slope is e^-excess
        log_mass = log_normal_cdf(edge) + excess
    numpyro.factor(f"{name}_density", jnp.log(slope) - score**2 / 2 - LOG_SQRT_2PI - log_mass)
    return score


def truncated_score(name: str, edge: Array) -> Array:
    """Each person's standard normal value, given that it is below `edge`. Call inside `units`."""
    return _as_normal_score(name, free_value(name), jnp.ones_like(edge), edge)


def waiting_time(name: str, rate: Array, guess: Array, followed_by: Array) -> Array:
    """Each person's Exponential(rate) wait, where data mostly fix wait + `followed_by`. Call inside `units`.

    The sampled coordinate is that sum for long waits, and a logarithm for short ones. Warm-up learns
    where one gives way to the other, and how much of `followed_by` to count; the model is the same.
    """
    softness = jnp.exp(numpyro.param(f"{name}_log_softness", jnp.zeros_like(guess)))
    share = 1 + numpyro.param(f"{name}_share", jnp.zeros_like(guess))
    position = (guess + free_value(name) - share * followed_by) / softness
    ramp = softplus(position)
    numpyro.factor(f"{name}_density", jnp.log(rate) - rate * softness * ramp + position - ramp)
    return softness * ramp


def random_effect(
    name: str, mean: Array, sd: Array, guess: Array, *, below: Array | None = None, above: float | None = None
) -> Array:
    """Each person's Normal(mean, sd) value, optionally truncated on one side. Call inside `units`.

    The sampled coordinate is standard normal if that person's data say `anchor ± width`, two
    parameters that warm-up learns. So it is centred where the data are strong, non-centred where
    they are weak, and has no funnel as sd goes to 0. The model is the same for any anchor and width.
    """
    mean, sd = spread(mean, guess.shape), spread(sd, guess.shape)
    anchor = guess + numpyro.param(f"{name}_anchor", jnp.zeros_like(guess))
    precision = jnp.exp(-2 * numpyro.param(f"{name}_log_width", jnp.zeros_like(guess)))
    side, bound = (-1, above) if below is None else (1, below)
    edge = None if bound is None else side * (bound - mean) / jnp.maximum(sd, 1e-6)
    # Roughly where, and how narrow, truncation leaves the score when the mean lies beyond the bound.
    pushed = 0.0 if edge is None else softplus(-2 * edge) / 2
    prior_precision = (1 + pushed) ** 2
    slope = jax.lax.rsqrt(prior_precision + precision * sd**2)
    centre = (side * (anchor - mean) * sd * precision - pushed * prior_precision) * slope**2
    return mean + side * sd * _as_normal_score(name, centre + slope * free_value(name, batch=guess.shape), slope, edge)


def correlated_effects(name: str, mean: Array, root: Array, anchor: Array, precision: Array) -> Array:
    """Each person's mean + root·(standard normals), shaped (values, people). Call inside `units`.

    As in `random_effect`, the sampled coordinates are standard normal if a person's data say `anchor`
    with this `precision` matrix, and the model is the same whatever they are. `root` has a column
    for each random effect, so a value whose row is 0 is shared.
    """
    # Reversed, the map stays lower triangular; otherwise it would spin well-measured people as correlations change.
    size, root = root.shape[1], root[:, ::-1]
    weighted = jnp.sum(precision[:, :, None] * root[None, :, :, None], axis=1)
    rest = jnp.sum(root[:, :, None, None] * weighted[:, None], axis=0) + jnp.eye(size, dtype=root.dtype)[..., None]
    rest = jnp.concatenate([rest, jnp.sum(weighted * (anchor - mean)[:, None], axis=0)[None]])
    columns = []  # of the Cholesky factor; the row that was added last gets the forward substitution
    for place in range(size):
        columns.append(stored(rest[:, place] * jax.lax.rsqrt(jnp.maximum(rest[place, place], 1))))
        rest -= columns[-1][:, None] * columns[-1][None, :size]
    scores: dict[int, Array] = {}
    log_density = jnp.asarray(-size * LOG_SQRT_2PI, root.dtype)
    for place, column in reversed(list(enumerate(columns))):
        known = sum(column[later] * score for later, score in scores.items())
        diagonal = jnp.maximum(column[place], 1)
        scores[place] = (column[size] + free_value(f"{name}_{place}") - known) / diagonal
        log_density -= scores[place] ** 2 / 2 + jnp.log(diagonal)
    numpyro.factor(f"{name}_density", log_density)
    return mean + sum(root[:, place, None] * score for place, score in scores.items())

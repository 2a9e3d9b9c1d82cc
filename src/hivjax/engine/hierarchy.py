"""Building blocks of hierarchical NumPyro models."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from hivjax.engine.compiling import spread
from hivjax.engine.likelihood import LOG_SQRT_2PI, log_normal_cdf, softplus

UNITS = "units"
_FLAT = dist.ImproperUniform(dist.constraints.real, (), ())


def units(present: Array) -> Any:
    """The plate of people. Sites inside it have people on their last axis; padding is not `present`."""
    return numpyro.plate(UNITS, present.shape[0], dim=-1)


def normal_parameter(name: str, mean: Array, sd: Array, shape: tuple[int, ...] = ()) -> Array:
    """A normal population parameter, sampled as its score so that sd 0 holds it fixed."""
    return mean + sd * numpyro.sample(f"{name}_score", dist.Normal().expand(shape).to_event())


def scale_parameter(name: str, scale: Array) -> Array:
    """A half-normal population parameter, on a scale that is logarithmic only near 0; warm-up learns how near."""
    free = numpyro.sample(f"{name}_score", _FLAT)
    softness = 0.2 * jnp.exp(numpyro.param(f"{name}_log_softness", jnp.zeros_like(free)))
    ramp = softplus(free / softness)
    numpyro.factor(f"{name}_prior", free / softness - ramp - (softness * ramp) ** 2 / 2)
    return scale * softness * ramp


def _free_value(name: str) -> Array:
    return numpyro.sample(f"{name}_free", _FLAT)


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
    return _as_normal_score(name, _free_value(name), jnp.ones_like(edge), edge)


def waiting_time(name: str, rate: Array, guess: Array, followed_by: Array) -> Array:
    """Each person's Exponential(rate) wait, where data mostly fix wait + `followed_by`. Call inside `units`.

    The sampled coordinate is that sum for long waits, and a logarithm for short ones. Warm-up learns
    where one gives way to the other, and how much of `followed_by` to count; the model is the same.
    """
    softness = jnp.exp(numpyro.param(f"{name}_log_softness", jnp.zeros_like(guess)))
    share = 1 + numpyro.param(f"{name}_share", jnp.zeros_like(guess))
    position = (guess + _free_value(name) - share * followed_by) / softness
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
    return mean + side * sd * _as_normal_score(name, centre + slope * _free_value(name), slope, edge)

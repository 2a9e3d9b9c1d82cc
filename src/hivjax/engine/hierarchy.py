"""Building blocks of hierarchical NumPyro models."""

from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from hivjax.engine.compiling import spread
from hivjax.engine.likelihood import LOG_SQRT_2PI, log_normal_cdf, softplus

UNITS = "units"


def units(present: Array) -> Any:
    """The plate of people. Sites inside it have people on their last axis; padding is not `present`."""
    return numpyro.plate(UNITS, present.shape[0], dim=-1)


def normal_parameter(name: str, mean: Array, sd: Array, shape: tuple[int, ...] = ()) -> Array:
    """A normal population parameter, sampled as its score so that sd 0 holds it fixed."""
    return mean + sd * numpyro.sample(f"{name}_score", dist.Normal().expand(shape).to_event())


def scale_parameter(name: str, scale: Array) -> Array:
    """A half-normal population parameter."""
    return scale * numpyro.sample(f"{name}_score", dist.HalfNormal())


def _free_value(name: str) -> Array:
    return numpyro.sample(f"{name}_free", dist.ImproperUniform(dist.constraints.real, (), ()))


def _as_normal_score(name: str, score: Array, slope: Array, edge: Array | None) -> Array:
    """Gives `score`, which has this slope in the free value, a normal law, truncated above at `edge`."""
    log_mass = jnp.zeros_like(score)
    if edge is not None:
        excess = softplus(3 * (score - edge))
        score -= excess / 3  # a soft minimum with the edge; its slope is e^-excess
        log_mass = log_normal_cdf(edge) + excess
    numpyro.factor(f"{name}_density", jnp.log(slope) - score**2 / 2 - LOG_SQRT_2PI - log_mass)
    return score


def truncated_score(name: str, edge: Array) -> Array:
    """Each person's standard normal value, given that it is below `edge`. Call inside `units`."""
    return _as_normal_score(name, _free_value(name), jnp.ones_like(edge), edge)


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
    relative_sd = sd * jnp.exp(-numpyro.param(f"{name}_log_width", jnp.zeros_like(guess)))
    slope = 1 / jnp.sqrt(1 + relative_sd**2)
    score = (anchor - mean) / jnp.maximum(sd, 1e-12) * (relative_sd * slope) ** 2 + slope * _free_value(name)
    side, bound = (-1, above) if below is None else (1, below)
    edge = None if bound is None else side * (bound - mean) / jnp.maximum(sd, 1e-6)
    return mean + side * sd * _as_normal_score(name, side * score, slope, edge)

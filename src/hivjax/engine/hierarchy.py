"""Building blocks of hierarchical NumPyro models."""

from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from hivjax.engine.likelihood import LOG_SQRT_2PI, log_normal_cdf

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


def random_effect(
    name: str, mean: Array, sd: Array, guess: Array, *, below: Array | None = None, above: Array | None = None
) -> Array:
    """Each person's Normal(mean, sd) value, optionally truncated on one side. Call inside `units`.

    The sampled coordinate is standard normal if that person's data say `anchor ± width`, two
    parameters that warm-up learns. So it is centred where the data are strong, non-centred where
    they are weak, and has no funnel as sd goes to 0. The model is the same for any anchor and width.
    """
    anchor = guess + numpyro.param(f"{name}_anchor", jnp.zeros_like(guess))
    relative_sd = sd * jnp.exp(-numpyro.param(f"{name}_log_width", jnp.zeros_like(guess)))
    free = numpyro.sample(f"{name}_free", dist.ImproperUniform(dist.constraints.real, (), ()))
    slope = 1 / jnp.sqrt(1 + relative_sd**2)
    score = (anchor - mean) / jnp.maximum(sd, 1e-30) * (relative_sd * slope) ** 2 + slope * free
    log_mass = jnp.zeros(())
    bound = above if below is None else below
    if bound is not None:
        side = -1 if below is None else 1
        edge = side * (bound - mean) / jnp.maximum(sd, 1e-6)
        room = edge - side * score
        growth = jnp.exp(-3 * jnp.abs(room))
        score -= side * (jnp.maximum(-room, 0) + jnp.log1p(growth) / 3)  # a soft minimum with the edge
        slope *= jnp.where(room > 0, 1, growth) / (1 + growth)
        log_mass = log_normal_cdf(edge)
    numpyro.factor(f"{name}_density", jnp.log(slope) - score**2 / 2 - LOG_SQRT_2PI - log_mass)
    return mean + sd * score

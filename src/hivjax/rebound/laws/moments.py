"""Cumulants of the viral load, with one growth rate or with a rate for each clone."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

MAX_CLONE_SD = 18**-0.5  # relative to the growth rate; reached when the slowest clone does not grow


def clone_range(relative_sd: Array) -> Array:
    """u/g such that rates with density ∝ G on [g - u, g] have sd `relative_sd`·g."""

    def refine(_: int, span: Array) -> Array:
        return jnp.minimum(relative_sd * jnp.sqrt(12 / (1 - span**2 / (12 * (1 - span / 2) ** 2))), 1)

    return jax.lax.fori_loop(0, 40, refine, jnp.zeros_like(relative_sd))


def log_cumulant(order: int, time: Array, theta: Array, span: Array) -> Array:
    """Of V/v0 at scaled `time`, when clones' rates span the top `span` of g."""
    lag = order * span * time
    safe = jnp.maximum(lag, 1e-6)
    exponent = order * time + jnp.where(lag > 1e-6, jnp.log(-jnp.expm1(-safe) / safe), -lag / 2)
    return jnp.log(theta / (order * (1 - span / 2))) + exponent + jnp.log(-jnp.expm1(-exponent))


def cumulant(
    order: int, day: ArrayLike, rate: ArrayLike, growth: ArrayLike, v0: ArrayLike, clone_sd: ArrayLike = 0.0
) -> Array:
    """The mean (`order` 1), variance (2) or a higher cumulant of the load on `day`, in copies/mL."""
    day, rate, growth, v0, clone_sd = (jnp.asarray(value, float) for value in (day, rate, growth, v0, clone_sd))
    return v0**order * jnp.exp(log_cumulant(order, growth * day, rate / growth, clone_range(clone_sd / growth)))

"""The censored normal likelihood that every viral-load model shares."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from hivjax.engine.compiling import stored

LOG_SQRT_2PI = 0.5 * float(np.log(2 * np.pi))


def _scaled_tail(shrunk: np.ndarray) -> np.ndarray:
    """Φ(-x)·e^{x²/2}/t as a function of 2t - 1, where t = 1/(1 + x/4): smooth on all of [-1, 1]."""
    t = (shrunk + 1) / 2
    return erfcx(4 * (1 / t - 1) / np.sqrt(2)) / (2 * t)


_TAIL_POLYNOMIAL = Chebyshev.interpolate(_scaled_tail, 13).convert(kind=Polynomial).coef.tolist()


def _log_cdf_and_slope(x: Array) -> tuple[Array, Array]:
    t = 1 / (1 + jnp.abs(x) / 4)
    scaled = jnp.zeros_like(t)
    for coefficient in reversed(_TAIL_POLYNOMIAL):
        scaled = scaled * (2 * t - 1) + coefficient
    bell = jnp.exp(-jnp.minimum(x * x, 120) / 2)  # the cap avoids slow subnormal numbers
    mass = jnp.where(x < 0, scaled * t, 1 - scaled * t * bell)
    slope = jnp.where(x < 0, 1, bell) / (float(np.sqrt(2 * np.pi)) * mass)
    return jnp.log(mass) - jnp.where(x < 0, x * x / 2, 0), slope


@jax.custom_jvp
def log_normal_cdf(x: Array) -> Array:
    """log Φ(x) to 1e-9, with its slope, for one exp and one log: this dominates a fit's gradient."""
    return _log_cdf_and_slope(x)[0]


@log_normal_cdf.defjvp
def _log_normal_cdf_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value, slope = stored(_log_cdf_and_slope(primals[0]))
    return value, slope * tangents[0]


def _softplus_and_slope(x: Array) -> tuple[Array, Array]:
    smaller = jnp.exp(-jnp.minimum(jnp.abs(x), 40))
    return jnp.maximum(x, 0) + jnp.log1p(smaller), jnp.where(x > 0, 1, smaller) / (1 + smaller)


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """log(1 + e^x), whose slope reuses the value's exp."""
    return _softplus_and_slope(x)[0]


@softplus.defjvp
def _softplus_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value, slope = stored(_softplus_and_slope(primals[0]))
    return value, slope * tangents[0]


def censored_normal(observed: Array, predicted: Array, sd: Array, censored: Array) -> Array:
    """Log-likelihood of each observation; `censored` is 1 below `observed`, -1 above it, 0 at it."""
    score = (observed - predicted) / sd
    measured = -score * score / 2 - jnp.log(sd) - LOG_SQRT_2PI
    return jnp.where(censored == 0, measured, log_normal_cdf(censored * score))

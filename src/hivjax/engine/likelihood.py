"""The censored normal likelihood that every viral-load model shares."""

from collections.abc import Callable
from functools import wraps

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from hivjax.engine.compiling import stored

LOG_10 = float(np.log(10))
LOG_SQRT_2PI = 0.5 * float(np.log(2 * np.pi))


def _scaled_tail(shrunk: np.ndarray) -> np.ndarray:
    """Φ(-x)·e^{x²/2}/t as a function of 2t - 1, where t = 1/(1 + x/4): smooth on all of [-1, 1]."""
    t = (shrunk + 1) / 2
    return erfcx(4 * (1 / t - 1) / np.sqrt(2)) / (2 * t)


_TAIL_POLYNOMIAL = Chebyshev.interpolate(_scaled_tail, 13).convert(kind=Polynomial).coef.tolist()


def _with_slope(value_and_slope: Callable[[Array], tuple[Array, Array]]) -> Callable[[Array], Array]:
    """A function whose derivative shares the value's exp and log, which dominate a fit's gradient."""

    @jax.custom_jvp
    @wraps(value_and_slope)
    def function(x: Array) -> Array:
        return value_and_slope(x)[0]

    @function.defjvp
    def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        value, slope = stored(value_and_slope(primals[0]))
        return value, slope * tangents[0]

    return function


@_with_slope
def softplus(x: Array) -> tuple[Array, Array]:
    """log(1 + e^x)."""
    smaller = jnp.exp(-jnp.minimum(jnp.abs(x), 40))  # such caps avoid slow subnormal numbers
    return jnp.maximum(x, 0) + jnp.log1p(smaller), jnp.where(x > 0, 1, smaller) / (1 + smaller)


@_with_slope
def log_scaled_cdf(x: Array) -> tuple[Array, Array]:
    """log Φ(x) + min(x, 0)²/2, to 1e-9. It stays small, so callers can cancel the square by hand."""
    t = 1 / (1 + jnp.abs(x) / 4)
    scaled = jnp.zeros_like(t)
    for coefficient in reversed(_TAIL_POLYNOMIAL):
        scaled = scaled * (2 * t - 1) + coefficient
    bell = jnp.exp(-jnp.minimum(x * x, 120) / 2)
    mass = jnp.where(x < 0, scaled * t, 1 - scaled * t * bell)
    slope = jnp.where(x < 0, 1, bell) / (float(np.sqrt(2 * np.pi)) * mass) + jnp.minimum(x, 0)
    return jnp.log(mass), jnp.where(x < -100, t / 4, slope)  # far out, the slope's two terms cancel


def log_normal_cdf(x: Array) -> Array:
    return log_scaled_cdf(x) - jnp.minimum(x, 0) ** 2 / 2


def censored_normal(observed: Array, predicted: Array, sd: Array, censored: Array) -> Array:
    """Log-likelihood of each observation; `censored` is 1 below `observed`, -1 above it, 0 at it."""
    score = (observed - predicted) / sd
    measured = -score * score / 2 - jnp.log(sd) - LOG_SQRT_2PI
    return jnp.where(censored == 0, measured, log_normal_cdf(censored * score))

"""Each law's log survival and log density of the scaled time g·τ, for float64 scalars.

All take (time, θ, level, extra); `extra` is the one further parameter that some laws have.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, log_ndtr, logsumexp, ndtr

from hivjax.rebound.laws import compound, delay
from hivjax.rebound.laws.moments import clone_range, log_cumulant

Scaled = Callable[[Array, Array, Array, Array], Array]

_GAMMA_TERMS = 4096  # enough for θ up to 10,000; beyond, the law is NaN
_BISECTIONS = 30
_LOG_TIMES = (-23.0, 35.0)


def exact_survival(time: Array, theta: Array, level: Array, _: Array) -> Array:
    return compound.log_below(level, theta, time)


def exact_density(time: Array, theta: Array, level: Array, _: Array) -> Array:
    """The density is θ times the chance that one more lineage, as old as can be, would reach the level."""
    level = jnp.maximum(level, 1 + 1e-9)
    early = time < jnp.log(level)
    capped = jnp.where(early, time, jnp.log(level))
    low = jnp.where(early, level - jnp.exp(capped), 0.0)
    return jnp.log(theta) + compound.log_between(low, level, theta, capped) - theta * (time - capped)


def shifted_exponential(name: str) -> tuple[Scaled, Scaled]:
    """The laws whose delay after the first reactivation is fixed."""

    def survival(time: Array, theta: Array, level: Array, extra: Array) -> Array:
        return -theta * jnp.maximum(time - delay.DELAYS[name](extra, theta, level), 0)

    def density(time: Array, theta: Array, level: Array, extra: Array) -> Array:
        wait = time - delay.DELAYS[name](extra, theta, level)
        return jnp.where(wait >= 0, jnp.log(theta) - theta * wait, -jnp.inf)

    return survival, density


def _gaussian_score(time: Array, theta: Array, level: Array, start: Array) -> Array:
    """(level - mean)/sd of the paper's diffusion, with e^time divided out."""
    return ((level + theta) * jnp.exp(-time) - theta - start) / jnp.sqrt(-theta / 2 * jnp.expm1(-2 * time))


def diffusion_survival(time: Array, theta: Array, level: Array, start: Array) -> Array:
    reach, score = delay.gaussian_reach(theta, start), _gaussian_score(time, theta, level, start)
    return jnp.log(jnp.maximum(ndtr(score) - ndtr(-reach), 1e-300)) - log_ndtr(reach)


def diffusion_density(time: Array, theta: Array, level: Array, start: Array) -> Array:
    score, slope = jax.value_and_grad(_gaussian_score)(time, theta, level, start)
    return jax.scipy.stats.norm.logpdf(score) + jnp.log(-slope) - log_ndtr(delay.gaussian_reach(theta, start))


def gamma_survival(time: Array, theta: Array, level: Array, relative_sd: Array) -> Array:
    log_mean, log_variance = (log_cumulant(order, time, theta, clone_range(relative_sd)) for order in (1, 2))
    shape, log_x = jnp.exp(2 * log_mean - log_variance), jnp.log(level) + log_mean - log_variance
    # The incomplete Gamma function by its series: JAX's own has no second derivative, and underflows.
    capped = jnp.minimum(log_x, jnp.log(shape + 12 * jnp.sqrt(shape) + 40))
    terms = jnp.append(0, jnp.cumsum(capped - jnp.log(shape + jnp.arange(1, _GAMMA_TERMS))))
    total = logsumexp(terms)
    value = shape * capped - jnp.exp(capped) - gammaln(shape + 1) + total
    return jnp.where(terms[-1] < total - 30, jnp.minimum(value, 0), jnp.nan)


def gamma_density(time: Array, theta: Array, level: Array, relative_sd: Array) -> Array:
    value, slope = jax.value_and_grad(gamma_survival)(time, theta, level, relative_sd)
    return value + jnp.log(jnp.maximum(-slope, 1e-300))


def _action(time: Array, theta: Array, level: Array) -> Array:
    """sup over tilts of tilt·level - K(tilt). Once the jumps far exceed 1/tilt it is linear in time."""
    capped = jnp.minimum(time, _linear_from(theta, level))
    tilt, _ = compound.saddle(level, theta, capped)
    return tilt * level - compound.cgf(tilt, theta, capped) + theta * (time - capped)


def _linear_from(theta: Array, level: Array) -> Array:
    return jnp.log1p(level / theta) + 4


def _log_wkb_tail(time: Array, theta: Array, level: Array) -> Array:
    """The log integral of e^-action from `time` on: panels about the peak, then the linear part."""
    peak, end = jnp.log1p(level / theta), _linear_from(theta, level)
    width = 8 * jnp.sqrt(-jnp.expm1(-2 * peak) / (2 * theta))
    edges = jnp.stack([0, peak - width, peak, peak + width, peak + 4 * width, end])
    edges = jnp.clip(edges, jnp.minimum(time, end), end)
    nodes, weights = compound.gauss_nodes(32)
    lengths = jnp.diff(edges)[:, None]
    times = jnp.append((edges[:-1, None] + lengths * nodes).ravel(), jnp.maximum(time, end))
    spans = jnp.append((lengths * weights).ravel(), 1 / theta)
    return logsumexp(-jax.vmap(_action, (0, None, None))(times, theta, level), b=spans + 1e-300)


def wkb_survival(time: Array, theta: Array, level: Array, _: Array) -> Array:
    return _log_wkb_tail(time, theta, level) - _log_wkb_tail(jnp.asarray(1e-10), theta, level)


def wkb_density(time: Array, theta: Array, level: Array, _: Array) -> Array:
    return -_action(time, theta, level) - _log_wkb_tail(jnp.asarray(1e-10), theta, level)


def quantile(survival: Scaled, density: Scaled) -> Scaled:
    """Bisection, then one Newton step, which also carries the gradient."""

    def invert(probability: Array, *parameters: Array) -> Array:
        target, fixed = jnp.log1p(-probability), jax.lax.stop_gradient(parameters)

        def halve(turn: Array, low: Array) -> Array:
            middle = low + (_LOG_TIMES[1] - _LOG_TIMES[0]) * 0.5 ** (turn + 1)
            return jnp.where(survival(jnp.exp(middle), *fixed) >= target, middle, low)

        time = jnp.exp(jax.lax.fori_loop(0, _BISECTIONS, halve, jnp.asarray(_LOG_TIMES[0])))
        time = jax.lax.stop_gradient(time) * (1 + 6e-8)  # the bracket's upper end, where the density is not 0
        now = survival(time, *parameters)
        hazard = jax.lax.stop_gradient(jnp.exp(density(time, *fixed) - now))
        step = (now - target) / hazard
        return jnp.where(probability >= 1, jnp.inf, jnp.where(jnp.abs(step) < 1e-4 * time, time + step, time))

    return invert

"""The law of the viral load before rebound, from its cumulant-generating function.

In units of v0, the load at scaled time s = g·t is compound Poisson with jump measure θ·dx/x on
[1, e^s]. Its transform is inverted along a vertical line near the saddle point, which keeps the
tails accurate. Every function here takes float64 scalars.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import gammaln

_TERMS = 768
_DAMPING = 24.0  # aliased mass is cut by e^-24
_NEWTON_STEPS = 30
_MOST_COUNTED = 64
_TINY = 1e-300


def gauss_nodes(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def _ein(z: Array) -> Array:
    """The integral of (e^{zt} - 1)/t over [0, 1]."""
    nodes, weights = gauss_nodes(40)
    near = jnp.sum(weights * jnp.expm1(jnp.maximum(z, -40.0) * nodes) / nodes)
    return jnp.where(z > -40, near, -np.euler_gamma - jnp.log(-jnp.minimum(z, -40.0)))


def cgf(tilt: Array, theta: Array, time: Array) -> Array:
    """log E[e^{tilt·load}]."""
    return theta * (_ein(tilt * jnp.exp(time)) - _ein(tilt))


def _log_tilted_mean(tilt: Array, theta: Array, time: Array) -> Array:
    span = jnp.expm1(time)
    size = jnp.abs(tilt * span)
    safe = jnp.maximum(size, 1e-4)
    log_sinhc = jnp.where(size > 1e-4, safe / 2 + jnp.log(-jnp.expm1(-safe) / safe), size**2 / 24)
    return jnp.log(theta * span) + tilt * (1 + span / 2) + log_sinhc


def saddle(load: Array, theta: Array, time: Array) -> tuple[Array, Array]:
    """The tilt that moves the mean to `load`, and the sd under that tilt; neither has a gradient."""
    load, theta, time = jax.lax.stop_gradient((load, theta, time))
    value_and_slope = jax.value_and_grad(_log_tilted_mean)

    def newton(_: int, tilt: Array) -> Array:  # the log mean is convex, so this converges from 0
        value, slope = value_and_slope(tilt, theta, time)
        return tilt - (value - jnp.log(load)) / slope

    tilt = jax.lax.fori_loop(0, _NEWTON_STEPS, newton, jnp.zeros_like(load))
    return tilt, jnp.sqrt(load * value_and_slope(tilt, theta, time)[1])


def _jump_transform(line: Array, step: Array, theta: Array, time: Array) -> Array:
    """θ∫e^{px}dx/x over the jump sizes along `line`, by integrating its elementary derivative."""
    nodes, weights = gauss_nodes(6)
    top, starts, offsets = jnp.exp(time), line[:-1, None], 1j * step * nodes
    rise = jnp.exp(starts * top) * jnp.exp(offsets * top) - jnp.exp(starts) * jnp.exp(offsets)
    points = starts + offsets
    slopes = rise * jnp.conj(points) / (points.real**2 + points.imag**2)
    changes = jnp.cumsum(1j * step * theta * jnp.sum(weights * slopes, axis=1))
    return cgf(line[0].real, theta, time) + theta * time + jnp.concatenate([jnp.zeros(1), changes])


def log_between(low: Array, high: Array, theta: Array, time: Array) -> Array:
    """log P(low <= load < high), for e^time <= high. A `low` of 0 is no bound."""
    top, mean, bounded = jnp.exp(time), theta * jnp.expm1(time), low > 0
    tilt, sd = saddle(jnp.clip(mean, jnp.where(bounded, jnp.maximum(low, top / 2), 0), high), theta, time)
    reach = 24 * (sd + top) + jnp.where(bounded, 0, 2 * jnp.maximum(high - mean, 0))
    period = jax.lax.stop_gradient(jnp.minimum(2 * high, reach))
    step, order = 2 * jnp.pi / period, jnp.arange(_TERMS)
    line = tilt - _DAMPING / period + 1j * step * order

    # No jump and one jump have sharp edges and closed forms, so only the rest is inverted.
    sharp = ~bounded + theta * jnp.maximum(time - jnp.log(jnp.maximum(low, 1.0)), 0)
    jumps = _jump_transform(line, step, theta, time)
    shift = jax.lax.stop_gradient(jumps[0].real)
    series = jumps**2 / 2 * (1 + jumps / 3 * (1 + jumps / 4 * (1 + jumps / 5))) * jnp.exp(-shift)
    direct = jnp.exp(jumps - shift) - (1 + jumps) * jnp.exp(-shift)
    rest = jnp.where(jnp.abs(jumps) < 0.01, series, direct) * jnp.exp(-1j * line.imag * high)

    window = jnp.where(bounded, jnp.expm1(line * (high - low)), -1) / line
    weights = jnp.exp(-36 * (order / _TERMS) ** 10) * jnp.where(order == 0, 1.0, 2.0)
    total = jnp.sum(weights * (rest * window).real) / period
    log_rest = jnp.log(jnp.maximum(total, _TINY)) + shift - line[0].real * high
    log_rest = jnp.where(high > 2, log_rest, np.log(_TINY))
    log_sharp = jnp.where(sharp > 0, jnp.log(jnp.maximum(sharp, _TINY)), -jnp.inf)
    return jnp.minimum(jnp.logaddexp(log_sharp, log_rest) - theta * time, 0.0)


def log_below(level: Array, theta: Array, time: Array) -> Array:
    """log P(load < level). Any jump of `level` or more ends the matter, so those factor out."""
    level = jnp.maximum(level, 1 + 1e-9)
    capped = jnp.clip(time, 1e-10, jnp.log(level))
    inverted = log_between(jnp.zeros(()), level, theta, capped)
    # Before the jumps have grown enough to save one, it is their number alone that counts.
    most, counts = jax.lax.stop_gradient(jnp.ceil(level) - 1), np.arange(_MOST_COUNTED + 1)
    counting = (most <= _MOST_COUNTED) & (most * jnp.exp(capped) <= level)
    masses = counts * jnp.log(theta * capped) - theta * capped - gammaln(counts + 1)
    counted = jax.nn.logsumexp(jnp.where(counts <= most, masses, -jnp.inf))
    return jnp.where(counting, counted, inverted) - theta * (time - capped)

"""Hypothesis tests on arms' sufficient statistics, with one trial in each place of the last axis.

Each test gives a two-sided p-value, and a one-sided one for the treated arm doing better.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import betainc, gammaln, ndtr

PValues = tuple[Array, Array]


class Survival(NamedTuple):
    """People leaving at each time, shaped (times, trials). The censored leave after that time's events."""

    events: Array
    censored: Array

    def at_risk(self) -> Array:
        return jax.lax.associative_scan(jnp.add, self.events + self.censored, reverse=True)


class Moments(NamedTuple):
    people: Array
    total: Array
    squares: Array


def _from_score(benefit: Array, variance: Array) -> PValues:
    informative = variance > 1e-12
    score = benefit / jnp.sqrt(jnp.where(informative, variance, 1))
    return jnp.where(informative, 2 * ndtr(-jnp.abs(score)), 1.0), jnp.where(informative, ndtr(-score), 1.0)


def logrank(treated: Survival, control: Survival) -> PValues:
    """With the hypergeometric variance, which is exact under ties."""
    own = treated.at_risk()
    everyone, events = own + control.at_risk(), treated.events + control.events
    share = own / jnp.maximum(everyone, 1)
    variance = events * share * (1 - share) * (everyone - events) / jnp.maximum(everyone - 1, 1)
    return _from_score(jnp.sum(events * share - treated.events, axis=0), variance.sum(axis=0))


def restricted_mean(arm: Survival, days: Array, horizon: Array) -> tuple[Array, Array]:
    """The area under the Kaplan-Meier curve up to `horizon`, and its Greenwood variance."""
    at_risk = arm.at_risk()
    survival = jax.lax.associative_scan(jnp.multiply, 1 - arm.events / jnp.maximum(at_risk, 1))
    widths = jnp.diff(jnp.minimum(days, horizon), append=horizon)
    areas = jax.lax.associative_scan(jnp.add, survival * widths[:, None], reverse=True)
    return areas[0], jnp.sum(areas**2 * arm.events / jnp.maximum(at_risk * (at_risk - arm.events), 1), axis=0)


def rmst(treated: Survival, control: Survival, days: Array, horizon: Array) -> PValues:
    """The difference in restricted means, judged like Welch's test, which holds its level in small arms."""
    parts = []
    for arm in (treated, control):
        mean, variance = restricted_mean(arm, days, horizon)
        people = arm.at_risk()[0]
        parts += [mean, variance * people / jnp.maximum(people - 1, 1), people]
    return _satterthwaite(*parts)


def _satterthwaite(
    high: Array, high_variance: Array, high_count: Array, low: Array, low_variance: Array, low_count: Array
) -> PValues:
    """Whether the mean `high` exceeds `low`, given the variances of those means."""
    usable = (high_count > 1) & (low_count > 1) & (jnp.abs(high - low) > 1e-6)
    high_variance, low_variance = (jnp.maximum(variance, 1e-18) for variance in (high_variance, low_variance))
    variance = high_variance + low_variance
    freedom = variance**2 / (high_variance**2 / (high_count - 1) + low_variance**2 / (low_count - 1))
    freedom = jnp.where(usable, freedom, 1)
    both = betainc(freedom / 2, 0.5, jnp.where(usable, freedom / (freedom + (high - low) ** 2 / variance), 1))
    return both, jnp.where(high > low, both / 2, 1 - both / 2)


def welch(treated: Moments, control: Moments) -> PValues:
    """Lower values are better."""
    parts = []
    for arm in (control, treated):
        count = jnp.maximum(arm.people, 2)
        mean = arm.total / count
        parts += [mean, (arm.squares / count - mean**2) / (count - 1), arm.people]
    return _satterthwaite(*parts)


def _exact(
    log_mass: Callable[[Array], Array], ratio: Callable[[Array], Array], low: Array, high: Array, seen: Array
) -> PValues:
    """Sums a count's law from `low` to `high`; `ratio(k)` is P(k + 1)/P(k)."""
    cut = log_mass(seen) + 1e-7

    def add(step: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        log_now, rarer, larger = state
        count = low + step
        mass = jnp.where(count <= high, jnp.exp(log_now), 0)
        following = log_now + jnp.log(jnp.where(count < high, ratio(count), 1))
        return following, rarer + mass * (log_now <= cut), larger + mass * (count >= seen)

    zero = jnp.zeros_like(seen)
    _, rarer, larger = jax.lax.fori_loop(0, jnp.max(high - low).astype(int) + 1, add, (log_mass(low), zero, zero))
    return jnp.minimum(rarer, 1), jnp.minimum(larger, 1)


def _log_choose(total: Array, chosen: Array) -> Array:
    return gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1)


def fisher(successes: Array, size: Array, control_successes: Array, control_size: Array) -> PValues:
    both = successes + control_successes
    return _exact(
        lambda k: _log_choose(size, k) + _log_choose(control_size, both - k) - _log_choose(size + control_size, both),
        lambda k: (size - k) * (both - k) / ((k + 1) * (control_size - both + k + 1)),
        jnp.maximum(both - control_size, 0),
        jnp.minimum(both, size),
        successes,
    )


def binomial(successes: Array, size: Array, fraction: Array) -> PValues:
    return _exact(
        lambda k: _log_choose(size, k) + k * jnp.log(fraction) + (size - k) * jnp.log1p(-fraction),
        lambda k: (size - k) / (k + 1) * fraction / (1 - fraction),
        jnp.zeros_like(successes),
        size + jnp.zeros_like(successes),
        successes,
    )


def step_down(p_values: Array, alpha: Array, divisors: Array) -> Array:
    """Which of several comparisons (rows) are rejected: Holm's procedure, given its divisors."""
    if len(p_values) == 1:
        return p_values <= alpha
    ordered = jnp.sort(p_values, axis=0)
    passed = jnp.cumprod(ordered * divisors[:, None] <= alpha, axis=0)
    return p_values <= jnp.max(jnp.where(passed, ordered, -1), axis=0)

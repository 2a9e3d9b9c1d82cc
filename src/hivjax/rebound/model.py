"""The hierarchical model of viral loads after a treatment interruption (van Dorp et al. 2020)."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from hivjax.engine.compiling import spread, stored
from hivjax.engine.hierarchy import (
    normal_parameter,
    random_effect,
    scale_parameter,
    truncated_score,
    units,
    waiting_time,
)
from hivjax.engine.likelihood import LOG_10, censored_normal, log_normal_cdf, log_scaled_cdf, softplus
from hivjax.rebound.laws.delay import DELAYS, gaussian_reach
from hivjax.rebound.priors import MAX_GROWTH

MODELS = (*DELAYS, "acute")
QUANTITIES = (  # in the order that a summary lists them
    *("rebound_day", "detection_day", "first_reactivation_day", "rate", "growth", "v0"),
    *("rate_effect", "growth_effect", "never_fraction", "capacity"),
    *("detection_day_sd", "rate_sd", "growth_sd", "capacity_sd", "residual_sd"),
)


class Cohort(NamedTuple):
    """One data set, padded. Visits are (rows, people), and log loads are relative to the threshold.

    Numbers are float32, which halves the cost of a gradient. People's densities are summed in float64.
    """

    day: Array
    log_load: Array
    censored: Array
    used: Array
    present: Array
    rebounded: Array
    last_day: Array  # of a person who did not rebound
    last_log_limit: Array
    rate_terms: Array  # (terms, people)
    growth_terms: Array
    term_units: Array  # what one unit of a term is, in units of its covariate
    guess_day: Array
    guess_log_growth: Array
    guess_log_capacity: Array
    threshold: Array
    washout: Array
    priors: dict[str, Any]


def log_logistic(days_since: Array | np.ndarray, growth: Array | np.ndarray, log_capacity: Array | np.ndarray) -> Array:
    """log(V/ℓ) of logistic growth that passes ℓ at day 0 and levels off at ℓ·e^log_capacity."""
    excess = jnp.log(-jnp.expm1(-log_capacity)) + log_capacity - growth * days_since
    return log_capacity - softplus(excess)


def _log_still_suppressed(spare_days: Array, blur: Array, rate: Array) -> Array:
    """log P(T1 + Normal(0, blur) > spare_days): the last load is below its limit, assay noise included."""
    score, decay = spare_days / blur, rate * blur
    by_noise = log_normal_cdf(-score)
    by_waiting = jnp.where(score < decay, -(score**2) / 2, decay * (decay / 2 - score)) + log_scaled_cdf(score - decay)
    return jnp.maximum(by_noise, by_waiting) + softplus(-jnp.abs(by_noise - by_waiting))


def _log_normal_parameter(name: str, cohort: Cohort) -> Array:
    median, sd = cohort.priors[name]
    value = normal_parameter(name, jnp.log(median), sd)
    numpyro.deterministic(name, jnp.exp(value))
    return value


def _half_normal(name: str, cohort: Cohort) -> Array:
    scale, least = cohort.priors[name]
    return numpyro.deterministic(name, least + scale_parameter(name, scale))


def _covariate_shift(name: str, terms: Array, cohort: Cohort) -> Array:
    mean, sd = cohort.priors[name]
    coefficients = normal_parameter(name, mean, sd, terms.shape[:1])
    numpyro.deterministic(name, 100 * jnp.expm1(coefficients / cohort.term_units))
    return jnp.sum(spread(coefficients[:, None], terms.shape) * terms, axis=0)


@dataclass(frozen=True)
class ReboundModel:
    """Logistic growth through the threshold on a day that follows the named law."""

    law: str
    never: bool = False  # whether a fraction of people never rebounds

    def __call__(self, cohort: Cohort) -> None:
        noise = spread(LOG_10 * _half_normal("residual_sd", cohort), cohort.present.shape)
        growth_sd, capacity_sd = _half_normal("growth_sd", cohort), _half_normal("capacity_sd", cohort)
        typical_growth = _log_normal_parameter("growth", cohort)
        growth_shift = _covariate_shift("growth_effect", cohort.growth_terms, cohort)
        typical_capacity = _log_normal_parameter("capacity", cohort) - jnp.log(cohort.threshold)
        with units(cohort.present):
            log_capacity = random_effect(
                "capacity", typical_capacity, capacity_sd, cohort.guess_log_capacity, above=1e-3
            )
            log_growth = random_effect(
                "growth",
                typical_growth + growth_shift,
                growth_sd,
                cohort.guess_log_growth,
                below=math.log(MAX_GROWTH) + growth_shift,
            )
        growth = numpyro.deterministic("person_growth", jnp.exp(log_growth))
        numpyro.deterministic("person_capacity", cohort.threshold * jnp.exp(log_capacity))
        if self.law == "acute":
            day, outcome = _detection_day(cohort), jnp.zeros_like(growth)
        else:
            day, outcome = self._rebound_day(cohort, growth, noise)

        day, growth, noise = (spread(value, cohort.day.shape) for value in (day, growth, noise))
        predicted = stored(log_logistic(cohort.day - day, growth, log_capacity))
        rows = censored_normal(cohort.log_load, predicted, noise, cohort.censored)
        rows = jnp.where(cohort.used, rows, 0)
        with units(cohort.present):
            numpyro.factor("loads", stored(rows).sum(axis=0) + outcome)
        numpyro.deterministic("log_likelihood", rows.at[0].add(outcome))

    def _rebound_day(self, cohort: Cohort, growth: Array, noise: Array) -> tuple[Array, Array]:
        """Each rebounder's day, and the log-probability of each person's outcome beyond their loads."""
        rate_sd = _half_normal("rate_sd", cohort)
        level = spread(cohort.threshold * jnp.exp(-_log_normal_parameter("v0", cohort)), growth.shape)
        typical_rate = _log_normal_parameter("rate", cohort)
        rate_shift = _covariate_shift("rate_effect", cohort.rate_terms, cohort)
        if self.never:
            never = numpyro.sample("never_score", dist.Beta(*cohort.priors["never_fraction"]))
            numpyro.deterministic("never_fraction", never)
        with units(cohort.present):
            rate = jnp.exp(random_effect("rate", typical_rate + rate_shift, rate_sd, -jnp.log(cohort.guess_day)))
            score = jnp.zeros_like(rate)
            if self.law == "exact":
                score = numpyro.sample("delay_score", dist.Normal())
            elif self.law == "diffusion":
                score = truncated_score("delay", gaussian_reach(rate / growth, 1.0))
            delay = DELAYS[self.law](score, rate / growth, level) / growth
            expected_delay = 3 * jnp.exp(-cohort.guess_log_growth)
            later = jnp.where(cohort.rebounded, delay - expected_delay, 0)
            wait = waiting_time(
                "wait", jnp.where(cohort.rebounded, rate, 1), jnp.where(cohort.rebounded, cohort.guess_day, 0), later
            )

        # Without a rebound, the wait is integrated out; `wait` then only picks a day after the last visit.
        spare = cohort.last_day - cohort.last_log_limit / growth - cohort.washout - delay
        suppressed = _log_still_suppressed(spare, noise / growth, rate)
        late_wait, outcome = wait, jnp.where(cohort.rebounded, 0, suppressed)
        if self.never:
            either = jnp.logaddexp(jnp.log(never), jnp.log1p(-never) + suppressed)
            outcome = jnp.where(cohort.rebounded, jnp.log1p(-never), either)
            finite = jnp.exp(jnp.log1p(-never) + suppressed - either)
            late_wait = -jnp.log1p(-jnp.minimum(-jnp.expm1(-wait) / finite, 1))
        first = cohort.washout + jnp.where(cohort.rebounded, wait, jnp.maximum(spare, 0) + late_wait / rate)

        numpyro.deterministic("person_rate", rate)
        numpyro.deterministic("person_first_reactivation_day", first)
        numpyro.deterministic("person_rebound_day", first + delay)
        return cohort.washout + wait + delay, outcome

    def start(self, cohort: Cohort) -> dict[str, Array]:
        def score(name: str, log_guesses: Array) -> Array:
            median, sd = cohort.priors[name]
            typical = jnp.mean(log_guesses, where=cohort.rebounded)
            return jnp.clip((typical - jnp.log(median)) / jnp.maximum(sd, 1e-6), -2, 2)

        return {
            "residual_sd_score": jnp.array(2.0),
            "growth_sd_score": jnp.array(0.5),
            "capacity_sd_score": jnp.array(0.3),
            "rate_sd_score": jnp.array(0.5),
            "growth_score": score("growth", cohort.guess_log_growth),
            "capacity_score": score("capacity", cohort.guess_log_capacity + jnp.log(cohort.threshold)),
            "rate_score": score("rate", -jnp.log(cohort.guess_day)),
            "detection_day_score": jnp.mean(cohort.guess_day, where=cohort.present) / 10,
            "detection_day_sd_score": jnp.array(0.3),
        }


def _detection_day(cohort: Cohort) -> Array:
    """Acute infection has no reactivations: the day of crossing is simply a random effect."""
    spread = _half_normal("detection_day_sd", cohort)
    typical = _half_normal("detection_day", cohort)
    with units(cohort.present):
        day = random_effect("detection_day", typical, spread, cohort.guess_day, above=0.0)
    return numpyro.deterministic("person_detection_day", day)

"""A participant's true viral load: rebound, a rise to a peak, then a fall to the set point."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from hivjax.engine.compiling import stored
from hivjax.engine.likelihood import LOG_10, softplus
from hivjax.engine.random import exponential, normal, uniform
from hivjax.rebound.paths import PEOPLE, Stream, scaled_law_times
from hivjax.trials.plan import Schedule, Treatment

_NEVER = 1e12  # days; finite, so that arithmetic on it gives no NaN
_MOST_THETA = 1e6


class Drug(NamedTuple):
    """A drug at c times its IC50 slows reactivation and growth alike by 1/(1 + c), and c decays.

    That is the untreated process on a slower clock, so the exact law still holds.
    """

    decay: Array
    delay: Array  # when c passes 1
    level: Array

    def clock(self, day: Array) -> Array:
        slowed = (softplus(self.decay * (day - self.delay)) - softplus(-self.decay * self.delay)) / self.decay
        return jnp.where(self.level > 0, slowed, day)

    def day(self, clock: Array) -> Array:
        lost = jnp.log1p(-self.level * jnp.expm1(-self.decay * jnp.maximum(clock, 0)))
        return clock + lost / self.decay


class Course(NamedTuple):
    """Loads are log10 copies/mL, and slopes log10 per day."""

    crossing: Array  # when the load reaches the limit, on the drug's clock
    rise: Array
    peak: Array
    peak_day: Array
    fall: Array
    set_point: Array
    dropout_day: Array
    drug: Drug | None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.crossing.shape

    def load(self, day: Array, limit: Array) -> Array:
        rising = limit + self.rise * ((self.drug.clock(day) if self.drug else day) - self.crossing)
        return jnp.minimum(rising, jnp.maximum(self.peak - self.fall * (day - self.peak_day), self.set_point))

    def days_viraemic(self, end: Array, limit: Array) -> Array:
        start = self.drug.day(self.crossing) if self.drug else self.crossing
        suppressed_again = jnp.where(self.set_point < limit, self.peak_day + (self.peak - limit) / self.fall, _NEVER)
        return jnp.where(self.peak < limit, 0, jnp.maximum(jnp.minimum(end, suppressed_again) - start, 0))


def person_words(stream: Stream) -> dict[str, Array]:
    """Each trait has a random word of its own, so people stay themselves when the design changes."""
    names = "rate growth peak set_point response reduction control never half_life dropout".split()  # noqa: SIM905
    return dict(zip(names, (word for turn in range(3) for word in stream.words(PEOPLE, turn)), strict=False))


def dropout_days(features: frozenset[str], words: dict[str, Array], schedule: Schedule) -> Array:
    return (
        exponential(words["dropout"]) / schedule.dropout_rate
        if "dropout_per_week" in features
        else jnp.float32(jnp.inf)
    )


def draw_courses(
    features: frozenset[str], stream: Stream, population: dict[str, Array], arm: Treatment, schedule: Schedule
) -> Course:
    words = person_words(stream)

    def score(trait: str, *needs: str) -> Array | float:
        return stored(normal(words[trait])) if features.intersection(needs) else 0.0

    def share(trait: str, feature: str) -> Array:
        return uniform(words[trait]) if feature in features else jnp.float32(1)

    responds = share("response", "non_responders") >= arm.non_responders

    def given(value: Array, otherwise: float) -> Array:
        return jnp.where(responds, value, otherwise)

    growth = population["growth"]
    if "growth_sd" in features:
        centred = jnp.maximum(2 * uniform(words["growth"]) * population["growth_mass"] - 1, 2.0**-23 - 1)
        growth = stored(growth * jnp.exp(population["growth_sd"] * math.sqrt(2) * jax.lax.erf_inv(centred)))
    slowed = growth * given(arm.growth_ratio, 1)
    # A reactivation takes hold with probability g/(g + δ), as in a birth-death process.
    hold = slowed * (growth + population["cell_death"]) / (growth * (slowed + population["cell_death"]))
    reduction = arm.rate_ratio * jnp.exp(-LOG_10 * arm.log_reduction_sd * score("reduction", "log_reduction_sd"))
    rate = population["rate"] * jnp.exp(population["rate_sd"] * score("rate", "rate_sd")) * hold * given(reduction, 1)

    theta = jnp.minimum(rate / slowed, _MOST_THETA)
    wait, delay = scaled_law_times(stream, theta, 10**schedule.limit / population["v0"])
    drug, washout = None, jnp.maximum(population["washout_days"], given(arm.washout_days, 0))
    if "drug_level" in features:
        decay = math.log(2) / (arm.drug_half_life_days * jnp.exp(arm.drug_half_life_sd * normal(words["half_life"])))
        level = given(arm.drug_level, 0)
        drug = stored(Drug(decay, jnp.log(jnp.maximum(level, 1e-30)) / decay, level))
        washout = drug.clock(washout)
    crossing = jnp.minimum(washout + wait / rate + delay / slowed, _NEVER)
    crossing = jnp.where(share("never", "never_fraction") < population["never_fraction"], _NEVER, crossing)

    natural = population["controllers"]
    controls = share("control", "controllers") < natural + (1 - natural) * given(arm.controllers, 0)

    def level_of(trait: str) -> Array:
        middle, sd = (
            jnp.where(controls, population[f"controller_{name}"], population[name])
            for name in (f"{trait}_log10", f"{trait}_sd")
        )
        return middle + sd * score(trait, f"{trait}_sd", f"controller_{trait}_sd") - given(arm.load_reduction, 0)

    set_point, rise = level_of("set_point"), slowed / LOG_10
    peak = jnp.maximum(level_of("peak"), set_point)
    peak_clock = crossing + (peak - schedule.limit) / rise
    dropout = dropout_days(features, words, schedule)
    peak_day = drug.day(peak_clock) if drug else peak_clock
    return stored(Course(crossing, rise, peak, peak_day, population["fall"] / LOG_10, set_point, dropout, drug))

"""The NumPyro model of a cohort's reservoirs: people differ, and so do one person's samples."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array

from hivjax.engine.hierarchy import normal_parameter, random_effect, scale_parameter, units
from hivjax.engine.inference.posterior import PERSON, POINTWISE
from hivjax.engine.likelihood import LOG_10

_LEVEL_PRIOR, _EFFECT_SD, _PERSON_SCALE, _SAMPLE_SCALE = (0.0, 2 * LOG_10), LOG_10, LOG_10, 0.3 * LOG_10


class Cohort(NamedTuple):
    """Arrays end in (samples of a person, people)."""

    present: Any
    used: Any
    table: Any  # the log-likelihood at each node of log IUPM
    first: Any
    spacing: Any
    guess: Any
    terms: Any  # (terms, samples, people); time, if it is there, comes last
    term_units: Any


def table_at(data: Cohort, log_iupm: Array) -> Array:
    """By a cubic with a continuous slope, and a line beyond the ends."""
    place = (log_iupm - data.first) / data.spacing
    inside = jnp.clip(place, 1, len(data.table) - 2.001)
    node = jnp.nan_to_num(inside, nan=1).astype(jnp.int32)
    before, left, right, after = jnp.take_along_axis(
        data.table, node + np.arange(-1, 3, dtype=np.int32)[:, None, None], 0
    )
    share, rise, bend = inside - node, (right - before) / 2, before - 2.5 * left + 2 * right - after / 2
    twist = (after - before) / 2 + 1.5 * (left - right)
    slope = rise + share * (2 * bend + 3 * share * twist)
    return left + share * (rise + share * (bend + share * twist)) + (place - inside) * slope


@dataclass(frozen=True)
class ReservoirModel:
    timed: bool  # whether the last term is time, in years

    def start(self, data: Cohort) -> dict[str, Array]:
        return {
            "iupm_score": jnp.sum(data.guess * data.used) / data.used.sum() / _LEVEL_PRIOR[1],
            "person_sd_score": jnp.asarray(0.4),
            "sample_sd_score": jnp.asarray(0.4),
        }

    def __call__(self, data: Cohort) -> None:
        level = normal_parameter("iupm", *_LEVEL_PRIOR)
        effects = normal_parameter("effect", 0.0, _EFFECT_SD, data.term_units.shape)
        between = scale_parameter("person_sd", _PERSON_SCALE)
        within = scale_parameter("sample_sd", _SAMPLE_SCALE) if len(data.used) > 1 else None
        numpyro.deterministic("iupm", jnp.exp(level))
        numpyro.deterministic("between_people_sd", between / LOG_10)
        per_unit = effects / data.term_units
        numpyro.deterministic("fold_change", jnp.exp(per_unit[: len(per_unit) - self.timed]))
        if self.timed:
            numpyro.deterministic("fold_change_per_year", jnp.exp(per_unit[-1]))
            numpyro.deterministic(
                "half_life_months", jnp.where(per_unit[-1] < 0, -12 * np.log(2) / per_unit[-1], jnp.inf)
            )
        if within is not None:
            numpyro.deterministic("between_samples_sd", within / LOG_10)

        with units(data.present):
            shifts = jnp.sum(effects[:, None, None] * data.terms, axis=0)
            usual = jnp.sum(shifts * data.used, axis=0) / data.used.sum(axis=0)
            own = random_effect(
                "person", level + usual, between, jnp.sum(data.guess * data.used, axis=0) / data.used.sum(axis=0)
            )
            numpyro.deterministic(PERSON + "iupm", jnp.exp(own - usual))
            log_iupm = own - usual + shifts
            if within is not None:
                log_iupm = random_effect("sample", log_iupm, within, data.guess)
            each = numpyro.deterministic(POINTWISE, jnp.where(data.used, table_at(data, log_iupm), 0))
            numpyro.factor("wells", each.sum(axis=0))

"""The loads of a pool of ODE patients, looked up at each visit of a trial."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

POOL = 4096  # patients


class Curves(NamedTuple):
    """Tables are (each real arm and then the null, patients, whole days from the interruption)."""

    load: Any  # log10
    viraemic: Any  # days so far at or above the limit
    per_draw: Any  # patients


class TabledCourse(NamedTuple):
    """Stands in for `people.Course`."""

    curves: Curves
    first: Array  # each person's day 0 in the flattened tables
    dropout_day: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.first.shape

    def _at(self, table: Array, day: Array) -> Array:
        whole = jnp.clip(jnp.floor(day), 0, table.shape[2] - 2)
        before, after = (
            table.ravel().at[self.first + whole.astype(jnp.int32) + step].get(mode="promise_in_bounds")
            for step in (0, 1)
        )
        return before + (day - whole) * (after - before)

    def load(self, day: Array, limit: Array) -> Array:
        return self._at(self.curves.load, day)

    def days_viraemic(self, end: Array, limit: Array) -> Array:
        return self._at(self.curves.viraemic, end)


def tabled_course(
    curves: Curves, table: Array, trial_word: Array, person_word: Array, dropout_day: Array
) -> TabledCourse:
    per_draw = curves.per_draw.astype(jnp.uint32)
    patient = (trial_word % (POOL // per_draw) * per_draw + person_word % per_draw).astype(jnp.int32)
    return TabledCourse(curves, (table * POOL + patient) * curves.load.shape[2], dropout_day)

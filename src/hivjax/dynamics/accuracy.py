"""Fixed steps checked against the adaptive solver, and split where they err."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hivjax.dynamics.courses import (
    Division,
    Mesh,
    Visits,
    at_rows,
    coarse_divisions,
    pack_mesh,
    predict,
    start_and_steps,
)
from hivjax.dynamics.declaration import ONSET, Model
from hivjax.dynamics.states import values_at
from hivjax.engine.compiling import kernel
from hivjax.engine.devices import current_hardware
from hivjax.engine.kinetics.solving import adaptive_nodes, nodes, one_step
from hivjax.engine.likelihood import LOG_10

MAX_ERROR = 0.01  # log10
MOST_STEPS = 4096
_DRAWS_AT_ONCE, _HARDEST = 4, 16
_IRRELEVANT = 2.0  # log10 beyond a censored row's limit
_REGROWTH = 3.0  # how much an error may grow again after it has faded
_FAILED, _AFTER_THAT = 10.0, 0.05  # the errors given to a step that fails, and to those after it


@kernel(static=1)
def _reference(model: Model, visits: Visits, mesh: Mesh, draws: Array) -> tuple[Array, Array]:
    return jax.vmap(lambda scaled: predict(model, values_at(model, scaled), visits, mesh, adaptive_nodes))(draws)


@kernel(static=1)
def _fixed(model: Model, visits: Visits, mesh: Mesh, draws: Array) -> tuple[Array, Array, Array]:
    """Loads, counts, and how far each step ends from two of half its length."""

    def one(scaled: Array) -> tuple[Array, Array, Array]:
        values, network = values_at(model, scaled), model.network
        start, steps = start_and_steps(model, values, visits, mesh)
        table = nodes(network, start, values, steps)
        before = tuple(part[:-1] for part in table)
        halved = jax.lax.fori_loop(
            0, 2, lambda _, at: one_step(network, at, values | steps.forcing, steps.length / 2), before
        )
        error = jnp.fmin(jnp.abs(jnp.stack(halved) - jnp.stack(table)[:, 1:]), _FAILED).max(axis=0)
        return *at_rows(model, values, visits, mesh, table), jnp.where(jnp.isfinite(sum(before)), error, _AFTER_THAT)

    return jax.vmap(one)(draws)


def most_steps(divisions: list[Division]) -> int:
    return max(len(own.row) for own in divisions)


def capacity_for(steps: int) -> int:
    return max(256, 1 << (steps - 1).bit_length())


def _split(division: Division, errors: np.ndarray, count: int) -> Division:
    """Cuts the worst steps into equal parts until there are `count`."""
    parts = np.ones(len(division.row), int)
    for _ in range(count - len(parts) if len(parts) else 0):
        parts[np.argmax(np.minimum(errors[: len(parts)], 1) / parts**4.0)] += 1
    return Division(division.row.repeat(parts), (division.share / parts).repeat(parts))


def _lasting(gaps: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """How much of the error at each row reaches a row that is `counted`. A steady state forgets earlier errors."""
    lasting, ahead = np.empty_like(gaps), np.zeros_like(gaps[:, 0])
    for row in reversed(range(gaps.shape[1])):
        reaching = np.minimum(ahead, _REGROWTH * gaps[:, row])
        lasting[:, row] = ahead = np.maximum(reaching, gaps[:, row] * counted[:, row])
    return lasting


@dataclass
class Check:
    """`draws` are (draws, free parameters, people), on the sampling scale."""

    model: Model
    visits: Visits
    draws: np.ndarray

    def _solve(self, function: Any, divisions: list[Division], capacity: int) -> list[np.ndarray]:
        mesh = pack_mesh(self.visits, ONSET in self.model.inputs, divisions, capacity)
        pieces = np.resize(self.draws, (-(-len(self.draws) // _DRAWS_AT_ONCE), _DRAWS_AT_ONCE, *self.draws.shape[1:]))
        answers = current_hardware().map(lambda piece: function(self.model, self.visits, mesh, piece), pieces)
        return [np.concatenate(part)[: len(self.draws)] for part in zip(*answers, strict=True)]

    @cached_property
    def reference(self) -> list[np.ndarray]:
        """log10 loads and CD4 counts as (draws, rows, people), by adaptive steps."""
        return self._solve(_reference, coarse_divisions(self.visits, ONSET in self.model.inputs), len(self.visits.time))

    def errors(self, divisions: list[Division]) -> tuple[np.ndarray, np.ndarray]:
        """The largest error at the rows as (draws, people), NaN if the reference failed; and each step's part."""
        visits, (load, cd4), capacity = self.visits, self.reference, capacity_for(most_steps(divisions))
        fixed_load, fixed_cd4, steps = self._solve(_fixed, divisions, capacity)
        with np.errstate(invalid="ignore"):
            far = (visits.censored * (visits.log_load - np.stack([load, fixed_load])) > _IRRELEVANT).all(axis=0)
            gaps = np.fmin(abs(np.stack([fixed_load - load, fixed_cd4 - cd4])), _FAILED)
        counted = np.stack(np.broadcast_arrays(visits.has_load & ~far, visits.has_cd4))
        lasting = _lasting(gaps.max(axis=0), counted[0] | counted[1])
        rows = np.column_stack([np.pad(own.row, (0, capacity - len(own.row))) for own in divisions])
        steps = np.minimum(steps, LOG_10 * np.take_along_axis(lasting, rows[None], axis=1))
        solved = np.isfinite(load).all(axis=1)
        return np.where(solved, (gaps * counted).max(axis=(0, 2)), np.nan), (steps * solved[:, None]).max(axis=0)

    def worst(self, errors: np.ndarray) -> "Check":
        """Each person's hardest draws, which are quicker to refine on."""
        return replace(
            self,
            draws=np.take_along_axis(self.draws, np.argsort(-np.nan_to_num(errors), axis=0)[:_HARDEST, None], axis=0),
        )

    def refine(self, divisions: list[Division], tolerance: float, most: int = MOST_STEPS) -> list[Division]:
        """Adds steps until every draw is within `tolerance`, or there are `most`.

        People are solved side by side, so all get as many.
        """
        while True:
            (rows, steps), count = self.errors(divisions), most_steps(divisions)
            if np.nan_to_num(rows).max() <= tolerance or count >= most:
                return divisions
            count = min(count + max(4, count // 8), most)
            divisions = [_split(own, errors, count) for own, errors in zip(divisions, steps.T, strict=True)]

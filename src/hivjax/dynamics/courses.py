"""Each person's predicted loads: their visits and therapy as arrays, and the solver's steps between them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hivjax.dynamics.declaration import ONSET, THERAPY, Model
from hivjax.dynamics.states import log10_of, seeded, settled
from hivjax.dynamics.study import USED, Study
from hivjax.engine.kinetics.network import State, Values
from hivjax.engine.kinetics.solving import Steps

_LONG_AGO = -1e6


class Visits(NamedTuple):
    """Arrays are (rows, people), padded with copies. Time counts from each person's origin."""

    time: Any
    therapy: Any  # up to this row
    log_load: Any
    censored: Any
    own_sd: Any  # 0 where the residual sd applies
    has_load: Any
    log_cd4: Any
    has_cd4: Any
    suppressed: Any  # (people,): whether the start is on therapy


class Mesh(NamedTuple):
    """The solver's steps, as (steps, people): each takes a `share` of the time from `begin` to `end`."""

    begin: Any
    end: Any
    share: Any
    therapy: Any
    taken: Any
    node: Any  # (rows, people): the steps taken up to each row


class Division(NamedTuple):
    """One person's steps: the row that each leads to, and its share of the time since the row before."""

    row: np.ndarray
    share: np.ndarray


def pack_visits(study: Study, depth: int, width: int) -> Visits:
    rows, count = study.rows, len(study.people)
    people = np.arange(width) % count
    suppressed = (study.people.start == "treated").to_numpy(float)

    def table(column: Any, blank: float = 0.0) -> np.ndarray:
        values = np.full((depth, count), blank)
        values[rows.slot, rows.person] = np.nan_to_num(np.asarray(column, float))
        return values[:, people]

    return Visits(
        time=np.maximum.accumulate(table(rows.time, -np.inf)),
        therapy=np.vstack([suppressed[people], table(rows.therapy)[:-1]]),
        log_load=table(np.log10(rows.viral_load)),
        censored=table(rows.censored),
        own_sd=table(rows.sd),
        has_load=table(rows.role.isin(USED)) > 0,
        log_cd4=table(np.log10(rows.cd4)),
        has_cd4=table(rows.cd4.notna()) > 0,
        suppressed=suppressed[people],
    )


def _begins(visits: Visits, from_infection: bool) -> np.ndarray:
    return np.vstack(
        [np.full_like(visits.time[:1], _LONG_AGO) if from_infection else visits.time[:1], visits.time[:-1]]
    )


def coarse_divisions(visits: Visits, from_infection: bool) -> list[Division]:
    """One step from each row to the next."""
    rows = [np.flatnonzero(moves) for moves in (visits.time > _begins(visits, from_infection)).T]
    return [Division(own, np.ones(len(own))) for own in rows]


def pack_mesh(visits: Visits, from_infection: bool, divisions: list[Division], capacity: int) -> Mesh:
    row, share = (
        np.column_stack([np.pad(part, (0, capacity - len(part))) for part in parts])
        for parts in zip(*divisions, strict=True)
    )
    begin, end, therapy = (
        np.take_along_axis(table, row, 0) for table in (_begins(visits, from_infection), visits.time, visits.therapy)
    )
    node = np.column_stack([np.searchsorted(own.row, np.arange(len(visits.time)), "right") for own in divisions])
    return Mesh(begin, end, share, therapy, np.int32(max(len(own.row) for own in divisions)), node.astype(np.int32))


def start_and_steps(
    model: Model, values: Values, visits: Visits, mesh: Mesh, guess: State | None = None
) -> tuple[State, Steps]:
    """People start at their infection if the model has its time, and otherwise at a steady state."""
    if ONSET in values:
        start = seeded(model, values)
        span = jnp.maximum(mesh.end, -values[ONSET]) - jnp.maximum(mesh.begin, -values[ONSET])
    else:
        start, span = settled(model, values, visits.suppressed, guess), mesh.end - mesh.begin
    return start, Steps(mesh.share * span, {THERAPY: mesh.therapy}, mesh.taken)


def at_rows(model: Model, values: Values, visits: Visits, mesh: Mesh, table: State) -> tuple[Array, Array]:
    """log10 loads and CD4 counts at the rows, from the states at the nodes."""
    state = tuple(jnp.take_along_axis(part, mesh.node, 0, mode="promise_in_bounds") for part in table)
    load = log10_of(model, model.load, state, values)
    if ONSET in values:  # before its start an infection is smaller still, so the likelihood has no step there
        load += jnp.minimum(visits.time + values[ONSET], 0)
    return load, log10_of(model, model.cd4, state, values) if model.cd4 else jnp.zeros_like(load)


def predict(
    model: Model, values: Values, visits: Visits, mesh: Mesh, solver: Callable[..., State], guess: State | None = None
) -> tuple[Array, Array]:
    start, steps = start_and_steps(model, values, visits, mesh, guess)
    return at_rows(model, values, visits, mesh, solver(model.network, start, values, steps))

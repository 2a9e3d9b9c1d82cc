"""Kernels that draw rebound times and trajectories. Path `index` depends only on `key` and itself."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from hivjax.engine.random import exponential, normal, philox, uniform
from hivjax.rebound.laws import delay

_LAW, _GAPS, _CLONES, PEOPLE = range(4)  # streams; a path's counter is (index low, index high, turn, stream)
_BISECTIONS = 32
_FEWEST_SKIPPED = 8


class Person(NamedTuple):
    """One value, or one per path, of each parameter."""

    rate: Array
    growth: Array
    level: Array  # ℓ/v0
    washout: Array
    growth_range: Array  # clones grow at rates from growth - growth_range to growth


class Stream(NamedTuple):
    """Names the random numbers of a set of paths."""

    key: Array
    low: Array
    high: Array

    def words(self, stream: int, turn: Array | int = 0) -> tuple[Array, Array, Array, Array]:
        return philox(self.key, self.low, self.high, turn, stream)


def _follow_events(stream: Stream, theta: Array, level: Array, time: Array, total: Array) -> Array:
    """The delay to rebound of paths whose load at scaled `time` is `total`·e^time; exact.

    Discounting every lineage to the first reactivation costs one exp per event and cannot overflow.
    """
    mean_gap, level = (1 / theta).astype(jnp.float32), level.astype(jnp.float32)

    def four_events(state: tuple) -> tuple:
        turn, time, total, crossed = state
        for word in stream.words(_GAPS, turn):
            later = time + exponential(word) * mean_gap
            weight = jnp.exp(-later.astype(jnp.float32))
            crossed |= total >= level * weight
            time, total = jnp.where(crossed, time, later), jnp.where(crossed, total, total + weight)
        return turn + 1, time, total, crossed

    start = (jnp.uint32(0), time, total, ~(total < level))
    _, time, total, _ = jax.lax.while_loop(lambda state: ~state[3].all(), four_events, start)
    return jnp.maximum(time, jnp.log(level / total))  # by a jump, or by growth after the last one


def _skip_ahead(gamma_score: Array, sum_score: Array, theta: Array, level: Array) -> tuple[Array, Array]:
    """The state some 14 reactivations short of rebound, for loads that have hardly had time to grow."""
    count = jnp.floor(theta * jnp.log1p(jnp.maximum(level - 14, 0) / theta))
    skip = count >= _FEWEST_SKIPPED
    count = jnp.maximum(count, _FEWEST_SKIPPED)
    root = jnp.maximum(1 - 1 / (9 * count) + gamma_score / (3 * jnp.sqrt(count)), 0.01)
    time = count * root**3 / theta  # Wilson and Hilferty's Gamma quantile
    between = (count - 1) * -jnp.expm1(-time) / time
    spread = time * jnp.sqrt((count - 1) * jnp.exp(-time) / 12)
    total = 1 + between + sum_score * spread + jnp.exp(-time)
    return jnp.where(skip, time, 0.0), jnp.where(skip, total, 1.0)


def scaled_law_times(stream: Stream, theta: Array, level: Array) -> tuple[Array, Array]:
    """λ·T1 and the scaled delay after it, at a cost that does not depend on θ or the level."""
    first, score, _, _ = stream.words(_LAW)
    theta, level = theta.astype(jnp.float32), level.astype(jnp.float32)
    tabled, holds = delay.exact(normal(score), theta, level), delay.table_holds(theta, level)

    def finish_by_events() -> Array:
        _, score, sum_score, _ = stream.words(_LAW)
        time, total = _skip_ahead(normal(score), normal(sum_score), theta, level)
        followed = _follow_events(stream, theta, level, time, jnp.where(holds, jnp.inf, total))
        return jnp.where(holds, tabled, followed)

    return exponential(first), jax.lax.cond(holds.all(), lambda: tabled, finish_by_events)


def law_times(stream: Stream, person: Person) -> Array:
    first, rest = scaled_law_times(stream, person.rate / person.growth, person.level)
    return person.washout + first / person.rate + rest / person.growth


def _first_reactivation(stream: Stream, person: Person) -> Array:
    return person.washout + exponential(stream.words(_LAW)[0]) / person.rate


def event_times(stream: Stream, person: Person) -> Array:
    start = jnp.zeros(stream.low.shape)
    rest = _follow_events(stream, person.rate / person.growth, person.level, start, start + 1)
    return _first_reactivation(stream, person) + rest / person.growth


def _clone_growth(word: Array, person: Person) -> Array:
    """A growth rate with density proportional to itself."""
    slowest = person.growth - person.growth_range
    return jnp.sqrt(slowest**2 + uniform(word) * (person.growth**2 - slowest**2))


def _four_reactivations(stream: Stream, person: Person, turn: Array, age: Array) -> list[tuple[Array, Array]]:
    """Days since the first reactivation, and growth rates, of the four that follow `age`."""
    events = []
    for gap, clone in zip(stream.words(_GAPS, turn), stream.words(_CLONES, turn), strict=True):
        age = age + exponential(gap) / person.rate
        events.append((age, _clone_growth(clone, person)))
    return events


def _load_since_first(stream: Stream, person: Person, age: Array, enough: Array | float) -> Array:
    """V/v0, `age` days after the first reactivation, by replaying events until it exceeds `enough`."""

    def add_four(state: tuple) -> tuple:
        turn, born, load = state
        for born, growth in _four_reactivations(stream, person, turn, state[1]):
            load += jnp.where(born <= age, jnp.exp(growth * (age - born)), 0)
        return turn + 1, born, load

    first = jnp.where(age >= 0, jnp.exp(_clone_growth(stream.words(_LAW)[3], person) * age), 0)
    start = (jnp.uint32(0), jnp.zeros(stream.low.shape), first)
    return jax.lax.while_loop(lambda s: ((s[1] < age) & (s[2] < enough)).any(), add_four, start)[2]


def clone_event_times(stream: Stream, person: Person) -> Array:
    """Rebound times when every clone has its own growth rate: a sum of exponentials, bisected."""

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        reached = _load_since_first(stream, person, middle, person.level) >= person.level
        return jnp.where(reached, bracket[0], middle), jnp.where(reached, middle, bracket[1])

    alone = jnp.log(jnp.maximum(person.level, 1)) / _clone_growth(stream.words(_LAW)[3], person)
    _, age = jax.lax.fori_loop(0, _BISECTIONS, halve, (jnp.zeros_like(alone), alone))
    return _first_reactivation(stream, person) + age


def loads(stream: Stream, person: Person, days: Array) -> Array:
    """V/v0 on each day (rows) for each path (columns): the same paths that the event kernels follow."""
    return _load_since_first(stream, person, days[:, None] - _first_reactivation(stream, person), jnp.inf)


def reactivations(stream: Stream, person: Person, turns: int) -> tuple[Array, Array]:
    """The days and growth rates (rows) of each path's first 1 + 4·turns reactivations."""

    def next_four(age: Array, turn: Array) -> tuple[Array, Array]:
        events = jnp.array(_four_reactivations(stream, person, turn, age))
        return events[-1, 0], events

    start = jnp.zeros(stream.low.shape)
    events = jax.lax.scan(next_four, start, jnp.arange(turns))[1].reshape(4 * turns, 2, -1)
    first_growth = _clone_growth(stream.words(_LAW)[3], person)
    days = _first_reactivation(stream, person) + jnp.vstack([start, events[:, 0]])
    return days, jnp.vstack([first_growth, events[:, 1]])

"""A stiff diffrax solver for small autonomous systems, with its linear algebra written out.

The method is the L-stable one of order 4 in Hairer and Wanner, Solving ODEs II, table IV.7.2.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import diffrax
import jax
import jax.numpy as jnp
from jax import Array

from hivjax.engine.kinetics.network import State

_GAMMA = 0.57282
_POINTS = ((2.0,), (1.867943637803922, 0.2344449711399156))  # the fourth stage reuses the third's slope
_COUPLINGS = (
    (-7.137615036412310,),
    (2.580708087951457, 0.6515950076447975),
    (-2.137148994382534, -0.3214669691237626, -0.6949742501781779),
)
_WEIGHTS = (2.255570073418735, 0.2870493262186792, 0.4353179431840180, 1.093502252409163)
_ERRORS = (-0.2815431932141155, -0.07276199124938920, -0.1082196201495311, -1.093502252409163)
_MOST_BEND, _MOST_CAUTIOUS = 10.0, 4.0


def implicit_solver(slopes: Callable[[State], State], state: State, step: Array | float) -> Callable[[State], State]:
    """Solves (1 - step·Jacobian)·x = b. In log states the diagonal dominates, so there is no pivoting."""
    size = range(len(state))

    def column(place: int) -> State:
        def moved(value: Array) -> State:
            return slopes((*state[:place], value, *state[place + 1 :]))

        return jax.jvp(moved, (state[place],), (jnp.ones_like(state[place]),))[1]

    columns = [column(place) for place in size]
    rows = [[(row == place) - step * columns[place][row] for place in size] for row in size]
    for pivot in size:
        rows[pivot][pivot] = 1 / rows[pivot][pivot]
        for row in rows[pivot + 1 :]:
            row[pivot] *= rows[pivot][pivot]
            for place in size[pivot + 1 :]:
                row[place] -= row[pivot] * rows[pivot][place]

    def solve(right: State) -> State:
        x = list(right)
        for row in size:
            for place in size[:row]:
                x[row] -= rows[row][place] * x[place]
        for row in reversed(size):
            for place in size[row + 1 :]:
                x[row] -= rows[row][place] * x[place]
            x[row] *= rows[row][row]
        return tuple(x)

    return solve


def _combine(base: State, weights: Sequence[Any], stages: Sequence[State]) -> State:
    for weight, stage in zip(weights, stages, strict=True):
        base = tuple(total + weight * part for total, part in zip(base, stage, strict=True))
    return base


def _trust(first: State, second: State) -> Array | float:
    """1, unless the slopes bend so much that the step would blow up, as when a falling log meets its floor."""
    if_straight = 1 + _GAMMA * _COUPLINGS[0][0]
    bends = (abs(bent - if_straight * stage) / _MOST_BEND for stage, bent in zip(first, second, strict=True))
    return 1 / (1 + sum(jnp.minimum(bend, 1e4) ** 2 for bend in bends) ** 4)


class Rosenbrock(diffrax.AbstractAdaptiveSolver):
    """For states that are tuples of scalars. A step of length 0 changes nothing.

    A step that cannot be trusted gives way smoothly to a short implicit Euler step.
    """

    term_structure: ClassVar = diffrax.ODETerm
    interpolation_cls: ClassVar = diffrax.LocalLinearInterpolation

    def order(self, terms: Any) -> int:
        return 4

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> None:
        return None

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> Any:
        return terms.vf(t0, y0, args)

    def step(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any) -> tuple:
        def slopes(state: State) -> State:
            return terms.vf(t0, state, args)

        step = _GAMMA * terms.contr(t0, t1)
        solve, slope = implicit_solver(slopes, y0, step), slopes(y0)
        stages = [solve(tuple(step * part for part in slope))]
        trust: Any = 1.0
        for place, couplings in enumerate(_COUPLINGS):
            if place < len(_POINTS):
                slope = slopes(_combine(y0, [trust * weight for weight in _POINTS[place]], stages))
            weights = [_GAMMA * coupling for coupling in couplings]
            stages.append(solve(_combine(tuple(step * part for part in slope), weights, stages)))
            if place == 0:
                trust = _trust(*stages)
        cautious = tuple(jnp.clip(part, -_MOST_CAUTIOUS, _MOST_CAUTIOUS) for part in stages[0])
        y1 = _combine(y0, [*(trust * weight for weight in _WEIGHTS), 1 - trust], [*stages, cautious])
        error = _combine(tuple(map(jnp.zeros_like, y0)), _ERRORS, stages)
        return y1, error, {"y0": y0, "y1": y1}, None, diffrax.RESULTS.successful

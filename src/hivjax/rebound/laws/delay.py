"""The delay from the first reactivation to rebound, as a function of a normal score.

Rebound comes at T1 + delay/g with T1 ~ Exp(λ). The four models differ only in this delay, which
depends on θ = λ/g and on `level` = ℓ/v0. Samplers and fits both draw the score and call these.
"""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

TABLE_FILE = "delay_table.npy"
TABLE_SHAPE = (49, 33, 73)  # rarity, head start, score
TABLE_SCORE = 4.5


class Frame(NamedTuple):
    """Coordinates in which the exact delay is nearly linear for every θ and level."""

    rarity: Array  # 1 for rare reactivations, 0 for very many
    head_start: Array  # e^-delay on the mean path
    scale: Array  # about the delay's sd


def frame(theta: Array, level: Array) -> Frame:
    head_start = jnp.minimum((1 + theta) / (level + theta), 1.0)
    events = theta * (1 - head_start)
    scale = (1 - head_start) * jnp.sqrt((1 + head_start) / (1 + 2 * events))
    return Frame(1 / (1 + jnp.sqrt(events + 1e-20)), head_start, scale)


@cache
def _table() -> np.ndarray:
    with files(__package__).joinpath(TABLE_FILE).open("rb") as file:
        return np.load(file).ravel()


def _interpolate(positions: list[Array]) -> Array:
    """Trilinear look-up, extended linearly past the table's edges."""
    table = jnp.asarray(_table())
    cells = [jnp.clip(jnp.floor(at), 0, size - 2) for at, size in zip(positions, TABLE_SHAPE, strict=True)]
    strides = (TABLE_SHAPE[1] * TABLE_SHAPE[2], TABLE_SHAPE[2], 1)
    corner = (cells[0] * strides[0] + cells[1] * strides[1] + cells[2]).astype(jnp.int32)

    def blend(axis: int, offset: int) -> Array:
        if axis == 3:
            return table.at[corner + offset].get(mode="promise_in_bounds", wrap_negative_indices=False)
        low, high = blend(axis + 1, offset), blend(axis + 1, offset + strides[axis])
        return low + (positions[axis] - cells[axis]) * (high - low)

    return blend(0, 0)


def exact(score: Array, theta: Array, level: Array) -> Array:
    """The quantile of the compound law, read from the table that `tabulate` writes."""
    rarity, head_start, scale = frame(theta, level)
    fractions = (rarity, head_start, (score + TABLE_SCORE) / (2 * TABLE_SCORE))
    positions = [fraction * (size - 1) for fraction, size in zip(fractions, TABLE_SHAPE, strict=True)]
    return jnp.maximum(scale * _interpolate(positions) - jnp.log(head_start), 0.0)


def table_holds(theta: Array, level: Array) -> Array:
    """Whether `exact` is within 0.001 of the law; elsewhere single reactivations show as steps."""
    return (level >= 10) & (level**3 >= 15 * theta**2)


def gaussian_reach(theta: Array, start: Array | float) -> Array:
    """The score beyond which the Gaussian load never reaches any level (the paper's Eq 7)."""
    return (theta + start) * jnp.sqrt(2 / theta)


def diffusion(score: Array, theta: Array, level: Array) -> Array:
    """The paper's Eq 6 from V = v0. The score's law is normal truncated at `gaussian_reach`."""
    rise, target = theta + 1, jnp.maximum(level, 1 + 1e-6) + theta
    spread = score * jnp.sqrt(theta / 2)
    # With e^delay = cosh(a), rise·cosh(a) - spread·sinh(a) = target is a quadratic in e^a.
    root = jnp.sqrt((target - rise) * (target + rise) + spread**2)
    solution = (target + root) / jnp.maximum(rise - spread, 1e-12)
    return jnp.log((solution + 1 / solution) / 2)


def spaced(score: Array, theta: Array, level: Array) -> Array:
    """Later reactivations come exactly 1/λ apart."""
    return jnp.log1p(-jnp.expm1(-1 / theta) * jnp.maximum(level - 1, 0))


def single(score: Array, theta: Array, level: Array) -> Array:
    """Only the first reactivation counts."""
    return jnp.log(jnp.maximum(level, 1)) + jnp.zeros_like(theta)


DELAYS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "exact": exact,
    "diffusion": diffusion,
    "spaced": spaced,
    "single": single,
}

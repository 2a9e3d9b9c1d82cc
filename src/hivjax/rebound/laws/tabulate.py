"""Writes the quantile table of `delay.exact`: `python -m hivjax.rebound.laws.tabulate`."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from rich.progress import track
from scipy.special import ndtri

from hivjax.rebound.laws import compound
from hivjax.rebound.laws.delay import TABLE_FILE, TABLE_SCORE, TABLE_SHAPE, frame

_REFINEMENTS = 4


@jax.jit
def _delay_survival(delays: Array, theta: Array, level: Array) -> Array:
    """The first lineage has grown to e^delay; the later ones must stay under the rest."""
    return jnp.exp(jax.vmap(lambda at: compound.log_below(level - jnp.exp(at), theta, at))(delays))


def table_row(rarity_index: int, head_start_index: int) -> np.ndarray:
    """Standardised quantiles of the delay at one node; the edge nodes stand for their limits."""
    rarity = np.clip(rarity_index / (TABLE_SHAPE[0] - 1), 1e-3, 1 - 1e-4)
    head_start = np.clip(head_start_index / (TABLE_SHAPE[1] - 1), 1e-7, 1 - 1e-3)
    theta = (1 / rarity - 1) ** 2 / (1 - head_start)
    level = (1 + theta) / head_start - theta
    centre, longest = -np.log(head_start), np.log(level)
    scores = np.linspace(-TABLE_SCORE, TABLE_SCORE, TABLE_SHAPE[2])
    with jax.enable_x64(True):
        scale = float(frame(jnp.asarray(theta), jnp.asarray(level)).scale)
        quantiles = np.clip(centre + 3 * scale * scores, 0, longest)
        delays, survival = np.array([0.0, longest]), np.array([1.0, 0.0])
        for _ in range(_REFINEMENTS):
            inside = np.clip(quantiles, 1e-9, longest - 1e-9)
            delays = np.append(delays, inside)
            survival = np.append(survival, _delay_survival(inside, theta, level))
            order = np.argsort(delays)
            reached = np.maximum.accumulate(-ndtri(np.clip(survival[order], 1e-9, 1 - 1e-9)))
            quantiles = np.interp(scores, reached, delays[order])
    return ((quantiles - centre) / scale).astype(np.float32)


if __name__ == "__main__":
    rows = [table_row(*node) for node in track(list(np.ndindex(TABLE_SHAPE[:2])), "Tabulating")]
    np.save(Path(__file__).with_name(TABLE_FILE), np.reshape(rows, TABLE_SHAPE))

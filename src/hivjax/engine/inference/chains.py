"""One Markov chain in transported coordinates, advanced a block of iterations at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo

from hivjax.engine.compiling import kernel
from hivjax.engine.inference.jumps import jump
from hivjax.engine.inference.posterior import POINTWISE
from hivjax.engine.inference.target import Model
from hivjax.engine.inference.transport import Transport, log_density, log_weights

BLOCK = 100
_MAX_DEPTH = 8
_PATH_LENGTHS = (1.5, 4.5)  # of fixed-trajectory HMC, in sd; a half turn of a normal target is π


class Orders(NamedTuple):
    """What all chains of one data set are told for the next block."""

    iterations: Array
    step_size: Array
    variance: Array  # the diagonal metric
    gain: Array  # how fast the step size adapts; 0 once draws are kept
    target: Array  # acceptance probability
    key: Array
    reach: Array  # a factor on fixed trajectories' lengths
    archive: Array  # for people's jumps; without rows there are none


class Block(NamedTuple):
    """One row per iteration."""

    position: Any
    gradient: Any
    step_size: Any
    steps: Any
    diverging: Any
    energy: Any


@kernel(static=2, long_loop=True)
def advance(
    model: Model, algorithm: str, data: Any, transport: Transport, orders: Orders, position: Array, chain: Array
) -> Block:
    """Warm-up and sampling share this one compiled function."""

    def potential(noise: Array) -> Array:
        return -log_density(model, data, transport, noise)

    start, transition = hmc(potential, algo=algorithm.upper())
    # Jumps are followed by a gradient anyway, and one fewer to compile is seconds saved.
    blank = ParamInfo(position, jnp.zeros(()), jnp.zeros_like(position))
    state = start(
        blank if len(orders.archive) else position,
        num_warmup=0,
        inverse_mass_matrix=orders.variance,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        max_tree_depth=_MAX_DEPTH,
        trajectory_length=1.0,
        rng_key=jax.random.fold_in(orders.key, chain),
    )
    # Shared, so no chain waits.
    lengths = orders.reach * jax.random.uniform(orders.key, (BLOCK,), float, *_PATH_LENGTHS)

    def record(state: Any, step_size: Array) -> Block:
        return Block(state.z, state.z_grad, step_size, state.num_steps, state.diverging, state.energy)

    def iterate(turn: Array, carry: tuple) -> tuple:
        state, step_size, block = carry
        if len(orders.archive):
            moved = jump(model, data, transport, orders.archive, state.z, jax.random.fold_in(state.rng_key, 2**20))
            energy, gradient = jax.value_and_grad(potential)(moved)
            state = state._replace(z=moved, potential_energy=energy, z_grad=gradient)
        state = transition(
            state._replace(
                adapt_state=state.adapt_state._replace(step_size=step_size),
                trajectory_length=jnp.minimum(lengths[turn], 2**_MAX_DEPTH * step_size),
            )
        )
        block = jax.tree.map(lambda rows, row: rows.at[turn].set(row), block, record(state, step_size))
        return state, step_size * jnp.exp(orders.gain * (state.accept_prob - orders.target)), block

    empty = jax.tree.map(lambda row: jnp.broadcast_to(row, (BLOCK, *row.shape)), record(state, orders.step_size))
    return jax.lax.fori_loop(0, orders.iterations, iterate, (state, orders.step_size, empty))[2]


@kernel(static=2)
def _outputs(model: Model, pointwise: bool, data: Any, transport: Transport, positions: Array) -> dict[str, Array]:
    sites = jax.vmap(lambda noise: log_weights(model, data, transport, noise)[2])(positions)
    return {name: values for name, values in sites.items() if pointwise or name != POINTWISE}


@kernel(static=1, long_loop=True)
def _densities(model: Model, data: Any, transport: Transport, positions: Array) -> Array:
    return jax.lax.map(lambda noise: log_density(model, data, transport, noise), positions)


def _in_pieces(function: Callable[[np.ndarray], Any], positions: np.ndarray) -> Any:
    """`function` of positions shaped (chain, draw, size), in pieces of one compiled shape."""
    flat, piece = positions.reshape(-1, positions.shape[2]), 5 * BLOCK
    padded = np.resize(flat, (-(-len(flat) // piece), piece, flat.shape[1]))
    joined = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(flat)], *jax.device_get([*map(function, padded)]))
    return jax.tree.map(lambda rows: rows.reshape(positions.shape[:2] + rows.shape[1:]), joined)


def densities_at(model: Model, data: Any, transport: Transport, positions: np.ndarray) -> np.ndarray:
    return _in_pieces(partial(_densities, model, data, transport), positions)


def at_positions(
    model: Model, data: Any, transport: Transport, positions: np.ndarray, pointwise: bool
) -> dict[str, np.ndarray]:
    return _in_pieces(partial(_outputs, model, pointwise, data, transport), positions)

"""One Markov chain in transported coordinates, advanced a block of iterations at a time."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.infer.hmc import hmc

from hivjax.engine.inference.target import Model
from hivjax.engine.inference.transport import Transport, log_density, log_weights

BLOCK = 100
_MAX_DEPTH = 9
_PATH_LENGTHS = (1.5, 4.5)  # of fixed-trajectory HMC, in sd; a half turn of a normal target is π


class Orders(NamedTuple):
    """What all chains of one data set are told for the next block."""

    iterations: Array
    step_size: Array
    variance: Array  # the diagonal metric
    gain: Array  # how fast the step size adapts; 0 once draws are kept
    target: Array  # acceptance probability
    key: Array


class Block(NamedTuple):
    """One row per iteration."""

    position: Array
    gradient: Array
    step_size: Array
    steps: Array
    diverging: Array
    energy: Array


@partial(jax.jit, static_argnums=(0, 1))
def advance(
    model: Model, algorithm: str, data: Any, transport: Transport, orders: Orders, position: Array, chain: Array
) -> Block:
    """Warm-up and sampling share this one compiled function."""

    def potential(noise: Array) -> Array:
        return -log_density(model, data, transport, noise)

    start, transition = hmc(potential, algo=algorithm.upper())
    state = start(
        position,
        num_warmup=0,
        inverse_mass_matrix=orders.variance,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        max_tree_depth=_MAX_DEPTH,
        trajectory_length=1.0,
        rng_key=jax.random.fold_in(orders.key, chain),
    )
    lengths = jax.random.uniform(orders.key, (BLOCK,), float, *_PATH_LENGTHS)  # shared, so no chain waits

    def record(state: Any, step_size: Array) -> Block:
        return Block(state.z, state.z_grad, step_size, state.num_steps, state.diverging, state.energy)

    def iterate(turn: Array, carry: tuple) -> tuple:
        state, step_size, block = carry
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


@partial(jax.jit, static_argnums=0)
def outputs(model: Model, data: Any, transport: Transport, positions: Array) -> dict[str, Array]:
    """The model's deterministic sites at each position."""
    return jax.vmap(lambda noise: log_weights(model, data, transport, noise)[2])(positions)

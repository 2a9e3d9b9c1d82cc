"""Counter-based random numbers that fuse into the kernels that use them.

A number is a pure function of the seed and of the counters that name it, so a replicate is the
same in any chunk, on any device, and in every cell of a sweep.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from hivjax.errors import InputError

Words = tuple[Array, Array, Array, Array]

_ROUNDS = 10
_MULTIPLIERS = (np.uint64(0xD2511F53), np.uint64(0xCD9E8D57))
_KEY_STEPS = (np.uint32(0x9E3779B9), np.uint32(0xBB67AE85))


def seed_key(seed: int) -> np.ndarray:
    """The two 32-bit key words of a seed."""
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise InputError(f"seed must be a whole number from 0 to 2^63 - 1, not {seed!r}.")
    return np.array([int(seed) & 0xFFFFFFFF, int(seed) >> 32], dtype=np.uint32)


def new_key(rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2**32, size=2, dtype=np.uint32)


def philox(key: Array, *counter: ArrayLike) -> Words:
    """Four random 32-bit words for up to four broadcast counters (Philox 4x32-10)."""
    a, b, c, d = (jnp.asarray(word).astype(jnp.uint32) for word in (*counter, 0, 0, 0)[:4])
    low_key, high_key = jnp.asarray(key)
    with jax.enable_x64(True):
        for _ in range(_ROUNDS):
            first = a.astype(jnp.uint64) * _MULTIPLIERS[0]
            second = c.astype(jnp.uint64) * _MULTIPLIERS[1]
            a, b, c, d = (
                (second >> 32).astype(jnp.uint32) ^ b ^ low_key,
                second.astype(jnp.uint32),
                (first >> 32).astype(jnp.uint32) ^ d ^ high_key,
                first.astype(jnp.uint32),
            )
            low_key, high_key = low_key + _KEY_STEPS[0], high_key + _KEY_STEPS[1]
    return a, b, c, d


def uniform(word: Array) -> Array:
    """Float32 in (0, 1) that keeps all 32 bits near 0, where tails are drawn."""
    return jnp.minimum((word.astype(jnp.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)


def exponential(word: Array) -> Array:
    """Standard exponential, exact out to 22.9 (probability 1e-10)."""
    return -jnp.log(uniform(word))


def normal(word: Array) -> Array:
    """Standard normal by inversion, exact out to 5.4 sd (probability 6e-8)."""
    centred = ((word >> 8).astype(jnp.float32) - (2.0**23 - 0.5)) * 2.0**-23
    return 2.0**0.5 * jax.lax.erf_inv(centred)

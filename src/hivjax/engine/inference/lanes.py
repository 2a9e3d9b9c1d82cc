"""Runs a function of one chain for many chains and data sets: a core each, or all in one kernel."""

import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from hivjax.engine.compiling import kernel
from hivjax.engine.devices import Hardware


def _stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _pick(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


@cache
def _widened(function: Callable, static: tuple, chain_axes: tuple | None) -> Callable:
    bound = partial(inspect.unwrap(function), *static)
    return kernel()(jax.vmap(bound if chain_axes is None else jax.vmap(bound, chain_axes)))


@dataclass(frozen=True)
class Lanes:
    """On a CPU, chains that run apart never wait for each other; a GPU needs them side by side."""

    hardware: Hardware
    vectorised: bool

    def each(self, function: Callable, static: tuple, arguments: Sequence[tuple]) -> list[Any]:
        """`function(*static, *row)` for each data set's row of arguments."""
        if not self.vectorised:
            return list(self.hardware.map(lambda row: function(*static, *row), arguments))
        answers = jax.device_get(_widened(function, static, None)(*_stack(arguments)))
        return [_pick(answers, index) for index in range(len(arguments))]

    def each_chain(
        self, function: Callable, static: tuple, shared: Sequence[tuple], own: Sequence[tuple], active: list[bool]
    ) -> list[Any]:
        """As `each`, with further arguments that lead with the chain. Ignore inactive data sets' answers."""
        if self.vectorised:
            axes = (None,) * len(shared[0]) + (0,) * len(own[0])
            answers = jax.device_get(_widened(function, static, axes)(*_stack(shared), *_stack(own)))
            return [_pick(answers, index) for index in range(len(shared))]
        chains = range(len(own[0][0]))
        rows = [
            (*shared[index], *_pick(own[index], chain)) for index in np.flatnonzero(active).tolist() for chain in chains
        ]
        answers = iter(self.each(function, static, rows))
        return [_stack([next(answers) for _ in chains]) if is_active else None for is_active in active]

    def on_host(self, function: Callable, items: Sequence[Any]) -> list[Any]:
        """NumPy work for each item. Beside a GPU, every core of the host takes a share."""
        slots = self.hardware.slots if self.hardware.is_cpu else self.hardware.slots[:1] * (os.cpu_count() or 1)
        return list(Hardware(slots).map(function, items))

"""A population that new people are dated against, and the law of one new person's parameters."""

import json
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hivjax.dynamics.declaration import ONSET, Model
from hivjax.dynamics.populations import Population, PopulationSource, find_population, from_draws
from hivjax.errors import InputError

RV217 = "rv217"
_COMPONENTS = 48
_SMOOTHING = 0.36  # the share of the variance between posterior draws that each component takes on


@cache
def _shipped() -> Population:
    saved = json.loads(files(__package__).joinpath("rv217.json").read_text(encoding="utf-8"))
    return from_draws(Model.from_data(saved["declaration"]), saved["draws"])


def trained_population(source: PopulationSource | None) -> Population:
    """Without its days to the first load, which reflect how often that cohort was tested."""
    found = _shipped() if source is None or source == RV217 else find_population(source)
    if ONSET not in found.model.inputs or found.mean is None or found.root is None:
        raise InputError(
            "The population must be a hierarchical fit of people from their infection, as by `timing fit`."
        )
    kept = [place for place, name in enumerate(found.model.free) if name != ONSET]
    parameters = {name: parameter for name, parameter in found.model.parameters.items() if name != ONSET}
    model = replace(
        found.model, parameters=parameters, correlated=[name for name in found.model.correlated if name != ONSET]
    )
    return Population(model, found.mean[:, kept], found.root[:, kept], found.residual_sd)


class Predictive(NamedTuple):
    """A mixture of normal laws over the posterior's draws, for the free parameters and the log residual sd."""

    mean: Any  # (components, coordinates)
    root: Any
    inverse: Any

    def draw(self, key: Array, count: int) -> Array:
        component = np.arange(count) % len(self.mean)
        scores = jax.random.normal(key, (count, self.mean.shape[1]), self.mean.dtype)
        return (self.mean[component] + jnp.sum(self.root[component] * scores[:, None], axis=2)).T

    def log_density(self, position: Array) -> Array:
        offsets = [row - self.mean[:, place, None] for place, row in enumerate(position)]
        scores = (
            sum(self.inverse[:, row, place, None] * offsets[place] for place in range(row + 1))
            for row in range(len(offsets))
        )
        volume = jnp.log(jnp.diagonal(self.inverse, axis1=1, axis2=2)).sum(axis=1, keepdims=True)
        return jax.nn.logsumexp(volume - sum(score**2 for score in scores) / 2, axis=0)


def predictive(population: Population) -> Predictive:
    assert population.mean is not None and population.root is not None and population.residual_sd is not None
    mean = np.column_stack([population.mean, np.log(population.residual_sd)])
    root = np.pad(population.root, ((0, 0), (0, 1), (0, 0)))
    chosen, centre = np.linspace(0, len(mean) - 1, _COMPONENTS).astype(int), mean.mean(axis=0)
    shrunk = centre + np.sqrt(1 - _SMOOTHING) * (mean[chosen] - mean[chosen].mean(axis=0))
    lower = np.linalg.cholesky(root[chosen] @ root[chosen].mT + _SMOOTHING * np.cov(mean.T))
    return Predictive._make(part.astype(np.float32) for part in (shrunk, lower, np.linalg.inv(lower)))

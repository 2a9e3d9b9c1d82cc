"""The NumPyro model: a declared ODE, with fixed effects, correlated random effects and censored loads."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array

from hivjax.dynamics.courses import Mesh, Visits, predict
from hivjax.dynamics.declaration import Model
from hivjax.dynamics.states import reported, values_at
from hivjax.engine.compiling import spread, stored
from hivjax.engine.hierarchy import correlated_effects, correlation_root, free_value, scale_parameter, units
from hivjax.engine.inference.posterior import PERSON, POINTWISE
from hivjax.engine.kinetics.solving import fast_nodes
from hivjax.engine.likelihood import censored_normal

NOISE_PRIORS = {"residual_sd": (0.3, 0.7), "cd4_sd": (0.08, 0.4)}  # log-normal: the median in log10, and sd of the log
_LEAST_NOISE = 0.01  # the solver's own error, which keeps noise-free data from pinching the posterior
Product = tuple[tuple[str, float], ...]


class Regression(NamedTuple):
    """The coefficients are each free parameter's typical value, then the covariates' effects."""

    design: Any  # (free parameters, coefficients, people)
    mean: Any  # of the coefficients' normal priors
    sd: Any
    units: Any  # the sd of each effect's covariate


class Guide(NamedTuple):
    """A normal approximation from least squares. It shapes the sampler's coordinates, and nothing else."""

    coefficients: Any
    coefficient_root: Any
    spreads: Any
    noise: Any  # the residual sd of loads, and of CD4 counts
    anchor: Any  # (free parameters, people): what each person's own data say
    precision: Any
    state: Any  # near each person's steady state


class Cohort(NamedTuple):
    present: Any
    visits: Visits
    mesh: Mesh
    regression: Regression
    guide: Guide
    noise_priors: Any


def product_name(product: Product) -> str:
    return "*".join(name if power == 1 else f"{name}^{power:g}" for name, power in product)


def correlated_pairs(model: Model) -> list[tuple[str, str]]:
    names = [name for name in model.varying if name in model.correlated]
    return [(names[column], names[row]) for row, column in zip(*np.tril_indices(len(names), -1), strict=True)]


def coefficient_draws(model: Model, regression: Regression, draws: Mapping[str, np.ndarray]) -> np.ndarray:
    """(draws, coefficients), from the quantities that a fit reports."""
    typical = np.column_stack([model.inputs[name].scaled(draws[name].astype(float)) for name in model.free])
    effects = [np.log1p(draws[f"{name}_effect"] / 100) for name in model.free if f"{name}_effect" in draws]
    return np.hstack([typical, np.hstack([typical[:, :0], *effects]) * regression.units])


def load_likelihoods(visits: Visits, load: Array, residual_sd: Array) -> Array:
    sd = jnp.where(visits.own_sd > 0, visits.own_sd, spread(residual_sd, load.shape))
    return jnp.where(visits.has_load, censored_normal(visits.log_load, load, sd, visits.censored), 0)


def row_likelihoods(visits: Visits, load: Array, cd4: Array, noise: Array) -> tuple[Array, Array]:
    of_loads = load_likelihoods(visits, load, noise[0])
    return of_loads, jnp.where(visits.has_cd4, -(((visits.log_cd4 - cd4) / noise[1]) ** 2) / 2 - jnp.log(noise[1]), 0)


@dataclass(frozen=True)
class Hierarchy:
    model: Model
    effects: tuple[str, ...]  # the parameter that each covariate term acts on
    has_cd4: bool
    products: tuple[Product, ...] = ()  # of parameters, to report as well

    def start(self, data: Cohort) -> dict[str, Array]:
        model = self.model
        return {
            f"{name}_sd_score": data.guide.spreads[model.free.index(name)] / model.inputs[name].spread
            for name in model.varying
        }

    def _effects_root(self, dtype: Any) -> Array:
        """(free parameters, varying parameters), such that root·rootᵀ is the random effects' covariance."""
        model, varying = self.model, self.model.varying
        sds = [
            numpyro.deterministic(f"{name}_sd", scale_parameter(f"{name}_sd", model.inputs[name].spread))
            for name in varying
        ]
        root = jnp.eye(len(varying), dtype=dtype)
        if len(linked := [place for place, name in enumerate(varying) if name in model.correlated]) > 1:
            block = correlation_root("correlation", len(linked))
            numpyro.deterministic("correlation", (block @ block.T)[np.tril_indices(len(linked), -1)])
            root = root.at[np.ix_(linked, linked)].set(block)
        rows = {name: sd * row for name, sd, row in zip(varying, sds, root, strict=True)}
        return jnp.stack([rows.get(name, jnp.zeros(len(varying), dtype)) for name in model.free])

    def _noise(self, data: Cohort) -> Array:
        noise = data.guide.noise
        for place, name in enumerate(list(NOISE_PRIORS)[: 1 + self.has_cd4]):
            log_sd, (median, sd) = jnp.log(noise[place]) + 0.2 * free_value(name), data.noise_priors[place]
            numpyro.factor(f"{name}_prior", -(((log_sd - jnp.log(median)) / sd) ** 2) / 2)
            noise = noise.at[place].set(numpyro.deterministic(name, jnp.hypot(jnp.exp(log_sd), _LEAST_NOISE)))
        return noise

    def _report(self, prefix: str, values: dict[str, Array]) -> None:
        for name, value in reported(self.model, values).items():
            numpyro.deterministic(prefix + name, value)
        for product in self.products:
            numpyro.deterministic(
                prefix + product_name(product), jnp.exp(sum(power * jnp.log(values[name]) for name, power in product))
            )

    def __call__(self, data: Cohort) -> None:
        model, guide, regression, size = self.model, data.guide, data.regression, len(self.model.free)
        scores = free_value("coefficients", regression.mean.shape)
        coefficients = stored(guide.coefficients + jnp.sum(guide.coefficient_root * scores, axis=1))
        numpyro.factor("coefficients_prior", -jnp.sum(((coefficients - regression.mean) / regression.sd) ** 2) / 2)
        self._report("", values_at(model, coefficients[:size]))
        for name in dict.fromkeys(self.effects):
            own = np.flatnonzero(np.array(self.effects) == name)
            numpyro.deterministic(f"{name}_effect", 100 * jnp.expm1(coefficients[size + own] / regression.units[own]))
        noise, scaled = self._noise(data), jnp.sum(regression.design * coefficients[:, None], axis=1)
        root = stored(self._effects_root(scaled.dtype)) if model.varying else None

        with units(data.present):
            if root is not None:
                scaled = correlated_effects("effect", scaled, root, guide.anchor, guide.precision)
            values = values_at(model, stored(scaled))
            self._report(PERSON, values)
            load, cd4 = stored(predict(model, values, data.visits, data.mesh, fast_nodes, guide.state))
            of_loads, of_cd4 = stored(row_likelihoods(data.visits, load, cd4, noise))
            numpyro.deterministic(POINTWISE, of_loads)
            numpyro.factor("visits", (of_loads + of_cd4 if self.has_cd4 else of_loads).sum(axis=0))

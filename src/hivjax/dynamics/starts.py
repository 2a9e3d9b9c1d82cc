"""A start for the sampler, found without help: least squares from many points, within a linearised mixed model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hivjax.dynamics.accuracy import Check, capacity_for
from hivjax.dynamics.courses import Mesh, Visits, coarse_divisions, pack_mesh, predict, start_and_steps
from hivjax.dynamics.declaration import ONSET, Model
from hivjax.dynamics.hierarchy import Guide, Regression, row_likelihoods
from hivjax.dynamics.states import values_at
from hivjax.engine.compiling import kernel
from hivjax.engine.devices import current_hardware
from hivjax.engine.kinetics.solving import nodes
from hivjax.errors import InputError

STARTS, _AT_ONCE = 8, 4
_ROUNDS = (25, 12, 12, 8, 8, 8)  # Levenberg-Marquardt steps between updates of the population
_SHARED_SPREAD = 0.03  # lets each person move a shared parameter a little, which is what moves it for all


class Local(NamedTuple):
    """The likelihood near a point, as (starts, people, ...)."""

    cost: Any
    gradient: Any
    precision: Any
    squares: Any  # of the residuals of measured loads, and of CD4 counts
    sensitivity: Any  # Jᵀ·J over the measured values
    state: Any


@kernel(static=1)
def linearise(model: Model, visits: Visits, mesh: Mesh, noise: Array, points: Array) -> Local:
    """`points` are (starts, people, free parameters). People are independent, so one tangent serves them all."""

    def one(scaled: Array) -> Local:
        predicted, linear = jax.linearize(
            lambda at: jnp.stack(predict(model, values_at(model, at), visits, mesh, nodes)), scaled
        )
        slopes = jax.vmap(lambda row: linear(jnp.broadcast_to(row[:, None], scaled.shape)))(jnp.eye(len(scaled)))
        costs, pull = jax.vjp(
            lambda both: -jnp.add(*row_likelihoods(visits, both[0], both[1], noise)).sum(axis=0), predicted
        )
        (force,) = pull(jnp.ones_like(costs))
        gap = jnp.stack([visits.log_load, visits.log_cd4]) - predicted
        variance = jnp.stack([jnp.where(visits.own_sd > 0, visits.own_sd, noise[0]), noise[1] + 0 * gap[1]]) ** 2
        measured = jnp.stack([visits.has_load & (visits.censored == 0), visits.has_cd4])
        curvature = jnp.where(measured, 1 / variance, jnp.clip(force * (force + gap / variance), 0, 1 / variance))
        precision, sensitivity = (
            jnp.einsum("korp,orp,lorp->pkl", slopes, weight, slopes) for weight in (curvature, measured / variance)
        )
        squares = jnp.sum(jnp.where(measured.at[0].set(measured[0] & (visits.own_sd == 0)), gap**2, 0), axis=1).T
        state = jnp.stack(start_and_steps(model, values_at(model, scaled), visits, mesh)[0], axis=1)
        return Local(costs, jnp.einsum("korp,orp->pk", slopes, force), precision, squares, sensitivity, state)

    return jax.vmap(one)(points.mT)


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def _descend(
    evaluate: Any, points: np.ndarray, mean: np.ndarray, covariance: np.ndarray, steps: int
) -> tuple[np.ndarray, Local]:
    """Each person's best of the modes that `points` lead to, under a normal prior."""
    prior = np.linalg.inv(covariance)

    def assess(points: np.ndarray) -> tuple[np.ndarray, Local]:
        local = evaluate(points)
        cost = local.cost + np.sum((points - mean) * _times(prior, points - mean), axis=-1) / 2
        sound = np.isfinite(cost) & (np.abs(local.precision).sum(axis=(2, 3)) < 1e12)
        return np.where(sound, cost, np.inf), Local._make(_choose(sound, part, 0) for part in local)

    (cost, local), damping = assess(points), np.full(points.shape[:2], 10.0)
    for _ in range(steps):
        stiffness = local.precision + prior + damping[..., None, None] * np.eye(len(prior))
        change = -np.linalg.solve(stiffness, (local.gradient + _times(prior, points - mean))[..., None])[..., 0]
        trial = points + change / np.maximum(np.abs(change).max(axis=-1, keepdims=True) / 1.5, 1)
        trial_cost, trial_local = assess(trial)
        better = (trial_cost < cost) | np.isinf(cost)
        points, cost, *parts = (
            _choose(better, *pair)
            for pair in zip((trial, trial_cost, *trial_local), (points, cost, *local), strict=True)
        )
        local, damping = Local._make(parts), damping * np.where(better, 0.25, 6.0)
    if np.isinf(cost).all(axis=0).any():
        raise InputError(
            "The model cannot be solved anywhere near its priors. If people start at a steady state, "
            "check that the infection persists there: R0 above 1, or an input from a reservoir."
        )
    best = np.argmin(cost + np.linalg.slogdet(local.precision + prior)[1] / 2, axis=0), np.arange(cost.shape[1])
    return points[best], Local._make(part[best] for part in local)


def _choose(mask: np.ndarray, these: np.ndarray, others: Any) -> np.ndarray:
    return np.where(mask.reshape(mask.shape + (1,) * (these.ndim - mask.ndim)), these, others)


def _mixed_model(
    model: Model, regression: Regression, points: np.ndarray, local: Local, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coefficients, their precision and the random effects' covariance, by expectation-maximisation."""
    design, precision = np.moveaxis(regression.design, 2, 0)[: len(points)], local.precision
    information, eye = _times(precision, points) - local.gradient, np.eye(len(model.free))
    spreads = np.array([model.inputs[name].spread for name in model.free])
    linked = np.array([name in model.correlated for name in model.free])
    estimated = np.outer(spreads, spreads) * (eye + np.outer(linked, linked)) > 0
    for _ in range(30):
        covariance = np.where(estimated, covariance, 0)
        passed = np.linalg.inv(eye + precision @ covariance)
        stiffness = np.diag(regression.sd**-2.0) + (design.mT @ passed @ precision @ design).sum(axis=0)
        pull = regression.mean / regression.sd**2 + _times(design.mT @ passed, information).sum(axis=0)
        coefficients, left = np.linalg.solve(stiffness, pull), covariance @ passed
        effects = _times(left, information - _times(precision, design @ coefficients))
        covariance = (effects.T @ effects + left.sum(axis=0) + 3 * np.diag(spreads / 2) ** 2) / (len(points) + 3)
    return coefficients, stiffness, np.where(estimated, covariance, 0)


def _own_data(points: np.ndarray, local: Local) -> tuple[np.ndarray, np.ndarray]:
    """The guide's anchors and precisions."""
    anchor = (
        points - np.linalg.solve(local.precision + 1e-2 * np.eye(points.shape[1]), local.gradient[..., None])[..., 0]
    )
    return anchor.T, np.moveaxis(local.precision, 0, 2)


def _linearised(model: Model, visits: Visits, mesh: Mesh, noise: np.ndarray, points: np.ndarray) -> Local:
    pieces = current_hardware().map(
        lambda part: linearise(model, visits, mesh, noise, part), np.split(points, len(points) // _AT_ONCE)
    )
    return Local._make(np.concatenate(part) for part in zip(*pieces, strict=True))


def guide_from_draws(
    model: Model, visits: Visits, mesh: Mesh, guide: Guide, people: np.ndarray, coefficients: np.ndarray
) -> Guide:
    """The guide again, from a pilot's draws.

    A precision that is averaged over the draws holds a person still in every direction that is stiff
    anywhere on their ridge, or in any of their modes.
    """
    local = Local._make(
        np.nan_to_num(part).mean(axis=0) for part in _linearised(model, visits, mesh, guide.noise, people.mT)
    )
    anchor, precision = _own_data(people.mean(axis=0).T, local)
    covariance = 0.95 * np.cov(coefficients.T) + 0.05 * guide.coefficient_root @ guide.coefficient_root.T
    return guide._replace(
        anchor=anchor,
        precision=precision,
        coefficients=coefficients.mean(axis=0),
        coefficient_root=np.linalg.cholesky(covariance),
    )


class Start(NamedTuple):
    guide: Guide
    draws: np.ndarray  # from the normal approximation: (draws, free parameters, people)
    typical: np.ndarray
    sensitivities: np.ndarray  # of all the visits, with everyone at the typical values and then near them


def find_start(
    model: Model, visits: Visits, regression: Regression, count: int, noise_priors: np.ndarray, rng: np.random.Generator
) -> Start:
    """`count` people are real, and the others padding."""
    size, width = regression.design.shape[::2]
    design, noise = np.moveaxis(regression.design, 2, 0), noise_priors[:, 0]
    spreads = np.array([model.inputs[name].spread for name in model.free])
    mean, prior = design @ regression.mean, np.diag(regression.sd[:size] ** 2 + spreads**2)
    coefficients = regression.mean
    covariance, best, divisions = np.diag(spreads**2), mean, coarse_divisions(visits, ONSET in model.inputs)
    most = capacity_for(3 * len(visits.time) + 32)
    measured = np.array([(visits.has_load & (visits.censored == 0) & (visits.own_sd == 0)), visits.has_cd4])[
        ..., :count
    ].sum(axis=(1, 2))

    def evaluate(points: np.ndarray) -> Local:
        return _linearised(model, visits, mesh, noise, points)

    for turn, steps in enumerate(_ROUNDS):
        points = mean + (0.5 if turn == 0 else 1) * rng.multivariate_normal(np.zeros(size), prior, (STARTS, 1)).repeat(
            width, 1
        )
        points[0] = best
        if turn < 3:
            divisions = Check(model, visits, points.mT).refine(divisions, 0.03, most * (turn + 1) // 3)
            mesh = pack_mesh(visits, ONSET in model.inputs, divisions, most)
        best, local = _descend(evaluate, points, mean, prior, steps)
        real = Local._make(part[:count] for part in local)
        proposed, stiffness, covariance = _mixed_model(model, regression, best[:count], real, covariance)
        coefficients = proposed if turn < 2 else (coefficients + proposed) / 2  # whole steps swing about a bent ridge
        used = np.trace(
            np.linalg.solve(real.precision + np.linalg.inv(prior), real.sensitivity), axis1=1, axis2=2
        ).sum()
        freedom = np.maximum(measured - used * measured / max(measured.sum(), 1), 0)
        noise = np.sqrt((real.squares.sum(axis=0) + 3 * noise_priors[:, 0] ** 2) / (freedom + 3))
        if count > 1:
            mean, prior = design @ coefficients, covariance + _SHARED_SPREAD**2 * np.eye(size)

    if count == 1:  # one person's mode is the answer, and linearising from it could only do harm
        coefficients = best[0]
    root = np.linalg.cholesky(np.linalg.inv(stiffness))
    guide = Guide(
        coefficients, root, np.sqrt(np.diag(covariance)), noise, *_own_data(best, local), tuple(local.state.T)
    )
    own = np.linalg.cholesky(np.linalg.inv(local.precision + np.linalg.inv(prior)))
    draws = _times(own, rng.standard_normal((STARTS, width, size)))
    for _ in range(4):  # where a ridge bends, the normal law strays far from it
        draws *= np.where(evaluate(best + draws).cost - local.cost < 3 * size, 1, 0.6)[..., None]
    typical = best[:count].mean(axis=0)
    near = typical + np.vstack([0 * typical, 0.1 * np.sin(np.outer(range(1, STARTS), np.arange(1, size + 1)))])
    uncensored = visits._replace(censored=0 * visits.censored)
    sensitivities = _linearised(model, uncensored, mesh, noise, near[:, None].repeat(width, 1)).sensitivity[:, :count]
    return Start(guide, (best + draws).mT, typical, np.nan_to_num(sensitivities).sum(axis=1))

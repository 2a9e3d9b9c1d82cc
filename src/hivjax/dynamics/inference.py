"""Posteriors of studies: a start, then steps that are fine enough, then sampling until the draws pass the reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import jax
import numpy as np

from hivjax.dynamics.accuracy import MAX_ERROR, MOST_STEPS, Check, capacity_for, most_steps
from hivjax.dynamics.courses import Division, Visits, coarse_divisions, pack_mesh, pack_visits
from hivjax.dynamics.declaration import Model
from hivjax.dynamics.hierarchy import Cohort, Hierarchy, Regression, coefficient_draws
from hivjax.dynamics.identifiability import Identifiability, assess
from hivjax.dynamics.starts import Start, find_start, guide_from_draws
from hivjax.dynamics.study import Study
from hivjax.engine.arrays import single_precision
from hivjax.engine.devices import Hardware
from hivjax.engine.inference.posterior import PERSON, Posterior, Settings, thinned
from hivjax.engine.inference.sampler import sample

CHECKED_DRAWS = 400
_AIM = 0.4 * MAX_ERROR  # for early draws, so that later ones pass
_LANES = 16
_PILOT, _FIRST_DRAWS, _ACCEPTANCE = 100, 200, 0.975

Effects = Sequence[tuple[str, int]]  # a parameter, and the place of the covariate term that acts on it


@dataclass
class Fit:
    """One study on its way to a posterior."""

    study: Study
    visits: Visits
    regression: Regression
    start: Start
    identifiability: Identifiability
    divisions: list[Division]
    posterior: Posterior = None  # type: ignore[assignment]
    check: Check = None  # type: ignore[assignment]
    solver_error: float = np.inf
    left_to_prior: dict[str, float] = field(default_factory=dict)

    @property
    def steps(self) -> int:
        return most_steps(self.divisions)


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _regression(model: Model, study: Study, effects: Effects, width: int) -> Regression:
    size, people = len(model.free), np.arange(width) % len(study.people)
    design = np.zeros((size, size + len(effects), width))
    design[:, :size] = np.eye(size)[..., None]
    for place, (name, term) in enumerate(effects, size):
        design[model.free.index(name), place] = study.terms[term].values[people]
    parameters = [model.inputs[name] for name in model.free]
    mean = [float(parameter.scaled(parameter.median)) for parameter in parameters] + [0.0] * len(effects)
    sd = [parameter.sd for parameter in parameters] + [1.0] * len(effects)
    return Regression(design, np.array(mean), np.array(sd), np.array([study.terms[term].unit for _, term in effects]))


def prepare(
    model: Model,
    studies: Sequence[Study],
    effects: Effects,
    noise_priors: np.ndarray,
    seed: int,
    update: Callable[..., None],
) -> list[Fit]:
    """Everything that comes before sampling."""
    depth, people = _round_up(max(study.rows.slot.max() + 1 for study in studies), 8), len(studies[0].people)
    width, fits = 1 if people == 1 else _round_up(people, _LANES), []
    for place, study in enumerate(studies, 1):
        update(note="least squares" + f", {place} of {len(studies)}" * (len(studies) > 1))
        visits, regression = pack_visits(study, depth, width), _regression(model, study, effects, width)
        start = find_start(model, visits, regression, people, noise_priors, np.random.default_rng(seed))
        found = assess(model, start.typical, start.sensitivities)
        coarse = coarse_divisions(visits, study.from_infection)
        divisions = Check(model, visits, start.draws).refine(coarse, MAX_ERROR / 3, MOST_STEPS // 4)
        fits.append(Fit(study, visits, regression, start, found, divisions))
    return fits


def pack_cohort(fit: Fit, noise_priors: np.ndarray, capacity: int) -> Cohort:
    present = np.arange(len(fit.divisions)) < len(fit.study.people)
    mesh = pack_mesh(fit.visits, fit.study.from_infection, fit.divisions, capacity)
    cohort = Cohort(present, fit.visits, mesh, fit.regression, fit.start.guide, noise_priors)
    return single_precision(jax.tree.map(np.asarray, cohort))


def _review(model: Model, fit: Fit, posterior: Posterior, tolerance: float) -> bool:
    """Checks the draws against the reference. If the steps err by more than `tolerance`, refines them and says so."""
    people = np.arange(len(fit.divisions)) % len(fit.study.people)
    natural = thinned({name: posterior.draws[PERSON + name] for name in model.free}, CHECKED_DRAWS)
    draws = np.stack([model.inputs[name].scaled(natural[name].astype(float)) for name in model.free], axis=1)[
        ..., people
    ]
    fit.check = Check(model, fit.visits, draws)
    errors = fit.check.errors(fit.divisions)[0]
    fit.solver_error = float(np.nan_to_num(errors, nan=np.inf).max())
    if np.nan_to_num(errors).max() < tolerance or fit.steps >= MOST_STEPS:
        return False
    fit.divisions = fit.check.worst(errors).refine(fit.divisions, _AIM)
    return True


def _learn_from(hierarchy: Hierarchy, fit: Fit, pilot: Posterior) -> None:
    model = hierarchy.model
    _review(model, fit, pilot, _AIM)
    mesh = pack_mesh(fit.visits, fit.study.from_infection, fit.divisions, capacity_for(fit.steps))
    draws = thinned(pilot.draws, CHECKED_DRAWS)
    guide = guide_from_draws(
        model, fit.visits, mesh, fit.start.guide, fit.check.draws[::2], coefficient_draws(model, fit.regression, draws)
    )
    fit.start = fit.start._replace(
        guide=guide._replace(spreads=np.array([np.median(draws.get(f"{name}_sd", 0)) for name in model.free], float))
    )


def draw_posteriors(
    hierarchy: Hierarchy,
    fits: Sequence[Fit],
    noise_priors: np.ndarray,
    settings: Settings,
    hardware: Hardware,
    update: Callable[..., None],
) -> None:
    """Fills in each fit. Draws that the steps do not solve well enough get finer ones, and are reweighed."""
    model, capacity = hierarchy.model, 0

    def cohorts() -> list[Cohort]:
        nonlocal capacity
        if (steps := max(fit.steps for fit in fits)) > capacity:
            capacity = _round_up(2 * steps, 64)  # with room to grow, since another shape is compiled anew
        return [pack_cohort(fit, noise_priors, capacity) for fit in fits]

    def review(posteriors: dict[int, Posterior], final: bool) -> tuple[list[Cohort], list[int]]:
        update(note="checking the draws against the reference solver")
        tolerance = MAX_ERROR if final else _AIM
        changed = [place for place, one in posteriors.items() if _review(model, fits[place], one, tolerance)]
        return cohorts(), changed

    settings = replace(settings, pointwise=True, jumps=True)
    if settings.algorithm != "variational":
        pilot = replace(settings, warmup=_PILOT, draws=_PILOT // 2, max_gradients=0)
        for fit, posterior in zip(
            fits, sample(hierarchy, cohorts(), pilot, hardware, lambda note: update(note=f"pilot {note}")), strict=True
        ):
            _learn_from(hierarchy, fit, posterior)
    first = min(settings.draws, _FIRST_DRAWS) if settings.draws < settings.max_draws else settings.draws
    settings = replace(settings, draws=first, acceptance=_ACCEPTANCE)
    for fit, posterior in zip(fits, sample(hierarchy, cohorts(), settings, hardware, update, review), strict=True):
        typical = coefficient_draws(model, fit.regression, thinned(posterior.draws, 2000))[:, : len(model.free)]
        fit.posterior, fit.left_to_prior = posterior, fit.identifiability.left_to_prior(model, typical)

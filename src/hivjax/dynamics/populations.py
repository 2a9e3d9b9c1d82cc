"""Virtual patients: from a fit's joint posterior, from Luo's Table 2, or at a model's medians."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from hivjax.dynamics.declaration import ONSET, Model
from hivjax.dynamics.deterministic import Patients
from hivjax.dynamics.hierarchy import correlated_pairs
from hivjax.dynamics.library import RESERVOIR
from hivjax.dynamics.states import lanes, values_at
from hivjax.engine.devices import Hardware
from hivjax.engine.inference.posterior import PERSON, thinned
from hivjax.errors import InputError, check_choice
from hivjax.results.result import Result, load

PopulationSource: TypeAlias = str | os.PathLike[str] | Result

LUO = "luo"
KEPT_DRAWS = 400
_ENROLMENT_ROUNDS = 40
# Table 2 of Luo et al. 2012: log10 of lambda, d, beta, a, gamma, eta and lambda_y. Patient 1's d is reconstructed.
_TABLE_2 = {
    "1": (2.77, -0.648, -5.26, 0.23, 3.45, -0.14, -5.67),
    "2": (1.54, -1.33, -5.48, -0.76, 3.69, -0.10, -4.43),
    "3": (2.88, -0.34, -5.35, 0.37, 3.84, -0.05, -2.94),
    "4": (2.45, -0.61, -5.23, 0.19, 3.82, -0.17, -3.45),
    "5": (2.43, -0.64, -5.36, 0.26, 3.90, -0.17, -3.18),
    "6": (1.64, -1.28, -5.42, -0.32, 3.70, -0.15, -4.33),
    "7": (1.79, -1.33, -5.54, -0.18, 3.66, -0.17, -3.46),
    "8": (2.83, -0.44, -5.36, 0.42, 3.91, -0.22, -3.90),
    "10": (2.21, -0.96, -5.78, 0.00, 4.00, -0.11, -3.00),
    "11": (1.65, -1.35, -5.54, -0.74, 3.39, -0.13, -4.65),
}


@dataclass(frozen=True)
class Population:
    """Arrays lead with the posterior draw, and hold the model's free parameters on the sampling scale."""

    model: Model
    mean: np.ndarray | None  # of new people's normal law, if there is one
    root: np.ndarray | None  # of its covariance
    residual_sd: np.ndarray | None = None
    members: Mapping[str, np.ndarray] = field(default_factory=dict)  # the people who were studied

    @property
    def draws(self) -> int:
        return len(next(iter(self.members.values())) if self.mean is None else self.mean)

    def typical(self) -> "Population":
        """Without the uncertainty: the law at the posterior's medians."""
        if self.mean is None or self.root is None:
            return replace(self, members={who: np.median(draws, axis=0)[None] for who, draws in self.members.items()})
        return Population(self.model, np.median(self.mean, axis=0)[None], np.median(self.root, axis=0)[None])

    def new_people(self, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One person from each of the numbered draws, as (free parameters, people)."""
        if self.mean is None or self.root is None:
            return np.array(list(self.members.values()))[rng.integers(len(self.members), size=len(draws)), draws].T
        scores = rng.standard_normal((len(draws), self.root.shape[2]))
        return (self.mean[draws] + np.einsum("pkr,pr->pk", self.root[draws], scores)).T

    def values(self, scaled: np.ndarray, given: Mapping[str, float] | None = None) -> dict[str, np.ndarray]:
        """Every value of each person. A rate constant that is `given` leaves the other constants as they were."""
        model, given = self.model, given or {}
        for name, value in given.items():
            check_choice("A parameter's name", name, [*model.inputs, *model.constants])
            if name in model.parameters:
                model.changed(name, median=value, sd=0.0, spread=0.0)  # checks its range
        drawn = values_at(model, scaled) if model.free else {}
        early = {name: value for name, value in given.items() if name not in model.constants}
        values = model.values({name: drawn[name] for name in model.free} | early) | dict(given)
        return {
            name: np.broadcast_to(value, scaled.shape[1:]) for name, value in lanes(values).items() if name != ONSET
        }

    def enrol(
        self,
        draws: np.ndarray,
        start: str,
        given: Mapping[str, float],
        limit: float,
        rng: np.random.Generator,
        hardware: Hardware,
    ) -> Patients:
        """New people who could be in a study: with an infection that persists, and suppressed if they are treated."""
        scaled = self.new_people(draws, rng)
        for _ in range(_ENROLMENT_ROUNDS):
            patients = Patients(self.model, self.values(scaled, given), hardware)
            load = patients.log10(self.model.load, patients.start(start))
            if not (unfit := ~(load < (np.log10(limit) if start == "treated" else np.inf))).any():
                return patients
            scaled[:, unfit] = self.new_people(draws[unfit], rng)
        raise InputError(
            "Too few people of this population have a steady infection "
            f"{f'below {limit:g} copies/mL on' if start == 'treated' else 'off'} therapy. Check R0, the efficacy and "
            "the reservoir's input, or choose another start."
        )


def _scaled(model: Model, natural: Mapping[str, Any], prefix: str = "") -> np.ndarray:
    return np.stack(
        [model.inputs[name].scaled(np.asarray(natural[prefix + name], float)) for name in model.free], axis=-1
    )


def at_medians(model: Model) -> Population:
    scaled = [float(model.inputs[name].scaled(model.inputs[name].median)) for name in model.free]
    return Population(model, None, None, members={"1": np.array([scaled])})


def _luo() -> Population:
    """New people come from the normal law with the ten patients' mean and covariance."""
    table = dict(
        zip(
            ("lambda", "d", "beta", "a", "gamma", "eta", "lambda_y"),
            10 ** np.array(list(_TABLE_2.values())).T,
            strict=True,
        )
    )
    table["target_cells"] = table["lambda"] / table["d"]
    death, clearance = table["a"], RESERVOIR.parameters["omega"].median
    infection = table["target_cells"] * table["beta"] * table["gamma"]
    table["growth"] = (np.sqrt((death - clearance) ** 2 + 4 * infection) - death - clearance) / 2
    scaled = _scaled(RESERVOIR, table)
    members = dict(zip(_TABLE_2, scaled[:, None], strict=True))
    return Population(RESERVOIR, scaled.mean(axis=0)[None], np.linalg.cholesky(np.cov(scaled.T))[None], members=members)


def from_draws(model: Model, draws: Mapping[str, Any]) -> Population:
    """From draws of the population's quantities, by their names in a fit."""
    mean, size = _scaled(model, draws), len(model.free)
    correlation = np.tile(np.eye(size), (len(mean), 1, 1))
    for place, pair in enumerate(correlated_pairs(model)):
        first, second = map(model.free.index, pair)
        correlation[:, first, second] = correlation[:, second, first] = np.asarray(draws["correlation"])[:, place]
    sds = np.column_stack([draws.get(f"{name}_sd", np.zeros(len(mean))) for name in model.free])
    return Population(
        model, mean, sds[..., None] * np.linalg.cholesky(correlation), np.asarray(draws["residual_sd"], float)
    )


def find_population(source: PopulationSource) -> Population:
    """Luo's patients, or those of a fit. With covariates, new people are of the fit's typical kind."""
    if isinstance(source, str) and source == LUO:
        return _luo()
    fit, name = (source, "The given result") if isinstance(source, Result) else (load(source), str(source))
    if fit.run.get("command") not in ("dynamics fit", "timing fit") or fit.draws is None:
        raise InputError(f"{name} is not a dynamics or timing fit.")
    if not fit.passed:
        raise InputError(f"{name} failed its diagnostics, so it cannot be a population. Refit it first.")
    model, draws = Model.from_data(fit.run["declaration"]), thinned(fit.draws["posterior"].data_vars, KEPT_DRAWS)
    members = dict(
        zip(fit.draws["posterior"]["id"].to_numpy(), _scaled(model, draws, PERSON).swapaxes(0, 1), strict=True)
    )
    if "residual_sd" not in draws:
        return Population(model, None, None, members=members)
    law = from_draws(model, draws)
    return Population(model, law.mean, law.root, law.residual_sd, members)

"""A population of ODE patients in a trial: a pool whose loads are solved once."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from msgspec.structs import asdict

from hivjax.dynamics.deterministic import Patients
from hivjax.dynamics.populations import Population
from hivjax.engine.devices import current_hardware
from hivjax.errors import InputError, check_choice
from hivjax.trials.design import Arm, Design
from hivjax.trials.virtual import POOL, Curves

DRAWS = 64  # of the posterior, which the patients are shared among
MAX_DAYS = 1100
_MOST_TABLES = 300
_ODE_KEYS = (
    "size",
    "allocation",
    "historical",
    "rate_ratio",
    "log_reduction",
    "fold_change",
    "fold_change_term",
    "log_reduction_sd",
    "non_responders",
    "parameter_ratio",
)
_GOLDEN = 0.6180339887


class Pool:
    """People who are suppressed at the interruption. They are the same for every seed, as a population is."""

    def __init__(self, population: Population, days: int) -> None:
        if days > MAX_DAYS:
            raise InputError(f"A dynamics population can be followed for at most {MAX_DAYS} days.")
        self.population, self.days = population, days
        self._loads: Callable[..., np.ndarray] = cache(self._solve)
        self._tables: Callable[..., Curves] = cache(self._stack)
        self._solved = 0

    @cached_property
    def _patients(self) -> Patients:
        draws = np.linspace(0, self.population.draws - 1, DRAWS).astype(int).repeat(POOL // DRAWS)
        return self.population.enrol(draws, "treated", {}, 200.0, np.random.default_rng(0), current_hardware())

    @cached_property
    def typical(self) -> "Pool":
        return Pool(self.population.typical(), self.days)

    def _ratios(self, name: str, arm: Arm, folds: np.ndarray) -> tuple:
        model, blank = self.population.model, asdict(Arm())
        if other := [key for key, value in asdict(arm).items() if value != blank[key] and key not in _ODE_KEYS]:
            raise InputError(f"arms.{name}.{other[0]} does not apply to a dynamics population. Use parameter_ratio.")
        for key in arm.parameter_ratio:
            check_choice(f"A key of arms.{name}.parameter_ratio", key, model.constants)
        if (
            arm.reservoir_ratio != 1 or arm.fold_change is not None or arm.log_reduction_sd
        ) and not model.reservoir_inputs:
            raise InputError(f"The {model.name} model has no reservoir for arms.{name} to reduce. Use parameter_ratio.")
        ratios = arm.reservoir_ratio * np.quantile(folds, (np.arange(DRAWS) * 27 % DRAWS + 0.5) / DRAWS)
        return tuple(ratios), arm.log_reduction_sd, arm.non_responders, tuple(arm.parameter_ratio.items())

    def _solve(self, reservoir: tuple, reduction_sd: float, non_responders: float, ratios: tuple) -> np.ndarray:
        """A smaller reservoir lowers the steady state that people start from; other effects begin on day 0."""
        if (solved := self._solved + 1) > _MOST_TABLES:
            raise InputError(f"A sweep over a dynamics population can have at most {_MOST_TABLES} different effects.")
        self._solved, model, values = solved, self.population.model, dict(self._patients.values)
        responds = np.arange(POOL) * _GOLDEN % 1 >= non_responders
        cut = np.repeat(reservoir, POOL // DRAWS) * 10 ** (
            reduction_sd * np.random.default_rng(1).standard_normal(POOL)
        )
        values |= {name: values[name] * np.where(responds, cut, 1) for name in model.reservoir_inputs}
        start = Patients(model, values, self._patients.hardware).start("treated")
        values |= {name: values[name] * np.where(responds, ratio, 1) for name, ratio in ratios}
        loads = Patients(model, values, self._patients.hardware).curves(start, np.arange(1.0, self.days + 1))
        if not np.isfinite(loads).all():
            raise InputError(
                "The model could not be solved for some patients under an arm's effect. Make it less extreme."
            )
        return np.maximum(loads.T, -30).astype(np.float32)

    def _stack(self, effects: tuple, limit: float, uncertain: bool) -> Curves:
        load = np.stack([self._loads(*effect) for effect in effects])
        low, high = np.minimum(load[..., :-1], load[..., 1:]), np.maximum(load[..., :-1], load[..., 1:])
        above = np.clip((high - np.log10(limit)) / np.maximum(high - low, 1e-6), 0, 1)
        viraemic = np.pad(above.cumsum(axis=2, dtype=np.float32), ((0, 0), (0, 0), (1, 0)))
        return Curves(load, viraemic, np.int32(POOL // DRAWS if uncertain else POOL))

    def curves(self, design: Design, fold_changes: np.ndarray) -> Curves:
        effects = tuple(map(self._ratios, [*design.arm_names, ""], design.real_arms_and_null, fold_changes))
        return self._tables(effects, design.protocol.limit, self.population.draws > 1 or fold_changes.shape[1] > 1)

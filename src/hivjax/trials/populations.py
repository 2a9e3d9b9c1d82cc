"""Who enters a trial: stated values, a preset, the joint posterior of a rebound fit, or ODE patients."""

import math
import tomllib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import asdict
from scipy.special import ndtr

from hivjax.engine.inference.posterior import thinned
from hivjax.engine.likelihood import LOG_10
from hivjax.errors import InputError, check_choice
from hivjax.rebound.priors import MAX_GROWTH
from hivjax.results.result import Result, load
from hivjax.trials.design import Arm, Design, Population

if TYPE_CHECKING:
    from hivjax.trials.pool import Pool

# One row per posterior draw, or a single row; a column for each of FIELDS.
Draws = np.ndarray

DEFAULTS = {
    "rate": math.nan,
    "growth": math.nan,
    "v0": math.nan,
    "rate_sd": 0.0,
    "growth_sd": 0.0,
    "growth_mass": 1.0,  # the share of growth's log-normal law that a fit's upper bound leaves
    "cell_death": 0.0,
    "washout_days": 0.0,
    "never_fraction": 0.0,
    "peak_log10": 5.0,
    "peak_sd": 0.0,
    "set_point_log10": 4.3,
    "set_point_sd": 0.0,
    "fall": 0.15,
    "controllers": 0.0,
    "controller_peak_log10": 2.9,
    "controller_peak_sd": 0.0,
    "controller_set_point_log10": 1.3,
    "controller_set_point_sd": 0.0,
}
FIELDS = tuple(DEFAULTS)
PRESET_PAIRS = {name: [f"{name}-slow", f"{name}-fast"] for name in ("human-early", "human-late")}
_POSTERIOR_DRAWS = 2000
_USUAL_FALL = 0.7  # log10, from peak to set point


@cache
def presets() -> dict[str, dict[str, float]]:
    return tomllib.loads(files(__package__).joinpath("presets.toml").read_text(encoding="utf-8"))


def _usable_fit(fit: Result, name: str) -> Any:
    if fit.run.get("model") not in ("exact", "diffusion", "spaced") or fit.draws is None or "fits" in fit.tables:
        raise InputError(
            f"population.posterior must be one rebound fit of the exact, diffusion or spaced model; {name} is not. "
            "Give a dynamics fit as population.dynamics."
        )
    if not fit.passed:
        raise InputError(f"The fit {name} failed its diagnostics, so it cannot size a trial. Refit it first.")
    return fit.draws["posterior"].to_dataset()


def _term_values(terms: dict[str, dict], covariates: dict[str, float | str]) -> dict[str, float]:
    """How far each term is from the fit's typical person."""
    values = dict.fromkeys(terms, 0.0)
    for covariate, value in covariates.items():
        own = {name: term for name, term in terms.items() if term["covariate"].casefold() == covariate.casefold()}
        if not own:
            known = ", ".join(dict.fromkeys(term["covariate"] for term in terms.values())) or "none"
            raise InputError(f"population.covariates has {covariate}, but the fit's covariates are: {known}.")
        name, term = next(iter(own.items()))
        if term["reference"]:
            levels = {term["reference"]: ""} | {name.removeprefix(f"{term['covariate']}="): name for name in own}
            level = value if isinstance(value, str) else f"{value:g}"
            check_choice(f"population.covariates.{covariate}", level, levels)
            values[levels[level]] = 1.0
        elif isinstance(value, str) or not math.isfinite(value):
            raise InputError(f"population.covariates.{covariate} must be a number, not {value!r}.")
        else:
            values[name] = value - term["centre"]
    return values


def _from_fit(fit: Result, name: str, covariates: dict[str, float | str]) -> dict[str, Any]:
    flat = _usable_fit(fit, name).stack(sample=("chain", "draw"))
    flat = flat.isel(sample=np.linspace(0, flat.sizes["sample"] - 1, _POSTERIOR_DRAWS).round().astype(int))
    same = ("rate", "growth", "v0", "rate_sd", "growth_sd", "never_fraction")
    values = {key: flat[key].to_numpy().astype(float) for key in same if key in flat}
    values["growth_mass"] = ndtr(np.log(MAX_GROWTH / values["growth"]) / np.maximum(values["growth_sd"], 1e-9))
    for term, distance in _term_values(fit.run["terms"], covariates).items():
        for key in ("rate", "growth"):
            if term in flat.indexes.get(f"{key}_effect_term", ()):
                effect = flat[f"{key}_effect"].sel({f"{key}_effect_term": term}).to_numpy()
                values[key] = values[key] * (1 + effect / 100) ** distance
    peak = {"peak_log10": np.log10(flat["capacity"].to_numpy()), "peak_sd": flat["capacity_sd"].to_numpy() / LOG_10}
    return values | peak | {"washout_days": fit.run["washout"]}


def _settle_course(values: dict[str, Any], given: set[str]) -> None:
    """A peak or set point that was left out follows the other one."""
    for peak, set_point in (("peak_log10", "set_point_log10"), ("controller_peak_log10", "controller_set_point_log10")):
        if set_point not in given:
            values[set_point] = np.minimum(values[set_point], values[peak] - _USUAL_FALL)
        elif peak not in given:
            values[peak] = max(values[peak], values[set_point] + _USUAL_FALL)
        elif np.median(values[peak]) < values[set_point]:
            raise InputError(f"population.{set_point} is above the {peak} of {np.median(values[peak]):.3g}. Give both.")


class Populations:
    """Resolves populations, reading each fit once. Relative paths start at the design file's folder."""

    def __init__(self, folder: Path, days: int) -> None:
        self.folder, self.days = folder, days
        self._pools: dict[Any, Pool] = {}
        self._fits: dict[Path, Result] = {}
        self._resolved: dict[tuple, Draws] = {}

    def _fit(self, source: Any) -> tuple[Result, str]:
        if isinstance(source, Result):
            return source, "given"
        path = self.folder / Path(str(source)).expanduser()
        if not path.exists() and Path(str(source)).exists():
            path = Path(str(source))
        if path not in self._fits:
            self._fits[path] = load(path)
        return self._fits[path], str(source)

    def _fold_change(self, arm: Arm) -> np.ndarray:
        if arm.fold_change is None:
            return np.ones(_POSTERIOR_DRAWS)
        fit, name = self._fit(arm.fold_change)
        if fit.draws is None or "posterior" not in fit.draws.children or "fold_change" not in fit.draws["posterior"]:
            raise InputError(
                f"An arm's fold_change must be an `outgrowth compare` or `cohort` with one; {name} is not."
            )
        if not fit.passed:
            raise InputError(f"The fit {name} failed its diagnostics, so it cannot size a trial. Refit it first.")
        terms = list(fit.draws["posterior"].indexes["fold_change_term"])
        term = arm.fold_change_term or terms[0] * (len(terms) == 1)
        check_choice("fold_change_term", term, terms)
        return thinned(fit.draws["posterior"].data_vars, _POSTERIOR_DRAWS)["fold_change"][:, terms.index(term)]

    def fold_changes(self, design: Design) -> np.ndarray:
        """Draws of the factor on each real arm's reservoir, and then the null's; one column if none was fitted."""
        arms = design.real_arms_and_null
        key = tuple(
            (id(arm.fold_change) if isinstance(arm.fold_change, Result) else arm.fold_change, arm.fold_change_term)
            for arm in arms
        )
        if key not in self._resolved:
            table = np.array([self._fold_change(arm) for arm in arms], np.float32).clip(1e-20, 1e3)
            self._resolved[key] = table if any(arm.fold_change is not None for arm in arms) else table[:, :1]
        return self._resolved[key]

    def pool(self, population: Population) -> "Pool | None":
        if (source := population.dynamics) is None:
            return None
        if other := [key for key, value in asdict(population).items() if key != "dynamics" and value not in (None, {})]:
            raise InputError(f"population.dynamics is a whole population. Leave out population.{other[0]}.")
        from hivjax.dynamics.populations import LUO, find_population  # deferred: diffrax is slow to import
        from hivjax.trials.pool import Pool

        if source not in self._pools:
            self._pools[source] = Pool(find_population(source if source == LUO else self._fit(source)[0]), self.days)
        return self._pools[source]

    def _resolve(self, population: Population) -> Draws:
        if pool := self.pool(population):
            return np.zeros((min(pool.population.draws, 2), len(FIELDS)), np.float32)
        base: dict[str, Any] = {}
        if population.preset is not None and population.posterior is not None:
            raise InputError("Give population.preset or population.posterior, not both.")
        if population.covariates and population.posterior is None:
            raise InputError("population.covariates needs population.posterior.")
        if population.preset is not None:
            check_choice("population.preset", population.preset, [*presets(), *PRESET_PAIRS])
            base = presets()[population.preset]
        if population.posterior is not None:
            base = _from_fit(*self._fit(population.posterior), population.covariates)
        stated = {key: value for key, value in asdict(population).items() if key in DEFAULTS and value is not None}
        if {"growth", "growth_sd"} & set(stated):
            stated["growth_mass"] = 1.0
        values = DEFAULTS | base | stated
        _settle_course(values, {*base, *stated})
        if missing := [key for key in FIELDS if np.isnan(values[key]).any()]:
            raise InputError(f"The population needs {', '.join(missing)}, or else a preset or a posterior.")
        return np.column_stack(np.broadcast_arrays(*(np.atleast_1d(values[key]) for key in FIELDS))).astype(np.float32)

    def draws(self, population: Population) -> Draws:
        key = tuple(id(value) if isinstance(value, Result) else repr(value) for value in asdict(population).values())
        if key not in self._resolved:
            self._resolved[key] = self._resolve(population)
        return self._resolved[key]

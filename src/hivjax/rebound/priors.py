"""Priors of the rebound model. The defaults are Table 2 of van Dorp et al. 2020."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import betaincinv, ndtri

from hivjax.errors import InputError, check_choice, parse_numbers

PriorChoices = Mapping[str, str | float | Sequence[float]]

_LOG_NORMAL, _NORMAL, _HALF_NORMAL, _BETA = "MEDIAN,SD_OF_LOG", "MEAN,SD", "SCALE or SCALE,LEAST", "A,B"
MAX_GROWTH = 4.0  # per day, before covariate effects, as in the paper's fits
_DEFAULTS: dict[str, tuple[str, tuple[float, ...]]] = {
    "rate": (_LOG_NORMAL, (1.0, 1.0)),
    "growth": (_LOG_NORMAL, (1.0, 1.0)),
    "v0": (_LOG_NORMAL, (np.exp(-1), 1.0)),
    "capacity": (_LOG_NORMAL, (1e5, 2 * np.log(10))),
    "rate_sd": (_HALF_NORMAL, (1.0, 0.0)),
    "growth_sd": (_HALF_NORMAL, (1.0, 0.0)),
    "capacity_sd": (_HALF_NORMAL, (2 * np.log(10), 0.0)),
    "residual_sd": (_HALF_NORMAL, (0.5 / np.log(10), 0.0)),
    "rate_effect": (_NORMAL, (0.0, 1.0)),
    "growth_effect": (_NORMAL, (0.0, 1.0)),
    "never_fraction": (_BETA, (1.0, 3.0)),
    "detection_day": (_HALF_NORMAL, (10.0, 0.0)),
    "detection_day_sd": (_HALF_NORMAL, (5.0, 0.0)),
}


def _parse(name: str, choice: str | float | Sequence[float]) -> np.ndarray:
    check_choice("A prior's name", name, _DEFAULTS)
    form, default = _DEFAULTS[name]
    numbers = np.array(parse_numbers(choice))
    if form == _HALF_NORMAL and len(numbers) == 1:
        numbers = np.append(numbers, 0.0)
    valid = len(numbers) == 2
    if valid:
        first, second = numbers
        rules = {_LOG_NORMAL: first > 0, _NORMAL: True, _HALF_NORMAL: first >= 0, _BETA: first > 0 and second > 0}
        valid = rules[form] and second >= 0 and (name != "residual_sd" or first + second > 0)
    if not valid:
        example = ",".join(f"{number:.3g}" for number in default)
        raise InputError(f"The prior of {name} must be {form}, such as {name}={example}; {choice!r} is not.")
    return numbers


def choose_priors(choices: PriorChoices | None) -> dict[str, np.ndarray]:
    defaults = {name: np.array(numbers) for name, (_, numbers) in _DEFAULTS.items()}
    return defaults | {name: _parse(name, choice) for name, choice in (choices or {}).items()}


def prior_quantile(name: str, numbers: np.ndarray, probability: np.ndarray) -> np.ndarray:
    form, score = _DEFAULTS[name][0], ndtri(probability)
    if form == _LOG_NORMAL:
        return numbers[0] * np.exp(numbers[1] * score)
    if form == _NORMAL:
        return numbers[0] + numbers[1] * score
    if form == _HALF_NORMAL:
        return numbers[1] + numbers[0] * ndtri((1 + probability) / 2)
    return betaincinv(*numbers, probability)


def is_log_normal(name: str) -> bool:
    return _DEFAULTS[name][0] == _LOG_NORMAL


def describe_prior(name: str, numbers: np.ndarray) -> str:
    wording = {
        _LOG_NORMAL: "log-normal, median {:.3g}, sd of log {:.3g}",
        _NORMAL: "normal, mean {:.3g}, sd {:.3g}",
        _HALF_NORMAL: "half-normal, scale {:.3g}, from {:.3g} up",
        _BETA: "Beta({:.3g}, {:.3g})",
    }
    return wording[_DEFAULTS[name][0]].format(*numbers)

"""Studies as the padded arrays that the model takes."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from hivjax.rebound.model import Cohort
from hivjax.rebound.study import Choices, Study


def _guesses(day: np.ndarray, log_load: np.ndarray, detected: np.ndarray, choices: Choices) -> tuple[float, ...]:
    """A rough wait (or day of detection), log growth and log capacity, for warm-up to start from."""
    if not detected.any():
        return max(day.max(), 1.0), 0.0, 7.0
    peak = np.where(detected, log_load, -np.inf).argmax()
    below = np.flatnonzero(~detected[:peak])
    start = day[below[-1]] if len(below) else 0.0
    height = max(log_load[peak], 0.5)
    growth = np.clip(1.3 * height / max(day[peak] - start, 1.0), 0.05, 3.0)
    wait = start + 0.5 if choices.acute else start - choices.washout - 3 / growth
    return max(wait, 0.5), np.log(growth), height + 0.5


def _padded_shape(shapes: Sequence[tuple[int, int, int]]) -> tuple[int, int, int]:
    """One shape for all the studies, rounded up so that similar data reuse a compiled fit."""
    rows, people, terms = np.max(shapes, axis=0).tolist()

    def bucket(count: int, least: int) -> int:
        power = max(least, 1 << (count - 1).bit_length())
        return power * 3 // 4 if count <= power * 3 // 4 and power > 2 * least else power

    return bucket(rows, 4 if rows > 8 else 8), bucket(people, 16), terms


def _pack(study: Study, shape: tuple[int, int, int], priors: dict[str, np.ndarray]) -> Any:
    depth, width, term_count = shape
    rows, count = study.observations, len(study.people)
    log_load = np.log(rows.viral_load / study.threshold)

    def grid(column: Any) -> np.ndarray:
        values = np.zeros((depth, width))
        values[rows.slot, rows.person] = column
        return values

    day, log_loads, censored, filled = grid(rows.day), grid(log_load), grid(rows.censored), grid(1) > 0
    rebounded = np.pad(study.people.to_numpy(bool), (0, width - count))
    guesses = np.tile([1.0, 0.0, 7.0], (width, 1))
    for person in range(count):
        own = filled[:, person]
        guesses[person] = _guesses(day[own, person], log_loads[own, person], censored[own, person] != 1, study.choices)
    terms, units = {name: np.zeros((term_count, width)) for name in ("rate", "growth")}, np.ones(term_count)
    for index, term in enumerate(study.terms):
        units[index] = term.unit
        for name, table in terms.items():
            table[index, :count] = term.values * study.terms_of(name)[index]
    fields: dict[str, Any] = {
        "day": day,
        "log_load": log_loads,
        "censored": censored,
        "used": filled & (rebounded | study.choices.acute),
        "present": np.arange(width) < count,
        "rebounded": rebounded,
        "last_day": day[0],
        "last_log_limit": log_loads[0],
        "rate_terms": terms["rate"],
        "growth_terms": terms["growth"],
        "term_units": units,
        "guess_day": guesses[:, 0],
        "guess_log_growth": guesses[:, 1],
        "guess_log_capacity": guesses[:, 2],
        "threshold": np.asarray(float(study.threshold)),
        "washout": np.asarray(float(study.choices.washout)),
    }
    cohort = Cohort(**fields, priors=dict(priors))
    return jax.tree.map(lambda leaf: leaf if leaf.dtype == bool else leaf.astype(np.float32), cohort)


def pack_all(studies: Sequence[Study], priors: dict[str, np.ndarray]) -> list[Cohort]:
    shape = _padded_shape([study.shape() for study in studies])
    return [_pack(study, shape, priors) for study in studies]

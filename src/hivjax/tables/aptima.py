"""Loads predicted from the signal of the qualitative APTIMA test."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from hivjax.errors import InputError, parse_numbers

AptimaChoice: TypeAlias = str | Sequence[float]

SIGNALS = (9.0, 34.0)  # outside these, a signal says nothing of the load
_FEWEST_PAIRS = 6


class Regression(NamedTuple):
    """log10 load = intercept + slope · signal, give or take `sd`."""

    intercept: float
    slope: float
    sd: float

    def log10_loads(self, signal: pd.Series) -> pd.Series:
        return (self.intercept + self.slope * signal).where(signal.between(*SIGNALS))


PUBLISHED = Regression(0.232, 0.189, 0.8)  # Reeves et al. 2020


def _refit(visits: pd.DataFrame) -> Regression:
    """On each person's first measured load, since later signals hardly follow the load."""
    first = visits[visits.viral_load.notna() & (visits.censored == 0)].groupby("id").head(1)
    pairs = first[first.signal.between(*SIGNALS)]
    if len(pairs) < _FEWEST_PAIRS or pairs.signal.nunique() < 2:
        raise InputError(
            f"Refitting needs {_FEWEST_PAIRS} people whose first measured load has an APTIMA signal of "
            f"{SIGNALS[0]:g} to {SIGNALS[1]:g}; the table has {len(pairs)}."
        )
    (slope, intercept), count = np.polyfit(pairs.signal, np.log10(pairs.viral_load), 1), len(pairs)
    residuals = np.log10(pairs.viral_load) - intercept - slope * pairs.signal
    variance = (residuals**2).sum() / (count - 2) * (1 + 2 / count)  # of a prediction, with the line's own error
    return Regression(float(intercept), float(slope), max(float(np.sqrt(variance)), 0.1))


def choose_regression(choice: AptimaChoice, visits: pd.DataFrame) -> Regression:
    if isinstance(choice, str) and choice in ("published", "refit"):
        return PUBLISHED if choice == "published" else _refit(visits)
    numbers = parse_numbers(choice)
    if len(numbers) != 3 or numbers[2] <= 0:
        raise InputError(f"aptima must be published, refit, or INTERCEPT,SLOPE,SD with an SD above 0; not {choice!r}.")
    return Regression(*numbers)

"""95 % intervals of estimates from simulated or counted data."""

import numpy as np

Z95 = 1.959964

Estimate = tuple[float, float, float]


def proportion(successes: int, count: int) -> Estimate:
    """With Wilson's interval."""
    share, pull = successes / count, Z95**2 / count
    margin = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    lower, upper = ((share + pull / 2 + side * margin) / (1 + pull) for side in (-1, 1))
    return share, lower if successes else 0.0, upper if successes < count else 1.0


def mean_of(values: np.ndarray) -> Estimate:
    mean = float(values.mean(dtype=float)) if len(values) else np.nan
    margin = Z95 * values.std(ddof=1, dtype=float) / np.sqrt(len(values)) if len(values) > 1 else np.nan
    return mean, mean - margin, mean + margin


def central(draws: np.ndarray, axis: int = 0) -> np.ndarray:
    """The median and the central 95 % of draws, on the first axis. There is no interpolation, so inf is fine."""
    return np.quantile(draws, [0.5, 0.025, 0.975], axis=axis, method="inverted_cdf")

"""Slow, obvious implementations that share no code with hivjax, and small helpers."""

import numpy as np
from scipy.optimize import brentq
from scipy.stats import kstwo

FALSE_ALARM = 1e-5  # of each statistical check, so that no seed needs choosing


def event_days(rng, rate, growth, level, count):
    """Rebound days, by stepping every path from one reactivation to the next."""
    rate, growth = np.broadcast_to(rate, count), np.broadcast_to(growth, count)
    day, load, live = rng.exponential(1 / rate), np.ones(count), np.arange(count if level > 1 else 0)
    while len(live):
        gap, needed = rng.exponential(1 / rate[live]), np.log(level / load[live]) / growth[live]
        step = np.minimum(gap, needed)
        day[live] += step
        load[live] = load[live] * np.exp(growth[live] * step) + 1
        live = live[(gap < needed) & (load[live] < level)]
    return day


def crossing_day(born, growth, level):
    """When a sum of exponentials with these birthdays reaches the level."""
    return brentq(lambda day: np.exp(growth * (day - born))[born <= day].sum() - level, 0, born.max(), xtol=1e-9)


def distance(sample, cdf, points=200):
    """The Kolmogorov distance, looked for at `points` quantiles."""
    ordered = np.sort(sample)
    places = np.linspace(0, len(ordered) - 1, points).astype(int)
    return np.abs(np.asarray(cdf(ordered[places])) - (places + 0.5) / len(ordered)).max()


def noise(count):
    """The distance that chance alone exceeds with probability FALSE_ALARM."""
    return kstwo.isf(FALSE_ALARM, count)


def row(result, quantity, who=""):
    (found,) = result.summary[(result.summary.quantity == quantity) & (result.summary.id == who)].itertuples()
    return found


def changed(design, **tables):
    """A design with some keys replaced; an arm's name stands for its table."""
    arms = {name: arm | tables.pop(name, {}) for name, arm in design["arms"].items()}
    merged = {name: design.get(name, {}) | keys if isinstance(keys, dict) else keys for name, keys in tables.items()}
    return design | {"arms": arms} | merged

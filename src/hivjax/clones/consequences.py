"""What follows from a fit: each clone's own rate, and the reservoir's half-life and extinction."""

import jax
import numpy as np
import pandas as pd
from jax import Array
from scipy.special import softmax

from hivjax.clones.model import Counts, rate_weights, unpack
from hivjax.clones.series import Series
from hivjax.clones.survival import birth_death_survival, normal_mixture
from hivjax.engine.arrays import bisect
from hivjax.engine.compiling import kernel
from hivjax.engine.inference.posterior import Posterior, thinned

_DRAWS, _FATE_DRAWS = 100, 1000
_LONGEST = 1e6  # years


@kernel()
def _weights(data: Counts, vector: Array) -> list[tuple[Array, Array]]:
    return [rate_weights(data, unpack(data, vector), group) for group in range(len(data.trees))]


def clone_rates(series: Series, data: Counts, places: np.ndarray, posterior: Posterior) -> pd.DataFrame:
    """Net rates less the common one; and with it, where reservoir sizes fix that."""
    draws = thinned(posterior.draws, _DRAWS)
    drawn = jax.device_get([_weights(data, vector) for vector in draws["parameters"]])
    offsets = {"relative_rate": np.zeros(_DRAWS)} | (
        {"net_rate": draws["net_rate"]} if np.isfinite(series.sizes).sum() > 1 else {}
    )
    table = pd.DataFrame(
        {
            "id": series.id,
            "clone": series.counts.index,
            "counts": [" ".join(map(str, row)) for row in series.counts.to_numpy()],
        }
    )
    for name, offset in offsets.items():
        numbers = np.zeros((len(table), 3))
        for group, parts in enumerate(zip(*drawn, strict=True)):
            weights = np.vstack([softmax(logs, axis=0) for logs, _ in parts])
            rates = np.array([own for _, own in parts]) + offset[:, None]
            order, own = np.argsort(rates.ravel()), series.group == group
            below = np.cumsum(weights[order], axis=0) / _DRAWS
            numbers[own] = rates.ravel()[order][
                np.column_stack([(below < share).sum(axis=0) for share in (0.5, 0.025, 0.975)])
            ][places[own]]
        table[[name, f"{name}_lower", f"{name}_upper"]] = numbers
    return table.sort_values("relative_rate", ascending=False, kind="stable")


def fate(data: Counts, posterior: Posterior) -> dict[str, np.ndarray]:
    """Draws of the half-life over the visits, and of the years from the last visit to extinction if the rates hold."""
    draws, years = thinned(posterior.draws, _FATE_DRAWS), data.years
    slope = np.polyfit(years, np.log(draws["reservoir_size"].T.astype(float)), 1)[0]
    cells, chance = draws["reservoir_size"][:, -1].astype(float), np.random.default_rng(0).random(_FATE_DRAWS)

    def extinction_years(birth: np.ndarray, death: np.ndarray, shares: np.ndarray) -> np.ndarray:
        def extinct(log_years: np.ndarray) -> np.ndarray:
            return -cells * (birth_death_survival(birth, death)(np.exp(log_years)[:, None]) @ shares) >= np.log(chance)

        top = np.full(_FATE_DRAWS, np.log(_LONGEST))
        return np.where(extinct(top), np.exp(bisect(extinct, top - 25, top, 30)), np.inf)

    birth, death, spread, birth_sd = (
        draws[name].astype(float)[:, None] for name in ("birth_rate", "death_rate", "net_rate_sd", "birth_sd")
    )
    scores, shares = normal_mixture(10.0, 1.0, 181)
    effect = spread * (scores - 10) + spread**2 * years[-1]  # faster clones are commoner by now
    in_births = (birth_sd / np.maximum(spread, 1e-12)) ** 2
    births = np.maximum(birth + in_births * effect, np.maximum(birth - death + effect, 0))
    common = np.maximum(birth, slope[:, None])
    with np.errstate(divide="ignore"):
        return {
            "half_life_years": np.where(slope < 0, -np.log(2) / slope, np.inf),
            "extinction_years": extinction_years(births, births - (birth - death + effect), shares),
            "extinction_years_if_equal": extinction_years(common, common - slope[:, None], np.ones(1)),
        }

"""The report of `rebound simulate`."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hivjax.results.plots import BLUE, GREY, log_axis, panels
from hivjax.results.report import Report, Section
from hivjax.results.text import format_cell


def simulation_report(summary: pd.DataFrame, days: np.ndarray, given: Any, shown: xr.Dataset | None) -> Report:
    value = {
        name.removesuffix("_rebound_day"): number
        for name, number in zip(summary.quantity, summary.estimate, strict=True)
    }
    answer = (
        f"Over {summary.paths[0]:,} simulated people, rebound comes after a median of {value['median']:.4g} days "
        f"(mean {value['mean']:.4g}, sd {value['sd']:.3g}); 95 % rebound between days {value['q025']:.4g} "
        f"and {value['q975']:.4g}."
    )
    figure, axes = panels(2 if shown is None else 3)
    shares = np.linspace(0.001, 0.995, 400)
    quantiles = np.quantile(days, shares)
    axes[0].hist(days, 80, range=(quantiles[0], quantiles[-1]), density=True)
    axes[0].set(xlabel="day of rebound", ylabel="density")
    axes[1].plot([0, *quantiles], [1, *1 - shares])
    axes[1].set(xlabel="days off therapy", ylabel="fraction still suppressed")
    if shown is not None:
        loads, limit = shown.viral_load.to_numpy().T, float(np.median(given.limit))
        axes[2].plot(shown.day, np.where((loads > 0) & (loads < 1e6 * limit), loads, np.nan), color=BLUE, linewidth=0.6)
        axes[2].axhline(limit, color=GREY, linestyle="--")
        axes[2].set(xlabel="days off therapy", ylabel="copies/mL", ylim=(min(np.min(given.v0), limit) / 2, 20 * limit))
        log_axis(axes[2], "y")
    stated = [
        (
            name,
            format_cell(float(value)) if value.ndim == 0 else f"one per path, {value.min():.3g} to {value.max():.3g}",
        )
        for name, value in given._asdict().items()
        if value is not None
    ]
    how = "drawn from the exact law" if summary.method[0] == "law" else "found by following every reactivation"
    method = (
        "Reactivations arrive at random at the given rate. Each adds v0 copies/mL and then grows exponentially; "
        f"rebound is when their sum reaches the limit. Rebound days were {how}. Intervals are 95 % Monte Carlo "
        f"intervals. No path is excluded; the plots and draws.nc hold the first {len(days):,}."
    )
    sections = [
        Section("Time to rebound", figures=[figure], tables=[summary.drop(columns="id")]),
        Section("Method", [method], tables=[pd.DataFrame(stated, columns=["parameter", "value"])]),
    ]
    return Report("Simulated rebound", [answer], sections)

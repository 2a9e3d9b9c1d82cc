"""The diagnostics section that the report of every fit shares."""

from typing import Any

import pandas as pd
import xarray as xr

from hivjax.results.plots import panels
from hivjax.results.report import Section

RULES = (
    "A fit has converged when every reported quantity has R-hat at most 1.01 and a bulk effective sample size "
    "(ESS) of at least 400, and under 0.1 % of draws diverged."
)
APPROXIMATE_RULES = (
    "This is a quick approximation: a variational fit corrected by importance sampling. It is usable when the "
    "weights' Pareto k is at most 0.7. Confirm anything that matters with --method nuts."
)


def diagnostics_section(check: dict[str, Any], posterior: xr.Dataset, summary: pd.DataFrame) -> Section:
    table = pd.DataFrame([check]).dropna(axis=1)
    if "pareto_k" in table:
        return Section("Diagnostics", [APPROXIMATE_RULES], tables=[table[["status", "pareto_k", "ess"]]])
    scalars = summary[(summary.id == "") & summary.quantity.isin(list(posterior))]
    slowest = scalars.nsmallest(3, "ess").quantity
    figure, axes = panels(len(slowest), height=2)
    for panel, name in zip(axes, slowest, strict=True):
        panel.plot(posterior[name][:4].to_numpy().T, linewidth=0.3)
        panel.set(title=name, xlabel="draw")
    words = f"{RULES} The table has the worst values, and the plots the population quantities that mixed slowest."
    return Section("Diagnostics", [words], [figure], [table])

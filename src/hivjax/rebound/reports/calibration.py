"""The report of `rebound calibrate`."""

import numpy as np
import pandas as pd

from hivjax.engine.inference.calibration import RANK_DRAWS, cumulative_counts
from hivjax.results.plots import GREY, panels
from hivjax.results.report import Report, Section


def calibration_report(
    model: str, people: int, summary: pd.DataFrame, ranks: pd.DataFrame, band: tuple, covering: tuple[int, int]
) -> Report:
    count = ranks.cohort.nunique()
    if not count:
        return Report("Calibration of the rebound fit", ["No fit passed its diagnostics."])
    answer = (
        f"{(summary.status == 'calibrated').sum()} of {len(summary)} quantities are calibrated over {count} cohorts of "
        f"{people}. 95 % intervals held the truth {100 * summary.estimate.min():.1f} to "
        f"{100 * summary.estimate.max():.1f} % "
        f"of the time; chance allows {100 * covering[0] / count:.1f} to {100 * covering[1] / count:.1f} %."
    )
    shares = np.arange(1, RANK_DRAWS + 1) / (RANK_DRAWS + 1)
    figure, axes = panels(len(summary), columns=4, height=2, sharey=True)
    for panel, (name, own) in zip(axes, ranks.groupby("quantity", sort=False), strict=True):
        panel.fill_between(
            shares, band[0] / count - shares, band[1] / count - shares, color=GREY, alpha=0.3, linewidth=0
        )
        panel.plot(shares, cumulative_counts(own["rank"].to_numpy()) / count - shares)
        panel.set_title(str(name))
    figure.supxlabel("rank of the true value, as a fraction", fontsize=9)
    figure.supylabel("cumulative share, minus uniform", fontsize=9)
    method = (
        f"Each cohort's population values were drawn from the priors, its rebound days found by following every "
        f"reactivation, and its loads fitted with the {model} model. If the fit is right, the true value's rank among "
        f"{RANK_DRAWS} posterior draws is uniform. The band and the range for coverage each hold for all quantities "
        "at once 95 % of the time, so about one run in ten of a right method flags something."
    )
    sections = [Section("Ranks and coverage", [], [figure], [summary.drop(columns="id")]), Section("Method", [method])]
    return Report("Calibration of the rebound fit", [answer], sections)

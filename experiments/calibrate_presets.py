"""Fits the human presets to published rebound times, and prints them as TOML.

    python experiments/calibrate_presets.py

Gunst et al. 2025 (Nat Commun, doi:10.1038/s41467-025-56116-1) pool early- and late-treated people and report visit
days. So an even mix is seen through weekly visits that slip by up to 3 days. The rate is held at each published
value; v0, growth and the peak are fitted to the quartiles, and the controller fractions to day 84.
"""

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

import hivjax

QUARTILES = {50: (13, 16, 25), 400: (15, 21, 28), 10_000: (20, 32, 35)}
SUPPRESSED = {"early": 0.06, "late": 0.01}
RATES = {"slow": 1 / 6, "fast": 4.0}
EARLY_TO_LATE = 0.7  # assumed ratio of the rates: the source gives only pooled times
PROTOCOL = {"visit_every_days": 7, "follow_up_days": 84, "visit_slip_days": 3}
ASSUMED = {
    "rate_sd": 0.5,
    "cell_death": 1.0,
    "peak_sd": 0.8,
    "set_point_sd": 0.7,
    "fall": 0.15,
    "controller_peak_log10": 2.9,
    "controller_peak_sd": 1.2,
    "controller_set_point_log10": 1.7,
    "controller_set_point_sd": 0.7,
}


def population(speed, group, values):
    log_v0, log_growth, growth_sd, peak, early, late = values
    shift = 0.5 if group == "early" else -0.5
    fitted = {"v0": np.exp(log_v0), "growth": np.exp(log_growth), "growth_sd": growth_sd}
    course = {"peak_log10": peak - 0.4 * shift, "set_point_log10": peak - 0.6 - 0.4 * shift}
    rate = RATES[speed] * EARLY_TO_LATE**shift
    return {"rate": rate, **fitted, **course, "controllers": early if group == "early" else late, **ASSUMED}


def observed(populations, people=20_000):
    """The pooled quartiles of the day of reaching each load, and each group's share under 50 on day 84."""
    curves, suppressed = {load: [] for load in QUARTILES}, {}
    for group, stated in populations.items():
        design = {"population": stated, "arms": {"all": {"size": people}}, "protocol": PROTOCOL}
        design["analysis"] = {"test": "suppressed", "historical_fraction": 0.5}
        loads = hivjax.trials.export(design).tables["loads"]
        suppressed[group] = loads.censored.to_numpy().reshape(people, -1)[:, -1].mean()
        days, copies = (loads[name].to_numpy().reshape(people, -1) for name in ("day", "viral_load"))
        for load in QUARTILES:
            curves[load].append(np.where(copies > load, days, 999).min(axis=1))
    blur = np.random.default_rng(0).uniform(-0.5, 0.5, 2 * people)  # whole days would give the fit no slope
    return {load: np.quantile(np.concatenate(curves[load]) + blur, [0.25, 0.5, 0.75]) for load in QUARTILES}, suppressed


def misfit(values, speed):
    quartiles, suppressed = observed({group: population(speed, group, values) for group in SUPPRESSED})
    days = [np.log(quartiles[load] / QUARTILES[load]) * [2, 20, 1] for load in QUARTILES]
    return np.concatenate([*days, [50 * (suppressed[group] - SUPPRESSED[group]) for group in SUPPRESSED]])


if __name__ == "__main__":
    bounds = ([-6, -2, 0.05, 4.3, 0, 0], [np.log(4), 0, 0.8, 5.5, 0.5, 0.5])
    for speed, log_v0 in (("slow", 1.0), ("fast", -2.5)):
        start = [log_v0, -1, 0.3, 4.8, 0.12, 0.02]
        values = least_squares(misfit, start, bounds=bounds, diff_step=0.03, args=(speed,), max_nfev=12).x
        fitted = {
            group: {k: float(f"{v:.3g}") for k, v in population(speed, group, values).items()} for group in SUPPRESSED
        }
        quartiles, suppressed = observed(fitted)
        print(f"# {pd.DataFrame(quartiles).round(1).to_dict('list')}, { {k: float(v) for k, v in suppressed.items()} }")
        for group, stated in fitted.items():
            print(f"[human-{group}-{speed}]", *(f"{key} = {value}" for key, value in stated.items()), "", sep="\n")

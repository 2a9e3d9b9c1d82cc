"""Trials of 240 people with a log-rank test beside Numba, and a sweep of 1000 designs.

python benchmarks/trials.py
"""

from pathlib import Path

import baselines
import numpy as np
from common import heading, on_gpu, report, timed, use_one_core, whole_command

import hivjax

ARMS = {"control": {"size": 120}, "treated": {"size": 120, "rate_ratio": 0.7}}
WEEKLY = {"visit_every_days": 7, "follow_up_days": 84}
MESSY = WEEKLY | {"visit_slip_days": 3, "missed_visits": 0.1, "assay_sd": 0.2, "dropout_per_week": 0.01}


def design(rate, trials):
    return {"trials": trials, "population": {"rate": rate, "growth": 0.5, "v0": 0.1}, "arms": ARMS, "protocol": WEEKLY}


def on_one_core(rate, trials=100_000):
    first, seconds, result = timed(lambda: hivjax.trials.run(design(rate, trials), device="cpu"))
    report(
        f"rate {rate:g}: hivjax, with null and burden (first call {first:.1f} s)", trials / seconds, "trials/s per core"
    )
    for with_null, label in ((True, "power and null"), (False, "power alone")):
        arguments = (np.random.default_rng(0), trials // 2, 120, rate, 0.7, 0.5, 500.0, with_null)
        _, baseline, (power, _) = timed(lambda arguments=arguments: baselines.logrank_trials(*arguments), 2)
        if abs(power - result.summary.estimate[0]) > 0.01:
            raise SystemExit(f"wrong answer: power {result.summary.estimate[0]} against {power}")
        report(f"  Numba, {label}", trials / 2 / baseline, "trials/s per core")
        report("    hivjax against it", 2 * baseline / seconds, "x", at_least=2 if with_null else None)


if __name__ == "__main__":
    cores = use_one_core()
    heading("Trials")
    for rate in (0.1667, 1.0):
        on_one_core(rate)
    messy = design(1, 20_000) | {"population": {"preset": "human-early-slow"}}
    messy["protocol"] = MESSY | {"restart_load": 1000, "restart_visits": 2}
    report(
        "a preset under every protocol feature",
        20_000 / timed(lambda: hivjax.trials.run(messy, device="cpu"))[1],
        "trials/s per core",
    )
    if on_gpu():
        report("GPU", 2e7 / timed(lambda: hivjax.trials.run(design(0.1667, 20_000_000)))[1], "trials/s", at_least=2e7)
    seconds, peak = whole_command("trial", "sweep", Path(__file__).with_name("sweep.toml"), cores=cores)
    report(
        f"1000 x 10,000 x 240 sweep, {len(cores)} cores, with compiling and report",
        seconds,
        "s",
        at_most=10 if on_gpu() else 180,
    )
    report("  peak memory", peak, "GB")

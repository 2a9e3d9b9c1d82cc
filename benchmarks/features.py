"""Every feature through the command line and Python, on a small input and a large one.

python benchmarks/features.py [NAME ...]      "all" adds the long fits. The other scripts here have the baselines.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import heading, report, whole_command

import hivjax

DESIGN = """trials = {}
population = {{rate = 0.1667, growth = 0.5, v0 = 0.1}}
arms = {{control = {{size = 120}}, treated = {{size = 120, rate_ratio = 0.7}}}}
protocol = {{visit_every_days = 7, follow_up_days = 84}}
"""
SEED = 41  # of inputs that nothing was tuned on


class Feature(NamedTuple):
    size: int  # of the smaller input
    options: Callable[[int], dict]
    quantity: str  # whose median over ids should lie
    between: tuple[float, float]
    growth: int = 10  # from the smaller input to the larger


def saved(table):
    table.to_csv("table.csv", index=False)
    return "table.csv"


def design(trials):
    Path("design.toml").write_text(DESIGN.format(trials))
    return {"design": "design.toml"}


def acute(people):
    """Infected about 16 days before the first visit."""
    days, rng = np.array([-28, 0, 7, 14, 28, 56]), np.random.default_rng(SEED)
    logs = np.array([0, 4.6, 6.6, 5.6, 4.8, 4.4]) + rng.normal(0, 0.3, (people, len(days)))
    columns = {"id": np.arange(people).repeat(len(days)), "day": np.tile(days, people)}
    return {"table": saved(pd.DataFrame(columns | {"viral_load": 10 ** logs.ravel()})), "limit": 20}


def rebounds(people):
    """Each grows at 0.6 a day."""
    days, rng = np.arange(0, 45, 4), np.random.default_rng(SEED)
    rise = np.log(50) + 0.6 * (days - 10 - rng.exponential(3, (people, 1)))
    logs = -np.logaddexp(-rise, -rng.normal(11, 0.5, (people, 1))) + rng.normal(0, 0.5, rise.shape)
    columns = {"id": np.arange(people).repeat(len(days)), "day": np.tile(days, people)}
    return {"table": saved(pd.DataFrame(columns | {"viral_load": np.exp(logs.ravel())})), "limit": 50}


def wells(people):
    """IUPM is about 2, and then halves."""
    rng = np.random.default_rng(SEED)
    levels = {"id": range(people), "visit": ["before", "after"], "cells": [1e6, 2e5, 4e4]}
    table = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    iupm = rng.lognormal(np.log(2), 0.5, people)[table.id] / (1 + (table.visit == "after"))
    return {"table": saved(table.assign(wells=12, positive=rng.binomial(12, -np.expm1(-iupm * table.cells / 1e6))))}


def clones(depth):
    options = {"lineages": 20 * depth, "size": 50, "size_sd": 1.8, "birth_sd": 0.15, "depth": depth, "seed": SEED}
    return {"table": saved(hivjax.clones.simulate(**options).tables["clones"])}


def interruptions(people):
    options = {"patients": people, "protocol": "autovac", "cycles": 1, "assay_sd": 0.25, "cd4_sd": 0.08, "seed": SEED}
    return {"table": saved(hivjax.dynamics.simulate(**options).tables["loads"]), "model": "reservoir"}


def sweep(designs):
    Path("design.toml").write_text(
        DESIGN.format(2000).replace("0.1667", str(np.linspace(0.16, 0.17, designs).tolist()))
    )
    return {"design": "design.toml"}


def two_fits(people):
    names = ["exact", "diffusion"]
    for name in names:
        hivjax.rebound.fit(**rebounds(people), model=name, out=name, overwrite=True)
    return {"fits": names}


def infections(paths):
    return {"model": "standard", "stochastic": True, "paths": paths}


QUICK = {
    "check": Feature(2000, rebounds, "loads", (12, 12)),
    "rebound simulate": Feature(
        10**7, lambda n: {"rate": 1, "growth": 0.5, "v0": 0.1, "paths": n}, "median_rebound_day", (10, 12)
    ),
    "rebound fit": Feature(12, rebounds, "growth", (0.5, 0.7)),
    "trial run": Feature(50_000, design, "power", (0.79, 0.81)),
    "trial sweep": Feature(40, sweep, "power", (0.77, 0.83)),
    "trial size": Feature(2000, design, "size", (110, 130)),
    "trial export": Feature(30, lambda n: design(1000) | {"trials": n}, "p_value", (0.0005, 0.04)),
    "dynamics simulate": Feature(1000, lambda n: {"patients": n}, "r0", (1.16, 3.68)),
    "dynamics simulate, stochastic": Feature(10**5, infections, "extinction_probability", (0.47, 0.51)),
    "timing estimate": Feature(3, acute, "infection_day", (-20, -10)),
    "iupm": Feature(200, wells, "iupm", (1.2, 1.7)),
    "outgrowth compare": Feature(20, wells, "fold_change[visit=after]", (0.35, 0.7)),
    "outgrowth simulate": Feature(5000, lambda n: {"iupm": 1, "plates": n}, "coverage", (0.9, 1)),
    "outgrowth design": Feature(200, lambda n: {"iupm": 1, "cells": 3e7, "plates": n}, "coverage", (0.9, 1)),
    "clones summary": Feature(2000, clones, "depth", (2000, 20_000)),
    "clones extinction": Feature(10**6, lambda n: {"cells": n, "offspring": 0.5}, "extinction_generation", (19, 24)),
    "clones simulate": Feature(10**6, lambda n: {"lineages": n, "years": 9}, "surviving_fraction", (0.099, 0.101)),
}
LONG = {
    "compare": Feature(12, two_fits, "waic_difference", (0, 10)),
    "rebound calibrate": Feature(10, lambda n: {"cohorts": n}, "coverage[growth]", (0.7, 1), 4),
    "outgrowth cohort": Feature(20, lambda n: wells(n) | {"covariate": "visit"}, "iupm", (0.7, 3)),
    "clones fit": Feature(300, clones, "net_rate_sd", (0.05, 0.3)),
    "clones power": Feature(10, lambda n: {"rate_sd": 0.2, "depth": 1000, "studies": n}, "power", (0.8, 1)),
    "timing study": Feature(20, lambda n: {"scheme": "28:7", "people": n}, "coverage", (0.8, 1)),
    "timing fit": Feature(8, acute, "infection_day", (-20, -10), 4),
    "dynamics fit": Feature(8, interruptions, "eta", (0.6, 0.9), 4),
}


def as_words(options):
    for key, value in options.items():
        if key in ("table", "design", "fits"):
            yield from np.atleast_1d(value)
        else:
            yield f"--{key.replace('_', '-')}" + f"={value}" * (value is not True)


def measure(name, feature, cores):
    """A long feature runs twice: cold from the command line, and from Python with those kernels on disk."""
    command, quick, seconds = name.partition(",")[0], name in QUICK, []
    function = reduce(getattr, command.replace("trial", "trials").split(), hivjax)
    for size in (feature.size, feature.growth * feature.size):
        options = feature.options(size)
        cache = os.environ["HIVJAX_CACHE_DIR"] = tempfile.mkdtemp(dir=Path.cwd())
        words = [*command.split(), *as_words(options)]
        cold, peak = whole_command(*words, cores=cores, cache=cache)
        warm = f"{whole_command(*words, cores=cores, cache=cache)[0]:.1f}" if quick else ""
        for _ in range(1 + quick):
            result = function(**options)
        found = result.summary.estimate[result.summary.quantity == feature.quantity].median()
        if not (result.passed and feature.between[0] <= found <= feature.between[1]):
            raise SystemExit(f"{name} of {size}: {feature.quantity} is {found}, or a fit failed.")
        seconds.append(result.run["timings"]["seconds"])
        growth = f"  x{seconds[1] / seconds[0]:.1f}" if len(seconds) == 2 else ""
        print(f"{name:<30}{size:>12,}{cold:>8.1f}{warm:>8}{seconds[-1]:>8.2f}{peak:>8.2f}{growth}", flush=True)


def main(names):
    heading("Features")
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "hivjax", "--help"], capture_output=True, check=True)
    report("hivjax --help", time.perf_counter() - start, "s", at_most=0.5)
    print(f"{'':<30}{'size':>12}{'cold s':>8}{'warm s':>8}{'Python':>8}{'GB':>8}")
    features = QUICK | LONG
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in features if names == ["all"] else names or QUICK:
            measure(name, features[name], os.sched_getaffinity(0))


if __name__ == "__main__":
    main(sys.argv[1:])

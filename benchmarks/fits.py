"""The macaque fit beside Stan, and batches of simulated cohorts.

python benchmarks/fits.py REBOUND_DATA.csv [--cohorts N]      with CMDSTAN set to CmdStan's folder
"""

import argparse
import os
import resource
import tempfile

import numpy as np
import pandas as pd
from common import compile_stan, heading, on_gpu, report, whole_command

import hivjax
from hivjax._demo import TRUTH
from hivjax.engine.devices import computing
from hivjax.engine.inference.diagnostics import r_hat_and_ess
from hivjax.engine.inference.transport import train
from hivjax.rebound.cohorts import simulate_cohort
from hivjax.rebound.model import ReboundModel
from hivjax.rebound.packing import pack_all
from hivjax.rebound.priors import choose_priors
from hivjax.rebound.study import Choices, select_study
from hivjax.tables.loads import read_loads

SEEDS, DRAWS = range(1, 5), 2000
PAPER = {"covariate": "StartART", "until": "MaxTime", "model": "diffusion"}
POPULATION = (
    "residual_sd growth_sd capacity_sd rate_sd log_growth growth_effect log_capacity log_v0 log_rate rate_effect"
)


def stan_data(path, training):
    """With no `training`, people's coordinates are centred on guesses from their loads, as a user of Stan could do."""
    loads = read_loads(path)
    study = select_study(loads, loads.visits.index, Choices(["StartART"], ["StartART"], until="MaxTime"))
    (cohort,), count, rows = pack_all([study], choose_priors(None)), len(study.people), study.observations
    with computing("cpu"):
        learned = train(ReboundModel("diffusion"), cohort, np.zeros(2, np.uint32), np.asarray(training)).params
    learned = {name: np.asarray(value) for name, value in learned.items()}
    guesses = {
        "capacity": cohort.guess_log_capacity,
        "growth": cohort.guess_log_growth,
        "rate": -np.log(cohort.guess_day),
    }
    share = 1 + learned["wait_share"]
    each = {
        "covariate": cohort.rate_terms[0],
        "wait_anchor": cohort.guess_day + share * 3 * np.exp(-cohort.guess_log_growth),
        "wait_softness": np.exp(learned["wait_log_softness"]),
        "wait_share": share,
    }
    for name, guess in guesses.items():
        each[f"{name}_anchor"] = guess + learned[f"{name}_anchor"]
        each[f"{name}_inverse_width"] = np.exp(-learned[f"{name}_log_width"])
    data = {name: values[:count] for name, values in each.items()} | {"people": count, "limit": study.threshold}
    data["scale_softness"] = [0.2 * np.exp(learned[f"{name}_log_softness"]) for name in POPULATION.split()[:4]]
    for name, own in (("measured", rows[rows.censored == 0]), ("censored", rows[rows.censored == 1])):
        data |= {name: len(own), f"{name}_person": own.person + 1, f"{name}_day": own.day}
    return data | {"measured_log_load": np.log(rows.viral_load[rows.censored == 0] / study.threshold)}


def stan_rate(path, draws, training, acceptance):
    """ESS per CPU-second over the seeds whose runs pass, with as short a warm-up as ours is long."""
    data, passed = stan_data(path, training), []
    start = {
        "log_capacity": 13,
        "scale_free": [2.5, 0.7, 0.4, 0.3],
        "log_v0": -1,
        "log_rate": -1,
        "log_growth": -0.3,
        "rate_effect": 1,
    }
    start |= {f"{name}_free": np.zeros(data["people"]) for name in ("capacity", "growth", "rate", "delay", "wait")}
    with tempfile.TemporaryDirectory() as folder:
        model = compile_stan("rebound.stan", folder)
        for seed in SEEDS:
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            fit = model.sample(
                data,
                seed=seed,
                inits=start,
                iter_warmup=300,
                iter_sampling=draws,
                adapt_delta=acceptance,
                show_progress=False,
            )
            seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            table = np.stack([fit.stan_variable(name).reshape(4, -1) for name in POPULATION.split()], axis=-1)
            r_hat, ess = r_hat_and_ess(table)
            divergent, steps = fit.divergences.sum() / (4 * draws), fit.method_variables()["n_leapfrog__"].mean()
            print(
                f"  Stan: {seconds:.1f} CPU-s, ESS {ess.min():.0f}, R-hat {r_hat.max():.3f}, "
                f"{divergent:.2%} divergent, {steps:.0f} steps"
            )
            if r_hat.max() <= 1.01 and divergent < 0.001:
                passed.append((ess.min(), seconds))
    effect = 100 * np.expm1(
        np.median(fit.stan_variable("rate_effect")) / pd.read_csv(path).groupby("ID").StartART.first().std()
    )
    report("Stan's rate effect, which should be 37", effect, "%")
    return np.divide(*np.sum(passed, axis=0)) if passed else np.nan


def our_rate(path, clock, **options):
    """The whole Python call is counted: reading, warm-up, diagnostics and the summary."""
    ess = seconds = 0
    for seed in (0, *SEEDS):  # the first run compiles
        result = hivjax.rebound.fit(path, **PAPER, seed=seed, **options)
        if seed:
            seconds += result.run["timings"][clock]
            ess += result.passed * result.summary.ess[result.summary.id == ""].min()
    return ess / seconds


def batch(cohorts):
    rng, days = np.random.default_rng(1), [3, 7, 10, 14, 21, 28, 42, 56]
    tables = [
        simulate_cohort(TRUTH, rng.uniform(2, 12, 25), days, 50.0, rng)[0].assign(cohort=k) for k in range(cohorts)
    ]
    result = hivjax.rebound.fit(pd.concat(tables), by="cohort", covariate="covariate")
    target = 120 if on_gpu() and cohorts == 1000 else None
    report(f"{cohorts} cohorts of 25, with any compiling", result.run["timings"]["seconds"], "s", at_most=target)
    report("  converged", (result.tables["fits"].status == "converged").mean() * 100, "%")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--cohorts", type=int, default=1000 if on_gpu() else 40)
    options = parser.parse_args()
    heading("Rebound fits")
    if on_gpu():
        for method in ("hmc", "nuts"):
            report(f"macaques, {method}", our_rate(options.data, "seconds", method=method), "ESS/s", at_least=1000)
    else:
        baselines = {"Stan": (0, 0.8), "Stan with the centring that hivjax learns": (16_000, 0.9)}
        stan = {
            name: stan_rate(options.data, DRAWS, *own) for name, own in baselines.items() if "CMDSTAN" in os.environ
        }
        for name, rate in stan.items():
            report(f"macaques, {name}", rate, "ESS per CPU-second")
        for method in ("nuts", "hmc"):
            ours = our_rate(options.data, "cpu_seconds", method=method, draws=DRAWS)
            report(f"macaques, hivjax {method}", ours, "ESS per CPU-second")
            for name, rate in stan.items():
                report(f"  against {name}", ours / rate, "x", at_least=10)
    with tempfile.TemporaryDirectory() as cache:
        for state in ("first run", "second run"):
            command = ("rebound", "fit", options.data, "--covariate", "StartART")
            seconds, _ = whole_command(*command, cores=os.sched_getaffinity(0), cache=cache)
            report(f"whole command at its defaults, {state}", seconds, "s", at_most=60)
    batch(options.cohorts)


if __name__ == "__main__":
    main()

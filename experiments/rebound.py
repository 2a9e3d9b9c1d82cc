"""van Dorp et al. 2020: Figures 1 to 5, and the comparison of models."""

import numpy as np
import pandas as pd
from common import Experiment, panels
from scipy.special import softmax

import hivjax
from hivjax.rebound import laws, rebound_days, trajectories

GROWTH, V0, LIMIT, RATES = 0.5, 0.1, 50.0, (5, 1, 0.2)
run = Experiment(__doc__)


def paths_and_laws():
    figure, axes = panels(2, 3)
    for (above, below), rate in zip(axes.T, RATES, strict=True):
        days = rebound_days(rate, GROWTH, V0, paths=20_000 if run.quick else 10**6)
        grid = np.linspace(*np.quantile(days, [0.0005, 0.99]), 80)
        loads = trajectories(rate, GROWTH, V0, days=np.linspace(0, grid[-1], 100), paths=20).viral_load
        above.semilogy(loads.day, loads.T.where(loads.T > 0), linewidth=0.5)
        above.axhline(LIMIT, color="black")
        above.set(title=f"λ = {rate}", xlabel="days", ylabel="copies/mL", ylim=(0.05, 1000))
        below.hist(days, grid, weights=np.full(len(days), 1 / len(days) / np.diff(grid)[0]), color="lightgrey")
        for law in (laws.Diffusion, laws.Gamma) if run.quick else (laws.Exact, laws.Diffusion, laws.Gamma, laws.WKB):
            below.plot(grid, np.exp(law(rate, GROWTH, V0, LIMIT).log_prob(grid)), label=law.__name__)
        below.set(xlabel="day of rebound", ylabel="density")
    below.legend()
    run.save("figures-1-2", figure, "Simulated loads, and the laws of the day of rebound")


def variance_map(fit):
    """The first reactivation's variance is 1/λ²; the rest is due to the later ones."""
    count, paths = (6, 2000) if run.quick else (24, 100_000)
    rates, growths = np.geomspace(0.01, 10, count), np.linspace(0.1, 3, count)
    shares = np.empty((count, count))
    for (row, column), _ in np.ndenumerate(shares):
        days = rebound_days(rates[column], growths[row], V0, paths=paths)
        shares[row, column] = 100 * max(1 - 1 / (rates[column] ** 2 * days.var()), 0)
    figure, ((panel,),) = panels(1, 1)
    figure.colorbar(panel.pcolormesh(rates, growths, shares), label="% of the variance")
    if fit:
        people = fit.summary[fit.summary.id != ""].pivot_table("estimate", "id", "quantity")
        panel.plot(people.rate, people.growth, "r.")
    panel.set(xscale="log", xlabel="reactivations a day", ylabel="growth a day")
    run.save("figure-4c", figure, "Variance of the day of rebound that is due to later reactivations")


def rate_posterior(days, growth, v0):
    """The paper's diffusion law, with the rate alone unknown and flat in its log."""
    grid = np.geomspace(0.003, 60, 800)
    weights = softmax(np.asarray(laws.Diffusion(grid[:, None], growth, v0, LIMIT).log_prob(days)).sum(axis=1))
    return np.interp([0.5, 0.025, 0.975], weights.cumsum(), grid)


def misspecification():
    rows = []
    for rate in RATES:
        days = rebound_days(rate, GROWTH, V0, paths=200)
        rows += [("assumed v0", rate, v0, *rate_posterior(days, GROWTH, v0)) for v0 in np.geomspace(0.02, 0.5, 5)]
        for sd in (0, 0.05) if run.quick else (0, 0.025, 0.05, 0.075, 0.1):
            grid = np.arange(0, 100.0, 0.5)
            logs = np.log(
                trajectories(rate, GROWTH, V0, days=grid, paths=200, clone_sd=sd).viral_load.to_numpy().clip(1e-9)
            )
            first, then = (
                np.array([np.interp(np.log(load), own, grid) for own in logs]) for load in (LIMIT, 1000 * LIMIT)
            )
            rows.append(
                ("sd of clones' growth", rate, sd, *rate_posterior(first, np.mean(np.log(1000) / (then - first)), V0))
            )
    table = pd.DataFrame(rows, columns=["wrong", "rate", "value", "estimate", "lower", "upper"])
    figure, (axes,) = panels(1, 2, sharey=True)
    for panel, (name, part) in zip(axes, table.groupby("wrong"), strict=True):
        for rate, own in part.groupby("rate"):
            panel.errorbar(own.value, own.estimate, [own.estimate - own.lower, own.upper - own.estimate], fmt="o")
            panel.axhline(rate, color="grey", linestyle="--")
        panel.set(xlabel=name, ylabel="estimated rate", yscale="log", xscale="log" if "v0" in name else "linear")
    axes[0].set_xticks([0.02, 0.1, 0.5], ["0.02", "0.1 (true)", "0.5"])
    axes[0].minorticks_off()
    run.save("figure-5", figure, "Misspecification, on 200 simulated animals each")
    run.table("figure-5", table.set_index(["wrong", "rate", "value"]))


def macaques(path):
    """Figures 3, 4A and 4B are in the fits' own reports."""
    options = {"covariate": "StartART", "until": "MaxTime", "method": "hmc", "draws": 4000}
    fits = {
        name: run.result(name, hivjax.rebound.fit, path, model=name, **options)
        for name in ("diffusion", "spaced", "single")
    }
    effects = {
        name: fit.summary[fit.summary.quantity.str.contains("effect")].set_index("quantity")
        for name, fit in fits.items()
    }
    run.table("effects", pd.concat(effects)[["estimate", "lower", "upper"]])
    run.table(
        "waic",
        run.result("comparison", hivjax.compare, fits)
        .summary.query("quantity == 'waic_difference'")
        .set_index("id")[["estimate", "se"]],
    )
    return fits["diffusion"]


paths_and_laws()
misspecification()
path = None if run.quick else run.file("rebound/rebound-data-long.csv")
variance_map(path and macaques(path))

"""Luo et al. 2012: Tables 1 to 3 and the figures of the fits, on a cohort simulated from Table 2; and ACTG 315."""

import numpy as np
from common import Experiment, panels

import hivjax

NAMES = ["lambda", "d", "beta", "a", "gamma", "eta", "lambda_y", "r0"]
CLEARANCE = hivjax.dynamics.MODELS["reservoir"].parameters["omega"].median
run = Experiment(__doc__)

cohort = run.result(
    "cohort", hivjax.dynamics.simulate, population="luo", protocol="autovac", assay_sd=0.25, cd4_sd=0.05
)
truth, loads = cohort.tables["patients"], cohort.tables["loads"]
run.table("table-3", truth[[*NAMES, "r0_on_therapy", "rebound_day"]].agg(["mean", "min", "max"]).T)

if not run.quick:
    # The fit's report has each patient's curve (Figures 1, 2 and 6).
    fit = run.result(
        "autovac", hivjax.dynamics.fit, loads.assign(cd4=loads.cd4.where(loads.day == 0)), model="reservoir"
    )
    draws = fit.draws["posterior"].to_dataset()[[f"person_{name}" for name in NAMES]].to_dataframe()
    draws = draws.rename(columns=lambda name: name.removeprefix("person_"))
    run.table("table-1", np.log10(draws[NAMES[:-1]]).groupby("id").corr().groupby(level=1, sort=False).mean())
    figure, ((panel,),) = panels(1, 1)
    own = draws.xs("2", level="id")
    panel.loglog(own["lambda"] * own.beta * own.gamma, own.d * own.a * CLEARANCE, ".", markersize=2)
    panel.set(xlabel="λβγ", ylabel="daω")
    run.save("figure-4", figure, "The numerator and denominator of R0 in one SIMULATED patient")
    both = fit.summary.merge(truth.melt("id", NAMES, "quantity", "truth"), on=["id", "quantity"])
    both = both.assign(covered=both.truth.between(both.lower, both.upper), width=both.upper / both.lower)
    run.table("recovery", both.groupby("quantity").agg(covered=("covered", "sum"), width=("width", "median")))
    figure, axes = panels(3, 3)
    for panel, (name, own) in zip(axes.flat, both.groupby("quantity"), strict=False):
        own = np.log10(own[["truth", "estimate", "lower", "upper"]])
        panel.errorbar(own.truth, own.estimate, [own.estimate - own.lower, own.upper - own.estimate], fmt="o")
        panel.plot(*[own.truth.agg(["min", "max"])] * 2, color="grey")
        panel.set(title=f"log10 {name}", xlabel="true", ylabel="fitted")
    explained = fit.summary.query("quantity == 'r_squared' and id != ''")
    axes[2, 2].plot(explained.id, explained.estimate, "o")
    axes[2, 2].set(title="R²", xlabel="patient")
    run.save("figures-3-5", figure, "Posteriors of ten SIMULATED AutoVac patients")

    if path := run.file("therapy/actg315raw.csv"):
        actg = run.result("actg315", hivjax.dynamics.fit, path, model="reservoir", limit=100)
        run.table("actg315", actg.summary.query("id == ''").set_index("quantity").iloc[:, 1:6])

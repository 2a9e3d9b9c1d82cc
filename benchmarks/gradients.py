"""One gradient of a 46-person, one-year acute infection fit on one core: ours, diffrax's defaults, and Stan's.

python benchmarks/gradients.py      with CMDSTAN set to CmdStan's folder
"""

import os
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from common import compile_stan, heading, report, timed, use_one_core

from hivjax.dynamics.accuracy import MAX_ERROR, Check, most_steps
from hivjax.dynamics.courses import coarse_divisions, pack_mesh, pack_visits, predict
from hivjax.dynamics.declaration import ONSET
from hivjax.dynamics.options import ONSET_PRIOR
from hivjax.dynamics.states import seeded, values_at
from hivjax.dynamics.study import select_study
from hivjax.engine.arrays import single_precision
from hivjax.engine.compiling import kernel
from hivjax.engine.devices import computing
from hivjax.engine.kinetics.solving import fast_nodes
from hivjax.tables.aptima import PUBLISHED
from hivjax.tables.loads import read_loads
from hivjax.timing.trained import trained_population

PEOPLE, LANES = 46, 48
DAYS = np.array([0, 3, 7, 10, 14, 17, 21, 24, 28, 35, 42, 56, 84, 168, 252, 336], float)


def new_cohort(rng):
    population = trained_population(None)
    model = replace(population.model, parameters={**population.model.parameters, ONSET: ONSET_PRIOR})
    scaled = np.vstack([population.new_people(np.arange(LANES), rng), rng.normal(np.log(9), 0.3, LANES)])
    table = pd.DataFrame({"id": np.arange(PEOPLE).repeat(len(DAYS)), "day": np.tile(DAYS, PEOPLE), "viral_load": 1e4})
    study = select_study(read_loads(table), model, "infection", PUBLISHED, cd4=False)
    return model, pack_visits(study, len(DAYS), LANES), scaled


def our_gradient(model, visits, scaled, observed, rng):
    """The steps must serve a posterior's worth of draws, while the others choose theirs for one point."""
    draws = scaled + rng.normal(0, 0.15, (200, *scaled.shape))
    divisions = Check(model, visits, draws).refine(coarse_divisions(visits, True), MAX_ERROR / 2)
    mesh = pack_mesh(visits, True, divisions, 2 * most_steps(divisions))
    arguments = jax.device_put(single_precision((scaled, visits, mesh, observed)))

    def cost(scaled, visits, mesh, observed):
        loads = predict(model, values_at(model, scaled), visits, mesh, fast_nodes)[0]
        return jnp.sum((loads - observed) ** 2), loads

    gradient = kernel()(jax.grad(cost, has_aux=True))
    _, seconds, (_, loads) = timed(lambda: jax.block_until_ready(gradient(*arguments)), 200)
    return seconds, np.asarray(loads), most_steps(divisions)


def default_gradient(model, scaled, observed):
    """Tsit5 with adaptive steps and reverse mode, at the loosest tolerance that is accurate enough."""
    term = diffrax.ODETerm(lambda _, state, values: model.network.log_slopes(state, values))

    def solve(scaled, tolerance):
        values = values_at(model, scaled) | {"u": 0.0}
        controller, saving = diffrax.PIDController(0, tolerance), diffrax.SaveAt(ts=DAYS)
        solution = diffrax.diffeqsolve(
            term,
            diffrax.Tsit5(),
            -values[ONSET],
            DAYS[-1],
            None,
            seeded(model, values),
            values,
            saveat=saving,
            stepsize_controller=controller,
            max_steps=2**14,
        )
        return solution.ys[2] / np.log(10) + 3

    def cost(scaled, tolerance):
        loads = jax.vmap(solve, (1, None), 1)(scaled, tolerance)
        return jnp.sum((loads - observed) ** 2), loads

    gradient = jax.jit(jax.grad(cost, has_aux=True))
    for tolerance in (1e-2, 1e-3, 1e-4, 1e-5):
        _, seconds, (_, loads) = timed(
            lambda tolerance=tolerance: jax.block_until_ready(gradient(scaled, tolerance)), 2
        )
        if np.abs(loads - observed).max() < MAX_ERROR:
            return seconds
    return np.nan


def stan_gradients(model, scaled, observed):
    """For each solver: seconds at the loosest tolerance that is accurate enough, and that tolerance."""
    values = values_at(model, scaled)
    start = {"logs": np.log([values[name] for name in ("delta", "beta", "kappa", "pi", "h", ONSET)]).T}
    data = {"people": PEOPLE, "visits": len(DAYS), "days": DAYS, "observed": observed.T}
    fixed = {
        "chains": 1,
        "iter_warmup": 0,
        "adapt_engaged": False,
        "step_size": 1e-9,
        "max_treedepth": 4,
        "show_progress": False,
    }
    with tempfile.TemporaryDirectory() as folder:
        program = compile_stan("acute.stan", folder)
        for solver, name in enumerate(("bdf", "rk45", "ckrk"), 1):
            for tolerance in 10 ** -np.arange(1.5, 7, 0.5):
                given = data | {"solver": solver, "tolerance": tolerance}
                output = tempfile.mkdtemp(dir=folder)
                try:
                    run = program.sample(given, inits=start, iter_sampling=2, seed=1, output_dir=output, **fixed)
                except RuntimeError:  # at a loose tolerance the solver can fail outright
                    continue
                if np.abs(run.stan_variable("loads")[0] - observed.T).max() < MAX_ERROR:
                    seconds = re.search(r"(\S+) seconds \(Sampling", next(Path(output).glob("*.csv")).read_text())[1]
                    yield name, float(seconds) / (run.method_variables()["n_leapfrog__"].sum() + 2), tolerance
                    break


def main():
    rng = np.random.default_rng(1)
    heading("ODE gradient")
    with computing("cpu"):
        model, visits, scaled = new_cohort(rng)
        exact = Check(model, visits, scaled[None]).reference[0][0]
        ours, loads, steps = our_gradient(model, visits, scaled, exact, rng)
        report(f"hivjax, {steps} fixed steps", 1000 * ours, "ms")
        report("  its largest error", np.abs(loads - exact).max(), "log10", at_most=MAX_ERROR)
        scaled, exact = scaled[:, :PEOPLE], exact[:, :PEOPLE]
        report("diffrax's defaults", 1000 * default_gradient(model, scaled, exact), "ms")
        for name, seconds, tolerance in stan_gradients(model, scaled, exact) if "CMDSTAN" in os.environ else ():
            report(f"Stan, {name} at tolerance {tolerance:.1g}", 1000 * seconds, "ms")
            report("  hivjax against it", seconds / ours, "x", at_least=2)


if __name__ == "__main__":
    use_one_core()
    main()

from dataclasses import replace

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import changed, row
from scipy.integrate import solve_ivp

import hivjax
from hivjax import InputError
from hivjax.dynamics import MODELS, Model, Parameter, Species, simulate
from hivjax.dynamics.states import lanes, reproduction, seeded, settled
from hivjax.engine.kinetics.rosenbrock import Rosenbrock
from hivjax.engine.kinetics.solving import Steps, fast_nodes, nodes


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="module")
def autovac():
    return simulate(population="luo", protocol="autovac")


def acute_slopes(name, p):
    """The equations as the papers print them."""

    def slopes(_, state):
        s, i, v, *immune = state
        infection, death, extra = p["beta"] * s * v, p["kappa"] * i ** (1 + p.get("h", 0)), []
        if name == "effector":
            (e,) = immune
            extra = [p["alpha_E"] + p["w"] * e * i / (e + p["E50"]) - p["delta_E"] * e]
        if name == "precursor-effector":
            pre, e = immune
            response = p["w"] * pre * i / (pre + e + p["E50"])
            extra = [p["alpha_E"] + 0.1 * response - p["delta_P"] * pre, 0.9 * response - p["delta_E"] * e]
        killed = immune[-1] * i if immune else 0
        return [42.7 - p["delta"] * s - infection, infection - death - killed, p["pi"] * i - 23 * v - infection, *extra]

    return slopes


@pytest.mark.parametrize("name", ["standard", "density", "effector", "precursor-effector"])
def test_acute_models_follow_their_equations(name):
    p = MODELS[name].values({})
    immune = {"effector": [0.02], "precursor-effector": [0.05, 0]}.get(name, [])
    start = [42.7 / p["delta"], 23e-5 / p["pi"], 1e-5, *immune]
    expected = solve_ivp(acute_slopes(name, p), (0, 120), start, "LSODA", np.arange(121), rtol=1e-9, atol=1e-22).y[2]
    loads = simulate(model=name, days=120).tables["loads"]
    np.testing.assert_allclose(np.log10(loads.true_load), np.log10(1000 * expected), atol=3e-4)


def test_luos_table_3_and_rebound_days(autovac):
    patients = autovac.tables["patients"].set_index("id")
    assert (patients.r0.idxmin(), patients.r0.idxmax()) == ("3", "2")
    extremes = patients[["r0", "eta", "r0_on_therapy"]].agg(["min", "max"]).round(2).to_numpy().T
    assert extremes.tolist() == [[1.16, 3.68], [0.60, 0.89], [0.13, 0.76]]
    assert patients.rebound_day[["2", "4", "11"]].round(1).tolist() == [11.8, 6.9, 36.3]


def test_therapy_switches_and_restarts_follow_the_protocol(autovac):
    p = autovac.tables["patients"].set_index("id").loc["2"]
    own = autovac.tables["loads"].query("id == '2'")

    def slopes(_, state, therapy):
        x, y, v = state
        infection = (1 - p.eta * therapy) * p.beta * x * v
        return [p["lambda"] - p.d * x - infection, infection - p.a * y + p.lambda_y, p.gamma * y - 18.8 * v]

    def solve(state, days, therapy):
        return solve_ivp(slopes, (0, days), state, "LSODA", args=(therapy,), rtol=1e-10, atol=1e-14).y[:, -1]

    states = [solve([700, 0, 0], 5000, 1)]
    for gap, therapy in zip(np.diff(own.day), own.art, strict=False):
        states.append(solve(states[-1], gap, therapy))
    np.testing.assert_allclose(own.true_load, np.array(states)[:, 2], rtol=1e-3)
    for _, visits in autovac.tables["loads"].groupby("id"):
        days, loads, changes = visits.day.to_numpy(), visits.viral_load.to_numpy(), np.diff(visits.art, prepend=1)
        stops, restarts = np.flatnonzero(changes == -1), np.flatnonzero(changes == 1)
        assert len(stops) == 4 and (days[stops[1:]] - days[restarts[:-1]] == 90).all()
        for stop, restart in zip(stops, restarts, strict=True):
            twice = (loads[stop + 1 : restart] > 3000) & (loads[stop + 2 : restart + 1] > 3000)
            assert not twice[:-1].any() and (twice[-1] or days[restart] - days[stop] == 30)


def test_perfect_therapy_without_a_reservoir_keeps_a_finite_log_load():
    model = MODELS["reservoir"]
    values = lanes(model.values({"eta": np.ones(1), "lambda_y": 0.0, "a": 2.5}))
    steps = Steps(jnp.full(1000, 1.0), {"u": jnp.ones(1000)}, 1000)
    for adaptive in (True, False):
        log_load = nodes(model.network, settled(model, values, jnp.zeros(1)), values, steps, adaptive=adaptive)[2][:, 0]
        assert log_load[-1] < -2400 and log_load[-1] - log_load[-2] == pytest.approx(-2.5, abs=1e-6)


def test_steady_states_match_their_closed_form_across_wide_priors():
    model, rng = MODELS["reservoir"], np.random.default_rng(0)
    p = lanes(
        model.values(
            {
                name: one.natural(one.scaled(one.median) + one.sd * rng.normal(size=500))
                for name, one in model.inputs.items()
                if one.sd
            }
        )
    )
    for therapy in (0.0, 1.0):
        # With y = ωv/γ, the steady load is the positive root of a quadratic.
        beta, loss = (1 - therapy * p["eta"]) * p["beta"], p["a"] * p["omega"] / p["gamma"]
        a, b, c = loss * beta, loss * p["d"] - beta * (p["lambda"] + p["lambda_y"]), -p["lambda_y"] * p["d"]
        root = np.sqrt(b * b - 4 * a * c)
        expected = np.where(b > 0, -2 * c / (b + root), (root - b) / (2 * a))
        np.testing.assert_allclose(np.exp(settled(model, p, jnp.full(500, therapy))[2]), expected, rtol=1e-5)


def test_the_solver_has_order_four():
    term = diffrax.ODETerm(lambda _, logs, __: (1 - jnp.exp(logs[1]), jnp.exp(logs[0]) - 1))

    exact = solve_ivp(
        lambda day, logs: term.vf(day, tuple(logs), None), (0, 2), [0.7, 0.0], "DOP853", rtol=1e-13, atol=1e-13
    ).y[:, -1]

    def error(steps):
        return np.linalg.norm(np.ravel(diffrax.diffeqsolve(term, Rosenbrock(), 0, 2, 2 / steps, (0.7, 0.0)).ys) - exact)

    assert np.log2(error(40) / error(80)) == pytest.approx(4, abs=0.3)


def test_long_steps_fall_to_the_reservoirs_floor_without_blowing_up():
    model, deaths = MODELS["reservoir"], np.geomspace(1, 8, 200)
    values = lanes(model.values({"a": deaths, "eta": 0.9, "lambda_y": 1e-5}))
    steps = Steps(jnp.full((26, 200), 3.5), {"u": jnp.ones(26)}, jnp.int32(26))
    virus = nodes(model.network, seeded(model, values, 1e4), values, steps)[2]
    floor = 1e-5 * 6000 / 18.8 / deaths / (1 - reproduction(model, values, 1.0))
    assert virus.max() < np.log(2e4)
    np.testing.assert_allclose(np.exp(virus[-1]), floor, rtol=1e-3)


def test_the_backward_pass_gives_the_forward_derivatives():
    model = MODELS["density"]

    def total(solver, scales):
        values = lanes(
            model.values(
                {name: model.inputs[name].median * scale for name, scale in zip(model.free, scales[1:], strict=True)}
            )
        )
        steps = Steps(jnp.full((70, 2), 0.5) * scales[0], {"u": (jnp.arange(70) > 40) * 1.0}, jnp.int32(60))
        return jnp.sum(jnp.sin(solver(model.network, seeded(model, values), values, steps)[2][:61:6]))

    scales = jnp.linspace(0.9, 1.1, 2 + 2 * len(model.free)).reshape(-1, 2)
    backward = jax.jit(jax.grad(lambda at: total(fast_nodes, at)))
    forward = jax.jit(jax.jacfwd(lambda at: total(nodes, at)))
    np.testing.assert_allclose(backward(scales), forward(scales), rtol=1e-8)


@pytest.mark.parametrize("name", ["reservoir", "standard"])
def test_the_next_generation_matrix_gives_the_declared_r0(name):
    model = MODELS[name]
    generic = replace(model, r0=None)
    for therapy in (0.0, 1.0):
        assert float(reproduction(generic, model.values({}), therapy)) == pytest.approx(
            float(reproduction(model, model.values({}), therapy))
        )


def decay_model(**changes):
    return Model(
        **{
            "name": "decay",
            "species": {"I": Species("cells/mL", "seed")},
            "parameters": {"death": Parameter(0.5, "/day", sd=1), "source": Parameter(100.0, sd=1)},
            "reactions": ["-> I: (1 - u)*source", "I -> : death*I"],
            "infected": ["I"],
            "load": "I",
        }
        | changes
    )


def test_a_users_model_from_a_file(tmp_path):
    (tmp_path / "mine.py").write_text(f"from hivjax.dynamics import *\nmodel = {decay_model()!r}")
    loads = simulate(model=tmp_path / "mine.py", start="untreated", switch=[2], days=10).tables["loads"]
    np.testing.assert_allclose(loads.true_load, 200 * np.exp(-0.5 * (loads.day - 2).clip(0)), rtol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reactions": ["I -> : deth*I"]}, "names deth"),
        ({"reactions": ["I -> J: death*I"]}, "species must be one of I"),
        ({"reactions": ["I : death*I"]}, "written like"),
        ({"reactions": ["I -> : __import__('os').getcwd()"]}, "not a formula"),
        ({"species": {"I": Species("cells")}}, "must end in"),
        ({"parameters": {"u": Parameter(1)}}, "cannot be the name"),
        ({"parameters": {"death": Parameter(-1), "source": Parameter(1)}}, "above 0"),
    ],
)
def test_a_faulty_declaration_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        decay_model(**changes)


def test_a_failed_solve_is_a_status():
    result = simulate(model="reservoir", parameter={"lambda_y": 0}, days=5)  # no infection persists on therapy
    assert not result.passed and row(result, "rebound_day", "1").status == "not solved"
    assert np.isnan(row(result, "rebound_day", "1").estimate) and "could not be solved" in result.report


def test_a_trial_of_ode_patients_sees_their_curves(design):
    design = changed(design, treated={"rate_ratio": 0.01}, trials=500) | {"population": {"dynamics": "luo"}}
    result, trials = hivjax.trials.run(design), hivjax.trials.export(design, trials=20).tables["loads"]
    assert row(result, "type_i_error").lower < 0.07 and row(result, "power").estimate > 0.9
    control = trials.query("arm == 'control' and day == 14")
    direct = simulate(population="luo", patients=4000, days=14, visit_every_days=14).tables["loads"].query("day == 14")
    assert control.censored.mean() == pytest.approx(direct.censored.mean(), abs=0.06)
    with pytest.raises(InputError, match="does not apply to a dynamics population"):
        hivjax.trials.run(changed(design, treated={"growth_ratio": 0.5}))

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from oracles import row
from scipy import stats

import hivjax
from hivjax import InputError
from hivjax.dynamics import MODELS, Model, Parameter, Species, fit, inference, options, simulate
from hivjax.dynamics.identifiability import assess
from hivjax.dynamics.study import select_study
from hivjax.engine.devices import computing
from hivjax.tables.aptima import PUBLISHED
from hivjax.tables.loads import read_loads

SIGMAS = 4.5
DECAY = Model(
    name="decay",
    species={"I": Species("cells/mL", "seed")},
    parameters={"death": Parameter(0.4, "/day", sd=1, spread=0.5), "source": Parameter(1e4, sd=2, spread=1)},
    reactions=["-> I: (1 - u)*source", "I -> : death*I"],
    infected=["I"],
    load="I",
    correlated=["death", "source"],
)


def decays(people, rng):
    """Therapy from day 0, with many loads under the limit."""
    days, dose = np.arange(0, 30, 2.0), np.arange(people) % 2
    death, level = 0.4 * 1.5**dose * rng.lognormal(0, 0.2, people), rng.normal(4.7, 0.4, people)
    logs = level[:, None] - death[:, None] * days / np.log(10) + rng.normal(0, 0.3, (people, len(days)))
    columns = {"id": np.arange(people).repeat(len(days)), "day": np.tile(days, people), "dose": dose.repeat(len(days))}
    return pd.DataFrame(columns | {"log10_viral_load": logs.ravel()}), death


def close(found, truth):
    return abs(found.estimate - truth) < SIGMAS * (found.upper - found.lower) / 3.92


@pytest.fixture(scope="module")
def cohort_fit():
    table, death = decays(30, np.random.default_rng(0))
    return fit(table, model=DECAY, limit=50, covariate="death=dose"), table, death


def test_a_users_model_is_recovered_from_censored_decays(cohort_fit):
    result, table, death = cohort_fit
    assert result.passed and (table.log10_viral_load < 1.7).mean() > 1 / 3
    assert all(
        close(row(result, name), truth)
        for name, truth in {"residual_sd": 0.3, "death_sd": 0.2, "death_effect[dose]": 50}.items()
    )
    assert row(result, "residual_sd").upper < 0.36 and row(result, "r_squared").estimate > 0.85
    own = result.summary.query("quantity == 'death' and id != ''").astype({"id": int}).sort_values("id")
    assert ((own.lower < death) & (death < own.upper)).sum() >= stats.binom.ppf(1e-5, 30, 0.95)
    assert result.run["diagnostics"]["solver_error"] < 0.01 and "Visual predictive check" in result.report


def test_a_saved_fit_is_a_population_and_can_be_compared(cohort_fit, tmp_path):
    result = cohort_fit[0]
    patients = simulate(population=result.save(tmp_path / "fit"), patients=3000, start="untreated", days=1).tables[
        "patients"
    ]
    assert patients.death.median() == pytest.approx(row(result, "death").estimate, rel=0.03)
    assert np.log(patients.death).std() == pytest.approx(row(result, "death_sd").estimate, rel=0.15)
    assert row(hivjax.compare({"a": result, "b": tmp_path / "fit"}), "waic_difference", "b").estimate == 0


def test_people_fitted_alone_have_the_posterior_of_quadrature():
    table = decays(2, np.random.default_rng(1))[0]
    table = pd.concat([table, table.query("id == 0").assign(id=2, log10_viral_load=1.0)])
    result, own = (
        fit(table, model=DECAY, start="untreated", limit=50, per_person=True, min_ess=2000),
        table.query("id == 1"),
    )
    death, source, sd = np.meshgrid(
        np.linspace(-1.6, 0.4, 200), np.linspace(6, 14, 120), np.linspace(-2.5, 0.3, 50), indexing="ij"
    )
    density = stats.norm(np.log(0.4), np.hypot(1, 0.5)).logpdf(death) + stats.norm(np.log(1e4), np.hypot(2, 1)).logpdf(
        source
    )
    density += stats.norm(np.log(0.3), 0.7).logpdf(sd)
    for day, load in zip(own.day, own.log10_viral_load, strict=True):
        law = stats.norm((source - death - np.exp(death) * day) / np.log(10), np.exp(sd))
        density += law.logpdf(load) if load > np.log10(50) else law.logcdf(np.log10(50))
    weights = np.exp(density).sum(axis=(1, 2))
    drawn = np.log(result.draws["posterior"].person_death.sel(id="1").to_numpy().ravel())
    assert result.passed and "each alone" in result.report and "no detectable load: id 2." in result.report
    assert (
        stats.kstest(
            drawn, lambda at: np.interp(at, death[:, 0, 0], (weights.cumsum() - weights / 2) / weights.sum())
        ).statistic
        < 0.055
    )


def shaped(table, model, cd4=True, start=None, **changes):
    study = select_study(read_loads(table), MODELS[model], start, PUBLISHED, cd4)
    given = {"prior": {}, "fixed": {}, "shared": [], "correlated": None, "per_person": False} | changes
    return study, *options.shaped_model(MODELS[model], study, **given)


@pytest.mark.parametrize("cd4", [False, True])
def test_luos_scaling_is_found_unless_there_are_cd4_counts(cd4):
    table = simulate(population="luo", protocol="autovac", cycles=1, assay_sd=0.2).tables["loads"]
    study, model, noise = shaped(table, "reservoir", cd4)
    with computing("cpu"):
        (prepared,) = inference.prepare(model, [study], [], noise, 0, lambda **_: None)
    found = prepared.identifiability
    assert [dict(scaling) for scaling in found.scalings] == [{"lambda": 1, "gamma": -1, "lambda_y": 1}] * (not cd4)
    assert [dict(product) for product in found.products] == [{"lambda": 1, "gamma": 1}, {"gamma": 1, "lambda_y": 1}] * (
        not cd4
    )
    assert "r0" not in found.unfixed and prepared.start.guide.noise[0] == pytest.approx(0.2, abs=0.04)


def test_a_sum_of_rates_is_no_scaling():
    sensitivities = np.array([np.outer(rates, rates) for rates in ([0.4, 0.1], [0.5, 0.1], [0.4, 0.2])])
    rates = {"death": Parameter(0.4, sd=1), "killing": Parameter(0.1, sd=1), "source": Parameter(1e4)}
    model = replace(DECAY, parameters=rates, reactions=[DECAY.reactions[0], "I -> : (death + killing)*I"], r0="1")
    found = assess(model, np.log([0.4, 0.1]), sensitivities)
    assert (found.scalings, found.tangled) == ([], ["death", "killing"])
    draws = np.random.default_rng(0).normal(0, [0.5, 1], (4000, 2))
    assert found.left_to_prior(model, draws) == pytest.approx({"death": 0.25, "killing": 1}, rel=0.1)


def test_therapy_follows_the_art_column_or_the_first_loads():
    table = pd.DataFrame({"day": [0, 14, 28, 42], "viral_load": ["<50", "<50", "<50", 9000], "art": [1, None, 0, None]})
    study = shaped(table, "reservoir")[0]
    assert (study.rows.therapy.tolist(), study.people.start.tolist()) == ([1, 1, 0, 0], ["treated"])
    study = shaped(pd.DataFrame({"day": [-7, 3], "viral_load": [50_000, 4000]}), "reservoir")[0]
    assert study.rows[["day", "therapy"]].to_numpy().tolist() == [[-7, 0], [0, 1], [3, 1]]


def test_options_reshape_the_model():
    table = pd.DataFrame({"id": [1, 1, 2, 2], "day": [0, 7, 0, 7], "viral_load": [500, 4e5, 800, 9e5]})
    model = shaped(table, "density", fixed={"h": 0.1}, shared=["beta"], correlated=["none"])[1]
    assert (model.free, model.correlated) == (["delta", "beta", "kappa", "pi", "deterministic_days"], ())
    assert "beta" not in model.varying
    for changes, message in (
        ({"fixed": {"eta": 2}}, "from 0 to 1"),
        ({"prior": {"h": "0.1"}}, "MEDIAN,SD"),
        ({"shared": ["nope"]}, "one of"),
    ):
        with pytest.raises(InputError, match=message):
            shaped(table, "density", **changes)


def test_people_who_start_suppressed_are_described_by_their_daily_fall():
    table = pd.DataFrame({"id": [1, 1, 2, 2], "day": [0, 21, 0, 21], "viral_load": ["<50", 4000, "<50", 900]})
    model = shaped(table, "reservoir", fixed={"daily_fall": 0.2})[1]
    loads = simulate(model=model, start="treated", switch=[0, 14], days=20, visit_every_days=1).tables["loads"]
    assert "a" not in model.free
    assert loads.true_load.iloc[-3] / loads.true_load.iloc[-4] == pytest.approx(0.8, abs=0.02)
    assert "a" in shaped(table, "reservoir", prior={"a": "1,0.3"})[1].free
    assert "a" in shaped(table, "reservoir", start="untreated")[1].free
    kept = [bool(options.open_to_effects(MODELS["reservoir"], {name}).suppressed) for name in ("eta", "lambda_y")]
    assert kept == [False, True]


@pytest.mark.slow
def test_an_autovac_cohort_is_recovered():
    truth = simulate(population="luo", protocol="autovac", assay_sd=0.25, cd4_sd=0.05)
    table = truth.tables["loads"]
    result = fit(table.assign(cd4=table.cd4.where(table.day == 0)), model="reservoir")
    names = ["lambda", "d", "beta", "a", "gamma", "eta", "lambda_y", "r0"]
    both = result.summary.merge(truth.tables["patients"].melt("id", names, "quantity"), on=["id", "quantity"])
    assert result.passed and both.value.between(both.lower, both.upper).mean() > 0.85


@pytest.mark.slow
def test_a_known_death_rate_fixes_the_efficacy():
    truth = simulate(model="reservoir", patients=8, parameter={"eta": 0.6}, cycles=2, assay_sd=0.25, cd4_sd=0.05)
    result = fit(truth.tables["loads"], model="reservoir", fixed={"a": 0.8})
    found = row(result, "eta")
    assert result.passed and close(found, 0.6) and 0.55 < found.lower < found.upper < 0.65


@pytest.mark.slow
def test_actg_315(shared):
    assert fit(shared / "data/therapy/actg315raw.csv", model="reservoir", limit=100).passed

import json

import numpy as np
import pandas as pd
import pytest
from oracles import row

import hivjax
from hivjax import InputError
from hivjax._demo import TRUTH
from hivjax.engine.inference.diagnostics import r_hat_and_ess
from hivjax.rebound.cohorts import simulate_cohort

LOG_10 = np.log(10)
AS_IN_STAN = {
    "sigma": lambda draws: draws.residual_sd * LOG_10,
    "mu_logr": lambda draws: np.log(draws.growth),
    "sigma_logr": lambda draws: draws.growth_sd,
    "alpha_logr": lambda draws: np.log1p(draws.growth_effect[..., 0] / 100) * 4.4508,  # the sd of StartART
    "mu_logK": lambda draws: np.log(draws.capacity),
    "sigma_logK": lambda draws: draws.capacity_sd,
    "logv0": lambda draws: np.log(draws.v0),
    "mu_loglambda": lambda draws: np.log(draws.rate),
    "sigma_loglambda": lambda draws: draws.rate_sd,
    "alpha_loglambda": lambda draws: np.log1p(draws.rate_effect[..., 0] / 100) * 4.4508,
    "mu_tau": lambda draws: draws.detection_day,
    "sigma_tau": lambda draws: draws.detection_day_sd,
}


def within(result, quantity, truth, sds=4.5):
    """Whether the truth is within `sds` posterior sds of the estimate, on the log scale for positive values."""
    found = row(result, quantity)
    estimate, lower, upper, truth = (np.log if "[" not in quantity else np.asarray)([*found[3:6], truth])
    return abs(truth - estimate) < sds * max(upper - estimate, estimate - lower) / 1.96


@pytest.mark.parametrize("model", ["diffusion", "spaced", "single", "acute"])
def test_agrees_with_the_authors_stan_models(shared, model):
    reference = json.loads((shared / "reference/rebound-stan.json").read_text())[model]
    if model == "acute":
        result = hivjax.rebound.fit(shared / "data/rebound/acute-data-long.csv", until="StartART", model=model)
    else:
        path = shared / "data/rebound/rebound-data-long.csv"
        result = hivjax.rebound.fit(path, covariate="StartART", until="MaxTime", model=model)
    assert result.passed
    for name, theirs in reference["population"].items():
        ours = AS_IN_STAN[name](result.draws["posterior"]).to_numpy()
        error = np.hypot(theirs["mcse_mean"], ours.std() / np.sqrt(r_hat_and_ess(ours)[1]))
        assert ours.mean() == pytest.approx(theirs["mean"], abs=4.5 * error), name
    for who, (lower, median, upper) in reference.get("rebound_day", {}).items():
        assert row(result, "rebound_day", who).estimate == pytest.approx(median, abs=0.08 * (upper - lower))
    waic = row(hivjax.compare({"a": result, "b": result}), "waic", "a")
    assert waic.estimate == pytest.approx(reference["waic"], abs=4.5 * np.hypot(reference["waic_mcse"], 0.7))


def test_defaults_converge_on_the_macaques_and_hold_the_published_effects(shared):
    result = hivjax.rebound.fit(shared / "data/rebound/rebound-data-long.csv", covariate="StartART")
    assert result.passed
    assert result.summary.r_hat.max() <= 1.01
    assert result.summary.ess.min() >= 400
    for name, published in (("rate_effect[StartART]", 39), ("growth_effect[StartART]", -11)):
        assert row(result, name).lower < published < row(result, name).upper


def test_recovers_a_simulated_population(fitted):
    assert fitted.passed
    for name, truth in TRUTH.items():
        assert within(fitted, name + "[art_delay]" * name.endswith("effect"), truth), name


def test_a_fit_is_saved_whole_and_repeats(fitted, cohort, tmp_path):
    loaded = hivjax.load(fitted.save(tmp_path / "fit"))
    assert loaded.draws.identical(fitted.draws)
    assert "Doubling the prior median of v0" in loaded.report
    shuffled = cohort.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(hivjax.rebound.fit(shuffled, covariate="art_delay").summary, fitted.summary)


def test_a_short_run_does_not_pass_and_users_text_stays_text(cohort):
    table = cohort.assign(id="<b>$" + cohort.id + "^{$")
    result = hivjax.rebound.fit(table, covariate="art_delay", draws=20)
    assert not result.passed
    assert set(result.summary.status) == {"not converged"}
    assert "failed its diagnostics" in result.report
    assert "<b>" not in result.report
    with pytest.raises(InputError, match="failed its diagnostics"):
        hivjax.trials.run({"population": {"posterior": result}, **hivjax._demo.DESIGN})


def test_washout_shifts_the_clock(fitted, cohort):
    later = hivjax.rebound.fit(cohort.assign(day=cohort.day + 10), covariate="art_delay", washout=10)
    assert row(later, "rebound_day", "P01").estimate == pytest.approx(
        row(fitted, "rebound_day", "P01").estimate + 10, abs=0.1
    )
    assert np.log(row(later, "rate").estimate) == pytest.approx(np.log(row(fitted, "rate").estimate), abs=0.12)


def test_the_reports_v0_sensitivity_matches_a_refit(fitted, cohort):
    from hivjax.rebound.reports.fit import v0_sensitivity

    draws = {name: fitted.draws["posterior"][name].to_numpy().ravel() for name in ("rate", "v0")}
    median, reweighted = v0_sensitivity(draws, np.array([np.exp(-1), 1])).iloc[1, :2]
    refit = hivjax.rebound.fit(cohort, covariate="art_delay", prior={"v0": (median, 1)})
    assert np.log(row(refit, "rate").estimate) == pytest.approx(np.log(reweighted), abs=0.12)


def test_non_rebounders_and_per_row_limits_count():
    """With v0 and the spread fixed, the rate's posterior is nearly Gamma(events, time at risk)."""
    truth = TRUTH | {"rate": 0.02, "rate_sd": 0, "rate_effect": 0, "growth_effect": 0}
    table, people = simulate_cohort(truth, np.arange(32.0) % 2, np.arange(3.5, 43, 3.5), 50.0, np.random.default_rng(0))
    table = table.assign(
        viral_load=table.viral_load.clip(upper=5e4), censored=table.censored.mask(table.viral_load > 5e4, -1)
    )
    prior = {"v0": (0.3, 0), "rate_sd": 0, "rate": (0.02, 5), "rate_effect": (0, 0)}
    result = hivjax.rebound.fit(table, covariate="covariate", prior=prior)
    waits = (people.rebound_day.clip(upper=42) - np.log(50 / 0.3) / people.growth).sum()
    assert result.passed
    assert row(result, "rate").estimate == pytest.approx((people.rebound_day < 42).sum() / waits, rel=0.12)
    assert row(result, "rebound_day", people.rebound_day.idxmax()).lower > 42


def test_a_fraction_that_never_rebounds(cohort):
    cured = cohort.id > "P21"
    table = cohort.assign(viral_load=cohort.viral_load.mask(cured, 50), censored=cohort.censored.mask(cured, 1))
    table["day"] = table.day.mask(cured & (table.day == 56), 500)
    table["arm"] = np.where(table.art_delay > 5, "late", "control")
    result = hivjax.rebound.fit(table, rate_covariate="arm", never_rebound=True)
    never = row(result, "never_fraction")
    assert result.passed
    assert (never.lower, never.estimate, never.upper) == pytest.approx((0.156, 0.290, 0.455), abs=0.02)  # Beta(10, 24)
    assert row(result, "rebound_day", "P30").estimate == np.inf
    assert [name for name in result.summary.quantity if "[" in name] == ["rate_effect[arm=late]"]
    assert "never rebounds" in result.report


def test_the_quick_mode_agrees_with_nuts_and_checks_itself(fitted, cohort):
    quick = hivjax.rebound.fit(cohort, covariate="art_delay", method="variational")
    check = quick.run["diagnostics"]
    assert quick.passed == (check["pareto_k"] <= 0.7 and check["ess"] >= 100)
    assert check["status"] != "converged"
    for name in ("rate", "growth", "residual_sd", "rate_effect[art_delay]"):
        exact = row(fitted, name)
        assert row(quick, name).estimate == pytest.approx(exact.estimate, abs=0.15 * (exact.upper - exact.lower))
    assert "Pareto k" in quick.report


def test_compare_matches_the_definitions(fitted, cohort, tmp_path):
    from arviz_stats import loo

    worse = hivjax.rebound.fit(cohort, covariate="art_delay", prior={"growth_sd": 0, "capacity_sd": 0})
    result = hivjax.compare([fitted.save(tmp_path / "free"), worse.save(tmp_path / "same")], out=tmp_path / "out")
    terms = fitted.draws["log_likelihood"].viral_load.astype(float).stack(sample=["chain", "draw"])
    waic = -2 * (np.log(np.exp(terms).mean("sample")) - terms.var("sample", ddof=1)).sum()
    assert row(result, "waic", "free").estimate == pytest.approx(float(waic))
    assert row(result, "waic_difference", "same").lower > 0
    assert row(result, "elpd_loo_difference", "same").upper < 0
    measured = fitted.draws["observed_data"].censored.to_numpy() == 0
    ours = result.tables["pointwise"].query("fit == 'free'").elpd_loo[measured].sum()
    with pytest.warns(UserWarning, match="Pareto"):
        assert ours == pytest.approx(loo(fitted.draws.isel(observation=measured), reff=1.0).elpd, abs=0.5)
    with pytest.raises(InputError, match="same observations"):
        hivjax.compare([fitted, hivjax.rebound.fit(cohort, covariate="art_delay", all_rows=True, draws=20)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gamma"}, "model must be one of"),
        ({"covariate": "weight"}, "no single column named 'weight'"),
        ({"prior": {"v0": "0.1"}}, "MEDIAN,SD_OF_LOG"),
        ({"prior": {"lambda": "1,1"}}, "prior's name"),
        ({"washout": -1}, "washout must be"),
        ({"chains": 0}, "chains must be"),
        ({"shard": "1/2"}, "need --by"),
    ],
)
def test_bad_options_are_named(cohort, options, message):
    with pytest.raises(InputError, match=message):
        hivjax.rebound.fit(cohort, **options)

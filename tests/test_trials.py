import numpy as np
import pandas as pd
import pytest
from oracles import changed, distance, event_days, noise, row
from scipy import integrate, stats

import hivjax
from hivjax import InputError, trials
from hivjax.rebound import laws

# Every feature is switched on by a negligible amount, so that these tests share one compiled kernel.
EVERYTHING = {
    "population": {"rate_sd": 1e-9, "growth_sd": 1e-9, "never_fraction": 1e-12, "controllers": 1e-12},
    "treated": {"size": 20_000, "rate_ratio": 1, "log_reduction_sd": 1e-9, "non_responders": 1e-12},
    "control": {"size": 2, "drug_level": 1, "drug_half_life_days": 1},
    "protocol": {"visit_every_days": 2, "follow_up_days": 120},
}


def treated_loads(design, **tables):
    """log10 loads, people by visits (days 2, 4, ...)."""
    loads = trials.export(changed(changed(design, **EVERYTHING), **tables)).tables["loads"]
    return np.log10(loads.query("arm == 'treated'").viral_load.to_numpy()).reshape(20_000, -1)[:, 1:]


def assert_rebound_follows(loads, cdf):
    rebounded = np.maximum.accumulate(loads > np.log10(50), axis=1).mean(axis=0)
    assert np.abs(rebounded - np.asarray(cdf(np.arange(2.0, 121, 2)))).max() < noise(len(loads))


def law(rate=0.1667, growth=0.5, **options):
    return laws.Exact(rate, growth, 0.1, **options).cdf


def test_power_agrees_with_an_independent_event_simulation(design):
    rng, count = np.random.default_rng(0), 4000
    visit = [
        np.ceil(event_days(rng, rate, 0.5, 500, count * 120) / 7).reshape(count, 120) for rate in (0.1667, 0.7 * 0.1667)
    ]
    difference = variance = 0
    for week in range(1, 13):
        (n0, n1), (d0, d1) = ([test(arm, week).sum(axis=1) for arm in visit] for test in (np.greater_equal, np.equal))
        n, d = np.maximum(n0 + n1, 2), d0 + d1
        difference, variance = difference + d1 - d * n1 / n, variance + d * (n - d) * n0 * n1 / (n * n * (n - 1))
    expected = np.mean(difference**2 / variance > stats.chi2.ppf(0.95, 1))
    result = trials.run(design | {"trials": 100_000})
    assert row(result, "power").estimate == pytest.approx(expected, abs=4.5 * np.sqrt(0.16 / count))
    assert row(result, "power").estimate == pytest.approx(0.8, abs=0.02)
    assert row(result, "type_i_error").estimate == pytest.approx(0.05, abs=0.004)
    assert row(result, "days_viraemic", "control").estimate == pytest.approx(
        84 - event_days(rng, 0.1667, 0.5, 500, 10**6).mean(), abs=0.03
    )


def test_every_test_holds_its_level(design):
    design = changed(
        design,
        trials=20_000,
        control={"size": 15},
        treated={"size": 30},
        population={"peak_sd": 0.5, "set_point_sd": 0.5},
    )
    tests = ["logrank", "rmst", "suppressed", "peak", "set_point"]
    errors = trials.sweep(changed(design, analysis={"test": tests, "week": 4})).summary.query(
        "quantity == 'type_i_error'"
    )
    assert errors.estimate.max() < 0.065
    assert errors.query("method != 'suppressed'").estimate.min() > 0.035


def test_smaller_reservoirs(design):
    assert_rebound_follows(treated_loads(design, treated={"rate_ratio": None, "log_reduction": 1}), law(0.01667))
    mixed = treated_loads(design, treated={"rate_ratio": 0, "non_responders": 0.3})
    assert_rebound_follows(mixed, lambda day: 0.3 * law()(day))
    scores, weights = np.polynomial.hermite_e.hermegauss(15)
    varying = treated_loads(design, treated={"rate_ratio": 0.1, "log_reduction_sd": 0.5})
    assert_rebound_follows(
        varying, lambda day: law(0.01667 * 10 ** (0.5 * scores))(day[:, None]) @ weights / weights.sum()
    )


def test_slower_growth_also_lowers_the_chance_of_taking_hold(design):
    assert_rebound_follows(treated_loads(design, treated={"growth_ratio": 0.5}), law(growth=0.25))
    coupled = treated_loads(design, treated={"growth_ratio": 0.5}, population={"cell_death": 1})
    assert_rebound_follows(coupled, law(0.1667 * (0.25 / 1.25) / (0.5 / 1.5), 0.25))


def test_drugs_that_wash_out(design):
    assert_rebound_follows(treated_loads(design, treated={"washout_days": 21}), law(washout=21))

    def active_days(days):
        return np.array([integrate.quad(lambda t: 1 / (1 + 30 * 0.5 ** (t / 10)), 0, day)[0] for day in days])

    antibody = treated_loads(design, treated={"drug_level": 30, "drug_half_life_days": 10})
    assert_rebound_follows(antibody, lambda days: law()(active_days(days)))


def test_spread_between_people_and_those_who_never_rebound(design):
    rng = np.random.default_rng(0)
    days = event_days(rng, rng.lognormal(np.log(0.1667), 1, 10**6), rng.lognormal(np.log(0.5), 0.3, 10**6), 500, 10**6)
    loads = treated_loads(design, population={"rate_sd": 1, "growth_sd": 0.3, "never_fraction": 0.2})
    assert_rebound_follows(loads, lambda day: 0.8 * stats.ecdf(days).cdf.evaluate(day))


def test_the_course_and_post_treatment_control(design):
    population = {"rate": 1, "controllers": 0.1, "controller_peak_log10": 4, "controller_set_point_log10": 2}
    loads = treated_loads(design, population=population, treated={"controllers": 0.5})
    controls = loads[:, -1] < 3
    assert controls.mean() == pytest.approx(0.55, abs=0.016)
    np.testing.assert_allclose(loads[:, -1], np.where(controls, 2, 4.3), atol=1e-4)
    assert (loads[controls].max(), loads.max()) == pytest.approx((4, 5), abs=1e-3)
    assert (np.diff(loads).max(), np.diff(loads).min()) == pytest.approx((1 / np.log(10), -0.3 / np.log(10)), abs=1e-4)


def test_missed_visits_dropout_and_noise(design):
    protocol = {"missed_visits": 0.2, "dropout_per_week": 0.05, "assay_sd": 0.3}
    design = changed(design, protocol=protocol, population={"rate": 5})
    result, staying = trials.run(design), 0.95 ** np.arange(1, 13)
    assert row(result, "visits", "control").estimate == pytest.approx(0.8 * staying.sum(), abs=0.035)
    assert row(result, "days_off_therapy", "control").estimate == pytest.approx(
        7 * (staying[-1] - 1) / np.log(0.95), abs=0.3
    )
    late = np.log10(trials.export(design, trials=50).tables["loads"].query("day > 50").viral_load)
    assert distance(late.to_numpy(), stats.norm(4.3, 0.3).cdf) < noise(len(late))


def test_several_arms_keep_the_familywise_level(design):
    arms = {"low": {"rate_ratio": 0.8}, "placebo": {"allocation": 2}, "high": {"rate_ratio": 0.5}}
    result = trials.sweep(
        changed(design | {"arms": arms, "size": 50, "trials": 20_000}, analysis={"adjust": ["holm", "none"]})
    )
    table = result.summary.set_index(["analysis.adjust", "id", "quantity"]).estimate
    assert 0.04 < table["holm", "", "type_i_error"] < 0.06 < 0.08 < table["none", "", "type_i_error"]
    assert table["holm", "low", "power"] < 0.4 < 0.9 < table["holm", "high", "power"]


def test_a_drifted_historical_control_shows_in_the_type_i_error(design):
    result = trials.run(changed(design, control={"historical": True, "rate_ratio": 1.3}))
    assert row(result, "type_i_error").estimate > 0.3
    assert "well above alpha" in result.run["notes"][0]
    assert result.summary.query("quantity == 'visits'").id.tolist() == ["treated"]


@pytest.mark.parametrize("speed", ["slow", "fast"])
def test_human_presets_match_gunst(design, speed):
    design = changed(
        design, treated={"size": 10_000, "rate_ratio": 1}, control={"size": 2}, protocol={"visit_slip_days": 3}
    )
    groups = {
        group: trials.export(design | {"population": {"preset": f"human-{group}-{speed}"}}, seed=7).tables["loads"]
        for group in ("early", "late")
    }
    loads = pd.concat(groups, names=["group", None]).reset_index("group")
    for level, median in ((50, 16), (400, 21), (10_000, 32)):
        first = loads.assign(day=loads.day.where(loads.viral_load > level, 999)).groupby(["group", "id"]).day.min()
        assert first.median() == pytest.approx(median, abs=2)
    assert loads.groupby(["group", "id"]).censored.last().groupby("group").mean().tolist() == pytest.approx(
        [0.06, 0.01], abs=0.02
    )


def test_a_human_preset_shows_slow_and_fast_side_by_side(design):
    result = trials.run(changed(design | {"population": {"preset": "human-late"}}, treated={"rate_ratio": 0.01}))
    slow, fast = result.summary.query("id == 'treated' and quantity == 'event_fraction'").estimate
    assert slow < 0.25 < 0.85 < fast
    assert "human-late-slow" in result.report
    assert "human-late-fast" in result.report


def test_a_posterior_gives_power_and_assurance(design, fitted, tmp_path):
    population = {"posterior": str(fitted.save(tmp_path / "fit")), "covariates": {"art_delay": 2}}
    design = changed(
        design | {"population": population}, trials=4000, control={"size": 40}, treated={"size": 40, "rate_ratio": 0.5}
    )
    result, draws = trials.run(design), fitted.draws["posterior"].to_dataset().stack(sample=["chain", "draw"]).squeeze()

    def stated(draw):
        values = {name: float(draw[name]) for name in ("rate", "growth", "v0", "rate_sd", "growth_sd")}
        return values | {
            name: values[name] * float(1 + draw[f"{name}_effect"] / 100) ** (2 - 6.4) for name in ("rate", "growth")
        }

    picks = np.linspace(0, draws.sizes["sample"] - 1, 150).astype(int)
    powers = [
        row(
            trials.run(design | {"population": stated(draws.isel(sample=k)), "trials": 200}, seed=int(k)), "power"
        ).estimate
        for k in picks
    ]
    assert row(result, "assurance").estimate == pytest.approx(
        np.mean(powers), abs=4.5 * np.hypot(stats.sem(powers), 0.007)
    )
    assert row(result, "power").estimate == pytest.approx(np.median(powers), abs=0.06)
    assert "assurance" in result.report


def test_the_size_found_is_the_smallest_that_reaches_the_power(design):
    design = changed(design, treated={"size": 240})
    result = trials.size(design, power=0.9)
    control = int(row(result, "size", "control").estimate)
    assert row(result, "size", "treated").estimate == 2 * control
    below, at = (
        trials.run(changed(design, control={"size": n}, treated={"size": 2 * n})) for n in (control - 1, control)
    )
    assert row(below, "power").estimate < 0.9 <= row(at, "power").estimate
    assert f"{3 * control} people" in result.report
    assert row(trials.size(changed(design, treated={"rate_ratio": 1}), max_size=100), "total_size").estimate == np.inf


def test_an_exported_trial_can_be_fitted(design, tmp_path):
    protocol = {"visit_every_days": 3.5, "follow_up_days": 42, "assay_sd": 0.2, "restart_load": 10_000}
    trials.export(
        changed(design, control={"size": 15}, treated={"size": 15}, protocol=protocol), out=tmp_path / "trial"
    )
    result = hivjax.rebound.fit(tmp_path / "trial" / "loads.csv", covariate="arm")
    assert result.passed
    assert row(result, "growth").estimate == pytest.approx(0.5, rel=0.2)
    assert row(result, "rate_effect[arm=treated]").lower < 20


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"treated": {"rate_ration": 1}}, r"at arms.treated: Unknown key rate_ration. Did you mean rate_ratio\?"),
        ({"trails": 5}, "Did you mean trials"),
        ({"treated": {"size": 10.5}}, "at arms.treated.size.*10.5"),
        ({"treated": {"log_reduction": 1}}, "not both"),
        ({"treated": {"non_responders": 30}}, "non_responders.*<= 1.0"),
        ({"treated": {"size": [10, 20]}}, "trial sweep"),
        ({"population": {"rate": float("nan")}}, "population.rate"),
        ({"population": {"v0": None}}, "needs v0"),
        ({"population": {"preset": "mouse"}}, "one of macaque"),
        ({"population": {"posterior": "nowhere"}}, "not a hivjax result"),
        ({"protocol": {"follow_up_days": 3}}, "visits after day 0"),
        ({"analysis": {"threshold": 20}}, "below protocol.limit"),
        ({"analysis": {"week": 24}}, "analysis.week"),
        ({"treated": {"size": list(range(2, 1002))}, "control": {"size": list(range(2, 1002))}}, "1,000,000 cells"),
    ],
)
def test_bad_designs_name_the_key(design, change, message):
    with pytest.raises(InputError, match=message):
        trials.run(changed(design, **change))

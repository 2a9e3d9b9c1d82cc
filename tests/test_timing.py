import jax
import numpy as np
import pandas as pd
import pytest
from oracles import row
from scipy import stats

import hivjax
from hivjax import InputError
from hivjax.dynamics.deterministic import Patients
from hivjax.engine.devices import computing
from hivjax.tables.aptima import choose_regression
from hivjax.tables.loads import read_loads
from hivjax.timing import estimate, slopes
from hivjax.timing.exposure import Exposure
from hivjax.timing.posterior import loads_at
from hivjax.timing.trained import trained_population

VISITS = pd.DataFrame(
    [
        *[("two", -28, "<20"), ("two", 0, 30_000)],
        *[("rise", -7, "<20"), ("rise", 0, 900), ("rise", 3, 40_000), ("rise", 7, 2e6), ("rise", 14, 8e5)],
        *[("late", 0, 20_000), ("late", 28, 25_000)],
        *[("never", 0, "<20")],
    ],
    columns=["id", "day", "viral_load"],
)


@pytest.fixture(scope="module")
def dated():
    return estimate(VISITS)


def days(result, who, quantity="infection_day"):
    return result.draws["posterior"][f"person_{quantity}"].sel(id=who).to_numpy().ravel()


def test_two_visits_give_the_posterior_of_brute_force(dated):
    """Curves from the adaptive solver for people from the population, weighed at every start on a grid."""
    population, rng, ages = trained_population(None), np.random.default_rng(0), np.arange(0.25, 170, 0.5)
    draws = rng.integers(population.draws, size=2048)
    with computing("cpu") as hardware:
        patients = Patients(population.model, population.values(population.new_people(draws, rng)), hardware)
        loads = patients.curves(patients.start("infection"), ages)[1:]
    before = np.vstack([np.full((56, len(draws)), -9), np.maximum.accumulate(loads)[:-56]])
    noise = stats.norm(scale=population.residual_sd[draws])
    weights = np.nansum(noise.pdf(np.log10(30_000) - loads) * noise.cdf(np.log10(20) - before), axis=1)
    found = days(dated, "two", "deterministic_days")
    assert (
        stats.kstest(found, lambda day: np.interp(day, ages + 0.25, weights.cumsum() / weights.sum())).statistic < 0.08
    )


def test_each_person_gets_a_date_or_the_reason_for_none(dated):
    assert dated.passed and [row(dated, "infection_day", who).status for who in ("rise", "late", "never")] == [
        "dated",
        "bounded only by the look-back",
        "never positive before therapy",
    ]
    total = days(dated, "rise", "deterministic_days") + days(dated, "rise", "stochastic_days")
    np.testing.assert_allclose(days(dated, "rise"), -total, rtol=1e-6)
    assert days(dated, "late").min() >= -180 and "Id rise was infected on day" in dated.report


def test_a_person_is_dated_alike_alone_by_date_or_on_another_axis(dated):
    own, found = VISITS.query("id == 'rise'"), row(dated, "infection_day", "rise")
    assert row(estimate(own.assign(day=own.day + 100)), "infection_day", "rise").estimate == pytest.approx(
        found.estimate + 100
    )
    calendar = own.assign(date=pd.Timestamp("2026-03-08") + pd.to_timedelta(own.day, "D")).drop(columns="day")
    assert row(estimate(calendar), "infection_day", "rise").date == str(
        (pd.Timestamp("2026-03-08") + pd.Timedelta(days=round(found.estimate))).date()
    )
    assert row(estimate(own, lag=1.5), "infection_day", "rise").estimate == pytest.approx(found.estimate - 1.5)
    treated = pd.concat(
        [own.assign(art=[0, 0, 0, 0, 1]), pd.DataFrame({"id": ["rise"], "day": 40, "viral_load": "<20", "art": 1})]
    )
    assert row(estimate(treated), "infection_day", "rise").estimate == pytest.approx(found.estimate)


def test_aptima_signals():
    table = pd.DataFrame(
        {
            "day": [-20, -9, -4, -2, 0],
            "viral_load": ["", "", "", "", 90_000],
            "cens": [1, 1, 1, 1, 0],
            "APTIMA": [None, 0.2, 3, 15, 25],
        }
    )
    result = estimate(table)
    visits = result.tables["visits"]
    assert visits.role.tolist() == ["load", "load", "infection had begun", "load from APTIMA", "load"]
    assert visits.viral_load[[0, 1, 3]].tolist() == pytest.approx([20, 20, 10 ** (0.232 + 0.189 * 15)])
    assert row(result, "infection_day", "1").upper < -4
    signal = np.linspace(10, 30, 8)
    pairs = pd.DataFrame(
        {"id": range(8), "day": 0, "log10_viral_load": 1 + 0.15 * signal + np.resize([0.3, -0.3], 8), "aptima": signal}
    )
    line = np.polyfit(signal, pairs.log10_viral_load, 1)
    assert choose_regression("refit", read_loads(pairs).visits)[:2] == pytest.approx(line[::-1])
    with pytest.raises(InputError, match="Refitting needs 6"):
        estimate(table, aptima="refit")


def test_the_concentration_at_infection(dated):
    doses = pd.DataFrame({"id": "rise", "day": [-100, -44, 12], "dose": 200})
    result = estimate(VISITS.query("id == 'rise'"), doses=doses, half_life=14)
    day, level = row(dated, "infection_day", "rise"), row(result, "concentration_at_infection", "rise")
    expected = 200 * (1 + 2**-4) * 2 ** (-(np.array([day.estimate, day.upper, day.lower]) + 44) / 14)
    assert [level.estimate, level.lower, level.upper] == pytest.approx(expected, rel=0.01)

    loads, rng = read_loads(VISITS), np.random.default_rng(0)
    measured = pd.DataFrame({"id": "rise", "day": [-30, -10], "concentration": [80, 20]})
    assert Exposure.read(loads, None, measured, None).at("rise", np.array([-20.0]), rng) == pytest.approx([40])
    assert Exposure.read(loads, None, measured, None).at("rise", np.array([0.0]), rng) is None
    assert Exposure.read(loads, None, measured, 5).at("rise", np.array([0.0]), rng) == pytest.approx([5])
    assert Exposure.read(loads, doses, measured, 10).at("rise", np.array([0.0]), rng) == pytest.approx([10])
    with pytest.raises(InputError, match="no dose column, but has dose_mg"):
        Exposure.read(loads, doses.rename(columns={"dose": "dose_mg"}), None, 10)
    with pytest.raises(InputError, match="has no value"):
        Exposure.read(loads, None, measured.assign(concentration=""), None)


def test_slope_estimators_and_concordance():
    found = slopes.slope_estimates(pd.DataFrame({"id": "a", "day": [0, 2, 4, 9], "viral_load": [1e2, 1e4, 1e5, 1e3]}))
    assert found.loc["a"].tolist() == pytest.approx([2 - (11 / 3) / 0.75, -2])
    first, second = np.random.default_rng(0).normal(size=(2, 40))
    second += first + 1
    expected = (
        2 * np.cov(first, second, ddof=0)[0, 1] / (first.var() + second.var() + (first.mean() - second.mean()) ** 2)
    )
    value, lower, upper = slopes.concordance(first, second)
    assert value == pytest.approx(expected) and lower < value < upper


def test_negative_tests_are_held_against_the_highest_load_so_far():
    population, ages = trained_population(None), np.arange(0, 150, 0.25)[:, None]
    with computing("cpu"):
        typical = jax.numpy.asarray(population.mean.mean(axis=0)[:, None])
        loads, highest = (np.asarray(loads_at(population.model, 1, typical, ages, so_far)) for so_far in (False, True))
    assert loads[-1] < loads.max() - 1
    assert highest == pytest.approx(np.maximum.accumulate(loads), abs=0.01)


def test_a_small_schedule_study_is_unbiased_and_covers():
    result = hivjax.timing.study(scheme="28:14,28,56", people=60, draws=1024)
    bias, coverage = (row(result, name, "28:14,28,56") for name in ("bias_days", "coverage"))
    assert abs(bias.estimate) < 1.15 * (bias.upper - bias.lower) and coverage.estimate * 60 >= stats.binom.ppf(
        1e-5, 60, 0.95
    )
    assert "hold the truth" in result.report


def test_people_side_by_side_are_dated_as_alone(dated, monkeypatch):
    with jax.enable_x64(True), computing("cpu") as hardware:
        monkeypatch.setattr(type(hardware), "is_cpu", False)
        together = estimate(VISITS)
    assert row(together, "infection_day", "rise").estimate == pytest.approx(
        row(dated, "infection_day", "rise").estimate, abs=0.5
    )


@pytest.mark.slow
def test_the_papers_five_schemes():
    summary = hivjax.timing.study().summary.set_index(["quantity", "id"]).estimate
    assert (summary["bias_days"].abs() < 1).all() and summary["coverage"].between(0.92, 0.98).all()


@pytest.mark.slow
def test_rv217(shared):
    result = hivjax.timing.fit(shared / "data/acute/RV217MonoVLPred_2.csv")
    assert result.passed and row(result, "residual_sd").estimate == pytest.approx(0.34, abs=0.04)
    assert row(result, "median_deterministic_days").estimate == pytest.approx(10, abs=1.5)
    total = row(result, "eclipse_days", "10066")
    assert total.upper > 12 and total.lower < 20

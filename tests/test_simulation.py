import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import FALSE_ALARM, crossing_day, distance, event_days, noise, row
from scipy import stats

from hivjax import InputError
from hivjax.rebound import laws, rebound_days, simulate, trajectories


@pytest.mark.parametrize("method", ["law", "events"])
@pytest.mark.parametrize("level", [0.5, 2.5, 10, 30, 200, 500])
@pytest.mark.parametrize("theta", [1e-6, 0.4, 14, 1000])
def test_samplers_follow_the_exact_law(theta, level, method):
    days = rebound_days(theta / 2, 0.5, 50 / level, paths=100_000, method=method)
    assert distance(days, laws.Exact(theta / 2, 0.5, 50 / level).cdf, 60) < noise(len(days))


@pytest.mark.slow
@pytest.mark.parametrize("level", [2.5, 10, 10.4, 14, 23, 33.3, 50, 104, 240, 500, 1e6])
@pytest.mark.parametrize("theta", [1e-6, 0.03, 0.4, 1, 2, 8, 20, 100, 1000])
def test_the_law_sampler_is_within_a_thousandth(theta, level):
    days = rebound_days(theta / 2, 0.5, 50 / level, paths=10_000_000)
    assert distance(days, laws.Exact(theta / 2, 0.5, 50 / level).cdf, 200) < 0.001


@pytest.mark.parametrize(
    ("rate", "growth", "v0", "mean", "sd"),
    [
        (5, 0.5, 0.1, 7.915, 0.461),
        (1, 0.5, 0.1, 11.352, 1.209),
        (0.2, 0.5, 0.1, 16.843, 5.03),
        (2, 0.5, 2.5, 3.724, 0.760),
    ],
)
def test_summary_matches_the_reference_moments(rate, growth, v0, mean, sd):
    result = simulate(rate, growth, v0, paths=4_000_000)
    assert row(result, "mean_rebound_day").estimate == pytest.approx(mean, abs=0.004 * sd)
    assert row(result, "sd_rebound_day").estimate == pytest.approx(sd, rel=0.005)


def test_summary_describes_the_very_paths_that_rebound_days_returns():
    options = {"rate": 0.3, "growth": 0.7, "v0": 0.2, "paths": 700_001, "washout": 2, "rate_sd": 0.5, "seed": 9}
    result, days = simulate(**options), rebound_days(**options)
    assert row(result, "mean_rebound_day").estimate == pytest.approx(days.mean(), rel=1e-10)
    assert row(result, "median_rebound_day").estimate == pytest.approx(np.median(days), rel=1e-4)


@pytest.mark.parametrize("method", ["law", "events"])
def test_each_person_has_their_own_parameters(method):
    rng = np.random.default_rng(2)
    rate, growth = rng.lognormal(0, 2, 200_000), rng.lognormal(-0.7, 0.4, 200_000)
    ours = rebound_days(rate, growth, 1.0, method=method, washout=np.full(len(rate), 3.0))
    theirs = 3 + event_days(rng, rate, growth, 50, len(rate))
    for half in (rate > 1, rate <= 1):
        assert stats.ks_2samp(ours[half], theirs[half]).pvalue > FALSE_ALARM


@pytest.mark.parametrize("options", [{"method": "law"}, {"method": "events"}, {"clone_sd": 0.05}])
def test_a_path_depends_only_on_the_seed_and_its_index(options):
    whole = rebound_days(1, 0.5, 0.1, paths=9000, first=2**32 - 5000, seed=4, **options)
    part = rebound_days(1, 0.5, 0.1, paths=100, first=2**32 - 37, seed=4, **options)
    np.testing.assert_array_equal(part, whole[4963:5063])
    assert not np.array_equal(whole[5000:5100], rebound_days(1, 0.5, 0.1, paths=100, seed=4, **options))


def test_the_number_of_devices_changes_nothing():
    script = "import hivjax; print(hivjax.rebound.simulate(1, 0.5, 0.1, paths=2e6, device='cpu').summary.to_csv())"
    flags = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=3"}
    printed = subprocess.run([sys.executable, "-c", script], env=flags, capture_output=True, text=True, check=True)
    assert printed.stdout.strip() == simulate(1, 0.5, 0.1, paths=2e6, device="cpu").summary.to_csv().strip()


@pytest.mark.parametrize("clone_sd", [0.0, 0.1])
def test_trajectories_events_and_rebound_days_are_the_same_paths(clone_sd):
    options = {"rate": 1, "growth": 0.5, "v0": 0.1, "paths": 25, "clone_sd": clone_sd, "washout": 1.5}
    paths, days = trajectories(days=[1, 8, 60], **options), rebound_days(method="events", **options)
    for number in range(25):
        path = paths.isel(path=number).dropna("event")
        born, growth = path.reactivation_day.to_numpy(), path.clone_growth.to_numpy()
        assert days[number] == pytest.approx(crossing_day(born, growth, 500), abs=1e-4)
        assert path.viral_load.sel(day=8) == pytest.approx(0.1 * np.exp(growth * (8 - born))[born <= 8].sum())
    assert not paths.viral_load.sel(day=1).any()


def test_clones_have_the_stated_spread_and_cumulants():
    paths = trajectories(1, 0.5, 0.1, [8], 100_000, clone_sd=0.05)
    growth, loads = paths.clone_growth.to_numpy(), paths.viral_load.to_numpy()
    assert np.nanstd(growth) == pytest.approx(0.05, rel=0.005)
    assert (np.nanmin(growth), np.nanmax(growth)) == pytest.approx((0.325, 0.5), abs=1e-3)
    assert loads.mean() == pytest.approx(float(laws.cumulant(1, 8, 1, 0.5, 0.1, 0.05)), rel=0.01)
    assert loads.var() == pytest.approx(float(laws.cumulant(2, 8, 1, 0.5, 0.1, 0.05)), rel=0.03)
    days = rebound_days(5, 0.5, 0.1, paths=20_000, clone_sd=0.05)
    assert distance(days, laws.Gamma(5, 0.5, 0.1, clone_sd=0.05).cdf, 50) < 0.01 + noise(len(days))


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.floats(-8, 4), st.floats(-2, 1), st.floats(-6, 3))
def test_days_are_finite_and_positive_for_any_parameters(log_rate, log_growth, log_v0):
    days = rebound_days(10**log_rate, 10**log_growth, 10**log_v0, paths=2000)
    assert np.isfinite(days).all()
    assert (days > 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": 0}, "rate must be a finite number above 0"),
        ({"growth": [0.5, np.nan]}, "position 1"),
        ({"paths": 0}, "paths must be a whole number"),
        ({"rate": [1, 2], "paths": 3}, "one per path"),
        ({"clone_sd": 0.2}, "at most 0.236"),
        ({"clone_sd": 0.05, "method": "law"}, "use method events"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(InputError, match=message):
        simulate(**{"rate": 1, "growth": 0.5, "v0": 0.1} | options)

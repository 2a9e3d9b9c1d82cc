import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpyro import handlers
from oracles import distance, noise
from scipy import special, stats

import hivjax
from hivjax.engine import random, streaming
from hivjax.engine.devices import find_hardware
from hivjax.engine.hierarchy import correlated_effects
from hivjax.engine.inference import calibration
from hivjax.engine.inference.diagnostics import r_hat_and_ess
from hivjax.engine.intervals import proportion
from hivjax.engine.likelihood import censored_normal, log_normal_cdf


def test_philox_matches_the_published_vectors():
    zeros = random.philox(jnp.zeros(2, jnp.uint32), 0)
    ones = random.philox(jnp.full(2, 0xFFFFFFFF, jnp.uint32), *[np.uint32(0xFFFFFFFF)] * 4)
    assert list(map(int, zeros)) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert list(map(int, ones)) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]


@pytest.mark.parametrize(
    ("draw", "law"), [(random.uniform, stats.uniform), (random.exponential, stats.expon), (random.normal, stats.norm)]
)
def test_variates_follow_their_laws_and_stay_finite(draw, law):
    words = random.philox(random.seed_key(3), jnp.arange(500_000))[1]
    assert distance(np.asarray(draw(words)), law.cdf) < noise(len(words))
    assert np.isfinite(draw(jnp.array([0, 0xFFFFFFFF], jnp.uint32))).all()


def test_log_normal_cdf_and_its_slope_match_scipy():
    x = np.linspace(-60, 10, 2001)
    with jax.enable_x64(True):
        value, slope = jax.vmap(jax.value_and_grad(log_normal_cdf))(x)
    np.testing.assert_allclose(value, special.log_ndtr(x), rtol=1e-9, atol=1e-8)
    np.testing.assert_allclose(slope, np.exp(stats.norm.logpdf(x) - special.log_ndtr(x)), rtol=1e-7, atol=1e-12)


def test_censored_likelihood_on_both_sides_and_far_out():
    values = censored_normal(jnp.ones(3), 0.4, 0.3, jnp.array([1, 0, -1]))
    law = stats.norm(0.4, 0.3)
    np.testing.assert_allclose(values, [law.logcdf(1), law.logpdf(1), law.logsf(1)], rtol=1e-5)
    value, slope = jax.value_and_grad(lambda mean: censored_normal(0.0, mean, 1.0, 1))(40.0)
    assert value == pytest.approx(-804.608, abs=1e-3)
    assert slope == pytest.approx(-40.025, abs=1e-3)


def test_streamed_summary_matches_numpy():
    values = 1e6 + np.random.default_rng(0).exponential(1e5, 200_000)
    with jax.enable_x64(True):
        tally = streaming.add_values(streaming.empty_tally(), values, np.ones(len(values), bool), values[0])
    mean, sd = streaming.moment_estimates(np.asarray(tally.powers), len(values), values[0])
    assert (mean[0], sd[0]) == pytest.approx((values.mean(), values.std(ddof=1)), rel=1e-10)
    shares = np.array([0.025, 0.5, 0.975])
    np.testing.assert_allclose(
        streaming.quantiles(np.asarray(tally.counts), shares), np.quantile(values, shares), rtol=1 / 4096
    )


@pytest.mark.parametrize(("memory", "offset", "scale"), [(0.0, 0, 1), (0.9, 0, 1), (0.5, 1, 1), (0.5, 0, 3)])
def test_diagnostics_match_arviz(memory, offset, scale):
    draws = np.random.default_rng(1).normal(size=(4, 2000, 3))
    for step in range(1, draws.shape[1]):
        draws[:, step] += memory * draws[:, step - 1]
    draws[0] = draws[0] * scale + offset
    draws = draws.round(1)  # ties
    r_hat, ess = r_hat_and_ess(draws)
    np.testing.assert_allclose(r_hat, array_stats.rhat(draws, chain_axis=0, draw_axis=1), rtol=1e-4)
    np.testing.assert_allclose(ess, array_stats.ess(draws, chain_axis=0, draw_axis=1), rtol=0.03)


def test_stuck_or_broken_chains_never_look_converged():
    stuck = np.arange(4.0)[:, None] * np.ones(100)
    broken = np.random.default_rng(0).normal(size=(4, 100))
    broken[2, 7] = np.nan
    assert r_hat_and_ess(stuck)[0] > 1.01
    assert r_hat_and_ess(broken)[0] > 1.01


def test_the_uniformity_band_holds_its_level_and_catches_bias():
    rng, (low, high) = np.random.default_rng(5), calibration.uniform_band(200, 1)

    def inside(ranks):
        counts = calibration.cumulative_counts(ranks)
        return ((low <= counts) & (counts <= high)).all()

    assert np.mean([inside(rng.integers(100, size=200)) for _ in range(4000)]) == pytest.approx(0.95, abs=0.017)
    assert not inside((100 * stats.norm.cdf(rng.normal(0.6, 1, 200))).astype(int))


def test_no_jax_setting_outlives_an_import_or_a_call():
    script = (
        "import jax; before = dict(jax.config.values); import hivjax; hivjax.rebound.fit; hivjax.trials.run;"
        "days = hivjax.rebound.rebound_days(1, 0.5, 0.1, paths=3);"
        "assert days.dtype == 'float64' and dict(jax.config.values) == before and not jax.enable_x64.value"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif(not find_hardware("auto").is_cpu, reason="there is a GPU")
def test_a_missing_gpu_is_a_clear_error():
    with pytest.raises(hivjax.InputError, match="finds no GPU"):
        hivjax.rebound.simulate(1, 0.5, 0.1, device="gpu")


def test_correlated_effects_are_the_cholesky_factor_of_each_persons_normal_posterior():
    rng = np.random.default_rng(0)
    root, design = np.tril(rng.normal(size=(3, 3)), -1) + np.eye(3), rng.normal(size=(5, 3))
    mean, anchor, precision = rng.normal(size=(3, 1)), rng.normal(size=(3, 1)), design.T @ design
    free = np.column_stack([np.zeros(3), np.eye(3)])
    rows = iter(free)
    with (
        jax.enable_x64(True),
        handlers.substitute(substitute_fn=lambda site: None if site["is_observed"] else next(rows)),
    ):
        found = np.asarray(correlated_effects("effect", mean, jnp.asarray(root), anchor, precision[..., None]))
    prior = np.linalg.inv(root @ root.T)
    covariance = np.linalg.inv(precision + prior)
    np.testing.assert_allclose(
        found, covariance @ (precision @ anchor + prior @ mean) + np.linalg.cholesky(covariance) @ free
    )


def test_a_proportions_interval_is_wilsons_and_holds_its_estimate():
    for count in range(1, 60):
        for successes in (0, count // 3, count):
            share, lower, upper = proportion(successes, count)
            expected = stats.binomtest(successes, count).proportion_ci(method="wilson")
            assert 0 <= lower <= share <= upper <= 1 and (lower, upper) == pytest.approx(expected, abs=1e-7)

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import distance, event_days, noise
from scipy import integrate, optimize, special, stats

from hivjax.rebound import laws
from hivjax.rebound.laws import delay, tabulate

ALL = [laws.Exact, laws.Single, laws.Spaced, laws.Diffusion, laws.Gamma, laws.WKB]


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def check_against_events(theta, level, count, allowed):
    days = event_days(np.random.default_rng(0), theta / 2, 0.5, level, count)
    assert distance(days, laws.Exact(theta / 2, 0.5, 50 / level, 50).cdf) < allowed


@pytest.mark.parametrize("level", [0.5, 1.5, 3, 10, 10.4, 104])
@pytest.mark.parametrize("theta", [1e-6, 0.4, 14, 100, 1000])
def test_exact_law_matches_events(theta, level):
    check_against_events(theta, level, 100_000, noise(100_000))


@pytest.mark.slow
@pytest.mark.parametrize("level", [10, 10.4, 20, 104, 500, 1e5])
@pytest.mark.parametrize("theta", [1e-6, 0.03, 0.4, 2, 20, 100])
def test_exact_law_is_within_a_thousandth(theta, level):
    count = 8_000_000 if theta * np.log1p(level / theta) < 50 else 400_000
    check_against_events(theta, level, count, max(0.001, noise(count)))


def test_exact_law_has_its_closed_form_limits():
    theta, level, days = 0.7, 1e9, np.array([42.0, 45.0, 60.0])  # past log(level)/g, Dickman's F is a power
    power = np.exp(-np.euler_gamma * theta) * (level * np.exp(-0.5 * days)) ** theta / special.gamma(theta + 1)
    np.testing.assert_allclose(laws.Exact(theta / 2, 0.5, 1, level).survival(days), power, rtol=1e-3)
    days = np.array([0.5, 1.0, 2.0])  # with no growth, rebound is the tenth reactivation
    np.testing.assert_allclose(laws.Exact(10, 1e-7, 1, 9.5).cdf(days), stats.gamma.cdf(days, 10, scale=0.1), rtol=1e-5)
    assert laws.Exact(1e-5, 0.5, 0.1).log_survival(1e7) == pytest.approx(-100, abs=0.01)


@pytest.mark.parametrize("family", ALL)
@pytest.mark.parametrize("rate", [0.2, 5.0])
def test_density_survival_and_quantiles_agree(family, rate):
    law, shares = family(rate, 0.5, 0.1, 50, washout=2.0), np.array([0.01, 0.3, 0.7, 0.99])
    days = np.asarray(law.icdf(shares))
    np.testing.assert_allclose(law.cdf(days), shares, atol=1e-6)
    slope = (law.cdf(days + 1e-4) - law.cdf(days - 1e-4)) / 2e-4
    np.testing.assert_allclose(np.exp(law.log_prob(days)), slope, rtol=2e-3)
    assert law.cdf(1.9) == 0
    assert law.log_prob(1.9) == -np.inf


@pytest.mark.parametrize("family", [laws.Exact, laws.Diffusion, laws.Gamma])
def test_gradients_match_differences(family):
    def values(parameters):
        law = family(*parameters)
        return jnp.stack([law.log_prob(11.0), law.log_survival(14.0), law.icdf(0.4)])

    point = np.array([1.0, 0.5, 0.1])
    differences = [(values(point + step) - values(point - step)) / (2 * step.sum()) for step in np.diag(1e-4 * point)]
    np.testing.assert_allclose(jax.jacrev(values)(point).T, differences, rtol=2e-3)


@pytest.mark.parametrize("family", [laws.Exact, laws.Gamma])
def test_laws_serve_a_float32_program(family):
    def likelihood(rate):
        return family(rate, 0.5, 0.1).log_prob(11.0) + family(rate, 0.5, 0.1).log_survival(14.0)

    expected = float(likelihood(1.0))
    with jax.enable_x64(False):
        value, slope = jax.jit(jax.value_and_grad(likelihood))(1.0)
    assert float(value) == pytest.approx(expected, rel=1e-5)
    assert np.isfinite(slope)


def test_exact_law_samples_a_batch():
    with jax.enable_x64(False):
        draws = laws.Exact(jnp.array([0.2, 1.0]), 0.5, 0.1).sample(jax.random.key(0), (100_000,))
    assert distance(np.asarray(draws[:, 1]), laws.Exact(1.0, 0.5, 0.1).cdf) < noise(100_000)


@pytest.mark.parametrize(("rate", "gamma", "gaussian"), [(5, 0.010, 0.020), (1, 0.024, 0.058), (0.2, 0.110, 0.296)])
def test_the_papers_approximations_err_by_the_known_amounts(rate, gamma, gaussian):
    days = np.linspace(5, 60, 600)
    exact = laws.Exact(rate, 0.5, 0.1).cdf(days)
    assert np.abs(laws.Gamma(rate, 0.5, 0.1).cdf(days) - exact).max() == pytest.approx(gamma, abs=0.002)
    assert np.abs(laws.Diffusion(rate, 0.5, 0.1).cdf(days) - exact).max() == pytest.approx(gaussian, abs=0.002)


def test_wkb_is_the_normalised_saddle_point():
    def action(day):
        def objective(tilt):
            return integrate.quad(lambda age: np.expm1(tilt * np.exp(0.5 * age)), 0, day)[0] - tilt * 500

        return optimize.minimize_scalar(objective, bounds=(-0.1, 0.1), options={"xatol": 1e-9}).fun

    law = laws.WKB(1.0, 0.5, 0.1)
    assert law.log_prob(13.0) - law.log_prob(10.0) == pytest.approx(action(13.0) - action(10.0), abs=1e-5)
    days = np.linspace(4, 40, 300)
    assert np.trapezoid(np.exp(law.log_prob(days)), days) == pytest.approx(1, abs=1e-4)


def test_fixed_delays_are_the_papers():
    assert laws.Single(0.2, 0.5, 0.1).icdf(0.5) == pytest.approx(np.log(500) / 0.5 + np.log(2) / 0.2)
    after_first = np.log((1 - np.exp(-2.5)) * 500 + np.exp(-2.5)) / 0.5
    assert laws.Spaced(0.2, 0.5, 0.1).icdf(0.5) == pytest.approx(after_first + np.log(2) / 0.2)


def test_the_fits_diffusion_delay_is_eq_6_from_v0():
    theta, scores = 0.6, np.array([-2.0, 0.0, 1.5])
    shares = stats.norm.cdf(scores) / stats.norm.cdf(delay.gaussian_reach(theta, 1.0))
    law = laws.Diffusion(theta, 1.0, 0.1, 50, initial_load=0.1)
    np.testing.assert_allclose(law.cdf(delay.diffusion(scores, theta, 500.0)), shares, rtol=1e-9)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_cumulants_with_one_growth_rate_and_with_many(order):
    def of_one(growth):
        return 1.5 * 0.1**order * np.expm1(order * growth * 9) / (order * growth)

    assert laws.cumulant(order, 9, 1.5, 0.5, 0.1) == pytest.approx(of_one(0.5))
    clones = stats.truncpareto(-2, 0.5 / 0.325, scale=0.325)  # density ∝ G on [0.325, 0.5]
    assert clones.std() == pytest.approx(0.05, abs=2e-4)
    assert laws.cumulant(order, 9, 1.5, 0.5, 0.1, clones.std()) == pytest.approx(clones.expect(of_one), rel=1e-6)


@pytest.mark.parametrize("node", [(3, 0), (24, 2), (40, 1), (14, 14)])
def test_the_shipped_table_is_what_its_generator_writes(node):
    np.testing.assert_allclose(delay._table().reshape(delay.TABLE_SHAPE)[node], tabulate.table_row(*node), atol=1e-3)

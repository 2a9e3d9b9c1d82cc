"""The driver on a model whose posterior can be integrated on a grid."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

from hivjax import InputError
from hivjax.engine.devices import computing, in_halves
from hivjax.engine.hierarchy import normal_parameter, random_effect, scale_parameter, units
from hivjax.engine.inference.posterior import Settings
from hivjax.engine.inference.sampler import sample


class Schools(NamedTuple):
    effect: np.ndarray
    error: np.ndarray
    present: np.ndarray


@dataclass(frozen=True)
class Pooling:
    def __call__(self, data):
        mean = numpyro.deterministic("mean", normal_parameter("mean", 0.0, 5.0))
        sd = numpyro.deterministic("sd", scale_parameter("sd", 5.0))
        with units(data.present):
            own = numpyro.deterministic("person_effect", random_effect("effect", mean, sd, data.effect))
            numpyro.sample("observed", dist.Normal(own, data.error), obs=data.effect)

    def start(self, data):
        return {}


def schools(count, scale=1.0):
    effect = np.array([28.0, 8, -3, 7, -1, 1, 18, 12, 1e3, 1e3])
    return Schools(effect, scale * np.array([15.0, 10, 16, 11, 9, 11, 10, 18, 1, 1]), np.arange(10) < count)


def check_against_the_grid(posterior, data):
    mean, sd = np.meshgrid(np.linspace(-25, 25, 400), np.linspace(0.02, 25, 625))
    spread = np.hypot(sd[..., None], data.error[data.present])
    weight = stats.norm.pdf(data.effect[data.present], mean[..., None], spread).prod(-1) * np.exp(
        -(mean**2 + sd**2) / 50
    )
    for name, grid in (("mean", mean), ("sd", sd)):
        expected = np.average(grid, weights=weight)
        width = np.sqrt(np.average((grid - expected) ** 2, weights=weight))
        allowed = 4.5 * width / np.sqrt(min(posterior.ess[name], 1500))
        assert posterior.draws[name].mean() == pytest.approx(expected, abs=allowed), name
        assert posterior.draws[name].std() == pytest.approx(width, abs=allowed)
    assert posterior.draws["person_effect"].shape[-1] == data.present.sum()


def draw(datasets, method="nuts", **changes):
    with computing("auto") as hardware:
        settings = replace(Settings.choose(hardware, 2, seed=0, method=method), **changes)
        return sample(Pooling(), datasets, settings, hardware, lambda **_: None)


@pytest.mark.parametrize(
    ("method", "vectorised"), [("nuts", False), ("hmc", False), ("nuts", True), ("hmc", True), ("variational", False)]
)
def test_posteriors_match_the_grid_with_weak_and_strong_data(method, vectorised):
    datasets = [schools(8), schools(6, scale=0.02)]
    for posterior, data in zip(draw(datasets, method, vectorised=vectorised), datasets, strict=True):
        assert posterior.status == ("approximate" if method == "variational" else "converged")
        check_against_the_grid(posterior, data)


@pytest.mark.parametrize("vectorised", [False, True])
def test_a_broken_data_set_fails_alone(vectorised):
    broken = schools(8)._replace(effect=np.full(10, np.nan))
    (good, bad), (_, again) = (
        draw(pair, vectorised=vectorised, max_draws=1000) for pair in ([schools(8), broken], [schools(5), schools(8)])
    )
    assert (good.status, bad.status) == ("converged", "not converged")
    np.testing.assert_array_equal(good.draws["sd"], again.draws["sd"])


def test_sampling_goes_on_until_the_target_or_the_budget():
    (enough,), (short,) = (draw([schools(8)], draws=100, min_ess=3000, max_draws=most) for most in (10_000, 300))
    assert (enough.status, short.status) == ("converged", "not converged")
    assert enough.least_ess >= 3000
    assert short.draws["sd"].shape == (4, 300)


def test_a_chunk_too_large_for_the_device_is_halved():
    def small_device(most, datasets):
        if len(datasets) > most:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: out of memory")
        return [f"{name} of {len(datasets)}" for name in datasets]

    assert in_halves(partial(small_device, 2), "abcde") == ["a of 2", "b of 2", "c of 1", "d of 2", "e of 2"]
    with pytest.raises(InputError, match="--device cpu"), computing("cpu"):
        in_halves(partial(small_device, 0), "ab")

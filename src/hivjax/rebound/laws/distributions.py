"""The laws of the day of rebound as NumPyro distributions. They compute in float64 under any setting."""

from functools import cache
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from hivjax.rebound import paths
from hivjax.rebound.laws import scaled

_BATCH = 256  # points evaluated side by side, which bounds memory


def _each_point(function: Any, arguments: tuple[Array, ...]) -> Any:
    with jax.enable_x64(True):
        flat = tuple(argument.astype(jnp.float64).ravel() for argument in arguments)
        answers = jax.lax.map(lambda point: function(*point), flat, batch_size=_BATCH)
        return jax.tree.map(lambda answer: answer.reshape(arguments[0].shape).astype(arguments[0].dtype), answers)


@cache
def _elementwise(function: scaled.Scaled) -> Any:
    """`function` over equally shaped arrays. Its derivatives are also taken inside float64."""

    @jax.custom_jvp
    def mapped(*arguments: Array) -> Array:
        return _each_point(function, arguments)

    @mapped.defjvp
    def _(arguments: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
        slopes = _each_point(jax.jacfwd(function, argnums=(0, 1, 2, 3)), arguments)
        return mapped(*arguments), sum(slope * tangent for slope, tangent in zip(slopes, tangents, strict=True))  # type: ignore[return-value]

    return jax.jit(mapped)


_quantile = cache(scaled.quantile)


class _ReboundLaw(Distribution):
    arg_constraints: ClassVar = dict.fromkeys(("rate", "growth", "v0", "limit"), constraints.positive) | {  # type: ignore[misc]
        "washout": constraints.nonnegative
    }
    support = constraints.positive
    pytree_data_fields: ClassVar = ("extra",)  # type: ignore[misc]
    scaled_forms: ClassVar[tuple[scaled.Scaled, scaled.Scaled]]  # log survival, log density

    def __init__(
        self,
        rate: ArrayLike,
        growth: ArrayLike,
        v0: ArrayLike,
        limit: ArrayLike = 50.0,
        *,
        washout: ArrayLike = 0.0,
        validate_args: bool | None = None,
        _extra: ArrayLike = 0.0,
    ) -> None:
        values = [jnp.asarray(value, float) for value in (rate, growth, v0, limit, washout, _extra)]
        self.rate, self.growth, self.v0, self.limit, self.washout, self.extra = values
        super().__init__(jnp.broadcast_shapes(*(value.shape for value in values)), validate_args=validate_args)

    def _apply(self, function: scaled.Scaled, value: ArrayLike) -> Array:
        arguments = (jnp.asarray(value, float), self.rate / self.growth, self.limit / self.v0, self.extra)
        return _elementwise(function)(*jnp.broadcast_arrays(*arguments))

    def _at(self, function: scaled.Scaled, day: ArrayLike, before: float) -> Array:
        time = self.growth * (jnp.asarray(day, float) - self.washout)
        inside = ~(time <= 0) & ~jnp.isposinf(time)
        return jnp.where(
            inside, self._apply(function, jnp.where(inside, time, 1)), jnp.where(time > 0, -jnp.inf, before)
        )

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        return self._at(self.scaled_forms[1], value, -jnp.inf) + jnp.log(self.growth)

    def log_survival(self, value: ArrayLike) -> Array:
        """log P(rebound after day `value`): the likelihood of a right-censored person."""
        return self._at(self.scaled_forms[0], value, 0.0)

    def survival(self, value: ArrayLike) -> Array:
        return jnp.exp(self.log_survival(value))

    def cdf(self, value: ArrayLike) -> Array:
        return -jnp.expm1(self.log_survival(value))

    def icdf(self, q: ArrayLike) -> Array:
        return self.washout + self._apply(_quantile(*self.scaled_forms), q) / self.growth

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.icdf(jax.random.uniform(key, sample_shape + self.batch_shape))


class Exact(_ReboundLaw):
    """The compound Poisson law of the multiple-reactivation model, for any rate, growth, v0 and limit."""

    scaled_forms = (scaled.exact_survival, scaled.exact_density)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        shape, dtype = sample_shape + self.batch_shape, self.rate.dtype
        fields = (self.rate, self.growth, self.limit / self.v0, self.washout, 0.0)
        person = paths.Person(*(jnp.broadcast_to(field, shape).ravel() for field in fields))
        index = jnp.arange(int(np.prod(shape)), dtype=jnp.uint32)
        stream = paths.Stream(jax.random.bits(key, (2,), jnp.uint32), index, jnp.uint32(0))
        return _law_times(stream, person).reshape(shape).astype(dtype)


_law_times = jax.jit(paths.law_times)


class Single(_ReboundLaw):
    """Only the first reactivation counts."""

    scaled_forms = scaled.shifted_exponential("single")


class Spaced(_ReboundLaw):
    """After the first, reactivations come exactly 1/rate apart: the conditionally deterministic model."""

    scaled_forms = scaled.shifted_exponential("spaced")


class Diffusion(_ReboundLaw):
    """The paper's Eq 6: a Gaussian load that starts at `initial_load` copies/mL."""

    scaled_forms = (scaled.diffusion_survival, scaled.diffusion_density)

    def __init__(
        self, rate: Any, growth: Any, v0: Any, limit: Any = 50.0, *, initial_load: Any = 0.0, **options: Any
    ) -> None:
        super().__init__(rate, growth, v0, limit, _extra=jnp.divide(initial_load, jnp.asarray(v0)), **options)


class Gamma(_ReboundLaw):
    """A Gamma-distributed load with the right mean and variance; clones' growth rates may have sd `clone_sd`."""

    scaled_forms = (scaled.gamma_survival, scaled.gamma_density)

    def __init__(
        self, rate: Any, growth: Any, v0: Any, limit: Any = 50.0, *, clone_sd: Any = 0.0, **options: Any
    ) -> None:
        super().__init__(rate, growth, v0, limit, _extra=jnp.divide(clone_sd, jnp.asarray(growth)), **options)


class WKB(_ReboundLaw):
    """The saddle point of the load's cumulant-generating function, normalised over time."""

    scaled_forms = (scaled.wkb_survival, scaled.wkb_density)

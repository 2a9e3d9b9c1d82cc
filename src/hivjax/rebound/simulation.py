"""Public simulation of the multiple-reactivation process: summaries, rebound days and trajectories."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array
from numpy.typing import ArrayLike

from hivjax.engine import streaming
from hivjax.engine.compiling import kernel
from hivjax.engine.devices import Hardware, computing, find_hardware
from hivjax.engine.progress import progress
from hivjax.engine.random import normal, seed_key
from hivjax.errors import InputError, check_choice, check_count, check_numbers
from hivjax.rebound import paths as kernels
from hivjax.rebound.laws.moments import MAX_CLONE_SD, clone_range
from hivjax.results.command import Destination, command
from hivjax.results.result import Result

MAX_PATHS = 10**13
MAX_RETURNED = 2 * 10**9
_KEPT_PATHS = 100_000
_SHOWN_PATHS = 30
_MOST_EVENTS = 100_000
_KERNELS = {"law": kernels.law_times, "events": kernels.event_times, "clones": kernels.clone_event_times}
_PERCENTILES = {"median": 0.5, "q025": 0.025, "q25": 0.25, "q75": 0.75, "q975": 0.975}


class Parameters(NamedTuple):
    """Each is one number, or one for every path. An absent spread is None, and costs nothing."""

    rate: Any
    growth: Any
    v0: Any
    limit: Any
    washout: Any
    clone_sd: Any
    rate_sd: Any
    growth_sd: Any


def _people(key: Array, index: Array, given: Parameters) -> tuple[kernels.Stream, kernels.Person]:
    stream = kernels.Stream(key, index.astype(jnp.uint32), (index >> 32).astype(jnp.uint32))
    rate_word, growth_word, _, _ = stream.words(kernels.PEOPLE)
    rate = given.rate if given.rate_sd is None else given.rate * jnp.exp(given.rate_sd * normal(rate_word))
    growth = given.growth if given.growth_sd is None else given.growth * jnp.exp(given.growth_sd * normal(growth_word))
    span = 0.0 if given.clone_sd is None else clone_range(given.clone_sd / given.growth)
    return stream, kernels.Person(rate, growth, given.limit / given.v0, given.washout, span * growth)


def _block_days(method: str, width: int, key: Array, start: Array, given: Parameters, block: Array) -> Array:
    own = jax.tree.map(lambda value: value[block] if value.ndim else value, given)
    return _KERNELS[method](*_people(key, start + block * width + jnp.arange(width), own))


@kernel(static=2)
def _chunk_days(method: str, shape: tuple[int, int], key: Array, start: Array, count: Array, given: Any) -> Array:
    def fill(block: Array, days: Array) -> Array:
        return days.at[block].set(_block_days(method, shape[1], key, start, given, block))

    return jax.lax.fori_loop(0, -(-count // shape[1]), fill, jnp.zeros(shape))


@kernel(static=2)
def _chunk_tally(
    method: str, shape: tuple[int, int], key: Array, start: Array, count: Array, given: Any, *, pivot: Array
) -> streaming.Tally:
    def add(block: Array, tally: streaming.Tally) -> streaming.Tally:
        days = _block_days(method, shape[1], key, start, given, block)
        return streaming.add_values(tally, days, block * shape[1] + jnp.arange(shape[1]) < count, pivot)

    return jax.lax.fori_loop(0, -(-count // shape[1]), add, streaming.empty_tally())


@kernel(static=1)
def _highest_rate(count: int, key: Array, given: Parameters) -> Array:
    return _people(key, jnp.arange(count), given)[1].rate.max()


@kernel(static=2)
def _follow(count: int, turns: int, key: Array, given: Parameters, days: Array) -> tuple[Array, Array, Array]:
    stream, person = _people(key, jnp.arange(count), given)
    return given.v0 * kernels.loads(stream, person, days), *kernels.reactivations(stream, person, turns)


@dataclass(frozen=True)
class _Process:
    """A checked request for `count` paths."""

    given: Parameters
    count: int
    key: np.ndarray
    method: str

    @classmethod
    def check(cls, given: Parameters, paths: int | None, method: str | None, seed: int, most: int) -> Self:
        values = {
            name: check_numbers(name, value, zero=name == "washout" or name.endswith("_sd"))
            for name, value in given._asdict().items()
        }
        lengths = {value.shape for value in values.values() if value.ndim}
        if paths is None:
            paths = next(iter(lengths))[0] if lengths else min(100_000, most)
        count = check_count("paths", paths, most=most)
        if lengths - {(count,)}:
            raise InputError(f"Each parameter must be one number or {count:,}, one per path; got shapes {lengths}.")
        clones = bool(values["clone_sd"].any())
        if clones and (values["clone_sd"] > MAX_CLONE_SD * values["growth"]).any():
            raise InputError(f"clone_sd can be at most {MAX_CLONE_SD:.3f} x growth, or some clones would not grow.")
        method = method or ("events" if clones else "law")
        check_choice("method", method, ("law", "events"))
        if clones and method == "law":
            raise InputError("The exact law needs one growth rate for all clones. With clone_sd, use method events.")
        theta, level = values["rate"] / values["growth"], values["limit"] / values["v0"]
        if not (theta.min() >= 1e-12 and theta.max() <= 1e6 and level.max() <= 1e15):
            raise InputError("rate/growth must be from 1e-12 to 1e6, and limit/v0 at most 1e15.")
        values = {name: None if name.endswith("_sd") and not value.any() else value for name, value in values.items()}
        return cls(Parameters(**values), count, seed_key(seed), "clones" if clones else method)

    def chunks(self, function: Callable, hardware: Hardware, count: int, first: int = 0) -> Iterator[tuple[int, Any]]:
        """Yields each chunk's number of paths and `function`'s answer for it."""
        # A block stays in a CPU's cache, or fills a GPU.
        shape = (128, 4096) if hardware.is_cpu else (8, 2**22) if count > 2**20 else (8, 2**17)
        size = shape[0] * shape[1]

        def work(start: int) -> tuple[int, Any]:
            own = jax.tree.map(lambda v: np.resize(v[start : start + size], shape) if v.ndim else v, self.given)
            length = min(size, count - start)
            return length, function(self.method, shape, self.key, first + start, length, own)

        with progress("Simulating", count) as update:
            for length, answer in hardware.map(work, range(0, count, size)):
                update(length)
                yield length, answer

    def days(self, hardware: Hardware, count: int, first: int = 0) -> np.ndarray:
        days, done = np.empty(count), 0
        for length, chunk in self.chunks(_chunk_days, hardware, count, first):
            days[done : done + length] = chunk.ravel()[:length]
            done += length
        return days

    def trajectories(self, days: np.ndarray, count: int) -> xr.Dataset:
        given = jax.tree.map(lambda value: value[:count] if value.ndim else value, self.given)
        expected = float(_highest_rate(count, self.key, given)) * days.max()
        most = int(expected + 8 * np.sqrt(expected) + 12)
        if most > _MOST_EVENTS or count * max(most, len(days)) > 10**8:
            raise InputError(
                f"{count:,} paths of up to {most:,} reactivations are too many. Ask for fewer paths or days."
            )
        loads, born, growth = jax.device_get(_follow(count, 1 << (most // 4).bit_length(), self.key, given, days))
        happened = born <= days.max()
        events = slice(happened.sum(axis=0).max())
        variables = {
            "viral_load": (("path", "day"), loads.T),
            "reactivation_day": (("path", "event"), np.where(happened, born, np.nan)[events].T),
            "clone_growth": (("path", "event"), np.where(happened, growth, np.nan)[events].T),
        }
        return xr.Dataset(variables, {"day": days, "path": np.arange(count)})


def rebound_days(
    rate: ArrayLike,
    growth: ArrayLike,
    v0: ArrayLike,
    limit: ArrayLike = 50.0,
    paths: int | None = None,
    *,
    method: str | None = None,
    washout: ArrayLike = 0.0,
    clone_sd: ArrayLike = 0.0,
    rate_sd: float = 0.0,
    growth_sd: float = 0.0,
    first: int = 0,
    seed: int = 0,
    device: str = "auto",
) -> np.ndarray:
    """The rebound day of each path from number `first` on. Options are those of `simulate`."""
    given = Parameters(rate, growth, v0, limit, washout, clone_sd, rate_sd, growth_sd)
    process = _Process.check(given, paths, method, seed, MAX_RETURNED)
    with computing(device) as hardware:
        return process.days(hardware, process.count, check_count("first", first, least=0, most=MAX_PATHS))


def trajectories(
    rate: ArrayLike,
    growth: ArrayLike,
    v0: ArrayLike,
    days: ArrayLike,
    paths: int | None = None,
    *,
    washout: ArrayLike = 0.0,
    clone_sd: ArrayLike = 0.0,
    rate_sd: float = 0.0,
    growth_sd: float = 0.0,
    seed: int = 0,
    device: str = "auto",
) -> xr.Dataset:
    """Viral loads on `days` and every reactivation until then, of the paths that method "events" follows."""
    given = Parameters(rate, growth, v0, 50.0, washout, clone_sd, rate_sd, growth_sd)
    if paths is None and not any(np.ndim(value) for value in given):
        paths = _SHOWN_PATHS
    process = _Process.check(given, paths, "events", seed, MAX_RETURNED)
    with computing(device):
        return process.trajectories(np.atleast_1d(check_numbers("days", days, zero=True)), process.count)


@command("rebound simulate")
def simulate(
    rate: ArrayLike,
    growth: ArrayLike,
    v0: ArrayLike,
    limit: ArrayLike = 50.0,
    paths: int | None = None,
    *,
    method: str | None = None,
    washout: ArrayLike = 0.0,
    clone_sd: ArrayLike = 0.0,
    rate_sd: float = 0.0,
    growth_sd: float = 0.0,
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Summarises the day of rebound over `paths` people, in memory that does not grow with their number.

    Args:
        rate: Successful reactivations per day. This and the next three may be arrays, one value per path.
        growth: Exponential growth rate of the viral load, per day.
        v0: Load that one reactivation adds, in copies/mL.
        limit: Load that counts as rebound.
        method: "law" draws from the exact law at fixed cost; "events" follows every reactivation.
        washout: Days before a reactivation can take hold.
        clone_sd: Sd of the growth rate among one person's clones, of which `growth` is the fastest.
        rate_sd: Sd of log rate between people; likewise `growth_sd`.
    """
    given = Parameters(rate, growth, v0, limit, washout, clone_sd, rate_sd, growth_sd)
    process, hardware = _Process.check(given, paths, method, seed, MAX_PATHS), find_hardware(device)
    kept = process.days(hardware, min(process.count, _KEPT_PATHS))
    pivot, counts, powers = float(np.median(kept)), np.zeros((), np.int64), np.zeros(4)
    for _, tally in process.chunks(partial(_chunk_tally, pivot=pivot), hardware, process.count):
        counts, powers = counts + tally.counts.astype(np.int64), powers + tally.powers

    estimates = dict(zip(("mean", "sd"), streaming.moment_estimates(powers, process.count, pivot), strict=True))
    estimates |= {name: streaming.quantile_estimate(counts, share) for name, share in _PERCENTILES.items()}
    summary = pd.DataFrame(
        [("", f"{name}_rebound_day", *values) for name, values in estimates.items()],
        columns=["id", "quantity", "estimate", "lower", "upper"],
    ).assign(method="law" if process.method == "law" else "events", paths=process.count)
    draws = xr.Dataset({"rebound_day": (("chain", "draw"), kept[None])}, {"chain": [0], "draw": np.arange(len(kept))})

    def describe() -> Any:
        from hivjax.rebound.reports.simulation import simulation_report  # deferred: matplotlib is slow to import

        try:
            with computing(device):
                days = np.linspace(0, estimates["q975"][0], 200)
                shown = process.trajectories(days, min(process.count, _SHOWN_PATHS))
        except InputError:  # too many events to draw
            shown = None
        return simulation_report(summary, kept, process.given, shown)

    return Result(summary, xr.DataTree.from_dict({"prior_predictive": draws}), content=describe)

"""Where work runs: the JAX settings of a public call, and independent pieces spread over devices."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from queue import SimpleQueue
from typing import Any, TypeVar

import jax
from jax.experimental.compilation_cache import compilation_cache
from platformdirs import user_cache_path

from hivjax.errors import InputError, check_choice

Piece = TypeVar("Piece")
Answer = TypeVar("Answer")

DEVICE_CHOICES = ("auto", "cpu", "gpu")


@dataclass(frozen=True)
class Hardware:
    """The local devices of one kind. A CPU is listed once for each core that may be used."""

    slots: tuple[Any, ...]

    @property
    def is_cpu(self) -> bool:
        return self.slots[0].platform == "cpu"

    def describe(self) -> str:
        count = len(self.slots)
        return (
            f"cpu ({count} core{'s' * (count > 1)})" if self.is_cpu else f"gpu ({count} x {self.slots[0].device_kind})"
        )

    def map(self, work: Callable[[Piece], Answer], pieces: Iterable[Piece]) -> Iterator[Answer]:
        """`work` on every piece, one slot each, in order and with few answers held at a time."""
        return self._map(work, pieces, lambda pending: pending[0])

    def map_unordered(self, work: Callable[[Piece], Answer], pieces: Iterable[Piece]) -> Iterator[Answer]:
        """The same as the answers come, so that a slow piece holds up no other."""
        return self._map(work, pieces, lambda pending: next(as_completed(pending)))

    def _map(
        self, work: Callable[[Piece], Answer], pieces: Iterable[Piece], choose: Callable[[list[Future]], Future]
    ) -> Iterator[Answer]:
        free: SimpleQueue[Any] = SimpleQueue()
        for slot in self.slots:
            free.put(slot)

        def run(piece: Piece) -> Answer:
            slot = free.get()
            try:
                with jax.enable_x64(True), jax.default_device(slot):  # threads inherit neither
                    return jax.device_get(work(piece))
            finally:
                free.put(slot)

        pool, pieces = ThreadPoolExecutor(len(self.slots)), iter(pieces)
        try:
            pending = [pool.submit(run, piece) for piece in islice(pieces, 3 * len(self.slots))]
            while pending:
                answer = (future := choose(pending)).result()
                pending.remove(future)
                pending += [pool.submit(run, piece) for piece in islice(pieces, 1)]
                yield answer
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def find_hardware(device: str) -> Hardware:
    check_choice("device", device, DEVICE_CHOICES)
    try:
        devices = jax.local_devices(backend=None if device == "auto" else device)
    except RuntimeError:
        raise InputError(
            "device is gpu, but JAX finds no GPU. Install the `cuda` extra on a machine with an "
            "NVIDIA GPU, or use --device cpu."
        ) from None
    if devices[0].platform == "cpu" and len(devices) == 1:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        devices = devices * (cores or 1)
    return Hardware(tuple(devices))


def current_hardware() -> Hardware:
    """That of the public call under way."""
    device = jax.default_device.value
    return find_hardware(device.platform if device else "auto")


@contextmanager
def _compilation_cache() -> Iterator[None]:
    """Keeps compiled kernels on disk, unless the caller has a JAX cache of their own."""
    folder = os.environ.get("HIVJAX_CACHE_DIR", str(user_cache_path("hivjax")))
    if not folder or jax.config.values["jax_compilation_cache_dir"]:
        yield
        return
    settings = {"jax_compilation_cache_dir": folder, "jax_persistent_cache_min_compile_time_secs": 0}
    before = {name: jax.config.values[name] for name in settings}

    def apply(values: dict[str, Any]) -> None:
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    apply(settings)
    try:
        yield
    finally:
        apply(before)


def _out_of_memory(error: Exception) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error)


@contextmanager
def computing(device: str) -> Iterator[Hardware]:
    """The settings under which every public function runs; all are undone on leaving."""
    hardware = find_hardware(device)
    try:
        with _compilation_cache(), jax.enable_x64(True), jax.default_device(hardware.slots[0]):
            yield hardware
    except jax.errors.JaxRuntimeError as error:
        if not _out_of_memory(error):
            raise
        raise InputError(
            "The device has too little free memory even for one piece of this work. Free some, or use --device cpu."
        ) from None


def in_halves(work: Callable[[Sequence[Piece]], list[Answer]], pieces: Sequence[Piece]) -> list[Answer]:
    """`work` on all the pieces side by side; or, where the device's memory runs out, on half of them at a time."""
    try:
        return work(pieces)
    except jax.errors.JaxRuntimeError as error:
        if len(pieces) == 1 or not _out_of_memory(error):
            raise
    return in_halves(work, pieces[: len(pieces) // 2]) + in_halves(work, pieces[len(pieces) // 2 :])

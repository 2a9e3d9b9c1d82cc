"""Long work as numbered pieces that are checkpointed, sharded, or sent to Dask workers.

A piece's answer depends on that piece alone, so every way of running a job gives the same numbers.
"""

import contextlib
import hashlib
import os
import re
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hivjax.engine.devices import Hardware, computing
from hivjax.engine.progress import progress
from hivjax.errors import InputError

Answer = dict[str, np.ndarray]
Work = Callable[[Any, Hardware], Answer]


def fingerprint(*parts: Any) -> str:
    """Names a job by everything that its answers depend on; arrays may lie anywhere in the parts."""
    leaves, structure = jax.tree.flatten((version("hivjax"), parts))
    digest = hashlib.sha256(str(structure).encode())
    for leaf in leaves:
        digest.update(leaf.tobytes() if isinstance(leaf, np.ndarray) else repr(leaf).encode())
    return digest.hexdigest()[:16]


def checkpoint_root(out: str | os.PathLike[str]) -> Path:
    folder = Path(out).expanduser().resolve()
    return folder.with_name(f"{folder.name}.partial")


def discard_checkpoints(out: str | os.PathLike[str], name: str | None) -> None:
    """Removes one finished job's pieces; other jobs' pieces under the same destination stay."""
    if name:
        shutil.rmtree(checkpoint_root(out) / name, ignore_errors=True)
        with contextlib.suppress(OSError):
            checkpoint_root(out).rmdir()


def _on_worker(work: Work, piece: Any, device: str) -> Answer:
    with computing(device) as hardware:
        return work(piece, Hardware(hardware.slots[:1]))


@dataclass(frozen=True)
class Job:
    """Where a job's pieces run and are kept."""

    name: str
    out: str | os.PathLike[str] | None = None
    shard: str | None = None
    scheduler: Any = None  # an address, or a cluster object such as dask-jobqueue's
    device: str = "auto"

    def _share(self, count: int) -> range:
        if self.shard is None:
            return range(count)
        parts = re.fullmatch(r"(\d+)/(\d+)", self.shard.strip())
        if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
            raise InputError(f"shard must be K/N with K from 1 to N, such as 3/8; not {self.shard!r}.")
        if self.out is None:
            raise InputError("Shards meet in a folder that all of them can reach: give --out.")
        return range(int(parts[1]) - 1, count, int(parts[2]))

    def _path(self, index: int) -> Path | None:
        return None if self.out is None else checkpoint_root(self.out) / self.name / f"{index}.npz"

    def _restore(self, index: int) -> Answer | None:
        if path := self._path(index):
            with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as stored:
                return dict(stored)
        return None  # absent or damaged: the piece is computed again

    def _store(self, index: int, answer: Answer) -> None:
        if path := self._path(index):
            draft = path.with_name(f".{uuid.uuid4().hex}.npz")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                np.savez(draft, allow_pickle=False, **answer)
                draft.replace(path)
            except OSError as error:
                raise InputError(f"Cannot write to {path.parent}: {error.strerror}. Finished work is kept.") from None

    def _on_cluster(self, work: Work, pieces: dict[int, Any]) -> Iterator[tuple[int, Answer]]:
        try:
            from distributed import Client, as_completed
        except ImportError:
            raise InputError("--scheduler needs Dask. Install hivjax with its `cluster` extra.") from None
        try:
            client = Client(self.scheduler, timeout=20, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach the Dask scheduler at {self.scheduler}: {error}") from None
        with client:
            futures = {client.submit(_on_worker, work, p, self.device, pure=False): i for i, p in pieces.items()}
            for future in as_completed(futures, loop=client.loop):
                answer = future.result()  # if its worker has just died, this waits for the rerun
                yield futures.pop(future), answer

    def answers(
        self, label: str | None, work: Work, pieces: Sequence[Any], hardware: Hardware
    ) -> Iterator[tuple[int, Answer]]:
        """Each piece's index and answer, in any order, but for those that other shards still owe.

        `work` must be importable by name, for Dask's sake.
        """
        share = self._share(len(pieces))
        missing: dict[int, Any] = {}

        def on_one_slot(index: int) -> tuple[int, Answer]:
            return index, work(missing[index], Hardware((jax.default_device.value,)))

        with progress(label, len(share)) as update:
            for index in share:
                if (answer := self._restore(index)) is None:
                    missing[index] = pieces[index]
                else:
                    update(1)
                    yield index, answer
            if self.scheduler is not None:
                finished = self._on_cluster(work, missing)
            elif len(missing) == 1:  # a lone piece may spread itself over the devices
                finished = ((index, work(piece, hardware)) for index, piece in missing.items())
            else:
                finished = hardware.map_unordered(on_one_slot, missing)
            for index, answer in finished:
                self._store(index, answer)
                update(1)
                yield index, answer
        for index in range(len(pieces)):
            if index not in share and (answer := self._restore(index)) is not None:
                yield index, answer

"""What all public functions share: the destination check, JAX settings, provenance and saving."""

import dataclasses
import hashlib
import inspect
import math
import os
import platform
import re
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import wraps
from importlib.metadata import version
from pathlib import Path
from typing import Any, ParamSpec

import numpy as np
import pandas as pd

from hivjax.engine.devices import computing
from hivjax.engine.jobs import discard_checkpoints
from hivjax.engine.random import seed_key
from hivjax.errors import InputError
from hivjax.results.folders import check_destination, saved_run
from hivjax.results.result import COLUMNS, Result

Destination = str | os.PathLike[str] | None
Options = ParamSpec("Options")

_FILE_OPTIONS = ("table", "design", "model", "samples", "doses", "concentrations")
_LIBRARIES = ("hivjax", "jax", "jaxlib", "numpyro", "diffrax", "optax", "numpy", "scipy", "pandas", "xarray")
_LONGEST_RECORDED = 1000
# How `recordable` names what it leaves out.
UNRECORDED = re.compile(r"DataFrame of \d+ rows|Result of |array of \d+, sha256")


def recordable(value: Any) -> Any:
    """An option as JSON. Tables and long arrays are named by their size."""
    if isinstance(value, Mapping):
        return {str(key): recordable(item) for key, item in value.items()}
    if isinstance(value, pd.DataFrame):
        return f"DataFrame of {len(value)} rows"
    if isinstance(value, Result):
        return f"Result of {value.run.get('command')}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return recordable(dataclasses.asdict(value))
    if isinstance(value, list | tuple | range):
        return [recordable(item) for item in value]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.size > _LONGEST_RECORDED:
            return f"array of {array.size}, sha256 {hashlib.sha256(array.tobytes()).hexdigest()}"
        return recordable(array.tolist())
    if isinstance(value, float) and math.isnan(value):
        return None
    plain = value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    return value if plain else str(value)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_digests(options: Mapping[str, Any]) -> dict[str, str]:
    """Of the options that name files."""
    paths = {
        name: Path(value).expanduser()
        for name, value in options.items()
        if name in _FILE_OPTIONS and isinstance(value, str | os.PathLike)
    }
    return {name: _digest(path) for name, path in paths.items() if os.access(path, os.R_OK) and path.is_file()}


def unfinished(shard: str | None) -> Result:
    """What a shard returns while others are still at work. Nothing is saved but its pieces."""
    note = f"Shard {shard} is done. The last shard to finish writes the result."
    summary = pd.DataFrame(columns=COLUMNS)
    return Result(summary, run={"unfinished": True, "notes": [note]})


def _save(result: Result, out: str | os.PathLike[str], overwrite: bool) -> None:
    try:
        result.save(out, overwrite=overwrite)
    except InputError:
        # Two shards can finish together; the other one has then saved this very result.
        if not (result.run["options"].get("shard") and saved_run(out).get("job") == result.run["job"]):
            raise
    for job in (result.run.get("job"), *result.run.get("other_jobs", ())):
        discard_checkpoints(out, job)


def command(name: str) -> Callable[[Callable[Options, Result]], Callable[Options, Result]]:
    """Wraps a function that has the options `out`, `overwrite`, `seed` and `device`."""

    def decorate(function: Callable[Options, Result]) -> Callable[Options, Result]:
        @wraps(function)
        def run(*args: Options.args, **kwargs: Options.kwargs) -> Result:
            bound = inspect.signature(function).bind(*args, **kwargs)
            bound.apply_defaults()
            options = dict(bound.arguments)
            out, overwrite = options.pop("out"), options.pop("overwrite")
            seed_key(options["seed"])
            if out is not None:
                check_destination(out, overwrite or bool(options.get("shard")))
            digests = file_digests(options)
            started, clock, cpu = datetime.now(UTC), time.perf_counter(), time.process_time()
            with computing(options["device"]) as hardware:
                result = function(*args, **kwargs)
            result.run |= {
                "command": name,
                "options": recordable(options),
                "seed": int(options["seed"]),
                "input_sha256": result.run.get("input_sha256"),
                "files_sha256": digests,
                "device": hardware.describe(),
                "versions": {"python": platform.python_version()} | {item: version(item) for item in _LIBRARIES},
                "started": started.isoformat(timespec="seconds"),
                "timings": {"seconds": time.perf_counter() - clock, "cpu_seconds": time.process_time() - cpu},
            }
            if out is not None and not result.run.get("unfinished"):
                _save(result, out, overwrite)
            return result

        return run

    return decorate

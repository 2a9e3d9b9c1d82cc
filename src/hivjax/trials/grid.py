"""A design file as a grid of checked designs, one for each combination of its list values."""

import hashlib
import itertools
import math
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from hivjax.errors import InputError
from hivjax.results.command import recordable
from hivjax.trials.design import Analysis, Arm, Design, Population, Protocol
from hivjax.trials.populations import FIELDS, PRESET_PAIRS, Draws, Populations

if TYPE_CHECKING:
    from hivjax.trials.pool import Pool

DesignSource = str | os.PathLike[str] | Mapping[str, Any]

MAX_CELLS = 100_000
_TABLES: dict[str, Any] = {
    "": Design,
    "population": Population,
    "arms": Arm,
    "protocol": Protocol,
    "analysis": Analysis,
}


@dataclass(frozen=True)
class Cell:
    design: Design
    population: Draws
    labels: dict[str, Any]  # this cell's value on each axis
    fold_changes: np.ndarray
    pool: "Pool | None" = None  # of a dynamics population, which leaves `population` blank

    @property
    def uncertain(self) -> bool:
        """Whether each trial draws its truth from a posterior, which gives assurance."""
        return len(self.population) > 1 or self.fold_changes.shape[1] > 1

    def at_medians(self) -> "Cell":
        population, folds = np.median(self.population, axis=0)[None], np.median(self.fold_changes, axis=1)[:, None]
        return replace(self, population=population, fold_changes=folds, pool=self.pool and self.pool.typical)

    @property
    def name(self) -> str:
        return _describe(self.labels)

    def value(self, key: str) -> float:
        """A population value; of a posterior, its median."""
        return float(np.median(self.population[:, FIELDS.index(key)]))


@dataclass(frozen=True)
class Grid:
    cells: list[Cell]
    axes: list[str]
    listed: list[str]  # the axes that the user wrote as lists
    text: dict[str, Any]  # the design as given

    def provenance(self) -> dict[str, Any]:
        return {"design": self.text, "input_sha256": hashlib.sha256(repr(self.text).encode()).hexdigest()}


def _describe(labels: dict[str, Any]) -> str:
    return ", ".join(f"{axis} = {value}" for axis, value in labels.items())


def _read(source: DesignSource) -> tuple[Mapping[str, Any], Path]:
    if isinstance(source, Mapping):
        return source, Path()
    path = Path(source).expanduser()
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple | range) else value


def _leaves(table: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, (*path, key))
        else:
            yield (*path, key), _plain(value)


def _is_axis(path: tuple[str, ...], value: Any) -> bool:
    if path[-1] == "visit_days":
        return isinstance(value, list) and any(isinstance(item, list) for item in value)
    return isinstance(value, list)


def _check(leaves: dict[tuple[str, ...], Any], labels: dict[str, Any]) -> Design:
    nested: dict[str, Any] = {}
    for path, value in leaves.items():
        table = nested
        for key in path[:-1]:
            table = table.setdefault(key, {})
        table[path[-1]] = value
    try:
        for name, arm in nested["arms"].items() if isinstance(nested.get("arms"), dict) else ():
            where = f"arms.{name}"  # msgspec would not say which arm is at fault
            msgspec.convert(arm, Arm, strict=False)
        where = ""
        return msgspec.convert(nested, Design, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
    place = (where + place.rstrip("`")).lstrip(".")
    if unknown := re.search(r"unknown field `(.*)`", problem):
        known = _TABLES[place.split(".")[0]].__struct_fields__
        close = get_close_matches(unknown[1], known, 1)
        problem = f"Unknown key {unknown[1]}. " + (f"Did you mean {close[0]}?" if close else f"Use {', '.join(known)}.")
    elif (value := leaves.get(tuple(place.split(".")))) is not None:
        problem = f"{problem}, but it is {value!r}."
    cell = f" (where {_describe(labels)})" if labels else ""
    problem = problem.replace("`", "").replace("Object missing required field", "It needs").replace(" | null", "")
    raise InputError(
        f"In the design{f', at {place}' if place else ''}{cell}: {problem.rstrip('.')}" + "." * (problem[-1] != "?")
    )


def read_grid(source: DesignSource) -> Grid:
    table, folder = _read(source)
    leaves = dict(_leaves(table))
    axes = {path: value for path, value in leaves.items() if _is_axis(path, value)}
    listed = [".".join(path) for path in axes]
    if empty := [".".join(path) for path, values in axes.items() if not values]:
        raise InputError(f"In the design, {empty[0]} is an empty list.")
    preset = ("population", "preset")
    presets = [one for name in axes.get(preset, [leaves.get(preset)]) for one in PRESET_PAIRS.get(str(name), [name])]
    if len(presets) > 1:
        axes[preset] = presets
    if (count := math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise InputError(f"The sweep has {count:,} cells, over the limit of {MAX_CELLS:,}. Shorten some lists.")

    designs = []
    for values in itertools.product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        labels = {".".join(path): v if isinstance(v, int | float) else str(recordable(v)) for path, v in chosen.items()}
        designs.append((_check(leaves | chosen, labels), labels))
    populations = Populations(folder, math.ceil(max(design.protocol.end for design, _ in designs)))
    cells = [
        Cell(
            one,
            populations.draws(one.population),
            labels,
            populations.fold_changes(one),
            populations.pool(one.population),
        )
        for one, labels in designs
    ]
    if len({tuple(cell.design.arm_names[:1]) + tuple(cell.design.compared) for cell in cells}) > 1:
        raise InputError("Every cell of a sweep must have the same control arm.")
    return Grid(cells, [".".join(path) for path in axes], listed, recordable(table))

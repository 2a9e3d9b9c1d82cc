"""Result folders that appear whole or not at all, and never at the cost of a user's own files."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hivjax.errors import InputError

RUN_FILE = "run.json"


def saved_run(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """The run.json of a result; empty if the folder holds none."""
    try:
        run = json.loads((Path(folder).expanduser() / RUN_FILE).read_text(encoding="utf-8"))
        return run if {"format_version", "files"} <= run.keys() else {}
    except (OSError, ValueError, AttributeError):
        return {}


def check_destination(out: str | os.PathLike[str], overwrite: bool) -> Path:
    """Refuses a folder that cannot take a result. Called before the work, and again before saving."""
    folder = Path(out).expanduser().resolve()
    if Path.cwd().is_relative_to(folder):
        raise InputError(f"A result needs a folder of its own, and {out} holds the working directory. Name a new one.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        if not saved_run(folder):
            raise InputError(f"{out} exists and is not a hivjax result, so it is left alone. Name a new folder.")
        if not overwrite:
            raise InputError(f"{out} already holds a result. Replace it with --overwrite, or name a new folder.")
    parent = next(path for path in folder.parents if path.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot create {out}: {parent} is not a folder that you can write to.")
    return folder


@contextmanager
def replacing(out: str | os.PathLike[str], overwrite: bool) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `out` once it is complete."""
    folder = check_destination(out, overwrite)
    tag = uuid.uuid4().hex[:8]
    fresh, previous = (folder.with_name(f".{folder.name}.{role}-{tag}") for role in ("writing", "previous"))
    try:
        fresh.mkdir(parents=True)
        yield fresh
        for path in fresh.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        if check_destination(out, overwrite).exists():
            _carry_over(folder, fresh)
            folder.rename(previous)
        fresh.rename(folder)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror or error}. Nothing was changed.") from None
    finally:
        if previous.exists() and not folder.exists():
            previous.rename(folder)
        for leftover in (fresh, previous):
            shutil.rmtree(leftover, ignore_errors=True)


def _carry_over(folder: Path, fresh: Path) -> None:
    """Files that the user put beside an earlier result stay."""
    ours = saved_run(folder).get("files", [])
    for path in folder.iterdir():
        if path.name in ours:
            continue
        if (fresh / path.name).exists():
            raise InputError(f"{path} is not part of the earlier result, and the new one would replace it. Move it.")
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, fresh / path.name, symlinks=True)
        else:
            shutil.copy2(path, fresh / path.name, follow_symlinks=False)

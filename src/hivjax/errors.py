"""The one error that means "the input needs fixing", and the checks that raise it."""

from collections.abc import Collection
from typing import Any


class InputError(ValueError):
    """Bad input or usage. The message names the cause and the fix; the CLI exits with status 2."""


def check_numbers(name: str, value: Any, *, zero: bool = False) -> Any:
    """`value` as a float array, refused unless finite and positive (or zero, where allowed)."""
    import numpy as np  # deferred so that `hivjax --help` stays quick

    rule = f"{name} must be a finite number {'of 0 or more' if zero else 'above 0'}"
    try:
        numbers = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{rule}, not {value!r}.") from None
    bad = ~np.isfinite(numbers) | (numbers < 0 if zero else numbers <= 0)
    if bad.any():
        where = f" at position {np.flatnonzero(bad)[0]}" if numbers.ndim else ""
        raise InputError(f"{rule}, not {numbers[bad][0]:g}{where}.")
    return numbers


def check_count(name: str, value: Any, *, least: int = 1, most: int) -> int:
    """`value` as an int, refused unless it is a whole number within the stated limits."""
    try:
        if value == int(value) and least <= value <= most:
            return int(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}.")


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; not {value!r}.")

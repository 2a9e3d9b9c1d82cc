"""Numbers as people read them."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any


def format_cell(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    if isinstance(value, Integral):
        return f"{value:,}"
    number = float(value)
    if math.isnan(number):
        return ""
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e10 else f"{number:.4g}"


def with_interval(row: Mapping[Any, Any] | Any, form: str = ".3g", unit: str = "") -> str:
    """`0.42 a day (0.2 to 0.98)` for a row of a summary."""
    estimate, lower, upper = (format(row[name], form) for name in ("estimate", "lower", "upper"))
    return f"{estimate}{unit} ({lower} to {upper})"

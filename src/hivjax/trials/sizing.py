"""`trial size`: the smallest trial that reaches a stated power."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from msgspec import structs

from hivjax.engine.devices import Hardware, find_hardware
from hivjax.engine.intervals import proportion
from hivjax.engine.progress import progress
from hivjax.errors import InputError, check_count
from hivjax.results.command import Destination, command
from hivjax.results.result import Result
from hivjax.trials import summary as rows_of
from hivjax.trials.design import MAX_SIZE, Design
from hivjax.trials.grid import Cell, DesignSource, read_grid
from hivjax.trials.kernels import Totals
from hivjax.trials.plan import Layout, common_layout, make_plan
from hivjax.trials.power import design_notes, level_notes
from hivjax.trials.simulation import simulate_cells

_SAW_TEETH = 8  # an exact test's power can fall as people are added, so this many smaller sizes are tried


def _resized(design: Design, smallest: int) -> Design:
    """The design with `smallest` people in its smallest enrolled arm, and the same allocation."""
    sizes = {name: design.arm_size(name) for name, arm in design.arms.items() if not arm.historical}
    scaled = {
        name: min(math.ceil(size * smallest / min(sizes.values()) - 1e-9), MAX_SIZE) for name, size in sizes.items()
    }
    arms = {name: structs.replace(design.arms[name], size=size, allocation=None) for name, size in scaled.items()}
    return structs.replace(design, arms=design.arms | arms)


class _Search:
    """Common random numbers make power rise almost steadily with size, so bisection works."""

    def __init__(self, cell: Cell, layout: Layout, seed: int, hardware: Hardware, update: Any) -> None:
        self.tried: dict[int, tuple[float, float, float]] = {}
        self.design = cell.design

        @cache
        def totals(smallest: int) -> Totals:
            update(note=f"{smallest:,} in the smallest arm")
            resized = replace(cell, design=_resized(cell.design, smallest))
            return (simulate_cells([resized], layout, seed, hardware, label=None)[0] or [])[0]

        self.totals = totals

    def power(self, smallest: int) -> tuple[float, float, float]:
        """Of the weakest comparison."""
        self.tried[smallest] = proportion(int(np.min(self.totals(smallest).rejections[0])), self.design.trials)
        return self.tried[smallest]

    def smallest(self, target: float, most: int, bound: int = 0) -> float:
        """The least size whose power (or its lower or upper `bound`) reaches the target; inf if none does."""
        high = min((size for size, power in self.tried.items() if power[bound] >= target), default=None)
        if high is None:
            high = min(max(self.tried, default=16), most)
            while self.power(high)[bound] < target:
                if high == most:
                    return math.inf
                high = min(2 * high, most)
        low = max((size for size in self.tried if size < high), default=1)
        while high - low > (1 if bound == 0 else max(1, high // 200)):
            middle = (low + high) // 2
            low, high = (low, middle) if self.power(middle)[bound] >= target else (middle, high)
        if self.design.analysis.test == "suppressed":
            while smaller := [n for n in range(max(2, high - _SAW_TEETH), high) if self.power(n)[bound] >= target]:
                high = smaller[0]
        return high


def _size_rows(design: Design, sizes: list[float]) -> list[rows_of.Row]:
    enrolled = [name for name in design.arm_names if not design.arms[name].historical]
    table = np.array(
        [[_resized(design, int(n)).arm_size(name) if n < math.inf else n for n in sizes] for name in enrolled], float
    )
    rows = [
        ("", "total_size", table.sum(axis=0)),
        *((name, "size", row) for name, row in zip(enrolled, table, strict=True)),
    ]
    return [(who, quantity, found, low, high) for who, quantity, (found, low, high) in rows]


@command("trial size")
def size(
    design: DesignSource,
    *,
    power: float = 0.8,
    max_size: int = 5000,
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Scales the design's arms, in proportion, to the least size at which every comparison reaches `power`.

    Under a posterior the target is assurance. A historical arm keeps its size, and each combination of
    list values gets its own search. The size is inf if `max_size` in the smallest arm is not enough.
    """
    if not 0 < power < 1:
        raise InputError(f"power must be a fraction between 0 and 1, such as 0.8; not {power!r}.")
    grid, most = read_grid(design), check_count("max_size", max_size, least=2, most=MAX_SIZE)
    if "size" in grid.listed:
        raise InputError("The search chooses the size, so the design's own can be any one number, not a list.")
    if any(cell.design.analysis.test == "model" for cell in grid.cells):
        raise InputError('A search would need too many fits for test = "model". Sweep over a few sizes instead.')
    layout, hardware = common_layout(grid.cells), find_hardware(device)
    rows, curves, notes = [], [], design_notes(grid)
    with progress("Searching", len(grid.cells)) as update:
        for cell in grid.cells:
            search = _Search(cell, layout, seed, hardware, update)
            quantity = "assurance" if cell.uncertain else "power"
            found = search.smallest(power, most)
            sizes = [found, min(search.smallest(power, most, 2), found), max(search.smallest(power, most, 1), found)]
            smallest = int(min(found, most))
            final, totals = _resized(cell.design, smallest), search.totals(smallest)
            own = _size_rows(cell.design, sizes) + rows_of.rejection_rows(
                final, quantity, np.asarray(totals.rejections[0])
            )
            own += rows_of.rejection_rows(final, "type_i_error", np.asarray(totals.rejections[1]))
            own += rows_of.arm_rows(final, totals, make_plan(cell, layout).schedule.slot_days)
            rows += rows_of.with_labels(own, cell.labels, method=final.analysis.test, trials=final.trials)
            curves += [
                {"smallest_arm": n, **dict(zip(("power", "lower", "upper"), tried, strict=True)), **cell.labels}
                for n, tried in sorted(search.tried.items())
            ]
            if found == math.inf:
                where = f" where {cell.name}" if cell.labels else ""
                notes.append(
                    f"Even {most:,} in the smallest arm give only {search.tried[most][0]:.2f} {quantity}{where}."
                )
            update(1)
    summary, curve = pd.DataFrame(rows), pd.DataFrame(curves)

    def describe() -> Any:
        from hivjax.trials.reports import size_report  # deferred: matplotlib is slow to import

        return size_report(grid, summary, curve, power)

    run = grid.provenance() | {"axes": grid.axes, "notes": notes + level_notes(summary, grid)}
    return Result(summary, None, {"sizes_tried": curve}, run, describe)

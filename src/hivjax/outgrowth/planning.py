"""`outgrowth design`: the dilution scheme that best estimates an expected IUPM from the cells at hand."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from hivjax.engine.intervals import proportion
from hivjax.engine.progress import progress
from hivjax.errors import check_count, check_numbers, listed
from hivjax.outgrowth.assays import (
    MAX_PLATES,
    Scheme,
    bayes_estimates,
    check_share,
    draw_plates,
    performance,
    read_frequencies,
)
from hivjax.outgrowth.estimation import Numbers
from hivjax.outgrowth.priors import DEFAULT
from hivjax.results.command import Destination, command
from hivjax.results.result import COLUMNS, Result

_FINALISTS = 10
_STEPS = (2, 3, 5, 10)


def _two_digits(cells: float) -> float:
    unit = 10.0 ** max(np.floor(np.log10(cells)) - 1, 0)
    return float(np.floor(cells / unit + 1e-9) * unit)


def _candidates(cells: float, wells: int, most_per_well: float) -> Iterator[Scheme]:
    """Serial dilutions with equal replicates, and the spare wells at the top; as full as may be, or less."""
    for total in {wells, max(min(wells, int(np.ceil(cells / most_per_well))), 1)}:
        for levels, step, replicates in product(
            range(1, 7), _STEPS, {1, 2, 3, 4, 6, 8, 12, *(total // parts for parts in range(2, 7))} - {0}
        ):
            counts = np.array([total - replicates * (levels - 1), *[replicates] * (levels - 1)])
            shares = float(step) ** -np.arange(levels)
            for top in min(most_per_well, cells / (counts.clip(1) @ shares)) * 0.7 ** np.arange(30):
                if counts[0] > 0 and _two_digits(top) * shares[-1] >= 1:
                    yield Scheme(tuple(counts.tolist()), tuple(np.floor(_two_digits(top) * shares).tolist()))


def _rough_error(
    scheme: Scheme, truths: np.ndarray, frequencies: np.ndarray, counts: np.ndarray, sequenced: float
) -> float:
    """The variance of log IUPM by the expected information, kept finite by a little prior information."""
    wells, millions = np.array(scheme.wells)[:, None], np.array(scheme.cells)[:, None] / 1e6

    def information(rates: np.ndarray) -> np.ndarray:
        return np.sum(wells * millions**2 / np.expm1(np.minimum(rates[..., None, :] * millions, 200)), axis=-2)

    by_variants = sequenced / (counts @ (1 / information(np.outer(frequencies, truths))))
    return float(np.mean(1 / (truths**2 * (by_variants + (1 - sequenced) * information(truths)) + 0.5)))


@command("outgrowth design")
def design(
    *,
    iupm: float,
    cells: float,
    wells: int = 24,
    most_per_well: float = 2.5e6,
    iupm_sd: float = 0.5,
    variants: Numbers | None = None,
    sequenced: float = 1.0,
    scheme: str | Sequence[str] = (),
    plates: int = 4000,
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Searches serial dilutions for the least error in log IUPM. The summary lists the best scheme first.

    Args:
        iupm: The expected value. Samples vary about it with an sd of `iupm_sd` in log10.
        cells: The cells at hand, for at most `wells` wells of at most `most_per_well` cells.
        variants: Plan for sequencing: the number of equally common variants, or their ratios.
        sequenced: The share of positive wells that are sequenced.
        scheme: Your own schemes, as in "2x1e6,4x2e5", to set beside those found.
    """
    expected, spread = float(check_numbers("iupm", iupm)), min(float(check_numbers("iupm_sd", iupm_sd, zero=True)), 3.0)
    budget = (
        check_count("cells", cells, least=100, most=10**12),
        check_count("wells", wells, most=10_000),
        check_count("most_per_well", most_per_well, least=100, most=10**10),
    )
    frequencies = read_frequencies(variants)
    share = check_share(sequenced)
    count = check_count("plates", plates, least=10, most=MAX_PLATES)
    own = [Scheme.read(text) for text in listed(scheme)]

    def truths(count: int) -> np.ndarray:
        return expected * 10 ** (spread * ndtri((np.arange(count) + 0.5) / count))

    kinds, rough = np.unique([1.0] if frequencies is None else frequencies, return_counts=True), truths(21)
    ranked = sorted(
        dict.fromkeys(_candidates(*budget)),
        key=lambda layout: (_rough_error(layout, rough, *kinds, share), len(layout.wells)),
    )
    simplest = [next((layout for layout in ranked if len(layout.wells) == levels), ranked[0]) for levels in (1, 2, 3)]
    finalists, rows = dict.fromkeys([*ranked[:_FINALISTS], *simplest, *own]), []
    with progress("Simulating the best schemes", len(finalists)) as update:
        for layout in finalists:
            drawn = draw_plates(layout, truths(count), frequencies, share, np.random.default_rng(seed))
            scores = performance(bayes_estimates(drawn, DEFAULT), truths(count))
            scores.append(("no_positive_fraction", *proportion(int((drawn.positive.sum(axis=0) == 0).sum()), count)))
            scores.append(("lower_bound_only_fraction", *proportion(int(drawn.saturated.sum()), count)))
            used = sum(layout.wells), float(np.dot(layout.wells, layout.cells))
            rows += [
                (str(layout), *row, "yours" if layout in own else "found", *used)
                for row in scores
                if row[0] != "infinite_fraction"
            ]
            update(1)
    summary = pd.DataFrame(rows, columns=[*COLUMNS, "source", "wells", "cells"])
    errors = summary[summary.quantity == "rms_error_log10"].set_index("id").estimate
    summary = summary.sort_values(
        "id", key=lambda ids: ids.map(errors.rank(method="first")), kind="stable", ignore_index=True
    )
    best = summary.id[summary.source == "found"].head(1).tolist() or [summary.id[0]]

    def describe() -> Any:
        from hivjax.outgrowth.reports.planning import design_report  # deferred: matplotlib is slow to import

        return design_report(summary, best[0], expected, spread, len(ranked))

    return Result(
        summary,
        None,
        {},
        {"best": best[0], "notes": [f"The best scheme found is {best[0]} (wells x cells)."]},
        describe,
    )

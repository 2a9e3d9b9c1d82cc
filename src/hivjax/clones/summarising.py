"""`clones summary`: clonality and diversity of each sample."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hivjax.clones import diversity
from hivjax.clones.diversity import MEASURES
from hivjax.clones.power_law import fit_power_law
from hivjax.engine.progress import progress
from hivjax.errors import check_count
from hivjax.results.command import Destination, command
from hivjax.results.result import COLUMNS, Result
from hivjax.tables.clones import read_clones
from hivjax.tables.files import Source

FEWEST_FOR_POWER_LAW = 10
_CURVE_POINTS = 10


@command("clones summary")
def summary(
    table: Source,
    *,
    depth: int | None = None,
    samples: Source | None = None,
    column: Mapping[str, str] | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Clonality, richness and diversity of each sample, as seen and rarefied to a common depth.

    Args:
        table: Counts, long or wide; integration sites; or a FASTA file, whose identical sequences are collapsed.
        depth: The common depth. By default the smallest sample's; smaller samples are not rarefied.
        samples: A table of each sample's `id` and time.
    """
    clones = read_clones(table, samples=samples, column=column, decimal=decimal, date_order=date_order)
    ranked = clones.counts.sort_values(["sample", "count"], ascending=[True, False], kind="stable")[
        ["sample", "clone", "count"]
    ]
    by_sample = {name: own.to_numpy() for name, own in ranked.groupby("sample")["count"]}
    common = (
        min(int(counts.sum()) for counts in by_sample.values())
        if depth is None
        else check_count("depth", depth, most=10**12)
    )
    rows: list[tuple] = []
    curves, laws, notes = [], {}, list(clones.notes)
    with progress("Summarising", len(by_sample)) as update:
        for name in clones.samples.index:
            counts = by_sample[name]
            total = int(counts.sum())
            tally = diversity.Tally.of([counts, *diversity.resamples(counts, np.random.default_rng(seed))])
            depths = {
                total,
                *np.geomspace(min(10, total), total, _CURVE_POINTS).round().astype(int).tolist(),
                min(common, total),
            }
            measured = {size: diversity.with_intervals(tally, size) for size in sorted(depths)}
            rows += [(name, "depth", total, np.nan, np.nan), (name, "richness_chao1", *diversity.chao1(counts))]
            rows += [(name, measure, *numbers) for measure, numbers in zip(MEASURES, measured[total], strict=True)]
            if common <= total and (len(by_sample) > 1 or depth):
                rows += [
                    (name, f"rarefied_{measure}", *numbers)
                    for measure, numbers in zip(MEASURES, measured[common], strict=True)
                ]
            if len(counts) >= FEWEST_FOR_POWER_LAW:
                laws[name] = fit_power_law(counts)
                rows += [
                    (name, "power_law_exponent", *laws[name].exponent),
                    (name, "richness_power_law", *laws[name].richness),
                ]
            curves += [
                (name, measure, *numbers, size)
                for size, own in measured.items()
                for measure, numbers in zip(MEASURES, own, strict=True)
            ]
            update(1)
    unit = "clone" if clones.sheet else "identical sequences"
    rows = [("", "common_depth", common, np.nan, np.nan)] * (len(by_sample) > 1 or bool(depth)) + rows
    result = pd.DataFrame(rows, columns=COLUMNS).astype({"estimate": float}).assign(unit=unit)
    ranks = (
        ranked.assign(rank=ranked.groupby("sample").cumcount() + 1)
        .rename(columns={"sample": "id"})
        .reset_index(drop=True)
    )
    tables = {"ranks": ranks, "rarefaction": pd.DataFrame(curves, columns=[*COLUMNS, "depth"])}

    def describe() -> Any:
        from hivjax.clones.reports.summary import summary_report  # deferred: matplotlib is slow to import

        return summary_report(result, tables, laws, common)

    return Result(result, None, tables, {"input_sha256": clones.digest, "notes": notes}, describe)

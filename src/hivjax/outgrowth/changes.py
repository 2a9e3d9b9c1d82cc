"""`outgrowth compare`: fold changes between samples, and between groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtrc

from hivjax.engine.devices import find_hardware
from hivjax.engine.inference.posterior import Settings
from hivjax.engine.intervals import central
from hivjax.errors import InputError
from hivjax.outgrowth import posterior
from hivjax.outgrowth.cohorts import fit_cohort, sample_terms
from hivjax.outgrowth.plates import Plates
from hivjax.outgrowth.priors import DEFAULT
from hivjax.results.command import Destination, command
from hivjax.results.result import COLUMNS, Result
from hivjax.tables.covariates import Term
from hivjax.tables.files import Source
from hivjax.tables.wells import Wells, read_wells

FEWEST_FOR_COHORT = 4  # people, from whom the spread between samples can be learned
MAX_PAIRS = 10_000
_DRAWS, _FINE = 4096, 2000


def _pairs(wells: Wells, terms: list[Term]) -> list[tuple[int, int, str]]:
    """Each sample with its own person's reference sample; or with the table's, if there is only one."""
    references, ids = np.flatnonzero(sum(term.values for term in terms) == 0), wells.samples.id.to_numpy()
    pairs = []
    for term in terms:
        for place in np.flatnonzero(term.values):
            own = references if len(references) == 1 else references[ids[references] == ids[place]]
            pairs += [(int(place), own[0], term.name)] if len(own) == 1 else []
    return pairs


def _ratio(plates: Plates, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, float]:
    """For two plates: draws of the first's IUPM over the second's, their summary, and the likelihood-ratio p-value."""
    logs = posterior.posterior_table(plates, DEFAULT).quantiles((np.arange(_DRAWS) + 0.5) / _DRAWS)
    every = slice(4, None, 8)
    numbers = central(np.exp(np.subtract.outer(logs[every, 0], logs[every, 1])).ravel())
    none = plates.positive.sum(axis=0) == 0
    numbers[1] *= not (none[0] or plates.saturated[1])  # ends that only the prior would set
    numbers[2] = np.inf if none[1] or plates.saturated[0] else numbers[2]
    table = posterior.likelihood_table(plates, DEFAULT)
    curves = table.on(np.linspace(table.first.min(), table.first.max() + table.spacing * len(table.logs), _FINE))
    drop = curves.max(axis=0).sum() - curves.sum(axis=1).max()
    return (
        np.exp(rng.permutation(logs[:, 0]) - rng.permutation(logs[:, 1])),
        numbers,
        float(chdtrc(1, 2 * max(drop, 0))),
    )


@command("outgrowth compare")
def compare(
    table: Source,
    *,
    by: str | None = None,
    reference: str | None = None,
    region: str | None = None,
    ignore_variants: bool = False,
    column: Mapping[str, str] | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Fold changes in IUPM from one level of a column to the others: for each person, and for the cohort.

    Args:
        by: A column such as the visit, or the group. By default the visit or the time, and else the id.
        reference: The level to compare with. By default one such as "before" or "control", and else the first.
        region: The sequenced region to use. By default each sample's with the most variants.
    """
    wells = read_wells(table, column=column, decimal=decimal, date_order=date_order, apart=[by] if by else [])
    wells = wells.without_variants() if ignore_variants else wells.one_region(region)
    if len(wells.plates) < 2:
        raise InputError("The table has one sample, so there is nothing to compare.")
    by = by or next(wells.sheet.headers[name] for name in ("visit", "day", "date", "id") if name in wells.sheet)
    if reference is None and by == wells.sheet.headers.get("id"):
        reference = wells.samples.id[wells.samples["sample"] == wells.sample_of_row.iloc[0]].iloc[0]
    terms = sample_terms(wells, by, True, reference)
    plates = Plates.pack(wells.plates)
    rng = np.random.default_rng(seed)
    pairs, rows, ratios = _pairs(wells, terms), [], {}
    if len(pairs) > MAX_PAIRS:
        raise InputError(f"That is over the limit of {MAX_PAIRS:,} pairs of samples. Use `outgrowth cohort`.")
    for place, other, name in pairs:
        who = wells.samples.id[place]
        ratios[who, name], numbers, p_value = _ratio(plates.take([place, other]), rng)
        rows += [(who, f"fold_change[{name}]", *numbers), (who, f"p_value[{name}]", p_value, np.nan, np.nan)]
    paired = pd.DataFrame(rows, columns=COLUMNS).assign(method="quadrature", status="estimated")
    pooled = None
    if wells.samples.id.nunique() >= FEWEST_FOR_COHORT and all(term.values.sum() > 1 for term in terms):
        pooled = fit_cohort(wells, terms, Settings.choose(find_hardware(device), 1, seed=seed), device)
        result = Result(
            pd.concat([pooled.summary[pooled.summary.id == ""], paired], ignore_index=True),
            pooled.draws,
            pooled.tables,
            pooled.run,
        )
    elif pairs:
        labels = [
            name if len({one for one, other in ratios if other == name}) == 1 else f"{who}: {name}"
            for who, name in ratios
        ]
        variables = {"fold_change": (("chain", "draw", "fold_change_term"), np.array([*ratios.values()]).T[None])}
        coords = {"chain": [0], "draw": np.arange(_DRAWS), "fold_change_term": np.array(labels, object)}
        draws = xr.DataTree.from_dict({"posterior": xr.Dataset(variables, coords)})
        result = Result(paired, draws, run={"input_sha256": wells.sheet.digest, "notes": wells.notes})
    else:
        raise InputError(
            f"Comparing groups needs at least {FEWEST_FOR_COHORT} people, and two in each group. To compare samples, "
            "use --by with their id."
        )

    def describe() -> Any:
        from hivjax.outgrowth.reports.changes import comparison_report  # deferred: matplotlib is slow to import

        return comparison_report(paired, terms, pooled.described() if pooled else None)

    result.content = describe
    return result

"""`iupm`: infectious units per million cells, for one plate or a sheet of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hivjax.engine.progress import progress
from hivjax.errors import InputError, check_choice, parse_numbers
from hivjax.outgrowth import conventions, likelihood, posterior
from hivjax.outgrowth.exact import exact
from hivjax.outgrowth.plates import Plates, for_distinct
from hivjax.outgrowth.priors import Prior, choose_prior, refuse_improper
from hivjax.results.command import Destination, command
from hivjax.results.result import COLUMNS, Result
from hivjax.tables.files import Source
from hivjax.tables.wells import Wells, read_wells

Numbers = str | float | Sequence[float]

ESTIMATED, NONE_POSITIVE, UNBOUNDED, POOR_FIT = "estimated", "no positive well", "lower bound only", "lack of fit"
POOR_FIT_BELOW = 0.01
MOST_IN_DETAIL = 2000  # distinct plates that get exact intervals, tests of fit and variant frequencies


def _typed_plate(**columns: Numbers | None) -> pd.DataFrame:
    numbers = {name: parse_numbers(value) for name, value in columns.items()}
    if (
        not all(numbers.values())
        or len({len(numbers["cells"]), len(numbers["positive"])}) > 1
        or len(numbers["wells"]) not in (1, len(numbers["cells"]))
    ):
        raise InputError(
            "Give a FILE, or one plate as in --cells 1e6,2e5,4e4 --wells 2 --positive 2,1,0, with a number for each "
            "dilution."
        )
    return pd.DataFrame(numbers | {"wells": np.resize(numbers["wells"], len(numbers["cells"]))})


def _rows(quantity: str, numbers: Any, method: Any, places: np.ndarray) -> pd.DataFrame:
    estimate, lower, upper = (*numbers, np.nan, np.nan)[:3]
    return pd.DataFrame(
        {"quantity": quantity, "estimate": estimate, "lower": lower, "upper": upper, "method": method}, places
    )


def _by_likelihood(plates: Plates, fitted: likelihood.Fit, details: np.ndarray) -> list[pd.DataFrame]:
    """The other tools' numbers, for comparison."""
    everyone, sequenced = np.arange(len(fitted.iupm)), plates.seen.sum(axis=0) > 1
    pooled = plates.without_variants()
    single = likelihood.fit(pooled) if sequenced.any() else fitted
    rows = [
        _rows("iupm_profile", [fitted.iupm, *for_distinct(likelihood.profile_interval, plates)], "mle", everyone),
        _rows("iupm_wald_expected", conventions.wald(fitted.iupm, fitted.expected_se), "mle", everyone).dropna(),
        _rows(
            "iupm_bias_corrected",
            conventions.wald(fitted.corrected, conventions.usual_se(plates, fitted)),
            "mle",
            everyone,
        ).query("estimate > 0"),
        _rows(
            "iupm_bias_corrected_sldeepassay",
            conventions.wald(*conventions.sldeepassay(plates, fitted)[::-1]),
            "mle",
            everyone,
        )[sequenced].query("estimate > 0"),
        _rows("iupm_ngsa", [conventions.ngsa(plates)], "mle", everyone)[sequenced].dropna(subset="estimate"),
        _rows("iupm_single_hit", conventions.conventional(pooled, single), "mle", everyone)[sequenced],
        _rows("iupm_exact", [single.iupm, *details[:2]], "mle", everyone).dropna(),
    ]
    tests = (
        _rows(name, [p], "mle", everyone)
        for name, p in zip(("fit_p_exact", "fit_p_chi_square"), details[2:], strict=True)
    )
    return rows + [test.dropna(subset="estimate") for test in tests]


def _frequencies(wells: Wells, plates: Plates, fitted: likelihood.Fit, bayes: np.ndarray, prior: Prior) -> pd.DataFrame:
    tables, sequenced = [], np.flatnonzero(plates.seen.sum(axis=0) > 1)[:MOST_IN_DETAIL]
    with progress("Variant frequencies", len(sequenced)) as update:
        for place in sequenced:
            names = wells.plates[place].variants
            plate = plates._replace(found=plates.found[: len(names)]).take([place])
            with np.errstate(invalid="ignore"):
                numbers = (
                    posterior.frequency_posterior(plate, prior)
                    if bayes[place]
                    else [fitted.rates[: len(names), place] / fitted.iupm[place]]
                )
            table = _rows("frequency", numbers, "bayes" if bayes[place] else "mle", np.full(len(names), place))
            tables.append(table.assign(variant=names, wells=plate.found.sum(axis=(1, 2)).astype(int)))
            update(1)
    return pd.concat(tables) if tables else pd.DataFrame()


def _details(pooled: Plates, notes: list[str]) -> np.ndarray:
    def within_limit(distinct: Plates) -> np.ndarray:
        if distinct.wells.shape[1] <= MOST_IN_DETAIL:
            return exact(distinct)
        notes.append(
            f"Exact intervals and tests of fit are left out for over {MOST_IN_DETAIL:,} different plates. Split the "
            "table to get them."
        )
        return np.full((4, distinct.wells.shape[1]), np.nan)

    return for_distinct(within_limit, pooled)


def labelled(rows: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
    """Rows indexed by plate, with their plate's id and other labels."""
    table = rows.sort_index(kind="stable").join(samples.drop(columns="sample")).reset_index(drop=True)
    return table[[*COLUMNS, *(name for name in table if name not in COLUMNS)]]


def _notes(names: pd.Series, status: np.ndarray) -> list[str]:
    words = {
        NONE_POSITIVE: "No well is positive for {}: the upper bound is the answer.",
        UNBOUNDED: "Virus, or one variant, may be in every well for {}: the lower bound is the answer.",
        POOR_FIT: (
            "The pattern of positive wells is unlikely under the single-hit model for {}. Check the dilutions, and "
            "for contamination."
        ),
    }
    return [
        text.format(", ".join(names[status == kind][:10]) + ", and more" * int((status == kind).sum() > 10))
        for kind, text in words.items()
        if kind in status
    ]


@command("iupm")
def iupm(
    table: Source | None = None,
    *,
    cells: Numbers | None = None,
    wells: Numbers | None = None,
    positive: Numbers | None = None,
    method: str | None = None,
    prior: str | None = None,
    dirichlet: Numbers | None = None,
    ignore_variants: bool = False,
    column: Mapping[str, str] | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Estimates IUPM for each sample and sequenced region of an outgrowth assay.

    Args:
        table: A path or a DataFrame of wells, by dilution or one by one.
        cells: In place of a table, one plate's cells per well, with its `wells` and `positive` wells.
        method: "mle" or "bayes". By default "bayes" for plates with variants or when a prior is given, and else "mle".
        prior: On IUPM: "flat" or "gamma:SHAPE,RATE".
        dirichlet: The variants' prior weight; or two, for the commonest and for the others.
        ignore_variants: Use only which wells were positive.
    """
    check_choice("method", method or "mle", ("mle", "bayes"))
    chosen = choose_prior(prior, dirichlet)
    typed = {"cells": cells, "wells": wells, "positive": positive}
    with_prior = prior is not None or dirichlet is not None
    if table is not None and any(value is not None for value in typed.values()):
        raise InputError("Give a table, or cells, wells and positive; not both.")
    if method == "mle" and with_prior:
        raise InputError("Maximum likelihood takes no prior. Leave it out, or use --method bayes.")
    read = read_wells(
        _typed_plate(**typed) if table is None else table, column=column, decimal=decimal, date_order=date_order
    )
    read = read.without_variants() if ignore_variants else read
    plates, notes, names = Plates.pack(read.plates), list(read.notes), read.names()
    bayes = np.array(
        [method == "bayes" or with_prior or (method is None and len(plate.found) > 0) for plate in read.plates]
    )
    refuse_improper(chosen, plates, names, bayes)

    fitted, details = likelihood.fit(plates), _details(plates.without_variants(), notes)
    answer = conventions.conventional(plates, fitted)
    if bayes.any():
        answer[:, bayes] = for_distinct(lambda own: posterior.iupm_posterior(own, chosen), plates.take(bayes))
    status = np.select(
        [fitted.iupm == 0, plates.saturated, details[2] < POOR_FIT_BELOW],
        [NONE_POSITIVE, UNBOUNDED, POOR_FIT],
        ESTIMATED,
    )
    rows = [
        _rows("iupm", answer, np.where(bayes, "bayes", "mle"), np.arange(len(bayes))),
        *_by_likelihood(plates, fitted, details),
    ]
    samples = read.samples.assign(status=status)
    summary, frequencies = labelled(pd.concat(rows), samples), _frequencies(read, plates, fitted, bayes, chosen)
    tables = {"variants": labelled(frequencies, read.samples)} if len(frequencies) else {}
    run: dict[str, Any] = {
        "input_sha256": read.sheet.digest,
        "prior": str(chosen) if bayes.any() else None,
        "notes": notes + _notes(names, status),
    }

    def describe() -> Any:
        from hivjax.outgrowth.reports.estimates import iupm_report  # deferred: matplotlib is slow to import

        return iupm_report(read, summary, tables.get("variants"), run["prior"])

    return Result(summary, None, tables, run, describe)

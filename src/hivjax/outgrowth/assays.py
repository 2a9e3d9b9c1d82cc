"""`outgrowth simulate`: plates drawn from a known reservoir, and how well each method recovers it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from hivjax.engine.intervals import central, mean_of, proportion
from hivjax.engine.progress import progress
from hivjax.errors import InputError, check_count, check_list, check_numbers, listed, parse_numbers
from hivjax.outgrowth import conventions, likelihood, posterior
from hivjax.outgrowth.estimation import Numbers
from hivjax.outgrowth.plates import Plates, for_distinct
from hivjax.outgrowth.priors import Prior, choose_prior
from hivjax.results.command import Destination, command
from hivjax.results.result import COLUMNS, Result
from hivjax.tables.wells import MAX_DILUTIONS, MAX_VARIANTS, MAX_WELLS

STANDARD = "2x1e6,2x2e5,2x4e4,2x8000,2x1600,2x320"
MAX_PLATES, _MOST_UNITS = 10**6, 5 * 10**7


@dataclass(frozen=True)
class Scheme:
    wells: tuple[int, ...]
    cells: tuple[float, ...]

    @classmethod
    def read(cls, text: str) -> Self:
        """From `2x1e6,4x2e5`: wells, and the cells in each."""
        parts = [parse_numbers(part.lower().replace("×", "x").split("x")) for part in str(text).split(",")]
        if len(parts) > MAX_DILUTIONS or not all(
            len(part) == 2 and part[0] % 1 == 0 and 1 <= part[0] <= MAX_WELLS and 1 <= part[1] <= 1e10 for part in parts
        ):
            raise InputError(f"A scheme is wells times cells for each dilution, as in 2x1e6,4x2e5; not {text!r}.")
        parts.sort(key=lambda part: -part[1])
        return cls(tuple(int(part[0]) for part in parts), tuple(part[1] for part in parts))

    def __str__(self) -> str:
        return ",".join(
            f"{wells}x{cells:g}".replace("e+0", "e") for wells, cells in zip(self.wells, self.cells, strict=True)
        )


def read_frequencies(variants: Numbers | None) -> np.ndarray | None:
    """A number of equally common variants, or their ratios; None for no sequencing."""
    if variants is None:
        return None
    numbers = parse_numbers(variants.replace(":", ",") if isinstance(variants, str) else variants)
    if not numbers or min(numbers) <= 0:
        raise InputError(
            f"variants must be a number of equally common ones, or ratios such as 8,4,2,1,1; not {variants!r}."
        )
    ratios = np.ones(check_count("variants", numbers[0], most=10**6)) if len(numbers) == 1 else np.array(numbers)
    return ratios / ratios.sum()


def draw_plates(
    scheme: Scheme, iupm: np.ndarray, frequencies: np.ndarray | None, sequenced: float, rng: np.random.Generator
) -> Plates:
    """One plate for each value of `iupm`. Each positive well is sequenced with that chance."""
    count, depth = len(iupm), len(scheme.wells)
    millions, wells = (
        np.tile(np.array(part, float)[:, None], count) for part in (np.divide(scheme.cells, 1e6), scheme.wells)
    )
    positive = rng.binomial(wells.astype(int), -np.expm1(-millions * iupm)).astype(float)
    if frequencies is None:
        return Plates.single_hit(millions, wells, positive)
    read = rng.binomial(positive.astype(int), sequenced)
    if (read * (1 + millions * iupm)).sum() > _MOST_UNITS:
        raise InputError("That is too many infected cells to sequence in simulation. Ask for fewer plates or cells.")
    cell = np.arange(read.size).repeat(read.ravel())  # each sequenced well's dilution and plate
    means = (millions * iupm).ravel()[cell]
    after_first = means + np.log1p(rng.random(len(cell)) * np.expm1(-means))  # given that there is a first unit
    well = np.arange(len(cell)).repeat(1 + rng.poisson(after_first.clip(0)))
    well, variant = np.divmod(
        np.unique(well * len(frequencies) + rng.choice(len(frequencies), len(well), p=frequencies)), len(frequencies)
    )
    dilution, plate = np.divmod(cell[well], count)
    kinds, kind = np.unique(plate * len(frequencies) + variant, return_inverse=True)
    counts, owner = np.zeros((len(kinds), depth)), kinds // len(frequencies)
    np.add.at(counts, (kind, dilution), 1)
    order = np.lexsort((*-counts.T, -counts.sum(axis=1), owner))  # in one order, so that plates which are alike look it
    rank = np.arange(len(kinds)) - np.searchsorted(owner, owner)
    if (most := rank.max(initial=0) + 1) > MAX_VARIANTS or most * depth * count > _MOST_UNITS:
        raise InputError("These plates hold too many variants to simulate. Ask for fewer plates or cells.")
    found = np.zeros((most, depth, count))
    found[rank, :, owner] = counts[order]
    unread = read.sum(axis=0) == 0
    read[:, unread], found[0][:, unread] = positive[:, unread], positive[:, unread]
    return Plates(millions, wells, positive, read.astype(float), found)


def bayes_estimates(plates: Plates, prior: Prior) -> np.ndarray:
    """An improper posterior gives an infinite estimate and no interval."""
    return np.where(
        prior.improper(plates), np.inf, for_distinct(lambda own: posterior.iupm_posterior(own, prior), plates)
    )


def performance(estimates: np.ndarray, truth: np.ndarray) -> list[tuple]:
    """`estimates` are (estimate, lower, upper) or just the first, by plate."""
    with np.errstate(divide="ignore"):
        ratio = estimates[0] / truth
        errors = np.log10(ratio)
    usable = np.isfinite(errors)
    rows = [
        ("relative_error", *central(np.abs(ratio - 1))),
        ("estimate_over_truth", *central(ratio)),
        ("bias_log10", *mean_of(errors[usable])),
        ("rms_error_log10", *np.sqrt(np.maximum(mean_of(errors[usable] ** 2), 0))),
        ("infinite_fraction", *proportion(int(np.isinf(ratio).sum()), len(ratio))),
    ]
    if len(estimates) > 1:
        rows.append(
            ("coverage", *proportion(int(((estimates[1] <= truth) & (truth <= estimates[2])).sum()), len(ratio)))
        )
    return rows


def _methods(plates: Plates, sequenced: bool, prior: Prior) -> dict[str, np.ndarray]:
    pooled = plates.without_variants()
    found = {"single_hit_mle": for_distinct(lambda own: conventions.conventional(own, likelihood.fit(own)), pooled)}
    if sequenced:
        found["variant_mle"] = for_distinct(lambda own: conventions.conventional(own, likelihood.fit(own)), plates)
        if len(plates.wells) == 1 and not plates.unsequenced.any():
            found["ngsa"] = conventions.ngsa(plates)[None]
    return found | {"bayes": bayes_estimates(plates, prior)}


def check_share(sequenced: float) -> float:
    if not 0 < check_numbers("sequenced", sequenced) <= 1:
        raise InputError(f"sequenced is the share of positive wells, above 0 and at most 1; not {sequenced:g}.")
    return float(sequenced)


@command("outgrowth simulate")
def simulate(
    *,
    iupm: Numbers,
    scheme: str | Sequence[str] = STANDARD,
    variants: Numbers | None = None,
    sequenced: float = 1.0,
    plates: int = 10_000,
    prior: str | None = None,
    dirichlet: Numbers | None = None,
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Simulates plates for each scheme and true IUPM, and reports each method's error and coverage.

    Args:
        scheme: Wells times cells for each dilution, as in "2x1e6,4x2e5". By default five-fold dilutions in duplicate.
        variants: Sequence the wells: the number of equally common variants, or their ratios.
        sequenced: The share of positive wells that are sequenced.
    """
    truths, schemes = check_list("iupm", iupm), [Scheme.read(text) for text in listed(scheme)]
    frequencies = read_frequencies(variants)
    chosen = choose_prior(prior, dirichlet)
    count = check_count("plates", plates, least=10, most=MAX_PLATES)
    rows, estimates, rng = [], [], np.random.default_rng(seed)
    with progress("Simulating plates", len(schemes) * len(truths)) as update:
        for layout, truth in ((layout, truth) for layout in schemes for truth in truths):
            drawn = draw_plates(layout, np.full(count, truth), frequencies, check_share(sequenced), rng)
            found = _methods(drawn, frequencies is not None, chosen)
            rows += [
                (str(layout), *row, name, truth)
                for name, numbers in found.items()
                for row in performance(numbers, truth)
            ]
            kept = {name: numbers[0, :10_000] for name, numbers in found.items()}
            estimates.append(pd.DataFrame({"scheme": str(layout), "true_iupm": truth} | kept))
            update(1)
    summary = pd.DataFrame(rows, columns=[*COLUMNS, "method", "true_iupm"])
    table = pd.concat(estimates, ignore_index=True)

    def describe() -> Any:
        from hivjax.outgrowth.reports.planning import simulation_report  # deferred: matplotlib is slow to import

        return simulation_report(summary, table, count, str(chosen))

    return Result(summary, None, {"estimates": table}, {"prior": str(chosen)}, describe)

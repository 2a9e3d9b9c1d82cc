"""Outgrowth plates as arrays whose last axis is the plate."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from hivjax.tables.wells import Plate


class Plates(NamedTuple):
    """Arrays are (dilutions, plates); padding has no wells. Without sequencing, all virus is one variant."""

    millions: Any  # of cells in a well
    wells: Any
    positive: Any
    sequenced: Any  # of the positive wells
    found: Any  # (variants, dilutions, plates): sequenced wells that hold each; padding is in none

    @classmethod
    def pack(cls, plates: Sequence[Plate]) -> Self:
        variants, dilutions = np.max([plate.found.shape for plate in plates], axis=0)
        millions = np.ones((dilutions, len(plates)))
        wells, positive, sequenced = np.zeros((3, dilutions, len(plates)))
        found = np.zeros((max(variants, 1), dilutions, len(plates)))
        for place, plate in enumerate(plates):
            own = slice(len(plate.cells)), place
            millions[own], wells[own], positive[own] = plate.cells / 1e6, plate.wells, plate.positive
            sequenced[own] = plate.sequenced if len(plate.found) else plate.positive
            found[: max(len(plate.found), 1), *own] = plate.found if len(plate.found) else plate.positive
        return cls(millions, wells, positive, sequenced, found)

    @classmethod
    def single_hit(cls, millions: Any, wells: Any, positive: Any) -> Self:
        return cls(millions, wells, positive, positive, positive[None])

    def without_variants(self) -> "Plates":
        return Plates.single_hit(self.millions, self.wells, self.positive)

    def take(self, places: Any) -> "Plates":
        return Plates._make(part[..., places] for part in self)

    @property
    def plated(self) -> Any:
        return (self.wells * self.millions).sum(axis=0)

    @property
    def unsequenced(self) -> Any:
        return self.positive - self.sequenced

    @property
    def absent(self) -> Any:
        """(variants, plates): millions of cells that are known not to hold each variant."""
        return ((self.wells - self.unsequenced - self.found) * self.millions).sum(axis=1)

    @property
    def seen(self) -> Any:
        return self.found.sum(axis=1) > 0

    @property
    def saturated(self) -> Any:
        """Whether some variant may be in every well, so that the data set no upper bound."""
        return (self.absent == 0).any(axis=0)


def _by_variants(plates: Plates) -> Iterator[tuple[np.ndarray, Plates]]:
    """Groups of plates with about as many variants, so that little of the work is padding."""
    needed = np.where(plates.seen, np.arange(1, len(plates.found) + 1)[:, None], 1).max(axis=0)
    sizes = np.minimum(np.where(needed <= 4, needed, 2 ** np.ceil(np.log2(needed))), len(plates.found)).astype(int)
    for size in np.unique(sizes):
        places = np.flatnonzero(sizes == size)
        yield places, plates._replace(found=plates.found[:size]).take(places)


def for_distinct(function: Callable[[Plates], Any], plates: Plates) -> Any:
    """`function` of each plate, worked out once for all plates that are alike."""
    places, answers = [], []
    for own, group in _by_variants(plates):
        rows = np.ascontiguousarray(np.vstack([*group[:4], *group.found]).T)
        _, first, inverse = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True, return_inverse=True)
        answers.append(jax.tree.map(lambda leaf, at=inverse: leaf[..., at], function(group.take(first))))
        places.append(own)
    order = np.argsort(np.concatenate(places))
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=-1)[..., order], *answers)

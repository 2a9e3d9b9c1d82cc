"""Which combinations of parameters the visits cannot fix, from the sensitivities of the predicted values."""

from collections.abc import Iterable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from hivjax.dynamics.declaration import ONSET, Model
from hivjax.dynamics.hierarchy import Product, product_name
from hivjax.dynamics.states import reported, values_at

_NO_INFORMATION = 1e-10  # relative to the best-fixed direction
_NEGLIGIBLE = 0.01  # of a power


@dataclass(frozen=True)
class Identifiability:
    """Multiplying each parameter of a scaling by c^power leaves every prediction as it is."""

    scalings: list[Product]
    products: tuple[Product, ...]  # that no scaling moves
    unfixed: list[str]  # every reported quantity that can move without any prediction moving
    tangled: list[str]  # those of them that no scaling accounts for
    slopes: dict[str, np.ndarray]  # of each quantity's log, in the free parameters

    def notes(self) -> list[str]:
        notes = [
            f"The data cannot fix {', '.join(name for name, _ in scaling)}: scaling to "
            f"({', '.join(f'{name}*c' + f'^{power:g}' * (power != 1) for name, power in scaling)}) changes no "
            "prediction."
            for scaling in self.scalings
        ]
        if self.products:
            notes.append(f"What they do fix is {' and '.join(map(product_name, self.products))}.")
        if self.tangled:
            notes.append(f"The visits are too few, or too alike, to fix each of {', '.join(self.tangled)}.")
        return notes

    def left_to_prior(self, model: Model, draws: np.ndarray) -> dict[str, float]:
        """The share of each typical value's prior variance that is left in `draws`: (draws, free parameters)."""
        sds = np.array([model.inputs[name].sd for name in model.free])
        return {name: np.var(draws @ row) / np.sum((sds * row) ** 2) for name, row in self.slopes.items() if row.any()}


def distinct_notes(found: Iterable[Identifiability]) -> list[str]:
    return list(dict.fromkeys(note for one in found for note in one.notes()))


def _echelon(rows: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """The same span, with one column of the identity for each row; and those columns."""
    rows, pivots = rows.copy(), []
    for place, row in enumerate(rows):
        if np.abs(row).max() > 1e-6:
            # The odd one out, so that the products which remain have positive powers.
            large = np.abs(row) > 0.5 * np.abs(row).max()
            pivots.append(int(np.argmax(large * (2 - np.sign(row) * np.sign(row[large].sum() + 1e-9)))))
            row /= row[pivots[-1]]
            rows -= np.outer(rows[:, pivots[-1]] * (np.arange(len(rows)) != place), row)
    return rows[np.abs(rows).max(axis=1) > 1e-6].round(2), pivots


def _blind(sensitivity: np.ndarray) -> np.ndarray:
    strengths, directions = np.linalg.eigh(sensitivity)
    return directions[:, strengths <= _NO_INFORMATION * strengths.max()]


def assess(model: Model, typical: np.ndarray, sensitivities: np.ndarray) -> Identifiability:
    """`sensitivities` are Jᵀ·J at the `typical` values, and then at points around them. A scaling holds at all."""
    logs = jax.jit(jax.jacfwd(lambda at: jax.tree.map(jnp.log, reported(model, values_at(model, at)))))(typical)
    slopes = {name: np.nan_to_num(np.asarray(row)) for name, row in logs.items()}

    def moved_by(directions: np.ndarray) -> list[str]:
        return [name for name, row in slopes.items() if np.abs(row @ directions).max(initial=0) > _NEGLIGIBLE / 10]

    blind, unfixed = _blind(sensitivities.sum(axis=0)), moved_by(_blind(sensitivities[0]))
    scaled = moved_by(blind)
    names = [name for name in [*model.constants, ONSET] if name in scaled]
    rows, pivots = _echelon(np.array([slopes[name] @ blind for name in names]).T) if names else (np.zeros((0, 0)), [])

    def product(powers: np.ndarray) -> Product:
        return tuple(
            (name, float(power)) for name, power in zip(names, powers, strict=True) if abs(power) >= _NEGLIGIBLE
        )

    eye = np.eye(len(names))
    products = tuple(
        product(eye[place] - rows[:, place] @ eye[pivots]) for place in range(len(names)) if place not in pivots
    )
    scalings = [product(row * np.sign(row.sum() + 1e-9)) for row in rows]
    return Identifiability(scalings, products, unfixed, [name for name in unfixed if name not in scaled], slopes)

"""Which combinations of parameters the visits cannot fix, from the sensitivities of the predicted values."""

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
    unfixed: list[str]  # every reported quantity that some scaling moves
    products: tuple[Product, ...]  # that no scaling moves
    left_to_prior: dict[str, float]  # the share of each typical value's prior variance that the data leave

    def scaling_notes(self) -> list[str]:
        notes = [
            f"The data cannot fix {', '.join(name for name, _ in scaling)}: scaling to "
            f"({', '.join(f'{name}*c' + f'^{power:g}' * (power != 1) for name, power in scaling)}) changes no "
            "prediction."
            for scaling in self.scalings
        ]
        if self.products:
            notes.append(f"What they do fix is {' and '.join(map(product_name, self.products))}.")
        return notes

    def notes(self, weak: bool) -> list[str]:
        names = [name for name, share in self.left_to_prior.items() if share > 0.5 and name not in self.unfixed]
        names = [name for name in names if weak and name != "r0_on_therapy"]
        return self.scaling_notes() + [f"These rest more on their priors than on the data: {', '.join(names)}."] * bool(
            names
        )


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


def assess(model: Model, typical: np.ndarray, sensitivity: np.ndarray, covariance: np.ndarray) -> Identifiability:
    """`sensitivity` is Jᵀ·J at the `typical` values, and `covariance` is their approximate posterior's."""
    strengths, directions = np.linalg.eigh(sensitivity)
    blind = directions[:, strengths <= _NO_INFORMATION * strengths.max()]
    logs = jax.jit(jax.jacfwd(lambda at: jax.tree.map(jnp.log, reported(model, values_at(model, at)))))(typical)
    slopes = {name: np.nan_to_num(np.asarray(row)) for name, row in logs.items()}
    unfixed = [name for name, row in slopes.items() if np.abs(row @ blind).max(initial=0) > _NEGLIGIBLE / 10]
    names = [name for name in [*model.constants, ONSET] if name in unfixed]
    rows, pivots = _echelon(np.array([slopes[name] @ blind for name in names]).T) if names else (np.zeros((0, 0)), [])

    def product(powers: np.ndarray) -> Product:
        return tuple(
            (name, float(power)) for name, power in zip(names, powers, strict=True) if abs(power) >= _NEGLIGIBLE
        )

    eye = np.eye(len(names))
    products = tuple(
        product(eye[place] - rows[:, place] @ eye[pivots]) for place in range(len(names)) if place not in pivots
    )
    prior = np.diag([model.inputs[name].sd ** 2 for name in model.free])
    left = {name: float(row @ covariance @ row / (row @ prior @ row)) for name, row in slopes.items() if row.any()}
    return Identifiability([product(row * np.sign(row.sum() + 1e-9)) for row in rows], unfixed, products, left)

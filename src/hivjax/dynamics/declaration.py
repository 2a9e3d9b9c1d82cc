"""How a viral-dynamics model is declared. A declaration is plain data, so every result can hold its own."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp

from hivjax.engine.kinetics.formulas import FUNCTIONS, evaluate, names_in
from hivjax.engine.kinetics.network import Network, Reaction
from hivjax.errors import InputError, check_choice

THERAPY, SEED = "u", "seed"  # names that formulas may use: 1 on therapy, and the load that an infection starts from
ONSET = "deterministic_days"
STARTS = ("infection", "treated", "untreated")
_MICROLITRES = {"µl": 1.0, "μl": 1.0, "ul": 1.0, "mm3": 1.0, "ml": 1e3, "l": 1e6}
_RESERVED = (
    rf"{THERAPY}|{SEED}|{'|'.join(FUNCTIONS)}|r0(_on_therapy)?|id|chain|draw|correlation|person_.*|.*_(sd|effect)"
)


@dataclass(frozen=True)
class Species:
    """`unit` is like "cells/µL" or "copies/mL". `start` is a formula for its level when an infection reaches `seed`."""

    unit: str
    start: str = "0"

    @property
    def microlitres(self) -> float:
        volume = self.unit.rpartition("/")[2].strip()
        if "/" not in self.unit or volume.lower() not in _MICROLITRES:
            raise InputError(f"A species' unit must end in /µL, /mL or /L, as in cells/µL; not {self.unit!r}.")
        return _MICROLITRES[volume.lower()]


@dataclass(frozen=True)
class Parameter:
    """A positive number that is normal on the log scale; or with `fraction`, on the logit scale.

    Attributes:
        median: The prior median of the typical person's value, and the value in simulations.
        sd: The prior sd of the typical value, on that scale. With 0 the parameter is fixed.
        spread: The scale of the half-normal prior on its sd between people. With 0 everyone shares it.
    """

    median: float
    unit: str = ""
    sd: float = 0.0
    spread: float = 0.0
    fraction: bool = False

    def check(self, name: str) -> None:
        edge = self.sd == 0 and 0 <= self.median <= (1 if self.fraction else 1e300)
        if not (edge or 0 < self.median < (1 if self.fraction else math.inf)):
            raise InputError(f"{name} must be {'from 0 to 1' if self.fraction else 'above 0'}, not {self.median:g}.")
        if not (0 <= self.sd <= 20 and 0 <= self.spread <= 20) or (self.spread and not self.sd):
            raise InputError(f"The sd and spread of {name} must be from 0 to 20, and a spread needs an sd.")

    def scaled(self, value: Any) -> Any:
        return jnp.log(value) - jnp.log1p(-value) if self.fraction else jnp.log(value)

    def natural(self, scaled: Any) -> Any:
        return jax.nn.sigmoid(scaled) if self.fraction else jnp.exp(scaled)


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """Species, parameters and reactions, from which the ODE and the stochastic process both follow.

    Attributes:
        reactions: Like "S + V -> I: (1 - eta*u)*beta*S*V", where `u` is 1 on therapy. A rate is per day,
            in the unit of the first species that the reaction changes.
        infected: The species that make up the infection; the first is the cell that founds it.
        load: A formula for the viral load in copies/mL.
        cd4: A formula for the CD4 count per µL, if the model has one.
        r0: A formula for the reproductive number; by default it comes from the next-generation matrix.
        derived: Formulas of parameters and earlier derived names. One that is also in `parameters` becomes
            that parameter when a user says anything about it.
        suppressed: Further such formulas, for fits in which everyone starts suppressed on therapy.
        correlated: Parameters whose random effects are correlated.
        acute: Whether people start at their infection, unless their table or an option says otherwise.
    """

    name: str
    species: Mapping[str, Species]
    parameters: Mapping[str, Parameter]
    reactions: Sequence[str]
    infected: Sequence[str]
    load: str
    cd4: str | None = None
    r0: str | None = None
    derived: Mapping[str, str] = field(default_factory=dict)
    suppressed: Mapping[str, str] = field(default_factory=dict)
    correlated: Sequence[str] = ()
    acute: bool = False

    def __post_init__(self) -> None:
        for name in [*self.species, *self.parameters, *self.derived]:
            if not name.isidentifier() or re.fullmatch(_RESERVED, name):
                raise InputError(f"{name!r} cannot be the name of a species or a parameter. Choose another.")
            if name in self.species and (name in self.parameters or name in self.derived):
                raise InputError(f"{name} is both a species and a parameter.")
        for name, parameter in self.parameters.items():
            parameter.check(name)
        known = set(self.parameters) - set(self.derived)
        for name, formula in self.derived.items():
            _check_names(formula, known)
            known.add(name)
        for name, formula in self.suppressed.items():
            check_choice("A name in suppressed", name, self.parameters)
            _check_names(formula, set(self.parameters) - {*self.derived, name})
        for reaction in self.network.reactions:
            _check_names(reaction.rate, {*known, *self.species, THERAPY})
            for name in reaction.reactants + reaction.products:
                check_choice("A reaction's species", name, self.species)
        for name, species in self.species.items():
            _check_names(species.start, {*known, SEED})
            if not any(name in reaction.changes for reaction in self.network.reactions):
                raise InputError(f"No reaction changes the species {name}. Make it a parameter.")
        _check_names(f"({self.load}) + ({self.cd4 or 0})", {*known, *self.species})
        _check_names(self.r0 or "0", {*known, THERAPY})
        for name in self.infected or [""]:
            check_choice("An infected species", name, self.species)
        for name in self.correlated:
            check_choice("A correlated parameter", name, self.parameters)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    @cached_property
    def network(self) -> Network:
        volumes = tuple(species.microlitres for species in self.species.values())
        return Network(tuple(self.species), volumes, tuple(map(Reaction.read, self.reactions)))

    @property
    def constants(self) -> list[str]:
        """The parameters and derived values that the rates name."""
        used = set().union(*(names_in(reaction.rate) for reaction in self.network.reactions))
        return [name for name in {**self.parameters, **self.derived} if name in used]

    @cached_property
    def inputs(self) -> dict[str, Parameter]:
        """The parameters that must have a value: those that are used and not derived."""
        starts = [species.start for species in self.species.values()]
        used = {ONSET, *self.constants}.union(*map(names_in, [self.load, self.cd4 or "0", *starts]))
        for name, formula in reversed(list(self.derived.items())):
            used |= names_in(formula) if name in used else set()
        return {name: value for name, value in self.parameters.items() if name in used and name not in self.derived}

    @property
    def free(self) -> list[str]:
        return [name for name, parameter in self.inputs.items() if parameter.sd]

    @property
    def varying(self) -> list[str]:
        return [name for name, parameter in self.inputs.items() if parameter.spread]

    @property
    def has_therapy(self) -> bool:
        return any(THERAPY in names_in(reaction.rate) for reaction in self.network.reactions)

    @property
    def reservoir_inputs(self) -> list[str]:
        """Rates at which infected cells appear from nowhere."""
        sources = [
            one for one in self.network.reactions if set(one.changes) <= set(self.infected) and not one.reactants
        ]
        return [one.rate for one in sources if one.rate in self.constants]

    def values(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every input and derived value. An input that is not given is at its median."""
        values = {name: given.get(name, parameter.median) for name, parameter in self.inputs.items()}
        for name, formula in self.derived.items():
            if names_in(formula) <= set(values):
                values[name] = given[name] if name in given else evaluate(formula, values)
        return values

    def changed(self, name: str, **changes: Any) -> Self:
        """The model with one parameter altered; it is then no longer derived."""
        check_choice("A parameter's name", name, self.parameters)
        derived, suppressed = (
            {other: formula for other, formula in formulas.items() if other != name}
            for formulas in (self.derived, self.suppressed)
        )
        parameters = {**self.parameters, name: replace(self.parameters[name], **changes)}
        return replace(self, parameters=parameters, derived=derived, suppressed=suppressed)

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        species = {name: Species(**fields) for name, fields in data["species"].items()}
        parameters = {name: Parameter(**fields) for name, fields in data["parameters"].items()}
        names = {key: tuple(data[key]) for key in ("reactions", "infected", "correlated")}
        return cls(**{**data, **names, "species": species, "parameters": parameters})


def _check_names(formula: str, known: Collection[str]) -> None:
    if unknown := sorted(names_in(formula) - set(known)):
        raise InputError(f"The formula {formula!r} names {unknown[0]}, but may only use: {', '.join(sorted(known))}.")

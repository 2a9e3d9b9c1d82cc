"""A declared model, altered by the options of a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from hivjax.dynamics.declaration import ONSET, THERAPY, Model, Parameter
from hivjax.dynamics.hierarchy import NOISE_PRIORS
from hivjax.dynamics.inference import Effects
from hivjax.dynamics.study import Study
from hivjax.engine.kinetics.formulas import evaluate, names_in
from hivjax.errors import InputError, check_choice, parse_numbers

Numbers: TypeAlias = Mapping[str, str | float | Sequence[float]]

_KNOWN_ERROR = 0.05  # the sd of its log
ONSET_PRIOR = Parameter(10.0, "days", sd=0.7, spread=0.5)


def one_number(name: str, value: str | float | Sequence[float]) -> float:
    if len(numbers := parse_numbers(value)) != 1:
        raise InputError(f"{name} must be one number, not {value!r}.")
    return numbers[0]


def _with_priors(model: Model, priors: Numbers) -> tuple[Model, np.ndarray]:
    noise = {name: list(prior) for name, prior in NOISE_PRIORS.items()}
    for name, choice in priors.items():
        check_choice("A prior's name", name, [*model.parameters, *noise])
        numbers = parse_numbers(choice)
        if not 2 <= len(numbers) <= (2 if name in noise else 3) or min(numbers[:2]) <= 0:
            form = "MEDIAN,SD" + ("" if name in noise else " or MEDIAN,SD,SPREAD")
            raise InputError(f"The prior of {name} must be {form}, with a median and an sd above 0; not {choice!r}.")
        if name in noise:
            noise[name] = numbers
        else:
            model = model.changed(name, **dict(zip(("median", "sd", "spread"), numbers, strict=False)))
    return model, np.array(list(noise.values()))


def _idle_off_therapy(model: Model) -> list[str]:
    """Parameters that change no rate while u is 0."""
    levels = dict(zip(model.species, np.linspace(1, 2, len(model.species)), strict=True))

    def rates(given: dict[str, float], therapy: float) -> list[float]:
        values = model.values(given) | levels | {THERAPY: therapy}
        return [float(evaluate(reaction.rate, values)) for reaction in model.network.reactions]

    halved = {name: {name: model.inputs[name].median / 2} for name in model.free}
    return [
        name for name, given in halved.items() if rates(given, 0) == rates({}, 0) and rates(given, 1) != rates({}, 1)
    ]


def shaped_model(
    model: Model,
    study: Study,
    prior: Numbers,
    fixed: Numbers,
    shared: Sequence[str],
    correlated: Sequence[str] | None,
    per_person: bool,
) -> tuple[Model, np.ndarray]:
    """The model to fit, and the priors of the residual sds."""
    parameters = {name: parameter for name, parameter in model.parameters.items() if name != ONSET}
    if study.from_infection:
        parameters[ONSET] = model.parameters.get(ONSET, ONSET_PRIOR)
    if (study.people.start == "treated").all():
        model = replace(model, derived={**model.suppressed, **model.derived}, suppressed={})
    if study.rows.groupby("id").cd4.count().max() == 1:  # one count each cannot tell its error from people's spread
        prior = {"cd4_sd": (NOISE_PRIORS["cd4_sd"][0], _KNOWN_ERROR), **prior}
    model, noise = _with_priors(replace(model, parameters=parameters), prior)
    for name in shared:
        model = model.changed(name, spread=0.0)
    for name, value in fixed.items():
        model = model.changed(name, median=one_number(name, value), sd=0.0, spread=0.0)
    if unused := [name for name in [*prior, *fixed, *shared] if name not in model.inputs and name not in NOISE_PRIORS]:
        raise InputError(f"{unused[0]} has no part in the model once what it would determine is given. Leave one out.")
    for name in () if study.treated else _idle_off_therapy(model):
        model = model.changed(name, sd=0.0, spread=0.0)
    if correlated is not None:
        names = model.varying if list(correlated) == ["all"] else [name for name in correlated if name != "none"]
        for name in names:
            check_choice("A correlated parameter", name, model.varying)
        model = replace(model, correlated=tuple(names))
    for name in model.varying if per_person else ():
        model = model.changed(name, sd=float(np.hypot(model.inputs[name].sd, model.inputs[name].spread)), spread=0.0)
    if not model.free:
        raise InputError("Every parameter is fixed, so there is nothing to fit.")
    return model, noise


def split_covariates(covariates: Sequence[str]) -> list[tuple[str, str]]:
    """`PARAMETER=COLUMN`, or a column alone for every parameter that varies between people."""
    return [(name.strip(), column) for name, _, column in (item.rpartition("=") for item in covariates)]


def open_to_effects(model: Model, names: set[str]) -> Model:
    """The model with these as parameters. A formula for suppressed people would cancel an effect on its constants."""
    for name in names & {*model.derived, *model.suppressed}:
        model = model.changed(name)
    moved = names & set(model.constants)
    return replace(
        model, suppressed={key: text for key, text in model.suppressed.items() if not names_in(text) & moved}
    )


def choose_effects(model: Model, study: Study, covariates: Sequence[tuple[str, str]]) -> Effects:
    effects = []
    for name, column in covariates:
        for one in [name] if name else model.varying:
            check_choice("A covariate's parameter", one, model.free)
            effects += [(one, place) for place, term in enumerate(study.terms) if term.covariate == column]
    return sorted(set(effects), key=lambda effect: (model.free.index(effect[0]), effect[1]))

"""The built-in models, and users' own from a file."""

import os
import runpy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from hivjax.dynamics.declaration import Model, Parameter, Species
from hivjax.errors import InputError

ModelSource: TypeAlias = str | os.PathLike[str] | Model | Mapping[str, Any]

_EFFICACY = Parameter(0.8, sd=1.0, spread=0.7, fraction=True)


def _infectivity(death: str) -> dict[str, str]:
    """beta from the load's early growth rate. Loads fix that rate closely, and beta only along a thin, bent ridge."""
    return {"beta": f"delta/alpha*(growth + {death})*(growth + gamma)/pi"}


# Luo et al. 2012. As there, lambda follows from the CD4 count, and R0 is above 1.
RESERVOIR = Model(
    name="reservoir",
    species={
        "x": Species("cells/µL", "lambda/d"),
        "y": Species("cells/µL", "seed*omega/gamma"),
        "v": Species("copies/mL", "seed"),
    },
    parameters={
        "lambda": Parameter(100.0, "cells/µL/day", sd=1.5, spread=1.0),
        "d": Parameter(0.1, "/day", sd=1.0, spread=1.0),
        "beta": Parameter(4e-6, "mL/copy/day", sd=2.0, spread=0.5),
        "a": Parameter(0.8, "/day", sd=0.7, spread=0.7),
        "gamma": Parameter(6000.0, "copies/mL/day per cell/µL", sd=2.0, spread=1.0),
        "eta": _EFFICACY,
        "omega": Parameter(18.8, "/day"),
        "target_cells": Parameter(700.0, "cells/µL", sd=0.7, spread=0.3),
        "growth": Parameter(0.6, "/day", sd=1.0, spread=0.7),
        "daily_fall": Parameter(0.35, sd=1.0, spread=1.0, fraction=True),
        "lambda_y": Parameter(1e-3, "cells/µL/day", sd=3.0, spread=1.5),
    },
    derived={"lambda": "d*target_cells", "beta": "(growth + a)*(growth + omega)*d/(lambda*gamma)"},
    # On therapy the load falls at about a·(1 - R0) a day. Loads fix that, and a and eta only along a bent ridge.
    suppressed={"a": "(growth - log(1 - daily_fall))/(1 - (1 - eta)*(1 + growth/omega)) - growth"},
    reactions=(
        "-> x: lambda",
        "x -> : d*x",
        "x + v -> y + v: (1 - eta*u)*beta*x*v",
        "-> y: lambda_y",
        "y -> : a*y",
        "y -> y + v: gamma*y",
        "v -> : omega*v",
    ),
    infected=("y", "v"),
    load="v",
    cd4="x + y",
    r0="(1 - eta*u)*lambda*beta*gamma/(d*a*omega)",
    correlated=("d", "a", "growth", "daily_fall"),
)

# Reeves et al. 2020 compare this model with the three below it.
STANDARD = Model(
    name="standard",
    species={
        "S": Species("cells/µL", "alpha/delta"),
        "I": Species("cells/µL", "seed/1000*gamma/pi"),
        "V": Species("copies/µL", "seed/1000"),
    },
    parameters={
        "alpha": Parameter(42.7, "cells/µL/day"),
        "delta": Parameter(0.01, "/day", sd=2.0, spread=1.0),
        "beta": Parameter(2e-5, "µL/copy/day", sd=2.0, spread=1.0),
        "kappa": Parameter(1.0, "/day", sd=1.0, spread=0.5),
        "pi": Parameter(500.0, "copies/cell/day", sd=2.0, spread=1.0),
        "gamma": Parameter(23.0, "/day"),
        "eta": _EFFICACY,
        "growth": Parameter(1.0, "/day", sd=0.7, spread=0.5),
    },
    derived=_infectivity("kappa"),
    reactions=(
        "-> S: alpha",
        "S -> : delta*S",
        "S + V -> I: (1 - eta*u)*beta*S*V",
        "I -> I + V: pi*I",
        "V -> : gamma*V",
        "I -> : kappa*I",
    ),
    infected=("I", "V"),
    load="1000*V",
    cd4="S + I",
    r0="pi/kappa*(1 - gamma/(gamma + (1 - eta*u)*beta*alpha/delta))",
    correlated=("delta", "beta", "kappa", "pi", "growth"),
    acute=True,
)

# Its cells hardly die while they are rare, so R0 is that at one infected cell per µL. Acute loads hardly tell
# kappa from h, yet the unseen first days depend on it; so people share it, in the range measured under therapy.
DENSITY = replace(
    STANDARD,
    name="density",
    parameters={
        **STANDARD.parameters,
        "kappa": Parameter(0.7, "/day", sd=0.2),
        "h": Parameter(0.1, sd=1.0, spread=0.5),
    },
    derived=_infectivity("kappa*(10*gamma/pi)^h"),  # at 10,000 copies/mL
    reactions=(*STANDARD.reactions[:-1], "I -> : kappa*I^(1 + h)"),
)

EFFECTOR = replace(
    STANDARD,
    name="effector",
    species={**STANDARD.species, "E": Species("cells/µL", "alpha_E/delta_E")},
    parameters={
        **STANDARD.parameters,
        "k": Parameter(1.0, "µL/cell/day"),
        "alpha_E": Parameter(1e-3, "cells/µL/day", sd=1.0),
        "delta_E": Parameter(0.05, "/day", sd=1.0),
        "w": Parameter(1e-3, "/day", sd=1.5, spread=0.7),
        "E50": Parameter(0.1, "cells/µL", sd=1.0),
    },
    reactions=(
        *STANDARD.reactions,
        "I + E -> E: k*E*I",
        "-> E: alpha_E",
        "E + I -> 2 E + I: w*E*I/(E + E50)",
        "E -> : delta_E*E",
    ),
    derived=_infectivity("(kappa + k*alpha_E/delta_E)"),
    r0=None,
)

PRECURSOR_EFFECTOR = replace(
    EFFECTOR,
    name="precursor-effector",
    species={**STANDARD.species, "P": Species("cells/µL", "alpha_E/delta_P"), "E": Species("cells/µL")},
    parameters={
        **EFFECTOR.parameters,
        "delta_E": Parameter(0.5, "/day", sd=1.0),
        "w": Parameter(0.02, "/day", sd=1.5, spread=0.7),
        "delta_P": Parameter(0.02, "/day", sd=1.0),
        "f": Parameter(0.9, fraction=True),
    },
    reactions=(
        *STANDARD.reactions,
        "I + E -> E: k*E*I",
        "-> P: alpha_E",
        "P + I -> 2 P + I: (1 - f)*w*P*I/(P + E + E50)",
        "P + I -> P + I + E: f*w*P*I/(P + E + E50)",
        "P -> : delta_P*P",
        "E -> : delta_E*E",
    ),
    derived=STANDARD.derived,
)

MODELS = {model.name: model for model in (STANDARD, RESERVOIR, DENSITY, EFFECTOR, PRECURSOR_EFFECTOR)}


def find_model(source: ModelSource) -> Model:
    """A built-in model by name, or the one that a Python file calls `model`."""
    if isinstance(source, Model):
        return source
    if isinstance(source, Mapping):  # as a run.json has it
        return Model.from_data(source)
    if str(source) in MODELS:
        return MODELS[str(source)]
    path = Path(str(source)).expanduser()
    if path.suffix != ".py" or not path.is_file():
        raise InputError(f"model must be one of {', '.join(MODELS)}, or a .py file that exists; not {str(source)!r}.")
    try:
        model = runpy.run_path(str(path)).get("model")
    except Exception as error:  # the user's own code can raise anything
        raise InputError(f"In {path}: {error}") from None
    if not isinstance(model, Model):
        raise InputError(f"{path} must set `model = hivjax.dynamics.Model(...)`.")
    return model

"""What a model's declaration says of a person: where they start, their load, and R0."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from hivjax.dynamics.declaration import SEED, THERAPY, Model
from hivjax.engine.kinetics.formulas import evaluate, log_of
from hivjax.engine.kinetics.network import State, Values
from hivjax.engine.kinetics.solving import steady_state
from hivjax.engine.likelihood import LOG_10

SEED_LOAD = 0.01  # copies/mL at which an infection becomes deterministic
_HEAD_START = 1e-3  # days of inflow for a species that starts at 0, since it must have a logarithm


def lanes(values: Values) -> dict[str, Array]:
    """All values in one shape and precision."""
    dtype = jnp.result_type(float, *values.values())
    return dict(zip(values, jnp.broadcast_arrays(*(jnp.asarray(v, dtype) for v in values.values())), strict=True))


def values_at(model: Model, scaled: Any) -> dict[str, Array]:
    """All values, from one row on the sampling scale for each free parameter."""
    given = {name: model.inputs[name].natural(row) for name, row in zip(model.free, scaled, strict=True)}
    return lanes(model.values(given))


def start_levels(model: Model, values: Values, load: Any) -> dict[str, Array]:
    """Concentrations when an infection has reached `load`; with 0, before it."""
    like = next(iter(values.values()))
    return {name: evaluate(s.start, {**values, SEED: load}) + jnp.zeros_like(like) for name, s in model.species.items()}


def seeded(model: Model, values: Values, load: Any = SEED_LOAD) -> State:
    levels = start_levels(model, values, load)
    known = {**values, **levels, THERAPY: 0.0}
    for name, species in model.species.items():
        if species.start.strip() == "0":
            makers = [reaction for reaction in model.network.reactions if reaction.changes.get(name, 0) > 0]
            inflow = sum(
                evaluate(maker.rate, known) * species.microlitres / model.network.rate_volume(maker) for maker in makers
            )
            known[name] = levels[name] = jnp.maximum(_HEAD_START * inflow + levels[name], 1e-25)
    return tuple(map(jnp.log, levels.values()))


def settled(model: Model, values: Values, therapy: Array, guess: State | None = None) -> State:
    """The steady state on or off therapy; NaN where the infection would die out."""
    if guess is None:
        guess = seeded(model, values, jnp.where(therapy > 0, 1.0, 1e4).astype(therapy.dtype))
    return steady_state(model.network, guess, {**values, THERAPY: therapy})


def log10_of(model: Model, formula: str, state: State, values: Values) -> Array:
    return log_of(formula, values, model.network.named(state)) / LOG_10


def _next_generation(model: Model, values: Values) -> Array:
    """Founder cells that one such cell gives rise to, while the infection is rare."""
    network, levels = model.network, start_levels(model, values, 0.0)

    def flows(infected: Array) -> Array:
        known = {**values, **levels, **dict(zip(model.infected, infected, strict=True))}
        table = jnp.zeros((2, len(infected)), infected.dtype)
        for reaction in network.reactions:
            for place, name in enumerate(model.infected):
                change = reaction.changes.get(name, 0) * network.volume_of(name) / network.rate_volume(reaction)
                table = table.at[int(place == 0 and change > 0), place].add(change * evaluate(reaction.rate, known))
        return table

    others, births = jax.jacfwd(flows)(jnp.zeros(len(model.infected), values[THERAPY].dtype))
    return births[0] @ jnp.linalg.solve(-others, jnp.eye(len(others), dtype=others.dtype)[0])


def reproduction(model: Model, values: Values, therapy: float) -> Array:
    values = lanes({**values, THERAPY: therapy})
    if model.r0:
        return evaluate(model.r0, values)
    flat = {name: value.ravel() for name, value in values.items()}
    return jax.vmap(lambda own: _next_generation(model, own))(flat).reshape(values[THERAPY].shape)


def reported(model: Model, values: Values) -> dict[str, Array]:
    """The values that are not constant, and R0 off and on therapy."""
    fixed = [name for name, parameter in model.inputs.items() if not parameter.sd]
    shown = {
        name: values[name] for name in {**model.parameters, **model.derived} if name in values and name not in fixed
    }
    shown["r0"] = reproduction(model, values, 0.0)
    return shown | ({"r0_on_therapy": reproduction(model, values, 1.0)} if model.has_therapy else {})

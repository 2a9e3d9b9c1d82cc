"""How a posterior is to be drawn, and what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hivjax.engine.devices import Hardware
from hivjax.engine.inference.diagnostics import MAX_DIVERGENT, MAX_R_HAT, r_hat_and_ess
from hivjax.engine.random import seed_key
from hivjax.errors import check_choice, check_count

PERSON = "person_"  # prefix of outputs that have people on their last axis
POINTWISE = "log_likelihood"
METHODS = ("nuts", "hmc", "variational")
WIDE_BATCH = 16
_GRADIENTS_PER_DRAW = 80
MAX_PARETO_K = 0.7
PASSING = ("converged", "approximate")


@dataclass(frozen=True)
class Settings:
    algorithm: str
    chains: int
    warmup: int
    draws: int  # per chain, before the first check
    max_draws: int
    max_gradients: int  # per chain; checked along with the draws
    min_ess: int
    seed: int
    vectorised: bool
    pointwise: bool  # whether to keep each observation's log-likelihood
    training: int = 8000  # steps that learn the transport
    acceptance: float = 0.9
    jumps: bool = False  # whether people also move by Metropolis jumps, for posteriors with several modes

    @classmethod
    def choose(
        cls,
        hardware: Hardware,
        datasets: int,
        seed: int,
        method: str | None = None,
        chains: int | None = None,
        warmup: int | None = None,
        draws: int | None = None,
        max_draws: int = 10_000,
        min_ess: int = 400,
    ) -> Self:
        """Checks the user's choices and fills in the rest. Stated `draws` are never extended."""
        # Side by side, NUTS chains all wait for the deepest tree, and trajectories of one length are faster.
        if method is None:
            method = "nuts" if hardware.is_cpu and datasets < WIDE_BATCH else "hmc"
        check_choice("method", method, METHODS)
        seed_key(seed)
        alone = len(hardware.slots) if hardware.is_cpu else 128
        chains = check_count("chains", max(4, alone if datasets == 1 else 0) if chains is None else chains, most=4096)
        warmup = check_count("warmup", (200 if chains < 16 else 100) if warmup is None else warmup, most=10**5)
        max_draws = check_count("max_draws", max_draws, least=10, most=10**6)
        max_gradients = _GRADIENTS_PER_DRAW * max_draws
        if draws is None:
            draws = min(1000 if chains < 8 else 500, max_draws)
        else:
            draws = max_draws = check_count("draws", draws, least=10, most=10**6)
        min_ess = check_count("min_ess", min_ess, least=400, most=10**7)
        return cls(
            method, chains, warmup, draws, max_draws, max_gradients, min_ess, seed, not hardware.is_cpu, datasets == 1
        )


@dataclass
class Posterior:
    """Draws shaped (chain, draw, ...) with padded people removed, and whether to trust them."""

    draws: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray]
    r_hat: dict[str, np.ndarray]
    ess: dict[str, np.ndarray]
    min_ess: float = 0
    pareto_k: float | None = None  # of an approximation's importance weights
    gradients: int = 0

    @classmethod
    def from_chains(
        cls, draws: dict[str, np.ndarray], statistics: dict[str, np.ndarray], present: np.ndarray, settings: Settings
    ) -> Self:
        draws = without_padding(draws, present)
        checks = {name: r_hat_and_ess(rows) for name, rows in draws.items() if name != POINTWISE and rows.size}
        r_hat, ess = ({name: pair[side] for name, pair in checks.items()} for side in (0, 1))
        return cls(draws, statistics, r_hat, ess, settings.min_ess)

    @property
    def worst_r_hat(self) -> float:
        return max((float(values.max()) for values in self.r_hat.values()), default=np.nan)

    @property
    def least_ess(self) -> float:
        return min(float(values.min()) for values in self.ess.values())

    @property
    def divergent_share(self) -> float:
        return float(np.mean(self.statistics.get("diverging", 0)))

    @property
    def mixed(self) -> bool:
        # Chains that never moved agree with themselves; only the energy shows that.
        moved = bool(np.isfinite(self.statistics["energy"]).all())
        return moved and self.worst_r_hat <= MAX_R_HAT and self.least_ess >= self.min_ess

    @property
    def too_divergent(self) -> bool:
        return self.divergent_share >= MAX_DIVERGENT

    @property
    def status(self) -> str:
        if self.pareto_k is not None:
            usable = self.pareto_k <= MAX_PARETO_K and self.least_ess >= self.min_ess
            return "approximate" if usable else "unreliable approximation"
        return "converged" if self.mixed and not self.too_divergent else "not converged"


def without_padding(draws: dict[str, np.ndarray], present: np.ndarray) -> dict[str, np.ndarray]:
    personal = [name for name in draws if name.startswith(PERSON) or name == POINTWISE]
    return draws | {name: draws[name][..., present] for name in personal}


def thinned(draws: Mapping[Any, Any], count: int) -> dict[str, np.ndarray]:
    """`count` evenly spaced draws, from all chains."""
    flat = {name: np.concatenate(np.asarray(rows)) for name, rows in draws.items()}
    return {name: rows[np.linspace(0, len(rows) - 1, count).astype(int)] for name, rows in flat.items()}

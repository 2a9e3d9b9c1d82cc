"""Laws of the time to rebound, as NumPyro distributions, and the cumulants of the viral load."""

from typing import TYPE_CHECKING

from hivjax._lazy import lazy_exports

if TYPE_CHECKING:
    from hivjax.rebound.laws.distributions import WKB, Diffusion, Exact, Gamma, Single, Spaced
    from hivjax.rebound.laws.moments import cumulant

__all__ = ["WKB", "Diffusion", "Exact", "Gamma", "Single", "Spaced", "cumulant"]
__getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, "distributions") | {"cumulant": "moments"})

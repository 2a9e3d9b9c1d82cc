"""Within-host HIV/SIV simulation, Bayesian inference and trial design."""

from typing import TYPE_CHECKING

from hivjax._lazy import lazy_exports
from hivjax.errors import InputError

if TYPE_CHECKING:
    from hivjax import rebound, trials
    from hivjax._demo import demo
    from hivjax.results.comparison import compare
    from hivjax.results.result import Result, load

__all__ = ["InputError", "Result", "compare", "demo", "load", "rebound", "trials"]
__getattr__ = lazy_exports(
    __name__,
    {
        "Result": "results.result",
        "load": "results.result",
        "compare": "results.comparison",
        "demo": "_demo",
        "rebound": "rebound",
        "trials": "trials",
    },
)

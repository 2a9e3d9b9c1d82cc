"""In-silico treatment-interruption trials: power, sample size, sweeps and simulated data."""

from typing import TYPE_CHECKING

from hivjax._lazy import lazy_exports

if TYPE_CHECKING:
    from hivjax.trials.exporting import export
    from hivjax.trials.power import run, sweep
    from hivjax.trials.sizing import size

__all__ = ["export", "run", "size", "sweep"]
__getattr__ = lazy_exports(__name__, {"export": "exporting", "run": "power", "sweep": "power", "size": "sizing"})

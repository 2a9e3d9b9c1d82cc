"""Viral rebound after a treatment interruption: the multiple-reactivation model."""

from typing import TYPE_CHECKING

from hivjax._lazy import lazy_exports

if TYPE_CHECKING:
    from hivjax.rebound import laws
    from hivjax.rebound.calibration import calibrate
    from hivjax.rebound.fitting import fit
    from hivjax.rebound.simulation import rebound_days, simulate, trajectories

__all__ = ["calibrate", "fit", "laws", "rebound_days", "simulate", "trajectories"]
__getattr__ = lazy_exports(
    __name__,
    {
        "calibrate": "calibration",
        "fit": "fitting",
        "laws": "laws",
        "rebound_days": "simulation",
        "simulate": "simulation",
        "trajectories": "simulation",
    },
)

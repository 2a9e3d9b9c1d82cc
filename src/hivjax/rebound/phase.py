"""Which of one person's visits after the interruption show the growth phase."""

import numpy as np

USED, BLIP, AFTER_PEAK = "used", "blip", "after the growth phase"

_LOW_RUN = 200.0  # a run of loads that stays under this and ends undetectable is not rebound
_LOW_SPIKE = 1000.0  # nor is a single such load under this
_FASTEST_FALL = 1.0  # per day; infected cells do not die faster
_PEAK_DAYS = 14.0
_PEAK_FOLD = 2.0


def find_blips(day: np.ndarray, load: np.ndarray, detected: np.ndarray) -> np.ndarray:
    """Detectable loads that did not start a sustained rise. The last visit is never one."""
    blip = np.zeros(len(day), bool)
    edges = np.flatnonzero(np.diff(np.concatenate([[0], detected, [0]])))
    for start, end in edges.reshape(-1, 2):
        peak = load[start:end].max()
        if end < len(day) and peak < (_LOW_SPIKE if end - start == 1 else _LOW_RUN):
            blip[start:end] = True
            continue
        if detected[start + 1 :].any():  # a high load with nothing detectable after it is the rebound itself
            fall = np.log(load[start] / load[start + 1])
            blip[start] = fall > max(np.log(10), _FASTEST_FALL * (day[start + 1] - day[start]))
        if not blip[start] or end - start > 1:
            break
    return blip


def growth_phase(day: np.ndarray, load: np.ndarray, censored: np.ndarray) -> np.ndarray:
    """Each visit's role. The phase ends at the first load that the next two weeks do not double."""
    blip = find_blips(day, load, censored != 1)
    roles = np.where(blip, BLIP, USED).astype(object)
    height = np.where((censored != 1) & ~blip, load, 0)
    for visit in np.flatnonzero(height):
        end = max(np.searchsorted(day, day[visit] + _PEAK_DAYS, side="right"), visit + 2)
        window = height[visit:end]
        # Loads that linger just above the limit have not peaked if they take off later.
        lingering = height[visit] < _LOW_RUN and height[visit:].max() > _PEAK_FOLD * _LOW_RUN
        if window.max() <= _PEAK_FOLD * height[visit] and not lingering:
            roles[visit + window.argmax() + 1 :] = AFTER_PEAK
            break
    return roles

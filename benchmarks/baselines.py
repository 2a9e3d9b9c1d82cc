"""Compiled event loops to measure against: Numba on one core, and CUDA with cuRAND where there is a GPU."""

import math
import shutil
import subprocess
import tempfile
from pathlib import Path

import numba
import numpy as np


@numba.njit(fastmath=True, inline="always")
def _rebound_day(rng, rate, growth, level):
    first, age, total = rng.standard_exponential() / rate, 0.0, 1.0
    while True:
        later = age + rng.standard_exponential() / rate
        weight = math.exp(-growth * later)
        if total >= level * weight:
            return first + max(age, math.log(level / total) / growth)
        age, total = later, total + weight


@numba.njit(fastmath=True)
def rebound_days(rng, rate, growth, level):
    days = np.empty(len(rate))
    for person in range(len(rate)):
        days[person] = _rebound_day(rng, rate[person], growth[person], level)
    return days


@numba.njit(fastmath=True)
def _rejects(control, treated):
    own, other = treated.sum(), control.sum()
    difference = variance = 0.0
    for visit in range(len(control) - 1):
        everyone, events = own + other, control[visit] + treated[visit]
        if everyone > 1:
            difference += treated[visit] - events * own / everyone
            variance += events * (everyone - events) * own * other / (everyone * everyone * (everyone - 1))
        own, other = own - treated[visit], other - control[visit]
    return difference * difference > 3.841459 * variance


@numba.njit(fastmath=True)
def logrank_trials(rng, trials, size, rate, ratio, growth, level, with_null):
    """Power, and optionally type I error, with 12 weekly visits."""
    counts, rejections = np.zeros((3, 13)), np.zeros(2)
    for _ in range(trials):
        counts[:] = 0
        for arm in range(3 if with_null else 2):
            for _ in range(size):
                day = _rebound_day(rng, rate * ratio if arm == 1 else rate, growth, level)
                counts[arm, min(int(day / 7), 12)] += 1
            if arm:
                rejections[arm - 1] += _rejects(counts[0], counts[arm])
    return rejections / trials


def cuda_paths_per_second(rate):
    """Paths per second and the mean day, or None without nvcc."""
    if not shutil.which("nvcc"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).with_name("event_loop.cu")
        subprocess.run(["nvcc", "-O3", "--use_fast_math", "-arch=native", source, "-o", f"{folder}/loop"], check=True)
        return tuple(map(float, subprocess.check_output([f"{folder}/loop", str(rate)]).split()))

"""What the benchmarks share: timing, one-core runs, and lines that set a figure beside its target."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from hivjax.engine.devices import find_hardware

# A child's peak memory starts from its parent's, so commands are started by a small process.
LAUNCHER = """
import json, os, resource, subprocess, sys
os.sched_setaffinity(0, json.loads(sys.argv[1]))
subprocess.run(sys.argv[2:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def on_gpu():
    return not find_hardware("auto").is_cpu


def use_one_core():
    """Call before JAX starts its threads. Returns the cores that there were."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    return cores


def timed(function, repeats=3):
    """The first call's seconds (with compilation), the best of the later ones', and the last answer."""
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        answer = function()
        seconds.append(time.perf_counter() - start)
    return seconds[0], min(seconds[1:]), answer


def whole_command(*arguments, cores, cache=None):
    """Seconds and peak GB of a hivjax command; without a `cache` folder, everything is compiled anew."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "hivjax", *map(str, arguments), "--out", f"{folder}/result"]
        environment = os.environ | {"HIVJAX_CACHE_DIR": cache or f"{folder}/cache"}
        start = time.perf_counter()
        launcher = [sys.executable, "-c", LAUNCHER, str(sorted(cores)), *command]
        run = subprocess.run(launcher, env=environment, capture_output=True, text=True)
        if run.returncode:
            raise SystemExit(f"{' '.join(command)} failed:\n{run.stderr[-1000:]}")
        return time.perf_counter() - start, int(run.stdout) / 2**20


def compile_stan(name, folder):
    """With the CmdStan that the variable CMDSTAN names, and its fastest settings."""
    import cmdstanpy

    cmdstanpy.disable_logging()
    source = shutil.copy(Path(__file__).with_name(name), folder)
    flags = {"STAN_NO_RANGE_CHECKS": "true", "STAN_CPP_OPTIMS": "true"}
    return cmdstanpy.CmdStanModel(stan_file=source, stanc_options={"O1": True}, cpp_options=flags)


def heading(title):
    print(f"\n## {title} ({find_hardware('auto').describe()}, jax {version('jax')})", flush=True)


def report(label, value, unit="", *, at_least=None, at_most=None):
    verdict = ""
    if at_least is not None:
        verdict = f"  target >= {at_least:g}: {'met' if value >= at_least else 'MISSED'}"
    if at_most is not None:
        verdict = f"  target <= {at_most:g}: {'met' if value <= at_most else 'MISSED'}"
    print(f"{label:<66}{value:>10.3g} {unit}{verdict}", flush=True)

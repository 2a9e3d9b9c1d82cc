import os
import signal
import subprocess
import sys
import threading
import time

import jax
import numpy as np
import pandas as pd
import pytest
from oracles import changed

import hivjax
from hivjax import trials
from hivjax.engine.devices import computing
from hivjax.engine.random import seed_key
from hivjax.trials.grid import read_grid
from hivjax.trials.kernels import run_trials
from hivjax.trials.plan import common_layout, make_plan

SWEEP = """
trials = 30000
size = [60, 120, 180]
population = {rate = 0.1667, growth = 0.5, v0 = 0.1}
arms = {control = {}, treated = {rate_ratio = [0.5, 0.6, 0.7, 0.8, 0.9]}}
protocol = {visit_every_days = [7, 14], follow_up_days = 84}
"""


@pytest.fixture(scope="module")
def sweep_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("design") / "sweep.toml"
    path.write_text(SWEEP)
    return path


@pytest.fixture(scope="module")
def whole(sweep_file):
    return trials.sweep(sweep_file)


def wait_for_pieces(folder, count=2):
    deadline = time.monotonic() + 200
    while len(list(folder.glob("out.partial/*/[0-9]*.npz"))) < count:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_cell_is_the_design_run_alone(whole, design):
    cell = whole.summary.query("size == 120 and `arms.treated.rate_ratio` == 0.7 and `protocol.visit_every_days` == 7")
    alone = trials.run(design | {"trials": 30_000}).summary
    pd.testing.assert_frame_equal(cell[list(alone)].reset_index(drop=True), alone)
    assert whole.report.count("<img") == 2


def test_cells_share_their_random_numbers_and_one_kernel(whole, design):
    assert whole.summary.query("quantity == 'type_i_error'").estimate.nunique() <= 6  # the same for every effect
    compiles = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: compiles.append(name))
    protocol = {"visit_every_days": None, "visit_days": [[7, 14, 28], [3, 6, 9, 20, 50]], "limit": [20, 200]}
    result = trials.sweep(changed(design, control={"size": [11, 500]}, protocol=protocol, trials=[10, 700]))
    assert (result.summary.quantity == "power").sum() == 16
    assert not [name for name in compiles if "compile" in name]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_sweep_resumes_to_the_same_numbers(whole, sweep_file, tmp_path, stop):
    command = [sys.executable, "-m", "hivjax", "trial", "sweep", sweep_file, "--out", tmp_path / "out"]
    process = subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_for_pieces(tmp_path)
    process.send_signal(stop)
    assert ("again to resume" in process.communicate(timeout=60)[1]) == (stop == signal.SIGINT)
    assert not (tmp_path / "out").exists()
    next(tmp_path.glob("out.partial/*/[0-9]*.npz")).write_bytes(b"torn")
    trials.sweep(sweep_file, out=tmp_path / "out")
    pd.testing.assert_frame_equal(hivjax.load(tmp_path / "out").summary, whole.summary)
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]


def test_shards_end_with_the_same_numbers_and_ignore_other_jobs(whole, sweep_file, tmp_path):
    assert trials.sweep(sweep_file, shard="2/30", seed=1, out=tmp_path / "out").run["unfinished"]
    for shard in ("3/3", "1/3", "2/3"):
        assert not (tmp_path / "out").exists()
        trials.sweep(sweep_file, shard=shard, out=tmp_path / "out")
    pd.testing.assert_frame_equal(hivjax.load(tmp_path / "out").summary, whole.summary)
    with pytest.raises(hivjax.InputError, match="K from 1 to N"):
        trials.sweep(sweep_file, shard="0/3", out=tmp_path / "other")


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_numbers(whole, sweep_file, cohort, fitted, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        victim = next(iter(client.run(os.getpid).values()))
        killer = threading.Thread(target=lambda: (wait_for_pieces(tmp_path), os.kill(victim, signal.SIGKILL)))
        killer.start()
        result = trials.sweep(sweep_file, scheduler=cluster.scheduler_address, out=tmp_path / "out")
        killer.join()
        client.wait_for_workers(2)
        assert victim not in client.run(os.getpid).values()
        batch = hivjax.rebound.fit(cohort.assign(site="one"), covariate="art_delay", by="site", scheduler=cluster)
    pd.testing.assert_frame_equal(result.summary, whole.summary)
    pd.testing.assert_frame_equal(batch.summary[list(fitted.summary)], fitted.summary)


def test_a_gpus_block_shape_gives_the_same_totals(design):
    (cell,) = read_grid(design).cells
    layout = common_layout([cell])
    with computing("auto"):
        arguments = (seed_key(0), make_plan(cell, layout), 100, 1500)
        narrow, wide = (run_trials(layout, shape, *arguments) for shape in ((8, 512), (32, 1024)))
    np.testing.assert_array_equal(narrow.rejections, wide.rejections)
    np.testing.assert_array_equal(narrow.exits, wide.exits)

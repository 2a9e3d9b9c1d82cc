import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles import changed, row

import hivjax
from hivjax.engine.inference import calibration
from hivjax.engine.inference.posterior import Settings


@pytest.fixture(scope="module")
def sites(cohort):
    silent = cohort.assign(viral_load=50, censored=1)
    typo = cohort.astype({"viral_load": object}).replace({"viral_load": {50: "5o"}})
    parts = {"all": cohort, "fewer": cohort[cohort.id <= "P12"], "silent": silent, "typo": typo}
    return pd.concat(parts, names=["site", None]).reset_index("site")


@pytest.fixture(scope="module")
def batch(sites):
    return hivjax.rebound.fit(sites, covariate="art_delay", by="site")


def test_each_group_has_its_own_status_and_the_answer_it_has_alone(batch, fitted, tmp_path):
    fits = batch.tables["fits"].set_index("group")
    assert list(fits.status) == ["converged", "converged", "not fitted", "not fitted"]
    assert "No one has a sustained" in fits.problem["silent"]
    assert "5o" in fits.problem["typo"]
    assert not batch.passed
    pd.testing.assert_frame_equal(batch.summary.query("site == 'all'")[list(fitted.summary)], fitted.summary)
    assert hivjax.load(batch.save(tmp_path / "out")).draws["posterior"].rate.sizes["group"] == 2


def test_shards_meet_in_the_same_result(batch, sites, tmp_path):
    options = {"covariate": "art_delay", "by": "site", "out": tmp_path / "out"}
    assert hivjax.rebound.fit(sites, shard="2/2", **options).run["unfinished"]
    assert not (tmp_path / "out").exists()
    pd.testing.assert_frame_equal(hivjax.rebound.fit(sites, shard="1/2", **options).summary, batch.summary)
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]


def test_new_data_in_a_new_process_compile_nothing(fitted, cohort, tmp_path):
    cohort[cohort.id <= "P27"].to_csv(tmp_path / "new.csv", index=False)
    script = (
        "import sys, jax, hivjax; events = [];"
        "jax.monitoring.register_event_listener(lambda name, **_: events.append(name));"
        "hivjax.rebound.fit(sys.argv[1], covariate='art_delay', seed=5, draws=50);"
        "print(*(sum(name.endswith(kind) for name in events) for kind in ('cache_hits', 'cache_misses')))"
    )
    assert any(Path(os.environ["HIVJAX_CACHE_DIR"]).iterdir())
    printed = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "new.csv"], capture_output=True, text=True, check=True
    )
    hits, misses = map(int, printed.stdout.split())
    assert (hits > 0, misses) == (True, 0)


def test_the_fitted_model_as_a_trials_analysis(design):
    arms = {"control": {"size": 14}, "treated": {"size": 14, "rate_ratio": 0.02}}
    protocol = {"visit_days": [4, 7, 10, 14, 21, 28, 35, 42], "assay_sd": 0.2}
    design = design | {"arms": arms, "protocol": protocol, "trials": 6}
    result = hivjax.trials.sweep(changed(design, analysis={"test": ["logrank", "model"], "alpha": 0.02}))
    chances = result.summary.set_index(["method", "quantity"]).estimate.sort_index()
    assert chances["model", "power"].item() >= 5 / 6
    assert chances["model", "type_i_error"].item() <= 2 / 6
    assert chances["logrank", "power"].item() >= 5 / 6


def test_quick_calibration():
    result = hivjax.rebound.calibrate(24, people=28, max_draws=2600)
    ranks = result.tables["ranks"]
    count = ranks.cohort.nunique()
    low, high = calibration.uniform_band(count, 100)  # wider than the report's, so that chance rarely trips it
    assert count >= 18
    for _, own in ranks.groupby("quantity"):
        counts = calibration.cumulative_counts(own["rank"].to_numpy())
        assert ((low <= counts) & (counts <= high)).all()
    assert result.summary.estimate.mean() > 0.88
    assert "95 % intervals held the truth" in result.report


@pytest.mark.slow
def test_groups_side_by_side_as_on_a_gpu(sites, fitted, monkeypatch):
    choose = Settings.choose
    monkeypatch.setattr(Settings, "choose", lambda *a, **k: replace(choose(*a, **k), vectorised=True))
    result = hivjax.rebound.fit(sites, covariate="art_delay", by="site", method="hmc")
    assert list(result.tables["fits"].status[:2]) == ["converged", "converged"]
    ours = result.summary.query("site == 'all'")
    assert (abs(ours.estimate - fitted.summary.estimate) < 0.1 * (ours.upper - ours.lower)).all()


@pytest.mark.slow
def test_full_calibration():
    result = hivjax.rebound.calibrate(240)
    assert row(result, "coverage[rate]").cohorts >= 200
    assert np.all(result.summary.status == "calibrated")

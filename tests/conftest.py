import os
from pathlib import Path

import pytest

import hivjax
from hivjax._demo import demo_cohort

SHARED = Path(os.environ.get("HIVJAX_SHARED", Path(__file__).parents[2] / "shared"))


@pytest.fixture(scope="session", autouse=True)
def private_compilation_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache; parallel workers share one."""
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    os.environ.setdefault("HIVJAX_CACHE_DIR", str(folder / "kernels"))


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("the real data are not here; set HIVJAX_SHARED to the folder that holds data/ and reference/")
    return SHARED


@pytest.fixture(scope="session")
def cohort():
    return demo_cohort()


@pytest.fixture(scope="session")
def fitted(cohort):
    return hivjax.rebound.fit(cohort, covariate="art_delay")


@pytest.fixture
def design():
    return {
        "trials": 2000,
        "population": {"rate": 0.1667, "growth": 0.5, "v0": 0.1},
        "arms": {"control": {"size": 120}, "treated": {"size": 120, "rate_ratio": 0.7}},
        "protocol": {"visit_every_days": 7, "follow_up_days": 84, "limit": 50},
        "analysis": {"test": "logrank", "alpha": 0.05},
    }

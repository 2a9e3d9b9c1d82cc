import numpy as np
import pandas as pd
import pytest

from hivjax import InputError
from hivjax.rebound.phase import AFTER_PEAK, BLIP, USED, growth_phase
from hivjax.rebound.study import BEFORE, RESTARTED, UNSUPPRESSED, Choices, select_study
from hivjax.tables.loads import read_loads


def study_of(table, **choices):
    loads = read_loads(pd.DataFrame(table) if isinstance(table, dict) else table, limit=50)
    return select_study(loads, loads.visits.index, Choices(**choices))


@pytest.mark.parametrize(
    ("loads", "expected"),
    [
        ([50, 50, 900, 80_000, 30_000, 9000], "uuuu--"),
        ([50, 300, 50, 50, 900, 80_000], "ubuuuu"),
        ([50, 70, 90, 50, 50, 50], "ubbuuu"),
        ([50, 900, 700, 20_000, 90_000, 5000], "uuuuu-"),
        ([50, 60, 70, 80, 3000, 50_000], "uuuuuu"),
        ([50, 50, 60_000, 50, 50, 50], "uuu---"),
        ([50, 50, 50, 50, 50, 120], "uuuuuu"),
    ],
)
def test_growth_phase(loads, expected):
    loads = np.array(loads, float)
    roles = growth_phase(7.0 * np.arange(6), loads, (loads == 50).astype(int))
    assert "".join({USED: "u", BLIP: "b", AFTER_PEAK: "-"}[role] for role in roles) == expected


def test_growth_phase_is_near_the_papers_choice_and_passes_its_blips(shared):
    path = shared / "data/rebound/rebound-data-long.csv"
    ours, theirs = (study_of(path, until=until).observations.groupby("id").day.max() for until in (None, "MaxTime"))
    assert (ours == theirs).sum() >= 18
    assert (ours >= theirs).sum() >= 24


def test_art_sets_the_day_of_stopping_and_ends_at_the_restart():
    table = {
        "day": [0, 14, 28, 35, 42, 49, 56],
        "vl": [50, 50, None, 50, 900, 40_000, 700],
        "art": [1, 1, 0, 0, 0, 1, 1],
    }
    visits = study_of(table).visits
    assert list(visits.day) == [-28, -14, 7, 14, 21, 28]
    assert list(visits.role) == [BEFORE, BEFORE, USED, USED, USED, RESTARTED]


def test_acute_infection_before_therapy_is_not_taken_for_rebound():
    table = {"day": [0, 7, 14, 200, 207, 214], "vl": [50, 90_000, 800, 50, 50, 900], "art": [0, 0, 1, 0, 0, 0]}
    assert list(study_of(table).observations.day) == [0, 7, 14]
    assert list(study_of(table).observations.viral_load) == [50, 50, 900]


def test_dates_need_the_day_of_stopping():
    table = {"date": ["2026-03-01", "2026-03-08", "2026-03-15"], "vl": [50, 50, 900]}
    with pytest.raises(InputError, match="not the day therapy stopped"):
        study_of(table)
    assert list(study_of(table, stop="first").visits.day) == [0, 7, 14]
    assert list(study_of(table, stop="2026-02-27").visits.day) == [2, 9, 16]
    assert list(study_of(table | {"stop_date": ["8 March 2026", "", ""]}).visits.day) == [-7, 0, 7]


def test_who_is_kept():
    study = study_of({"id": list("aabbcc"), "day": [0, 14] * 3, "vl": [50, 900, 50, 50, 5000, 9000]})
    assert study.people.to_dict() == {"a": True, "b": False}
    assert set(study.visits.role[study.visits.id == "c"]) == {UNSUPPRESSED}
    with pytest.raises(InputError, match="No one has a sustained detectable load"):
        study_of({"day": [0, 14], "vl": [50, 50]})


def test_covariates():
    table = {"id": list("aabbcc"), "day": [0, 14] * 3, "vl": [50, 900] * 3}
    table |= {"arm": ["vaccine", "", "Placebo", "Placebo", "antibody", ""], "age": [20, 20, 30, 30, 40, 40]}
    terms = study_of(table, rate_covariates=["arm", "age"]).terms
    assert [(term.name, list(term.values)) for term in terms] == [
        ("arm=antibody", [0, 0, 1]),
        ("arm=vaccine", [1, 0, 0]),
        ("age", [-1, 0, 1]),
    ]
    for values, message in [
        ([1] * 6, "for everyone"),
        (range(6), "one value per person"),
        ([1, 1, 2, 2, "3o", ""], "mixes"),
    ]:
        with pytest.raises(InputError, match=message):
            study_of(table | {"age": list(values)}, rate_covariates=["age"])

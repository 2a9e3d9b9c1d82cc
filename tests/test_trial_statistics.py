"""Each test's p-value against another library's, on the exported data of the very same trials."""

import jax
import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from lifelines.statistics import logrank_test
from lifelines.utils import restricted_mean_survival_time
from oracles import changed
from scipy import stats
from statsmodels.stats.multitest import multipletests

from hivjax import trials
from hivjax.trials.statistics import step_down

MESSY = {
    "population": {"preset": "human-early-slow", "controllers": 0.2},
    "arms": {"control": {"size": 30}, "treated": {"size": 41, "rate_ratio": 0.4, "controllers": 0.3}},
    "protocol": {
        "visit_every_days": 7,
        "follow_up_days": 84,
        "visit_slip_days": 2,
        "missed_visits": 0.1,
        "dropout_per_week": 0.02,
        "assay_sd": 0.3,
        "restart_load": 5000,
        "restart_visits": 2,
        "restart_at_once": 100_000,
    },
    "analysis": {"threshold": 400, "confirm_visits": 2},
}


def endpoints(visits):
    """One person's endpoints, by reading the protocol literally."""
    day, load = visits.day.to_numpy()[1:], visits.viral_load.to_numpy()[1:]
    restarts = [k for k in range(len(day)) if load[k] >= 100_000 or (k > 0 and min(load[k - 1 : k + 1]) >= 5000)]
    assert restarts in ([], [len(day) - 1])
    events = [k for k in range(len(day) - 1) if min(load[k : k + 2]) >= 400] + restarts
    late = (day > 52) | np.isin(np.arange(len(day)), restarts)
    return pd.Series(
        {
            "time": day[min(events)] if events else visits.day.max(),
            "event": float(bool(events)),
            "peak": np.log10(load.max()) if len(day) else np.nan,
            "set_point": np.log10(load[late]).mean() if late.any() else np.nan,
        }
    )


def restricted_mean(arm):
    curve = KaplanMeierFitter().fit(arm.time, arm.event)
    mean, table = restricted_mean_survival_time(curve, 84), curve.event_table.query("0 < observed < at_risk")
    later = np.array([mean - restricted_mean_survival_time(curve, day) for day in table.index])
    variance = np.sum(later**2 * table.observed / (table.at_risk * (table.at_risk - table.observed)))
    return mean, np.sqrt(variance * len(arm) ** 2 / (len(arm) - 1)), len(arm)


REFERENCES = {
    "logrank": lambda a, b: logrank_test(a.time, b.time, a.event, b.event).p_value,
    "rmst": lambda a, b: stats.ttest_ind_from_stats(*restricted_mean(a), *restricted_mean(b), equal_var=False).pvalue,
    "peak": lambda a, b: stats.ttest_ind(a.peak, b.peak, equal_var=False, nan_policy="omit").pvalue,
    "set_point": lambda a, b: stats.ttest_ind(a.set_point, b.set_point, equal_var=False, nan_policy="omit").pvalue,
}


@pytest.mark.parametrize("test", REFERENCES)
def test_p_values_under_a_messy_protocol(test):
    result = trials.export(changed(MESSY, analysis={"test": test}), trials=4)
    people = result.tables["loads"].groupby(["trial", "arm", "id"]).apply(endpoints)
    expected = [REFERENCES[test](people.loc[trial, "treated"], people.loc[trial, "control"]) for trial in range(1, 5)]
    np.testing.assert_allclose(result.summary.estimate, expected, rtol=1e-3)


@pytest.mark.parametrize(("sides", "alternative"), [(2, "two-sided"), (1, "greater")])
@pytest.mark.parametrize("historical", [None, 0.1])
def test_exact_tests(design, sides, alternative, historical):
    analysis = {"test": "suppressed", "week": 3, "sides": sides, "historical_fraction": historical}
    design = changed(design, control={"size": 17}, treated={"size": 26}, analysis=analysis)
    if historical:
        del design["arms"]["control"]
    result = trials.export(design, trials=20)
    counts = result.tables["loads"].query("day == 21").groupby(["arm", "trial"]).censored.sum()
    if historical:
        expected = [stats.binomtest(k, 26, historical, alternative).pvalue for k in counts["treated"]]
    else:
        pairs = zip(counts["treated"], counts["control"], strict=True)
        expected = [stats.fisher_exact([[k, 26 - k], [j, 17 - j]], alternative).pvalue for k, j in pairs]
    np.testing.assert_allclose(result.summary.estimate, expected, rtol=1e-6)


def test_holm_matches_statsmodels(monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: 0)  # statsmodels collects on every call
    p_values = np.random.default_rng(0).uniform(0, 0.08, (3, 60))
    with jax.enable_x64(True):
        ours = step_down(p_values, 0.05, np.array([3, 2, 1]))
    np.testing.assert_array_equal(ours.T, [multipletests(column, 0.05, "holm")[0] for column in p_values.T])


def test_run_counts_the_exported_trials():
    design = MESSY | {"trials": 150}
    summary = trials.run(design).summary.set_index(["id", "quantity"]).estimate
    for quantity, null in (("type_i_error", True), ("power", False)):
        exported = trials.export(design, trials=150, null=null)
        assert summary["", quantity] == (exported.summary.estimate <= 0.05).mean()
    visits = exported.tables["loads"].query("arm == 'treated' and day > 0")
    assert summary["treated", "visits"] == pytest.approx(len(visits) / 150 / 41)
    assert set((visits.day + 3) % 7 - 3) == {-2, -1, 0, 1, 2}

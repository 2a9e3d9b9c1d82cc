import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import changed, row
from scipy import optimize, stats

import hivjax
from hivjax import InputError, iupm
from hivjax.outgrowth import exact, likelihood
from hivjax.outgrowth.assays import Scheme, draw_plates

INPUTS = Path(__file__).parent / "inputs"
SERIES = [1e6, 2e5, 4e4, 8000, 1600, 320]
SEQUENCED = pd.DataFrame(
    {
        "cells": [1e6, 2e5],
        "wells": [8, 6],
        "positive": [7, 3],
        "sequenced": [5, 2],
        "Y1": [4, 1],
        "Y2": [2, 1],
        "Y3": [1, 0],
    }
)


def numbers(found):
    return [found.estimate, found.lower, found.upper]


def one(result, quantity="iupm"):
    return numbers(row(result, quantity, "1"))


def to_three_digits(value):
    """SLDAssay's root finder gives no more: its 0.012802 is -log(0.95)/4 = 0.012823."""
    return pytest.approx(value, abs=0.005 * 10 ** np.floor(np.log10(value)) if 0 < value < np.inf else 0)


def test_the_papers_tables():
    table_1 = [[0.17, 0, 0.75], [0.29, 0.04, 2.06], [0.69, 0.17, 2.85], [1.39, 0.41, 4.72]]
    assert [np.round(one(iupm(cells=1e6, wells=4, positive=k)), 2).tolist() for k in range(4)] == table_1
    for top, positive, expected in ((8, [8, 2], [8.148, 1.863, 35.635]), (16, [13, 0], [1.551, 0.851, 2.825])):
        result = iupm(cells=SERIES, wells=[top, 2, 2, 2, 2, 2], positive=[*positive, 0, 0, 0, 0])
        assert one(result) == pytest.approx(expected, rel=4e-4)


def test_plates_at_the_edges():
    result = iupm(INPUTS / "wells-edge-cases.csv")
    assert numbers(row(result, "iupm", "none"))[1:] == pytest.approx([0, 0.749], abs=5e-4)
    assert numbers(row(result, "iupm", "all")) == pytest.approx([np.inf, 0.640, np.inf], abs=5e-4)
    assert result.summary.query("id == 'all' and quantity == 'iupm_bias_corrected'").empty
    assert (round(row(result, "iupm", "skipped").estimate, 3), row(result, "iupm", "skipped").status) == (
        0.8,
        "lack of fit",
    )
    assert row(result, "fit_p_exact", "skipped").estimate == pytest.approx(2.4e-7, rel=0.01)
    assert "over 0.64" in result.report


def test_sldassay_and_elda(shared):
    for case in pd.read_csv(
        shared / "reference/dilution-series.csv", dtype={"pos": str, "wells": str, "cells": str}
    ).itertuples():
        result = iupm(
            **{
                ours: theirs.split(";")
                for ours, theirs in (("cells", case.cells), ("wells", case.wells), ("positive", case.pos))
            }
        )
        for ours, theirs in zip(one(result, "iupm_exact")[1:], [case.sld_exact_lo, case.sld_exact_hi], strict=True):
            assert ours == to_three_digits(theirs), case.case
        assert one(result, "fit_p_exact")[0] == pytest.approx(case.sld_pgof_exact, rel=1e-3)
        if 1e-6 < case.sld_mle < np.inf:
            assert one(result) == pytest.approx([case.sld_mle, case.sld_wald_lo, case.sld_wald_hi], rel=1e-3)
            assert one(result, "iupm_bias_corrected")[0] == pytest.approx(case.sld_bc, rel=1e-3)
            assert one(result, "iupm_wald_expected") == pytest.approx(
                [case.elda_est, case.elda_lo, case.elda_hi], rel=1e-3
            )
            assert np.isnan(case.sld_pgof_asym) or one(result, "fit_p_chi_square")[0] == pytest.approx(
                case.sld_pgof_asym, abs=1e-3
            )
        else:
            assert one(result)[1:] == pytest.approx(
                [case.elda_lo, np.inf if case.elda_hi == 1e6 else case.elda_hi], rel=1e-3
            )


def test_sldeepassay(shared):
    for case in pd.read_csv(shared / "reference/partial-sequencing.csv").itertuples(index=False):
        path = shared / f"data/outgrowth/UDSA_MD_{case.id}.csv"
        result = iupm(
            pd.read_csv(path).head(1) if "Single" in case.method else path,
            method="mle",
            ignore_variants="Without" in case.method,
        )
        quantity = "iupm_bias_corrected" if case[6] == "BC-MLE" else "iupm"
        quantity += "_sldeepassay" * (f"{quantity}_sldeepassay" in result.summary.quantity.tolist())
        assert one(result, quantity) == pytest.approx([case.mle, case[4], case[5]], rel=1e-3), case


def test_the_reference_posteriors(shared):
    reference = json.loads((shared / "reference/iupm-posterior.json").read_text())
    for sample, priors in list(reference.items())[1:]:
        who, region = sample.split()
        for name, (lower, median, upper) in priors.items():
            options = {
                "prior": "flat" if "flat" in name else "gamma:2,1",
                "dirichlet": "10,1" if name.endswith("10") else None,
            }
            (found,) = (
                iupm(shared / f"data/outgrowth/{who}.tsv", **options)
                .summary.query(f"quantity == 'iupm' and region == '{region}'")
                .itertuples()
            )
            assert numbers(found) == pytest.approx([median, lower, upper], rel=0.005)
    assert row(iupm(shared / "data/outgrowth/106.tsv", ignore_variants=True), "iupm", "106").estimate == pytest.approx(
        8.148, abs=5e-4
    )


def log_likelihood(rates, xp=np):
    millions, found = SEQUENCED.cells.to_numpy() / 1e6, SEQUENCED.filter(like="Y").to_numpy().T
    unread = (SEQUENCED.positive - SEQUENCED.sequenced).to_numpy()
    units, known = rates[:, None] * millions, SEQUENCED.wells.to_numpy() - unread
    return xp.sum(found * xp.log(1 - xp.exp(-units)) - (known - found) * units) + unread @ xp.log(
        1 - xp.exp(-units.sum(axis=0))
    )


def test_quadrature_agrees_with_nuts():
    def model():
        total = numpyro.sample("iupm", dist.Gamma(2.0, 1.0))
        shares = numpyro.sample("shares", dist.Dirichlet(jnp.ones(3)))
        numpyro.factor("wells", log_likelihood(total * shares, jnp))

    sampler = numpyro.infer.MCMC(numpyro.infer.NUTS(model), num_warmup=500, num_samples=60_000, progress_bar=False)
    sampler.run(jax.random.key(0))
    draws, result = sampler.get_samples(), iupm(SEQUENCED, prior="gamma:2,1")
    assert one(result) == pytest.approx(np.quantile(draws["iupm"], [0.5, 0.025, 0.975]), rel=0.03)
    np.testing.assert_allclose(
        result.tables["variants"][["estimate", "lower", "upper"]].T,
        np.quantile(draws["shares"], [0.5, 0.025, 0.975], axis=0),
        atol=0.012,
    )


def test_the_partial_mle_and_its_profile_agree_with_an_optimiser():
    result = iupm(SEQUENCED, method="mle")
    best = optimize.minimize(lambda logs: -log_likelihood(np.exp(logs)), np.zeros(3))
    assert one(result)[0] == pytest.approx(np.exp(best.x).sum(), rel=1e-4)
    for end in one(result, "iupm_profile")[1:]:
        held = optimize.minimize(lambda logs, end=end: -log_likelihood(end * np.exp(logs) / np.exp(logs).sum()), best.x)
        assert held.fun - best.fun == pytest.approx(1.9207, abs=1e-3)


def test_posteriors_with_closed_forms():
    shares = [0.5, 0.025, 0.975]
    assert one(iupm(cells=1e6, wells=4, positive=0, prior="gamma:0.3,1")) == pytest.approx(
        stats.gamma(0.3, scale=1 / 5).ppf(shares), rel=0.005
    )
    expected = -np.log(stats.beta(300, 701).isf(shares))  # e^-IUPM is beta under a flat prior
    assert one(iupm(cells=1e6, wells=1000, positive=700, prior="flat")) == pytest.approx(expected, rel=1e-3)


def test_an_unbounded_plate_has_a_lower_bound_or_is_refused():
    saturated = pd.DataFrame({"cells": [1e6], "wells": 4, "positive": 4, "Y1": 4, "Y2": 1})
    for method in ("mle", "bayes"):
        found = row(iupm(saturated, method=method), "iupm", "1")
        assert 0 < found.lower < 3 and (found.upper, found.status) == (np.inf, "lower bound only")
    with pytest.raises(InputError, match="improper"):
        iupm(saturated, prior="flat")
    assert np.isfinite(one(iupm(saturated.assign(Y3=1), prior="flat"))).all()
    assert one(iupm(saturated.assign(Y1=3)), "iupm_ngsa")[0] == pytest.approx(-np.log(0.25) - np.log(0.75))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.integers(2, 7), st.integers(1, 30), st.floats(0, 1)),
        min_size=1,
        max_size=4,
        unique_by=lambda row: row[0],
    )
)
def test_any_plate_has_ordered_intervals(rows):
    powers, wells, shares = np.array(rows).T
    summary = iupm(cells=10**powers, wells=wells, positive=(wells * shares).round(), method="bayes").summary
    intervals = summary[summary.quantity.str.startswith("iupm")]
    assert ((intervals.lower <= intervals.estimate) & (intervals.estimate <= intervals.upper)).all()
    assert summary.estimate[summary.quantity.str.startswith("fit")].between(0, 1 + 1e-9).all()


def test_sampled_outcomes_stand_for_all_of_them(monkeypatch):
    plate = {"cells": [1e6, 2e5, 4e4], "wells": 30, "positive": [22, 9, 1]}
    whole = iupm(**plate)
    monkeypatch.setattr(exact, "MOST_OUTCOMES", 29_000)
    sampled = iupm(**plate)
    assert one(sampled, "iupm_exact") == pytest.approx(one(whole, "iupm_exact"), rel=0.02)
    assert one(sampled, "fit_p_exact")[0] == pytest.approx(one(whole, "fit_p_exact")[0], abs=0.03)


def test_compiled_batches_equal_plates_done_alone():
    rng = np.random.default_rng(0)
    plates = draw_plates(Scheme.read("6x1e6,6x2e5"), rng.lognormal(0, 1, 4000), np.ones(5) / 5, 0.7, rng)
    with jax.enable_x64(True):
        np.testing.assert_allclose(
            likelihood.fit(plates).iupm[:50], likelihood.fit(plates.take(np.arange(50))).iupm, rtol=1e-8
        )
    assert (plates.found.max(axis=0) <= plates.sequenced).all()


def test_well_by_well_tables_equal_their_totals():
    wells = pd.DataFrame(
        [
            ("A", 1e6, 1, "x"),
            ("A", 1e6, 1, "y"),
            ("B", 1e6, 1, "x"),
            ("C", 1e6, 1, ""),
            ("D", 1e6, 0, ""),
            ("A", 2e5, 0, ""),
        ],
        columns=["Well", "Cells", "Positive", "Variant"],
    )
    totals = pd.DataFrame(
        {"cells": [1e6, 2e5], "wells": [4, 1], "positive": [3, 0], "sequenced": [2, 0], "Y1": [2, 0], "Y2": [1, 0]}
    )
    assert one(iupm(wells)) == one(iupm(totals))
    regions = iupm(pd.concat([wells.assign(region="pol"), wells.assign(region="env")])).summary.query(
        "quantity == 'iupm'"
    )
    assert regions.estimate.tolist() == pytest.approx([one(iupm(totals))[0]] * 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"positive": [9, 3]}, r"more positive wells than wells: row 1 \('9'\)"),
        ({"cells": [2.5, 0.5]}, "look like millions"),
        ({"cells": [1e6, 1e6]}, "repeat a sample's dilution"),
        ({"wells": [8.5, 6]}, "whole numbers"),
        ({"sequenced": [8, 2]}, "more sequenced wells"),
        ({"Y1": [6, 1]}, "less than a variant's count"),
    ],
)
def test_impossible_plates_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        iupm(SEQUENCED.assign(**changes))


def test_simulated_plates_have_the_exact_coverage():
    result = hivjax.outgrowth.simulate(iupm=1, scheme="4x1e6", variants=5, plates=20_000).summary.set_index(
        ["method", "quantity"]
    )
    assert result.estimate["single_hit_mle", "infinite_fraction"] == pytest.approx((1 - np.exp(-1)) ** 4, abs=0.012)
    assert result.estimate["ngsa", "infinite_fraction"] == pytest.approx(
        1 - (1 - (1 - np.exp(-0.2)) ** 4) ** 5, abs=0.0025
    )
    assert result.estimate["single_hit_mle", "coverage"] == pytest.approx(1 - np.exp(-4), abs=0.005)


def test_the_best_single_dilution_is_the_known_optimum():
    result = hivjax.outgrowth.design(iupm=2, iupm_sd=0, cells=1e9, wells=200, scheme="200x1e5", plates=1000)
    best = Scheme.read(result.run["best"])
    # Fisher's 1.594 units a well.
    assert np.average(best.cells, weights=best.wells) * 2e-6 == pytest.approx(1.594, rel=0.3)
    assert result.summary.source.iloc[-1] == "yours" and "Plate" in result.report


def cohort_table(rng, people=30):
    level, rows = rng.normal(0, 1, people), []
    for person, visit in np.ndindex(people, 3):
        treated = person % 2 and visit > 0
        value = np.exp(level[person] - 0.2 * 2 * visit + np.log(0.25) * treated + rng.normal(0, 0.2))
        for cells in (2e6, 4e5):
            rows.append(
                (
                    f"P{person}",
                    2 * visit,
                    "yes" if treated else "no",
                    cells,
                    16,
                    rng.binomial(16, -np.expm1(-value * cells / 1e6)),
                )
            )
    return pd.DataFrame(rows, columns=["id", "year", "treated", "cells", "wells", "positive"])


def test_a_cohort_gives_back_its_effect_and_half_life_and_sizes_a_trial(design):
    result = hivjax.outgrowth.cohort(cohort_table(np.random.default_rng(0)), covariate="treated")
    assert result.passed and "half-life" in result.report
    for name, truth in (("fold_change[treated=yes]", 0.25), ("fold_change_per_year", np.exp(-0.2))):
        found = row(result, name)
        assert abs(np.log(found.estimate / truth)) < 1.1 * np.log(found.upper / found.lower) < 1
    assert row(result, "half_life_months").estimate == pytest.approx(
        -12 / np.log2(row(result, "fold_change_per_year").estimate), rel=1e-3
    )
    design["arms"] = {"control": {"size": 10}, "treated": {"size": 10, "fold_change": result}}
    fitted = hivjax.trials.run(design)
    design["arms"]["treated"] = {"size": 10}
    stated = hivjax.trials.run(
        changed(design, treated={"rate_ratio": row(result, "fold_change[treated=yes]").estimate})
    )
    assert row(fitted, "power").estimate == pytest.approx(row(stated, "power").estimate, abs=0.015)
    assert row(fitted, "assurance").estimate != row(fitted, "power").estimate


def test_variants_that_are_all_different_count_as_units():
    """Then no two units share a variant, so the count of 40 is Poisson and the posterior a gamma."""
    table = pd.DataFrame({"well": np.arange(40) % 2, "cells": 1e6, "positive": 1, "variant": np.arange(40)})
    assert one(iupm(table)) == pytest.approx(stats.gamma(40.5, scale=1 / 2.01).ppf([0.5, 0.025, 0.975]), rel=0.1)


def test_a_fold_change_of_rare_events_is_a_ratio_of_gammas():
    table = pd.DataFrame({"id": "A", "visit": ["after", "before"], "cells": 1e4, "wells": 5000, "positive": [5, 20]})
    result = hivjax.outgrowth.compare(table)
    assert numbers(row(result, "fold_change[visit=after]", "A")) == pytest.approx(
        stats.betaprime(5.5, 20.5).ppf([0.5, 0.025, 0.975]), rel=0.015
    )
    expected = stats.chi2_contingency([[5, 4995], [20, 4980]], correction=False, lambda_="log-likelihood").pvalue
    assert row(result, "p_value[visit=after]", "A").estimate == pytest.approx(expected, rel=0.01)
    assert row(hivjax.outgrowth.compare(table.assign(positive=[0, 20])), "fold_change[visit=after]", "A").lower == 0
    assert "times the IUPM of before" in result.report

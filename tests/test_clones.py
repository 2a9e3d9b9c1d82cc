from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles import noise, row
from scipy import linalg, stats

import hivjax
from hivjax import InputError
from hivjax.clones import diversity, extinction, simulate, summary, survival
from hivjax.clones.power_law import fit_power_law
from hivjax.tables.clones import read_clones

INPUTS = Path(__file__).parent / "inputs"
EXAMPLE = pd.DataFrame({"clone": list("abcd"), "count": [3, 2, 1, 1]})
SIGMAS = 4.5


def estimates(result, who="1"):
    return result.summary[result.summary.id == who].set_index("quantity").estimate


def test_the_papers_worked_example():
    found = estimates(summary(EXAMPLE))
    assert [found.clonality_by_sequence, found.clonality_by_variant] == pytest.approx([5 / 7, 2 / 4])
    assert [found.richness_chao1, found.hill_2, found.hill_1] == pytest.approx(
        [4 + 6 / 7 * 2, 49 / 15, np.exp(stats.entropy([3, 2, 1, 1]))]
    )


def test_a_sample_without_singletons():
    found = estimates(summary(INPUTS / "clones-no-singletons.csv"))
    assert [found.richness_chao1, found.clonality_by_sequence, found.clonality_by_variant] == [3, 1, 1]


def test_rarefaction_is_the_mean_over_all_subsamples():
    subsamples = [np.unique(cells, return_counts=True)[1] for cells in combinations("aaabbcd", 4)]
    richness, once = np.mean([(len(counts), (counts == 1).sum()) for counts in subsamples], axis=0)
    found = estimates(summary(EXAMPLE, depth=4))
    assert [found.rarefied_richness, found.rarefied_clonality_by_sequence] == pytest.approx([richness, 1 - once / 4])


def test_rarefied_intervals_cover_and_the_power_law_is_found():
    rng, shares = np.random.default_rng(0), np.arange(1, 3001.0) ** -0.8
    shares, covered = shares / shares.sum(), 0
    for _ in range(100):
        counts = (drawn := rng.multinomial(600, shares))[drawn > 0]
        tally = diversity.Tally.of([counts, *diversity.resamples(counts, rng)])
        _, lower, upper = diversity.with_intervals(tally, 300)[2]
        covered += lower < np.sum(1 - (1 - shares) ** 300) < upper
    assert covered >= stats.binom.ppf(1e-5, 100, 0.95)
    deep = fit_power_law((drawn := rng.multinomial(20_000, shares))[drawn > 0])
    assert [deep.exponent[0], deep.richness[0]] == pytest.approx([0.8, 3000], rel=0.1)
    assert np.divide(*fit_power_law(counts).richness[:0:-1]) > 2 * np.divide(*deep.richness[:0:-1]) - 1


def test_every_layout_gives_the_same_counts(tmp_path):
    def counts(table, text=None):
        if text:
            (table := tmp_path / table).write_text(text)
        clones = read_clones(table)
        return sorted(clones.counts["count"]), clones.samples.year.fillna(-1).tolist()

    assert counts("one.fasta", ">1\nAC-GT\n>2\nac\ngt\n>3\nACGT-\n>4\nTTTT\n") == ([1, 3], [-1])
    assert counts("mac.fasta", "\ufeff>1\rACGT\r>2\rACGT\r") == ([2], [-1])
    assert counts(pd.DataFrame({"Site": list("abaa")})) == ([1, 3], [-1])
    both = ([1, 2, 3], [0.5, 2.0])
    assert counts(pd.DataFrame({"id": "P", "month": [6, 6, 24], "clone": list("aba"), "count": [3, 1, 2]})) == both
    assert (
        counts("wide.csv", "clone,P_m6,P_Y2\na,3,2\nb,1,\n")
        == counts("r.txt", "m6_T\tm24_T\na\t3\t2\nb\t1\t0\n")
        == both
    )
    assert counts(pd.DataFrame({"P_m6": [3, 1], "P_Y2": [2, 0]}, ["a", "b"])) == both
    with pytest.raises(InputError, match="not proportions"):
        read_clones(EXAMPLE.assign(count=[0.4, 0.3, 0.2, 0.1]))


def test_a_provirus_is_one_clone_at_every_visit():
    rows = [
        ("P_Y1", 100, "3LTR", "+", 2),
        ("P_Y1", 105, "5LTR", "+", 3),
        ("P_Y1", 105, "5LTR", "-", 1),
        ("P_Y2", 105, "5LTR", "+", 4),
    ]
    clones = read_clones(
        pd.DataFrame(rows, columns=["sample", "position", "LTR", "strand", "count"]).assign(chr="chr1")
    )
    assert clones.counts[["clone", "count"]].to_numpy().tolist() == [
        ["chr1:100+", 3],
        ["chr1:105-", 1],
        ["chr1:100+", 4],
    ]
    assert "1 pairs of junctions" in clones.notes[0]


def test_the_real_files_are_read_as_they_are(shared):
    result = summary(shared / "data/clones/Intsites-Maldarelli.tsv")
    assert 840 < estimates(result, "PT1_Y11.4").richness < 860 and "merged" in result.report
    wide = read_clones(shared / "data/clones/WAS5_estabundance.txt", samples=shared / "data/clones/WAS5_metadata.txt")
    assert wide.counts.clone.nunique() == 7523 and (
        wide.samples.query("id == 'TCELLS'").year * 12
    ).round().tolist() == [13, 36, 43, 55]


def test_the_papers_figure_3():
    result = extinction(cells=[5e6, 15e6], offspring=[0.43, 0.53, 0.67, 0.82])
    assert result.summary.query("quantity == 'half_life'").estimate[:4].round(2).tolist() == [0.82, 1.09, 1.73, 3.49]
    curve = result.tables["distribution"].query("id == 'cells 5e+06, offspring 0.82'")
    expected = ((0.82**curve.time - 1) / (0.82 ** (curve.time + 1) - 1)) ** 5e6
    np.testing.assert_allclose(curve.extinct, expected, rtol=1e-6)
    assert row(result, "extinction_generation", curve.id.iloc[0]).estimate == curve.time[expected >= 0.5].min()
    assert "half-life is 3.49" in result.report


@pytest.mark.parametrize("cells", [1, 1000, 10**9])
def test_critical_lineages(cells):
    median = 1 / np.expm1(np.log(2) / cells)  # where (t/(t + 1))^cells is a half
    assert row(extinction(cells=cells, offspring=1), "extinction_generation").estimate == pytest.approx(
        np.ceil(median - 1e-9), abs=1
    )
    assert row(extinction(cells=cells, birth=2, death=2), "extinction_time").estimate == pytest.approx(median / 2)
    assert row(extinction(cells=cells, offspring=1), "half_life").estimate == np.inf


def test_poisson_offspring_beyond_the_iterated_generations():
    offspring = np.array([0.999, 1 - 1e-5, 1, 1.001, 1.5])
    alive = np.ones(5)
    for _ in range(30_000):
        alive = -np.expm1(-offspring * alive)
    np.testing.assert_allclose(survival.poisson_survival(offspring)(30_000), alive, rtol=2e-4)
    assert row(extinction(cells=2, offspring=2), "extinction_probability").estimate == pytest.approx(0.25)


@pytest.mark.parametrize(
    "rates",
    [{"offspring": 0.8}, {"offspring": 0.7, "law": "poisson", "sd": 0.1}, {"birth": 1.0, "death": 1.25, "sd": 0.05}],
)
def test_simulated_extinction_follows_the_exact_law(rates):
    rates, copies = dict(rates), 20_000
    sd = rates.pop("sd", 0)
    law = extinction(cells=30, rate_sd=sd, **rates).tables["distribution"]
    for years in (10, 16):
        simulated = row(simulate(lineages=30, replicates=copies, years=years, birth_sd=sd, **rates), "extinct_fraction")
        assert abs(simulated.estimate - np.interp(years, law.time, law.extinct)) < noise(copies)


def test_types_immigration_and_changing_rates_have_the_right_means():
    options = {"types": "A,B", "shares": "1,0", "birth": "0.6,0.2", "death": 0.5, "transition": {"A:B": 0.3}}
    result = simulate(lineages=300_000, years=2, immigration=50_000, death_from={1: 2}, **options)
    state = np.array([300_000, 0, 1])
    for death in (0.5, 1.0):
        state = linalg.expm(np.array([[0.3 - death, 0, 50_000], [0.3, 0.2 - death, 0], [0, 0, 0]])) @ state
    assert [row(result, "cells", kind).estimate for kind in "AB"] == pytest.approx(state[:2], rel=0.025)


def test_samples_are_uniform_over_cells_in_every_chunk(monkeypatch):
    monkeypatch.setattr("hivjax.clones.reservoirs._CHUNK", 2**19)
    result = simulate(lineages=1_200_000, offspring=1, years=4, visits=[0, 4], depth=50_000)
    first, last = (result.tables["clones"].query("year == @year") for year in (0, 4))
    assert first["count"].max() == 1 and last["count"].sum() == 50_000
    assert stats.kstest(first.clone.astype(int) / 1_200_000, "uniform").pvalue > 1e-5
    pairs = (last["count"] * (last["count"] - 1)).sum()  # a cell has 2·4 living relatives on average
    assert pairs == pytest.approx(50_000**2 * 8 / 1_200_000, rel=0.08)
    assert row(simulate(lineages=5000, years=2, labels=7), "richness", "year 2").estimate == 7


def test_a_short_fit_finds_the_spread_and_says_what_it_cannot_fix():
    table = simulate(lineages=5000, size=200, size_sd=1.8, birth_sd=0.15, years=8, depth=600).tables["clones"]
    result = hivjax.clones.fit(table.drop(columns="reservoir_size"), chains=2, warmup=50, draws=60)
    found = row(result, "net_rate_sd", "1")
    assert abs(found.estimate - 0.15) < SIGMAS * (found.upper - found.lower) / 3.92 < 0.25
    assert row(result, "net_rate", "1").caveat == "left to the prior"
    assert not result.passed and "Equal rates are rejected" in result.report


@pytest.mark.slow
def test_a_fit_recovers_the_spread_an_effect_and_the_half_life():
    options = {"lineages": 20_000, "size": 50, "size_sd": 1.8, "birth_sd": 0.12, "years": 8, "depth": 3000}
    table = simulate(types="A,B", birth="1,1.15", death=1.3, **options).tables["clones"]
    result = hivjax.clones.fit(table, covariate="cell_type=B")
    assert result.passed and row(result, "equal_rates_p", "1").estimate < 1e-4
    sizes = table.groupby("year").reservoir_size.first()
    # The half-life rests on a line through three sizes, 4 years apart and each good to 0.1 log10.
    decay, error = -np.polyfit(sizes.index, np.log(sizes), 1)[0], 0.1 * np.log(10) / np.sqrt(32)
    found = row(result, "half_life_years", "1")
    rates = np.log(2) / np.array([found.upper, found.estimate, found.lower])
    assert rates == pytest.approx(decay + error * np.array([-1.96, 0, 1.96]), abs=error / 2)
    for name, truth in {"net_rate_sd": 0.12, "net_rate_effect[cell_type=B]": 0.15}.items():
        found = row(result, name, "1")
        assert abs(found.estimate - truth) < SIGMAS * (found.upper - found.lower) / 3.92 < 1.5 * truth, name
    assert row(result, "birth_sd", "1").caveat == "left to the prior" and not row(result, "net_rate_sd", "1").caveat
    large = result.tables["clones"].merge(
        table.query("count >= 10 and cell_type == 'A'").drop_duplicates("clone"), on="clone"
    )
    assert np.corrcoef(large.relative_rate, large.true_net_effect)[0, 1] > 0.7
    assert "Equal rates are rejected" in result.report


@pytest.mark.slow
@pytest.mark.parametrize(
    "reservoir", [{}, {"lineages": 3000, "size": 3, "size_sd": 1.0}, {"lineages": 500, "size": 10_000, "size_sd": 0}]
)
def test_the_test_holds_its_level(reservoir):
    result = hivjax.clones.power(rate_sd=0, depth=1000, studies=300, **reservoir)
    assert row(result, "type_i_error").estimate * 300 <= stats.binom.isf(1e-3, 300, 0.05)

"""The report of `rebound fit`, in words."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hivjax.rebound.phase import USED
from hivjax.rebound.priors import describe_prior
from hivjax.rebound.reports import figures
from hivjax.rebound.study import Study
from hivjax.results.diagnostics_report import diagnostics_section
from hivjax.results.report import Report, Section
from hivjax.results.text import with_interval

_LAWS = {
    "exact": "The day of rebound follows the exact law of the multiple-reactivation process.",
    "diffusion": "The time from the first reactivation to rebound follows the paper's Gaussian approximation.",
    "spaced": "Reactivations after the first are taken to be evenly spaced.",
    "single": "Only the first reactivation is taken to count.",
    "acute": "The day of crossing is normal between people; no reactivations are modelled.",
}


def v0_sensitivity(draws: figures.Draws, prior: np.ndarray) -> pd.DataFrame:
    """The population rate had the prior of v0 been centred up to one sd away, by reweighting the draws."""
    median, sd = prior
    score, rows = np.log(draws["v0"] / median) / sd, []
    for shift in (-1, -0.5, 0, 0.5, 1):
        weights = np.exp(shift * score)
        rates = np.quantile(draws["rate"], [0.5, 0.025, 0.975], weights=weights, method="inverted_cdf")
        rows.append((median * np.exp(shift * sd), *rates, weights.sum() ** 2 / np.sum(weights**2) / len(weights)))
    return pd.DataFrame(rows, columns=["prior median of v0", "rate", "lower", "upper", "share of draws that count"])


def _answer(study: Study, population: pd.DataFrame, draws: figures.Draws) -> list[str]:
    def stated(name: str, unit: str = "", form: str = ".3g") -> str:
        return with_interval(population.loc[name], form, unit)

    growth = f"grows at {stated('growth', ' a day')}"
    if study.choices.acute:
        answer = [
            f"Typically the load reaches {study.threshold:g} copies/mL on day {stated('detection_day')} and {growth}."
        ]
    else:
        median = np.median(draws["person_rebound_day"][:, study.people.to_numpy(bool)])
        answer = [
            f"{study.people.sum()} of {len(study.people)} rebounded to {study.threshold:g} copies/mL, after a "
            f"median of {median:.1f} days. A typical person has {stated('rate', ' successful reactivations a day')}, "
            f"and virus that {growth}. Ranges are 95 % credible intervals."
        ]
    for place, term in enumerate(study.terms):
        names = {"rate": "the reactivation rate", "growth": "the growth rate"}
        changes = [
            f"{words} by {stated(f'{name}_effect[{term.name}]', ' %', '+.3g')}"
            for name, words in names.items()
            if study.terms_of(name)[place]
        ]
        cause = f"Against {term.reference}, {term.name}" if term.reference else f"Each unit of {term.name}"
        answer.append(f"{cause} changes {' and '.join(changes)}.")
    if "never_fraction" in draws:
        answer.append(f"The fraction that never rebounds is {stated('never_fraction', form='.2f')}.")
    return answer


def _timing_section(study: Study, law: str, draws: figures.Draws) -> Section:
    outright, given_first = figures.predicted_days(study, law, draws)
    seen = study.people.to_numpy(bool)
    low, high = np.quantile(outright[:, seen], [0.025, 0.975], axis=0)
    observed = np.median(draws["person_rebound_day"][:, seen], axis=0)
    words = (
        f"{np.sum((low <= observed) & (observed <= high))} of {seen.sum()} observed rebound days lie in their 95 % "
        "predictive intervals. Where knowing the first reactivation narrows the prediction little, later "
        "reactivations decide the day. The extrapolation follows one exponential back from rebound to v0; where it "
        "falls before the interruption, one reactivation cannot explain the data."
    )
    return Section("Time to rebound", [words], [figures.timing_figure(study, draws, outright, given_first)])


def _prior_section(study: Study, draws: figures.Draws, priors: dict[str, np.ndarray]) -> Section:
    listed = [(name, describe_prior(name, numbers)) for name, numbers in priors.items() if name in draws]
    words = ["Where a posterior looks like its prior, the data say little about that quantity."]
    plots, tables = [figures.prior_figure(study, draws, priors)], [pd.DataFrame(listed, columns=["quantity", "prior"])]
    if "v0" in draws and priors["v0"][1] > 0:
        slope = np.cov(np.log(draws["rate"]), np.log(draws["v0"]))[0, 1] / priors["v0"][1] ** 2
        words.append(
            "Viral loads hardly separate the rate from v0, the load that one reactivation adds. Doubling the prior "
            f"median of v0 would change the estimated rate by {100 * (2**slope - 1):+.0f} %."
        )
        tables.insert(0, v0_sensitivity(draws, priors["v0"]))
        plots.append(figures.v0_figure(draws, tables[0]))
    return Section("Prior and posterior", words, plots, tables)


def _rows_section(study: Study) -> Section:
    rule = (
        "Each person's rows are used up to the first load that the next two weeks do not double. Blips, which are "
        "low or isolated loads followed by a fall, are set aside."
    )
    if study.choices.until or study.choices.all_rows:
        rule = f"Rows are used up to {study.choices.until or 'the end'}, as asked."
    unused = study.visits[study.visits.role != USED]
    days = unused.groupby(["id", "role"]).day.agg(lambda column: ", ".join(f"{day:g}" for day in column))
    count = len(study.visits)
    words = f"{count - len(unused)} of {count} loads were used. {rule} visits.csv has every row's role."
    return Section("What was left out", [words], tables=[days.reset_index().set_axis(["id", "reason", "days"], axis=1)])


def fit_report(
    study: Study,
    law: str,
    priors: dict[str, np.ndarray],
    summary: pd.DataFrame,
    tree: xr.DataTree,
    check: dict[str, Any],
) -> Report:
    posterior = tree["posterior"].to_dataset()
    draws = {str(name): values.to_numpy().reshape(-1, *values.shape[2:]) for name, values in posterior.items()}
    table = summary.drop(columns=["method", "status"]).dropna(axis=1, how="all")
    population = table[table.id == ""].drop(columns="id")
    cut = [f"The first {figures.MOST_PEOPLE} people are drawn."] if len(study.people) > figures.MOST_PEOPLE else []
    meaning = (
        "Population values are for the mean of each numeric covariate and the reference level of each category. "
        "Effects are in % per unit. Spreads between people are sds of natural logs; residual_sd is in log10."
    )
    sections = [
        Section("Population", [meaning], tables=[population]),
        Section("Each person", cut, [figures.people_figure(study, draws)], [table[table.id != ""]]),
    ]
    if not study.choices.acute:
        sections.append(_timing_section(study, law, draws))
    if study.terms:
        words = "Points are people, with 95 % intervals. The line is a typical person, other covariates held fixed."
        sections.append(Section("Covariate effects", [words], [figures.effects_figure(study, draws)]))
    method = (
        f"The hierarchical model of van Dorp et al. (2020): each person's load grows logistically through "
        f"{study.threshold:g} copies/mL, with log-normal measurement error, and loads beyond a limit are censored. "
        f"{_LAWS[law]}"
        + (f" No reactivation takes hold for {study.choices.washout:g} days." if study.choices.washout else "")
    )
    sections += [
        _prior_section(study, draws, priors),
        diagnostics_section(check, posterior, summary),
        _rows_section(study),
        Section("Method", [method]),
    ]
    title = "Growth in acute infection" if study.choices.acute else "Viral rebound"
    return Report(title, _answer(study, population.set_index("quantity"), draws), sections)

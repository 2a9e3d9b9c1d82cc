"""Figures of a rebound fit. `draws` holds each output's draws with chains merged."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.special import ndtr, ndtri

from hivjax.rebound.laws.delay import DELAYS, gaussian_reach
from hivjax.rebound.model import log_logistic
from hivjax.rebound.phase import USED
from hivjax.rebound.priors import is_log_normal, prior_quantile
from hivjax.rebound.study import Study
from hivjax.results.plots import BLUE, GREEN, GREY, ORANGE, PINK, log_axis, panels

Draws = dict[str, np.ndarray]

MOST_PEOPLE = 60
_MARKERS = {0: "o", 1: "v", -1: "^"}
_FAR = 1e6  # stands in for "never" in a plot


def _bounds(draws: np.ndarray) -> np.ndarray:
    return np.quantile(np.minimum(draws, _FAR), [0.025, 0.5, 0.975], axis=0)


def _bars(axes: Axes, x: np.ndarray, draws: np.ndarray, colour: str, label: str = "") -> None:
    low, middle, high = _bounds(draws)
    axes.errorbar(
        x, middle, [middle - low, high - middle], fmt="o", markersize=3, linewidth=0.8, color=colour, label=label
    )


def people_figure(study: Study, draws: Draws) -> Figure:
    ids = study.people.index[:MOST_PEOPLE]
    figure, axes = panels(len(ids), columns=5, height=1.55 if len(ids) > 5 else 2.6, sharey=True)
    crossing = draws["person_detection_day" if study.choices.acute else "person_rebound_day"]
    every = max(1, len(crossing) // 400)
    for place, (who, panel) in enumerate(zip(ids, axes, strict=True)):
        visits = study.visits[study.visits.id == who]
        used = visits.role == USED
        last = visits.day[used].max()
        days = np.linspace(0, last, 60)
        if study.people[who]:
            growth, capacity = (draws[name][::every, place, None] for name in ("person_growth", "person_capacity"))
            curves = log_logistic(days - crossing[::every, place, None], growth, np.log(capacity / study.threshold))
            low, middle, high = _bounds(np.asarray(curves) / np.log(10) + np.log10(study.threshold))
            panel.fill_between(days, low, high, color=BLUE, alpha=0.25, linewidth=0)
            panel.plot(days, middle, color=BLUE, linewidth=1)
            panel.axvline(np.median(crossing[:, place]), color=GREEN, linewidth=0.8)
        for (side, is_used), rows in visits.groupby([visits.censored, used]):
            colour = GREY if not is_used else ORANGE if side else "black"
            fill = colour if is_used else "none"
            panel.plot(
                rows.day, np.log10(rows.viral_load), _MARKERS[side], color=colour, markerfacecolor=fill, markersize=3.5
            )
        panel.set_title(who if study.people[who] else f"{who} (no rebound)", fontsize=8, pad=2)
        end = min(visits.day.max(), 2.1 * last)
        panel.set_xlim(-0.05 * end, 1.05 * end)
    loads = np.log10(study.visits.viral_load)
    axes[0].set_ylim(loads.min() - 0.7, loads.max() + 0.5)
    figure.supxlabel("days since infection" if study.choices.acute else "days off therapy", fontsize=9)
    figure.supylabel("log10 copies/mL", fontsize=9)
    legend = [
        Line2D([], [], color="black", marker="o", linestyle="", label="measured"),
        Line2D([], [], color=ORANGE, marker="v", linestyle="", label="censored"),
        Line2D([], [], color=GREY, marker="o", markerfacecolor="none", linestyle="", label="not used"),
        Patch(color=BLUE, alpha=0.4, label="fit, 95 % band"),
        Line2D([], [], color=GREEN, label=f"reaches {study.threshold:g} copies/mL"),
    ]
    figure.legend(handles=legend, loc="outside upper center", ncols=5)
    return figure


def predicted_days(study: Study, law: str, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """New rebound days from each person's rate and growth: outright, and given their first reactivation."""
    rng, rate, growth = np.random.default_rng(0), draws["person_rate"], draws["person_growth"]
    level = study.threshold / draws["v0"][:, None]
    reached = ndtr(np.asarray(gaussian_reach(rate / growth, 1.0))) if law == "diffusion" else 1.0  # type: ignore[arg-type]
    score = ndtri(rng.random(rate.shape) * reached)
    delay = np.asarray(DELAYS[law](score, rate / growth, level)) / growth  # type: ignore[arg-type]
    outright = study.choices.washout + rng.exponential(1 / rate) + delay
    return outright, draws["person_first_reactivation_day"] + delay


def timing_figure(study: Study, draws: Draws, outright: np.ndarray, given_first: np.ndarray) -> Figure:
    seen = study.people.to_numpy(bool)
    fitted, first = draws["person_rebound_day"], draws["person_first_reactivation_day"]
    figure, (against, start, survival) = panels(3, height=3.2)
    observed = np.median(fitted[:, seen], axis=0)
    _bars(against, observed, outright[:, seen], PINK, "from rate and growth")
    _bars(against, observed * 1.01, given_first[:, seen], GREEN, "given the first reactivation")
    against.plot(*[[observed.min(), observed.max()]] * 2, color=GREY, linewidth=0.8)
    against.set(xlabel="observed rebound day (from the loads)", ylabel="predicted rebound day")
    log_axis(against, "x")
    log_axis(against, "y")

    extrapolated = (fitted - np.log(study.threshold / draws["v0"][:, None]) / draws["person_growth"])[:, seen]
    rank = np.argsort(np.argsort(observed))
    _bars(start, rank + 1, first[:, seen], BLUE, "estimated")
    _bars(start, rank + 1.35, extrapolated, ORANGE, "exponential extrapolation")
    start.axhline(study.choices.washout, color=GREY, linewidth=0.8)
    start.set(xlabel="people, in order of rebound", ylabel="day of first reactivation")

    if "never_fraction" in draws:
        never = np.random.default_rng(1).random(outright.shape) < draws["never_fraction"][:, None]
        outright = np.where(never, np.inf, outright)
    days = np.linspace(0, 1.1 * study.visits.day[study.visits.role == USED].max(), 100)
    every = max(1, len(fitted) // 500)
    low, _, high = _bounds((outright[::every, :, None] > days).mean(axis=1))
    survival.fill_between(days, low, high, color=PINK, alpha=0.4, linewidth=0, label="predicted, 95 % band")
    survival.step(days, (np.median(fitted, axis=0)[:, None] > days).mean(axis=0), color="black", label="observed")
    survival.set(xlabel="days off therapy", ylabel="fraction still suppressed")
    for panel in (against, start, survival):
        panel.legend(loc="lower left", bbox_to_anchor=(0, 1), fontsize=8)
    return figure


def effects_figure(study: Study, draws: Draws) -> Figure:
    pairs = [
        (name, place) for place in range(len(study.terms)) for name in ("rate", "growth") if study.terms_of(name)[place]
    ]
    figure, axes = panels(len(pairs), columns=2)
    jitter = np.random.default_rng(0).uniform(-1, 1, len(study.people))
    for panel, (name, place) in zip(axes, pairs, strict=True):
        term = study.terms[place]
        x = term.centre + term.unit * term.values
        _bars(panel, x + 0.025 * np.ptp(x) * jitter, draws[f"person_{name}"], GREY)
        grid = np.linspace(x.min(), x.max(), 30)
        factor = 1 + draws[f"{name}_effect"][:, sum(study.terms_of(name)[:place]), None] / 100
        low, middle, high = _bounds(draws[name][:, None] * factor ** (grid - term.centre))
        panel.fill_between(grid, low, high, color=BLUE, alpha=0.25, linewidth=0)
        panel.plot(grid, middle, color=BLUE)
        panel.set(xlabel=term.covariate, ylabel=f"{name} per day")
        if term.reference:
            alone = sum(other.covariate == term.covariate for other in study.terms) == 1
            panel.set_xticks([0, 1], [term.reference if alone else "all others", term.name.partition("=")[2]])
        log_axis(panel, "y")
    return figure


def prior_figure(study: Study, draws: Draws, priors: dict[str, np.ndarray]) -> Figure:
    shown = [(name, name, draws[name]) for name in priors if name in draws and draws[name].ndim == 1]
    for name in ("rate", "growth"):
        terms = [term for term, acts in zip(study.terms, study.terms_of(name), strict=True) if acts]
        for place, term in enumerate(terms):
            label = f"{name}_effect[{term.name}]\nlog change" + ("" if term.reference else " per sd")
            shown.append((f"{name}_effect", label, np.log1p(draws[f"{name}_effect"][:, place] / 100) * term.unit))
    shown = [entry for entry in shown if np.ptp(entry[2]) > 0]
    figure, axes = panels(len(shown), columns=4, height=1.7)
    shares = np.linspace(0.002, 0.998, 80)
    for panel, (name, label, values) in zip(axes, shown, strict=True):
        prior = prior_quantile(name, priors[name], shares)
        if is_log_normal(name):
            prior, values, label = np.log10(prior), np.log10(values), f"log10 {label}"
        panel.hist(values, 40, density=True, histtype="stepfilled", color=BLUE, label="posterior")
        panel.plot((prior[1:] + prior[:-1]) / 2, np.diff(shares) / np.diff(prior), color=ORANGE, label="prior")
        panel.set(xlabel=label, yticks=[])
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def v0_figure(draws: Draws, sensitivity: pd.DataFrame) -> Figure:
    figure, (joint, shifted) = panels(2)
    every = max(1, len(draws["v0"]) // 2000)
    joint.plot(draws["v0"][::every], draws["rate"][::every], ".", markersize=2, alpha=0.4)
    joint.set(xlabel="v0, copies/mL", ylabel="rate per day", title="Posterior draws")
    median, estimate, lower, upper = (sensitivity[name] for name in sensitivity.columns[:4])
    shifted.errorbar(median, estimate, [estimate - lower, upper - estimate], fmt="o-")
    shifted.set(xlabel="prior median of v0, copies/mL", ylabel="rate per day", title="Under other priors")
    for panel in (joint, shifted):
        log_axis(panel, "x")
        log_axis(panel, "y")
    return figure

"""The posteriors of a dynamics fit as a `Result`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hivjax.dynamics.accuracy import MAX_ERROR
from hivjax.dynamics.declaration import Model
from hivjax.dynamics.hierarchy import NOISE_PRIORS, correlated_pairs
from hivjax.dynamics.identifiability import distinct_notes
from hivjax.dynamics.inference import Effects, Fit
from hivjax.dynamics.populations import KEPT_DRAWS, from_draws
from hivjax.dynamics.study import LOAD, Study
from hivjax.engine.inference.posterior import PASSING, PERSON, POINTWISE, Posterior, Settings, thinned
from hivjax.results import posteriors
from hivjax.results.command import recordable
from hivjax.results.result import Result

UNFIXED = "not identifiable"


def _terms(model: Model, study: Study, effects: Effects) -> dict[str, dict[int, str]]:
    terms = {"correlation": dict(enumerate(map(",".join, correlated_pairs(model))))}
    for name, term in effects:
        own = terms.setdefault(f"{name}_effect", {})
        own[len(own)] = study.terms[term].name
    return terms


def _keep_reported(posterior: Posterior, treated: bool, per_person: bool) -> None:
    """Someone fitted alone is no population, and has residual sds of their own."""
    for table in (posterior.draws, posterior.r_hat, posterior.ess):
        for name in list(table):
            if per_person and name in NOISE_PRIORS:
                table[PERSON + name] = table[name][..., None]
            if (per_person and not name.startswith((PERSON, POINTWISE))) or (
                name.endswith("_on_therapy") and not treated
            ):
                del table[name]


def r_squared(fit: Fit) -> np.ndarray:
    """The share of the variance of measured log10 loads that each checked draw explains, as (draws, people + all)."""
    rows = fit.study.rows[(fit.study.rows.role == LOAD) & (fit.study.rows.censored == 0)]
    observed = np.log10(rows.viral_load.to_numpy())
    squares = (fit.check.reference[0][:, rows.slot, rows.person] - observed) ** 2
    groups = [*(rows.person.to_numpy() == person for person in range(len(fit.study.people))), np.ones(len(rows), bool)]
    totals = [observed[own].var() * own.sum() if own.sum() > 2 else 0 for own in groups]
    return np.column_stack(
        [1 - squares[:, own].sum(axis=1) / (total or np.nan) for own, total in zip(groups, totals, strict=True)]
    )


def _check(fit: Fit, settings: Settings) -> tuple[dict[str, Any], list[str]]:
    check = posteriors.diagnostics(fit.posterior) | {"solver_steps": fit.steps, "solver_error": fit.solver_error}
    failures = [] if check["status"] in PASSING else [posteriors.explain_failure(check, settings.min_ess)]
    if not fit.solver_error < MAX_ERROR:
        check["status"] = "solver inaccurate"
        failures.append(
            f"Even with {fit.steps} steps the solver errs by {fit.solver_error:.3g} log10 at some draws, or fails "
            f"(under {MAX_ERROR} passes). Give tighter priors to the fastest rates."
        )
    return check, failures


def _summary(fit: Fit, terms: dict[str, dict[int, str]], status: str, per_person: bool) -> pd.DataFrame:
    ids = list(fit.study.people.index)
    rows = posteriors.summary_rows(posteriors.describe_draws(fit.posterior), ids, terms)
    explained = np.quantile(r_squared(fit), [0.5, 0.025, 0.975], axis=0).T
    for who, numbers in zip(ids if per_person else [*ids, ""], explained, strict=False):
        rows += [(who, "r_squared", *numbers, np.nan, np.nan)] * int(np.isfinite(numbers[0]))
    summary = posteriors.summary_table(rows).sort_values("id", kind="stable")
    unfixed = summary.quantity.str.replace(r"_(sd|effect\[.*)$", "", regex=True).isin(fit.identifiability.unfixed)
    return summary.assign(status=status, caveat=np.where(unfixed, UNFIXED, ""))


def _side_by_side(fits: Sequence[Fit]) -> Posterior:
    """People who were fitted alone, as one posterior as long as the shortest of theirs."""
    shortest = min(fit.posterior.draws[POINTWISE].shape[1] for fit in fits)
    draws = {
        name: np.concatenate([fit.posterior.draws[name][:, :shortest] for fit in fits], axis=-1)
        for name in fits[0].posterior.draws
    }
    return Posterior(draws, {}, {}, {})


def _correlations(model: Model, fits: Sequence[Fit]) -> pd.DataFrame:
    """Between the parameters' posterior draws, on the sampling scale."""
    people = [fit.check.draws[..., person] for fit in fits for person in range(len(fit.study.people))]
    matrices = {"within a person": np.mean([pd.DataFrame(own).corr() for own in people], axis=0)}
    if "residual_sd" in (draws := thinned(fits[0].posterior.draws, KEPT_DRAWS)):
        matrices["typical values"] = pd.DataFrame(from_draws(model, draws).mean).corr()
    tables = {level: pd.DataFrame(np.asarray(matrix), model.free, model.free) for level, matrix in matrices.items()}
    return pd.concat(tables, names=["level", "parameter"]).reset_index()


def _prior_notes(left: pd.Series, unfixed: list[str]) -> list[str]:
    weak = [name for name in left.index[left > 0.5] if name not in unfixed and name != "r0_on_therapy"]
    return [f"These rest more on their priors than on the data: {', '.join(weak)}."] * bool(weak)


def fit_result(
    model: Model, study: Study, fits: Sequence[Fit], effects: Effects, settings: Settings, per_person: bool
) -> Result:
    terms, checks, failures, summaries = _terms(model, study, effects), [], [], []
    for fit in fits:
        _keep_reported(fit.posterior, study.treated, per_person)
        check, reasons = _check(fit, settings)
        who = fit.study.people.index[0] if per_person else ""
        checks.append({"id": who} | check)
        failures += [f"Id {who}: " * per_person + reason for reason in reasons]
        summaries.append(_summary(fit, terms, check["status"], per_person))
    summary = pd.concat(summaries, ignore_index=True)
    summary.insert(len(summary.columns) - 2, "method", settings.algorithm)
    posterior, rows = _side_by_side(fits) if per_person else fits[0].posterior, study.observations
    pointwise = posterior.draws[POINTWISE][:, :, rows.slot, rows.person]
    draws = posteriors.draws_tree(
        posterior, list(study.people.index), terms, pointwise, rows[["id", "day", "viral_load", "censored"]]
    )
    correlations = _correlations(model, fits)
    fixing = distinct_notes(fit.identifiability for fit in fits)
    left = pd.DataFrame([fit.left_to_prior for fit in fits]).median().rename_axis("quantity")
    run = {
        "model": model.name,
        "declaration": recordable(model),
        "diagnostics": recordable(checks if per_person else checks[0]),
        "failures": failures,
        "notes": fixing + _prior_notes(left, fits[0].identifiability.unfixed),
    }

    def describe() -> Any:
        from hivjax.dynamics.reports.fit import fit_report  # deferred: matplotlib is slow to import

        return fit_report(model, study, fits, summary, draws, checks, correlations, fixing, left)

    return Result(summary, draws, {"visits": study.table(), "correlations": correlations}, run, describe)

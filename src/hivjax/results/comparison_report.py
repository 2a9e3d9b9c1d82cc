"""The report of `compare`."""

import pandas as pd

from hivjax.results.plots import GREY, panels
from hivjax.results.report import Report, Section


def comparison_report(summary: pd.DataFrame, pointwise: pd.DataFrame, best: dict[str, str]) -> Report:
    answer = []
    figure, axes = panels(3)
    for panel, (score, label) in zip(axes, {"waic": "WAIC", "elpd_loo": "leave-one-out elpd"}.items(), strict=False):
        rows = summary[summary.quantity == f"{score}_difference"]
        others = [
            f"{row.id} by {abs(row.estimate):.1f} (se {row.se:.1f})"
            for row in rows[rows.id != best[score]].itertuples()
        ]  # type: ignore[arg-type]
        answer.append(f"By {label}, {best[score]} is best; it leads {', '.join(others)}.")
        panel.errorbar(rows.estimate, rows.id, xerr=rows.upper - rows.estimate, fmt="o")
        panel.axvline(0, color=GREY)
        panel.margins(y=0.3)
        panel.set_xlabel(f"{label}, difference from the best")
    for name, rows in pointwise.groupby("fit", sort=False):
        axes[2].plot(rows.pareto_k.to_numpy(), ".", markersize=4, label=name)
    axes[2].axhline(0.7, color=GREY, linestyle="--")
    axes[2].set(xlabel="observation", ylabel="Pareto k")
    axes[2].legend()
    method = (
        "Both scores estimate how well a fit predicts one further load of a person already in the data. WAIC is on "
        "the deviance scale, so it is about -2 x elpd. Leave-one-out uses Pareto-smoothed importance sampling, which "
        "is unreliable for observations with k above 0.7; WAIC is unreliable for those whose log-likelihood has a "
        "variance above 0.4. Bars are 95 % intervals."
    )
    influential = pointwise[pointwise.high_k].sort_values("pareto_k", ascending=False).drop(columns="high_k")
    sections = [Section("Scores", [method], [figure], [summary])]
    if len(influential):
        sections.append(Section("Observations with a high Pareto k", tables=[influential]))
    return Report("Model comparison", answer, sections)

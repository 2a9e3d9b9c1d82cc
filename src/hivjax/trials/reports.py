"""The reports of the trial commands, in words."""

import math
from collections.abc import Iterator

import pandas as pd
from msgspec.structs import asdict

from hivjax.results.command import recordable
from hivjax.results.report import Report, Section
from hivjax.results.text import format_cell
from hivjax.trials import figures
from hivjax.trials.design import Arm, Design
from hivjax.trials.grid import Cell, Grid
from hivjax.trials.populations import FIELDS

_MOST_SPELLED_OUT = 6
_BY_LAW = (
    "Each participant's day of rebound is drawn from the exact law of the multiple-reactivation model. The load then "
    "rises exponentially to a peak and falls to a set point."
)
_BY_ODE = (
    "Participants are drawn from a pool of virtual patients of the {} model, suppressed at the interruption. An ODE "
    "has no chance in it, so a smaller reservoir delays rebound only by the time that it takes to grow back."
)
_METHOD = (
    "Loads are seen only through the protocol's visits and "
    "assay. Type I error comes from the same people without the intervention. Restarting therapy counts as an "
    "event and as a failure to stay suppressed; dropouts are censored at their last visit. No simulated trial is "
    "excluded. Intervals are 95 % Monte Carlo intervals: they shrink with more trials, and say nothing about "
    "whether the assumptions hold."
)


def _test(design: Design) -> str:
    analysis, load = design.analysis, f"{design.threshold:g} copies/mL"
    words = {
        "logrank": f"log-rank test of the time to {load}",
        "rmst": f"test of the restricted mean time to {load}",
        "suppressed": f"exact test of being below {load} on day {design.endpoint_day:g}",
        "peak": "Welch test of the peak load",
        "set_point": "Welch test of the set point",
        "model": f"test of the fitted model's effect on {analysis.effect}",
    }
    return f"{'one' if analysis.sides == 1 else 'two'}-sided {words[analysis.test]} at alpha {analysis.alpha:g}"


def _percent(row: pd.Series) -> str:
    return f"{100 * row.estimate:.1f} % ({100 * row.lower:.1f} to {100 * row.upper:.1f})"


def _by_cell(grid: Grid, summary: pd.DataFrame) -> Iterator[tuple[Cell, str, pd.DataFrame]]:
    for cell in grid.cells[:_MOST_SPELLED_OUT]:
        own = summary[(summary[grid.axes] == pd.Series(cell.labels)).all(axis=1)] if grid.axes else summary
        yield (
            cell,
            f"Where {cell.name}: " if grid.axes else "",
            own.drop_duplicates(["id", "quantity"]).set_index(["id", "quantity"]),
        )


def _assumptions(grid: Grid) -> Section:
    cell = grid.cells[0]
    design, blank = cell.design, asdict(Arm())
    values = {"trials": design.trials} | {
        f"population.{name}": cell.value(name) for name in FIELDS if name != "growth_mass"
    }
    controllers = cell.value("controllers") or any(arm.controllers for arm in design.arms.values())
    values = {key: value for key, value in values.items() if value and (controllers or "controller" not in key)}
    for name, arm in design.arms.items():
        values |= {f"arms.{name}.{key}": recordable(value) for key, value in asdict(arm).items() if value != blank[key]}
        values[f"arms.{name}.size"] = design.arm_size(name)
    values |= {f"protocol.{key}": value for key, value in asdict(design.protocol).items() if value}
    if design.protocol.restart_load is None:
        del values["protocol.restart_visits"]
    rows = [(key, format_cell(value)) for key, value in values.items() if key not in grid.axes]
    rows += [
        (axis, ", ".join(dict.fromkeys(format_cell(cell.labels[axis]) for cell in grid.cells))) for axis in grid.axes
    ]
    courses = _BY_ODE.format(cell.pool.population.model.name) if cell.pool else _BY_LAW
    words = [f"{courses} {_METHOD}", "What is not listed is absent. A posterior is shown by its medians."]
    if grid.axes:
        words.append("Values that follow from a swept key, such as a preset's, are those of the first design.")
    return Section("Method and assumptions", words, tables=[pd.DataFrame(rows, columns=["key", "value"])])


def _burden(grid: Grid, summary: pd.DataFrame) -> Section:
    arms = summary[(summary.id != "") & ~summary.quantity.isin(["power", "assurance", "type_i_error", "size"])]
    table = arms.rename(columns={"id": "arm"}).pivot_table("estimate", [*grid.axes, "arm"], "quantity", sort=False)
    words = (
        "Averages per participant. Days viraemic are days off therapy with a true load at or above the assay's limit."
    )
    return Section("What participants bear", [words], tables=[table.reset_index().rename_axis(columns=None)])


def _power_sentences(grid: Grid, summary: pd.DataFrame) -> Iterator[str]:
    for cell, where, own in _by_cell(grid, summary):
        design, trial = cell.design, own.loc[""]
        sizes = " and ".join(f"{design.arm_size(name):,} {name}" for name in design.arm_names)
        some = " for at least one comparison" if len(design.compared) > 1 else ""
        sentence = f"with {sizes}, the {_test(design)} has power {_percent(trial.loc['power'])}{some}"
        if "assurance" in trial.index:
            sentence += " at the fit's medians. Allowing for the fit's uncertainty, the chance of success "
            sentence += f"(assurance) is {_percent(trial.loc['assurance'])}"
        sentence = where + sentence + f". Type I error is {_percent(trial.loc['type_i_error'])}."
        yield sentence[0].upper() + sentence[1:]


def power_report(grid: Grid, summary: pd.DataFrame, survival: pd.DataFrame | None) -> Report:
    chances = summary[summary.quantity.isin(["power", "assurance", "type_i_error"])]
    power, errors = (chances[(chances.quantity == name) & (chances.id == "")] for name in ("power", "type_i_error"))
    if len(grid.cells) <= _MOST_SPELLED_OUT:
        answer = list(_power_sentences(grid, summary))
    else:
        answer = [
            f"Over {len(grid.cells):,} designs, power runs from {100 * power.estimate.min():.1f} to "
            f"{100 * power.estimate.max():.1f} %, and {(power.estimate >= 0.8).sum():,} reach 80 %. Type I error runs "
            f"from {100 * errors.estimate.min():.1f} to {100 * errors.estimate.max():.1f} %."
        ]
    words, plots, axes = [], [], figures.ranked_axes(power, grid.axes)
    for quantity in ("power", "assurance") if axes else ():
        rows = chances[(chances.quantity == quantity) & (chances.id == "")]
        if len(rows) == len(power):
            plots += [figures.curves_figure(rows, axes, quantity)]
            plots += [figures.heat_figure(rows, axes, quantity)] if len(axes) > 1 else []
    if len(axes) > 2:
        held = ", ".join(f"{axis} = {format_cell(value)}" for axis, value in figures.middle_values(power, axes).items())
        words.append(f"A key that a panel does not show is held at its middle value: {held}.")
    sections = [Section("Power", words, plots, [chances[[*grid.axes, "id", "quantity", "estimate", "lower", "upper"]]])]
    if survival is not None:
        sections.append(
            Section("Time to the event, as the visits see it", figures=[figures.survival_figure(survival, grid.axes)])
        )
    return Report("Trial design", answer, [*sections, _burden(grid, summary), _assumptions(grid)])


def size_report(grid: Grid, summary: pd.DataFrame, curve: pd.DataFrame, target: float) -> Report:
    answer = []
    for cell, where, own in _by_cell(grid, summary):
        total, quantity = own.loc[""].loc["total_size"], "assurance" if cell.uncertain else "power"
        goal = f"{100 * target:g} % {quantity} in the {_test(cell.design)}"
        arms = own.xs("size", level="quantity").estimate
        if math.isinf(total.estimate):
            answer.append(f"{where}No size that was tried reaches {goal}.")
        else:
            sizes = " and ".join(f"{count:,.0f} {name}" for name, count in arms.items())
            answer.append(
                f"{where}{total.estimate:,.0f} people ({sizes}) give {goal}. "
                f"Monte Carlo error allows {total.lower:,.0f} to {total.upper:,.0f}."
            )
    table = summary[summary.quantity.isin(["total_size", "size", "power", "assurance", "type_i_error"])]
    columns = [*grid.axes, "id", "quantity", "estimate", "lower", "upper"]
    sizes_section = Section(
        "Sample size", [], [figures.size_figure(curve, grid.axes, target, quantity)], [table[columns]]
    )
    assumptions = _assumptions(grid)
    assumptions.paragraphs = [*assumptions.paragraphs, "The sizes below only set the allocation."]
    return Report("Sample size", answer, [sizes_section, _burden(grid, summary), assumptions])


def export_report(grid: Grid, summary: pd.DataFrame, loads: pd.DataFrame) -> Report:
    first = loads[loads.trial == loads.trial.iloc[0]]
    count = loads.trial.nunique()
    answer = (
        f"loads.csv holds {len(loads):,} simulated loads of {count:,} trial{'s' * (count > 1)}. To fit them, run "
        f"hivjax rebound fit loads.csv --covariate arm{' --by trial' if len(first) < len(loads) else ''}."
    )
    words = f"The plot has up to 40 people per arm of trial {first.trial.iloc[0]}. P-values are before any adjustment."
    table = summary[["trial", "id", "method", "estimate"]].rename(columns={"id": "arm", "estimate": "p_value"})
    return Report(
        "Simulated trial",
        [answer],
        [Section("Loads", [words], [figures.loads_figure(first)], [table]), _assumptions(grid)],
    )

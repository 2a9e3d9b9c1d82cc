"""`dynamics fit`: from a table of viral loads to the posterior of an ODE model."""

from collections.abc import Mapping, Sequence

from hivjax.dynamics import inference, options
from hivjax.dynamics.hierarchy import Hierarchy
from hivjax.dynamics.identifiability import distinct_notes
from hivjax.dynamics.library import ModelSource, find_model
from hivjax.dynamics.options import Numbers
from hivjax.dynamics.outcome import fit_result
from hivjax.dynamics.study import select_study, with_covariates, with_detectable_loads
from hivjax.engine.devices import find_hardware
from hivjax.engine.inference.posterior import Settings
from hivjax.engine.progress import announce, progress
from hivjax.errors import InputError, listed
from hivjax.results.command import Destination, command, recordable
from hivjax.results.result import Result
from hivjax.tables.aptima import AptimaChoice, choose_regression
from hivjax.tables.files import Source
from hivjax.tables.loads import read_loads

MAX_PEOPLE, MAX_VISITS = 2000, 1000


@command("dynamics fit")
def fit(
    table: Source,
    *,
    model: ModelSource,
    start: str | None = None,
    per_person: bool = False,
    fixed: Numbers | None = None,
    shared: str | Sequence[str] = (),
    correlated: str | Sequence[str] | None = None,
    covariate: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    prior: Numbers | None = None,
    ignore_cd4: bool = False,
    aptima: AptimaChoice = "published",
    column: Mapping[str, str] | None = None,
    limit: float | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    method: str | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    max_draws: int = 10_000,
    min_ess: int = 400,
    out: Destination = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Fits an ODE model to viral loads, and to CD4 counts where the table has them.

    Args:
        table: A path or a DataFrame. `column`, `limit`, `decimal` and `date_order` help to read it.
        model: "standard", "reservoir", "density", "effector", "precursor-effector", a `Model`, or a file with one.
        start: "infection", or the "treated" or "untreated" steady state. By default the model and first loads decide.
        per_person: Fit each person alone, under the priors, instead of all in one hierarchy.
        fixed: Parameters to hold at a value, such as {"d": 0.1}.
        shared: Parameters that have one value for everyone.
        correlated: Parameters whose random effects are correlated, or "all" or "none".
        covariate: "PARAMETER=COLUMN", or a column that acts on every parameter that varies between people.
        prior: For example {"a": (1.0, 0.3)}: a median, the sd of its log, and optionally the spread's scale.
        aptima: How APTIMA signals become loads: "published", "refit", or (intercept, slope, sd).
        method: "nuts", "hmc" or "variational".
        draws: Draws per chain. By default sampling goes on until it converges or reaches `max_draws`.
    """
    original = declared = find_model(model)
    hardware = find_hardware(device)
    loads = read_loads(table, column=column, limit=limit, decimal=decimal, date_order=date_order)
    regression = choose_regression(aptima, loads.visits)
    study = select_study(loads, declared, start, regression, not ignore_cd4)
    if len(study.people) > MAX_PEOPLE or study.rows.slot.max() >= MAX_VISITS:
        raise InputError(f"A fit takes at most {MAX_PEOPLE:,} people, with {MAX_VISITS:,} visits each.")
    covariates, per_person = options.split_covariates(listed(covariate)), per_person or len(study.people) == 1
    if per_person and (covariates or shared or correlated):
        raise InputError("Covariates, and shared or correlated parameters, need several people fitted together.")
    study = with_detectable_loads(study) if per_person else study
    study = with_covariates(study, loads, [name for _, name in covariates], listed(categorical))
    declared = options.open_to_effects(declared, {name for name, _ in covariates})
    links = None if correlated is None else listed(correlated)
    shaped, noise = options.shaped_model(declared, study, prior or {}, fixed or {}, listed(shared), links, per_person)
    effects = options.choose_effects(shaped, study, covariates)
    studies = [study.only([one]) for one in study.people.index] if per_person else [study]
    method = method or ("nuts" if per_person and hardware.is_cpu else "hmc")
    settings = Settings.choose(hardware, len(studies), seed, method, chains, warmup, draws, max_draws, min_ess)

    with progress("Fitting", None) as update:
        fits = inference.prepare(shaped, studies, effects, noise, seed, update)
        found = [one.identifiability for one in fits]
        announce(distinct_notes(found))
        products = tuple(dict.fromkeys(product for one in found for product in one.products))[: len(shaped.free)]
        hierarchy = Hierarchy(shaped, tuple(name for name, _ in effects), bool(study.rows.cd4.notna().any()), products)
        inference.draw_posteriors(hierarchy, fits, noise, settings, hardware, update)
    result = fit_result(shaped, study, fits, effects, settings, per_person)
    result.run |= {"input_sha256": loads.sheet.digest, "aptima": list(regression), "declared": recordable(original)}
    result.run["notes"] = loads.notes + study.notes + result.run["notes"]
    return result

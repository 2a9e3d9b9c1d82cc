"""The one sampler driver: warm up, then sample each data set until it passes or its budget ends."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from scipy.special import softmax

from hivjax.engine.devices import Hardware
from hivjax.engine.inference.approximation import approximate
from hivjax.engine.inference.chains import BLOCK, Block, Orders, advance, at_positions, densities_at
from hivjax.engine.inference.jumps import ARCHIVE
from hivjax.engine.inference.lanes import Lanes
from hivjax.engine.inference.posterior import Posterior, Settings
from hivjax.engine.inference.target import Model
from hivjax.engine.inference.transport import train
from hivjax.engine.random import new_key

# Share of the warm-up, gain of the step-size search, and whether the metric is renewed afterwards.
_WINDOWS = ((0.1, 0.5, False), (0.25, 0.2, True), (0.4, 0.1, True), (0.25, 0.05, False))
_SHARPNESS, _FURTHEST = 4.0, 4.0
_MOST_UNEVEN = 1.05  # draws over their effective number, once reweighed
_RETRIES = 4
_RETRY_SHRINK = 0.55

Review = Callable[[dict[int, Posterior], bool], tuple[Sequence[Any], list[int]]]


@dataclass
class _Run:
    """The chains of one data set. They share one step size and metric, adapted on all their draws."""

    settings: Settings
    rng: np.random.Generator
    position: np.ndarray
    variance: np.ndarray
    archive: np.ndarray
    step_size: float = 0.2
    reach: float = 1.0
    wanted: int = 0
    retries: int = 0
    gradients: int = 0
    blocks: list[Block] = field(default_factory=list)
    answer: Posterior | None = None

    @property
    def exhausted(self) -> bool:
        return self.gradients > self.settings.chains * self.settings.max_gradients

    @property
    def missing(self) -> int:
        return self.wanted - sum(block.steps.shape[1] for block in self.blocks)

    def orders(self, gain: float) -> Any:
        key = new_key(self.rng) if self.missing else np.zeros(2, np.uint32)  # waiting for others uses no numbers
        values = (
            min(self.missing, BLOCK),
            self.step_size,
            self.variance,
            gain,
            self.settings.acceptance,
            key,
            self.reach,
            self.archive,
        )
        return Orders._make(map(np.asarray, values))

    def take(self, block: Block, gain: float) -> None:
        count = min(self.missing, BLOCK)
        # Copies, since a view would keep a whole batch's arrays alive. Only warm-up needs the gradients.
        block = block if gain else block._replace(gradient=block.gradient[..., :0])
        block = Block._make(rows[:, :count].copy() for rows in block)
        self.blocks.append(block)
        self.position = np.asarray(block.position[:, -1])
        self.gradients += int(block.steps.sum())
        if gain:
            self.step_size = float(np.exp(np.log(block.step_size[:, count // 2 :]).mean()))

    def drawn(self) -> Block:
        return Block._make(np.concatenate(parts, axis=1) for parts in zip(*self.blocks, strict=True))

    def renew_metric(self, shared: int) -> None:
        """Balances the spread of the draws against that of their gradients; both would be 1 if normal."""
        drawn = self.drawn()
        weight = drawn.steps.size / (drawn.steps.size + 10)
        spread, stiffness = (weight * rows.var(axis=(0, 1)) + 1 - weight for rows in drawn[:2])
        self.variance = np.nan_to_num(np.sqrt(spread / stiffness), nan=1.0)
        if not len(self.archive):
            return
        # Jumps see to people's wide directions, so trajectories can respect their narrowest spots.
        sharpest = (drawn.gradient[..., shared:] ** 4).mean(axis=(0, 1)) / (3 * stiffness[shared:])
        self.variance[shared:] = np.fmin(self.variance[shared:], _SHARPNESS / sharpest)
        scaled = np.concatenate(drawn.position[..., :shared]) / np.sqrt(self.variance[:shared])
        widest = np.linalg.norm(scaled - scaled.mean(axis=0), 2) / np.sqrt(len(scaled))
        self.reach = float(np.clip(widest / 1.5, 1, _FURTHEST))

    def reweigh(self, log_ratios: np.ndarray) -> None:
        """Resamples the draws, in their order, for a target that has changed a little; or else drops them."""
        weights, drawn = softmax(np.nan_to_num(log_ratios, nan=-np.inf), axis=1), self.drawn()
        count, self.answer, self.blocks = weights.shape[1], None, []
        if (count * (weights**2).sum(axis=1) < _MOST_UNEVEN).all():
            marks = (np.arange(count) + self.rng.random()) / count
            picks = np.array([np.searchsorted(own.cumsum(), marks).clip(max=count - 1) for own in weights])
            self.blocks = [drawn._replace(position=np.take_along_axis(drawn.position, picks[..., None], 1))]

    def renew_archive(self) -> None:
        positions = np.concatenate(self.drawn().position)
        self.archive = positions[self.rng.choice(len(positions), len(self.archive), len(positions) < len(self.archive))]

    def decide(self, posterior: Posterior) -> None:
        """Keeps a posterior that passes or is out of budget; otherwise orders more or finer sampling."""
        hopeless = posterior.least_ess * self.settings.max_draws / self.wanted < self.settings.min_ess / 4
        # One or two divergences among few draws may yet be under the limit among more.
        undecided = np.sum(posterior.statistics["diverging"]) <= 2 and self.wanted < self.settings.max_draws
        if self.exhausted or (hopeless and not posterior.too_divergent):
            self.answer = posterior
        elif posterior.too_divergent and not undecided and self.retries < _RETRIES:
            self.retries += 1
            self.step_size *= _RETRY_SHRINK
            self.blocks = []
        elif (not posterior.mixed or (posterior.too_divergent and undecided)) and self.wanted < self.settings.max_draws:
            self.wanted = min(BLOCK * int(np.ceil(1.6 * self.wanted / BLOCK)), self.settings.max_draws)
        else:
            self.answer = posterior


def _data_generator(seed: int, data: Any) -> np.random.Generator:
    """A stream that depends on the seed and the data alone, not on a data set's place in a batch."""
    digest = zlib.crc32(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(data)))
    return np.random.default_rng([seed, digest])


def sample(
    model: Model,
    datasets: Sequence[Any],
    settings: Settings,
    hardware: Hardware,
    update: Callable[..., None],
    review: Review | None = None,
) -> list[Posterior]:
    """Posteriors of equally shaped data sets. No data set's draws depend on any other's.

    `review` sees the last draws of warm-up and those before a retry, and each answer as `final`. It returns
    all the data sets, and the places of those that it has changed; their draws are reweighed, or drawn again.
    """
    lanes = Lanes(hardware, settings.vectorised)
    rngs = [_data_generator(settings.seed, data) for data in datasets]
    update(note="learning the posterior's shape")
    steps = np.asarray(settings.training)
    transports = lanes.each(
        train, (model,), [(data, new_key(rng), steps) for data, rng in zip(datasets, rngs, strict=True)]
    )
    fixed = list(zip(datasets, transports, strict=True))

    def rejected(posteriors: dict[int, Posterior], final: bool = True) -> list[int]:
        if review is None or not posteriors:
            return []
        revised, changed = review(posteriors, final)
        fixed[:] = zip(revised, transports, strict=True)
        return changed

    if settings.algorithm == "variational":
        answers: dict[int, Posterior] = {}
        waiting = list(range(len(datasets)))
        while waiting:
            found = lanes.on_host(lambda at: approximate(model, *fixed[at], rngs[at], settings), waiting)
            answers |= (latest := dict(zip(waiting, found, strict=True)))
            waiting = rejected(latest)
        return list(answers.values())
    size = transports[0].size
    rows = ARCHIVE if settings.jumps and transports[0].people.centre.size else 0
    runs = [
        _Run(settings, rng, rng.normal(0, 0.7, (settings.chains, size)), np.ones(size), rng.normal(0, 2, (rows, size)))
        for rng in rngs
    ]

    def fill(stage: str, gain: float) -> None:
        while any(active := [run.missing > 0 for run in runs]):
            update(note=f"{stage}, {max(run.missing for run in runs)} iterations to go")
            shared = [(*pair, run.orders(gain)) for pair, run in zip(fixed, runs, strict=True)]
            own = [(run.position, np.arange(settings.chains)) for run in runs]
            blocks = lanes.each_chain(advance, (model, settings.algorithm), shared, own, active)
            for run, block, is_active in zip(runs, blocks, active, strict=True):
                if is_active:
                    run.take(block, gain)

    for share, gain, renew in _WINDOWS:
        for run in runs:
            run.blocks, run.wanted = [], max(round(share * settings.warmup), 1)
        fill("warming up", gain)
        for run in runs if renew else ():
            run.renew_metric(transports[0].population.centre.size)
            run.renew_archive()

    def assess(index: int) -> Posterior:
        drawn = runs[index].drawn()
        statistics = {name: np.asarray(getattr(drawn, name)) for name in ("diverging", "energy", "step_size")}
        statistics["n_steps"] = np.asarray(drawn.steps)
        draws = at_positions(model, *fixed[index], np.asarray(drawn.position), settings.pointwise)
        return Posterior.from_chains(draws, statistics, datasets[index].present, settings)

    if review:
        rejected(dict(enumerate(lanes.on_host(assess, range(len(runs))))), final=False)
    for run in runs:
        run.blocks, run.wanted = [], settings.draws
    while waiting := [index for index, run in enumerate(runs) if run.answer is None]:
        fill("sampling", 0.0)
        assessed = dict(zip(waiting, lanes.on_host(assess, waiting), strict=True))
        for index, posterior in assessed.items():
            posterior.gradients = runs[index].gradients
            update(note=f"R-hat {posterior.worst_r_hat:.3f}; ESS {posterior.least_ess:.0f}")
            runs[index].decide(posterior)
        # Divergences may come from the data's own approximations, which no shorter step would mend.
        rejected({index: assessed[index] for index in waiting if not runs[index].blocks}, final=False)
        before = list(fixed)
        for index in rejected({index: answer for index in waiting if (answer := runs[index].answer)}):
            old, new = (densities_at(model, *pair[index], runs[index].drawn().position) for pair in (before, fixed))
            runs[index].reweigh(new - old)
        for run in runs:
            if run.answer:
                run.blocks, run.wanted = [], 0
    return [run.answer for run in runs if run.answer]

"""A reservoir of any number of lineages, followed a chunk at a time and sampled on the way."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np

from hivjax.clones.branching import MOST_CELLS, Block, Rates, Shape, Step, advance
from hivjax.engine.devices import current_hardware
from hivjax.errors import InputError

_CHUNK = 2**21  # lineages; their starting sizes and the samples depend on it, so it is the same on every device
# On a CPU or not: the width, and the share alive at which to close ranks.
_BLOCKS = {True: (2**14, 0.8), False: (_CHUNK, 0.0)}


class Sample(NamedTuple):
    """Cells drawn without replacement from so many."""

    out_of: float
    lineage: np.ndarray
    kind: np.ndarray


class History(NamedTuple):
    totals: np.ndarray  # (times, cells of each type and then living lineages)
    lifetimes: np.ndarray  # steps that each replicate lived through
    samples: dict[int, Sample]


def _refuse_overgrown(cells: float) -> None:
    if cells >= MOST_CELLS:
        raise InputError(
            f"The reservoir grew past {MOST_CELLS:g} cells. Lower the rates or their spread, or stop sooner."
        )


@dataclass(frozen=True)
class Reservoir:
    shape: Shape
    rates: Rates
    factors: np.ndarray  # (steps, 2): on the mean rates
    times: np.ndarray
    period: float
    lineages: int
    replicates: int
    immigrants: int  # in all replicates
    shares: np.ndarray  # of the cell types, among new lineages
    size: tuple[float, float]  # the median cells of a lineage at the start, and the sd of the log
    depths: dict[int, int]  # cells to sample, by the place of the time
    seed: int

    @property
    def count(self) -> int:
        return self.lineages * self.replicates + self.immigrants

    def _founders(self, first: int, rng: np.random.Generator) -> Block:
        lineage = np.arange(first, min(first + _CHUNK, self.count), dtype=np.uint32)
        native = lineage < self.lineages * self.replicates
        born = np.zeros(len(lineage), np.float32)
        arrivals = rng.uniform(0, self.times[-1], len(lineage) - np.count_nonzero(native))
        born[len(born) - len(arrivals) :] = arrivals if self.shape.law == "continuous" else np.floor(arrivals) + 1
        sizes = (
            np.maximum((self.size[0] * np.exp(self.size[1] * rng.standard_normal(len(lineage)))).round(), 1)
            if self.size[1]
            else self.size[0]
        )
        kind = rng.choice(len(self.shares), len(lineage), p=self.shares) if len(self.shares) > 1 else 0
        cells = np.where(np.arange(len(self.shares))[:, None] == kind, np.where(native, sizes, 1.0), 0)
        return Block(lineage, cells, born, np.zeros(len(lineage), np.int32))

    def _sample(self, place: int, block: Block, rng: np.random.Generator) -> Sample:
        below = np.cumsum(block.cells * (block.born <= np.float32(self.times[place])))
        total = int(below[-1]) if len(below) else 0
        _refuse_overgrown(total)
        kind, column = np.divmod(
            np.searchsorted(below, rng.choice(total, min(self.depths[place], total), replace=False), "right"),
            len(block.lineage) or 1,
        )
        return Sample(total, block.lineage[column], kind)

    def _follow(self, first: int) -> History:
        rng, (width, crowded) = np.random.default_rng([self.seed, first]), _BLOCKS[current_hardware().is_cpu]
        whole, totals = self._founders(first, rng), np.zeros((len(self.times), len(self.shares) + 1))
        lifetimes = np.zeros(self.replicates, np.int32)
        samples = {0: self._sample(0, whole, rng)} if 0 in self.depths else {}
        totals[0] = *(whole.cells @ (whole.born == 0)), (whole.born == 0).sum()

        def in_blocks(whole: Block) -> list[Block]:
            """The living lineages, with the others' lifetimes noted."""
            if self.replicates == 1:
                lifetimes[0] = whole.last_alive.max(initial=lifetimes[0])
            else:
                np.maximum.at(lifetimes, whole.lineage % self.replicates, whole.last_alive)
            alive = np.flatnonzero(whole.cells.any(axis=0))
            places = np.pad(alive, (0, -len(alive) % width))
            padded = Block._make(part.take(places, -1, mode="clip") for part in whole)
            padded.cells[:, len(alive) :] = padded.last_alive[len(alive) :] = 0
            return [Block._make(part[..., at : at + width] for part in padded) for at in range(0, len(alive), width)]

        def joined(blocks: list[Block]) -> Block:
            return Block._make(np.concatenate(parts, axis=-1) for parts in zip(*blocks, strict=True))

        blocks, rates = in_blocks(whole), self.rates
        for place, (begin, end) in enumerate(pairwise(self.times), 1):
            step = Step(np.uint32(place), np.uint32(begin / self.period + 1e-9), np.float32(begin), np.float32(end))
            now = jax.device_put(
                (rates._replace(mean=(rates.mean * self.factors[place - 1, :, None]).astype(np.float32)), step)
            )
            moved = [advance(self.shape, *now, block) for block in blocks]
            blocks, sums = [block for block, _ in moved], np.sum([np.asarray(part) for _, part in moved], axis=0)
            totals[place] = sums[:-1]
            if place in self.depths:
                samples[place] = self._sample(place, joined(blocks), rng)
            if (sums[-2:].sum() <= crowded * width * (len(blocks) - 1) or place == len(self.times) - 1) and not (
                blocks := in_blocks(joined(blocks))
            ):
                break
        return History(totals, lifetimes, samples)

    def _merge(self, place: int, one: Sample, other: Sample, rng: np.random.Generator) -> Sample:
        total = one.out_of + other.out_of
        depth = int(min(self.depths[place], total))
        own = int((rng.choice(int(total), depth, replace=False) < one.out_of).sum())  # hypergeometric, for any total
        return Sample(
            total,
            *(
                np.append(
                    rng.permutation(np.array(one[1:]), axis=1)[:, :own],
                    rng.permutation(np.array(other[1:]), axis=1)[:, : depth - own],
                    axis=1,
                )
            ),
        )

    def run(self, update: Callable[..., None]) -> History:
        rng, firsts = np.random.default_rng(self.seed), range(0, self.count, _CHUNK)
        nothing = Sample(0, np.zeros(0, int), np.zeros(0, int))
        whole = History(np.zeros(1), np.zeros(self.replicates, np.int32), dict.fromkeys(self.depths, nothing))
        for part in current_hardware().map(self._follow, firsts):
            samples = {
                place: self._merge(place, own, part.samples.get(place, nothing), rng)
                for place, own in whole.samples.items()
            }
            whole = History(whole.totals + part.totals, np.maximum(whole.lifetimes, part.lifetimes), samples)
            update(1 / len(firsts))
        _refuse_overgrown(whole.totals.max())
        return whole

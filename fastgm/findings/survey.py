"""Random rows of both sets, with their nearest real rows.

A real row's neighbours are sought among the other real rows, so it stands for what a perfect model draws.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastgm.data import ArrayRows, Rows
from fastgm.data.sample_sets import SampleSet
from fastgm.data.work import Work
from fastgm.engine.search import find_nearest

NEIGHBORS = 8
# A row's spacing is its distance to this neighbour.
SPACING_RANK = 5


class Neighbors(NamedTuple):
    """Of each row, the nearest first."""

    distances: np.ndarray
    indices: np.ndarray

    @classmethod
    def of(
        cls, queries: Rows, data: Rows | None, k: int = NEIGHBORS, *, own: np.ndarray | None = None
    ) -> Self:
        """Without `data`, among the other queries. `own` has the queries' places, if they are in `data`."""
        k = min(k + (own is not None), len(queries) - 1 if data is None else len(data))
        squared, indices = find_nearest(queries, data, k)
        if own is not None:
            is_self = indices == own[:, None]
            is_self[:, -1] |= ~is_self.any(axis=1)  # Earlier copies have crowded it out.
            squared, indices = (each[~is_self].reshape(len(own), -1) for each in (squared, indices))
        return cls(np.sqrt(squared), indices)

    @property
    def spacing(self) -> np.ndarray:
        return self.distances[:, :SPACING_RANK][:, -1]


class Drawn(NamedTuple):
    positions: np.ndarray
    distances: np.ndarray
    indices: np.ndarray


@dataclass(frozen=True)
class Draw(Work[Drawn]):
    """Random rows, and their neighbours among each other."""

    size: int
    seed: int
    name, version, result = "findings: random rows", 1, Drawn

    def compute(self, rows: Rows) -> Drawn:
        positions = random_positions(len(rows), self.size, self.seed, 20)
        return Drawn(positions, *Neighbors.of(rows.select(positions), None))


@dataclass(frozen=True)
class Sample:
    """Rows in memory, with their places in the set that they came from and their nearest other rows."""

    rows: Rows
    positions: np.ndarray
    own: Neighbors

    @classmethod
    def drawn(cls, rows: Rows, size: int, seed: int) -> Self:
        """Its work is kept with that of `rows`."""
        draw = Draw(min(size, len(rows)), seed)
        positions, *own = rows.work(draw)
        store = rows.store.section(draw.key) if rows.store else None
        return cls(SampleSet(ArrayRows(rows.name, rows.take(positions)), store), positions, Neighbors(*own))

    @classmethod
    def of(cls, name: str, values: np.ndarray, positions: np.ndarray) -> Self:
        rows = SampleSet(ArrayRows(name, values))
        return cls(rows, positions, Neighbors.of(rows, None))

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def values(self) -> np.ndarray:
        return self.rows.read(0, len(self))

    def keeping(self, kept: np.ndarray) -> Self:
        """The rows that are flagged, if at least two are."""
        if kept.all() or kept.sum() < 2:
            return self
        return self.of(self.rows.name, self.values[kept], self.positions[kept])

    def with_features(self, kept: np.ndarray) -> Self:
        return self.of(self.rows.name, np.ascontiguousarray(self.values[:, kept]), self.positions)


@dataclass(frozen=True)
class Survey:
    real: Sample
    generated: Sample

    def stretched(self, factor: float) -> Survey:
        """With the samples this many times as far from the real mean."""
        values, mean = self.generated.values, self.real.values.mean(axis=0, dtype=np.float64)
        rows = ArrayRows(self.generated.rows.name, (values - mean) * factor + mean)
        own = self.generated.own._replace(distances=factor * self.generated.own.distances)
        return Survey(self.real, Sample(rows, self.generated.positions, own))

    @cached_property
    def to_real(self) -> Neighbors:
        """Of the samples, as many as `real.own` has."""
        return Neighbors.of(self.generated.rows, self.real.rows, self.real.own.indices.shape[1])

    @cached_property
    def to_generated(self) -> Neighbors:
        """Of the real rows, as many as `generated.own` has."""
        return Neighbors.of(self.real.rows, self.generated.rows, self.generated.own.indices.shape[1])

    @property
    def nearest_real(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the real rows, and of the samples."""
        return self.real.own.indices[:, 0], self.to_real.indices[:, 0]


def random_positions(count: int, size: int, *seed: int) -> np.ndarray:
    """Ascending. Not one from each stretch: that would part the duplicates of a sorted set."""
    if count <= size:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, size, replace=False))


@np.errstate(divide="ignore", over="ignore")
def ratio_of(distances: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """It is 0 for a distance of 0, whatever the scale."""
    return np.divide(distances, scales, out=np.zeros(np.shape(distances)), where=distances > 0)

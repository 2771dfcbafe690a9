"""The modes of the real data, found without labels: k-means cells, merged where neighbours link them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgm.data import ArrayRows, Rows
from fastgm.data.work import Work
from fastgm.engine.pairs.passes import pair_matrix
from fastgm.engine.pairs.survey import choose_frame
from fastgm.findings.survey import Sample
from fastgm.metrics.k_means import k_means, random_starts
from fastgm.tiles.formats import FLOAT64
from fastgm.tiles.packing import Packing

MOST_CELLS, FEWEST_CELLS, ROWS_IN_A_CELL = 96, 8, 25
STEPS = 5


class Regions(NamedTuple):
    """The cells, then the union that each merge makes. The last region is everything."""

    centres: np.ndarray
    # Of each real row: its cell, and its squared distance to every centre.
    cells: np.ndarray
    squared: np.ndarray
    # [region, cell]
    members: np.ndarray

    def partition(self, count: int) -> np.ndarray:
        """Each cell's region, when `count` of them are left."""
        made = self.members[: len(self.members) + 1 - min(count, len(self.centres))]
        return len(made) - 1 - made[::-1].argmax(axis=0)


@dataclass(frozen=True)
class FindRegions(Work[Regions]):
    real: Sample
    name, version, result = "findings: regions", 1, Regions

    def compute(self, rows: Rows) -> Regions:
        count = min(max(len(rows) // ROWS_IN_A_CELL, FEWEST_CELLS), MOST_CELLS)
        centres, cells = k_means(rows, random_starts(rows, count, np.random.default_rng(0)), STEPS)
        used, cells = np.unique(cells, return_inverse=True)
        centres = centres[used]
        links = np.zeros((len(used), len(used)))
        np.add.at(links, (cells[:, None], cells[self.real.own.indices]), 1)
        between = squared_distances(ArrayRows(rows.name, centres), centres, rows)
        # Regions that nothing links are merged last, the nearest first.
        links += links.T + 1e-6 / (1e-6 + between / (between.max() or 1)) / len(used) ** 2
        members = _merged(links, np.bincount(cells).astype(np.float64))
        return Regions(centres, cells, squared_distances(rows, centres, rows), members)

    def settings(self) -> list[str]:
        return []  # The store is that of this sample alone.


def regions_of(real: Sample) -> Regions:
    return real.rows.work(FindRegions(real))


def squared_distances(rows: Rows, centres: np.ndarray, real: Rows) -> np.ndarray:
    """[row, centre], in a unit that depends on `real` alone."""
    return pair_matrix(Packing(FLOAT64, choose_frame(real)), ArrayRows("centres", centres), rows)


def _merged(links: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Average linkage: each step joins the two regions with the most links for their sizes."""
    current = np.eye(len(sizes), dtype=bool)
    regions, is_open = list(current.copy()), ~current
    for _ in range(len(sizes) - 1):
        density = np.where(is_open, links / np.outer(sizes, sizes), -1)
        kept, gone = np.unravel_index(density.argmax(), density.shape)
        links[kept] += links[gone]
        links[:, kept] += links[:, gone]
        sizes[kept] += sizes[gone]
        current[kept] |= current[gone]
        is_open[gone] = is_open[:, gone] = False
        regions.append(current[kept].copy())
    return np.array(regions)

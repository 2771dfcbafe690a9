"""The permutation test of a small window against a stored reference, without repeating the reference's work.

A relabelling picks a random subset of the pooled rows, of the window's size, and its MMD² needs only those
rows' sums and the sum among them. Nearly all of such a subset lies in the reference, so the sums among the
first rows of many random subsets of the reference are stored. Everything is in float64.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.data.work import Work
from fastgm.engine.pairs.passes import pair_matrix
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.pairs.survey import choose_frame
from fastgm.engine.shuffle import Fetched
from fastgm.engine.sums.two_sample import moments_between, moments_within
from fastgm.engine.tasks.blas import serial_blas
from fastgm.engine.tasks.runner import run_tasks
from fastgm.formulas import kernel_values
from fastgm.kernels import Kernel
from fastgm.metrics.mmd.relabel import FLOAT64_ROUNDING
from fastgm.tiles.exact import exact_pairs
from fastgm.tiles.formats import FLOAT64
from fastgm.tiles.packing import Packing

# Beyond these, too much of a subset lies in the window, or the stored sums grow too large.
REFERENCE_ROWS_PER_WINDOW_ROW, MOST_SUBSET_ROWS = 20, 2**20
# Windows of about one size share their stored sums, and a seed picks from this many subsets for each.
SIZE_STEP, SUBSETS_PER_RESAMPLE = 16, 2
# Pairs within the subsets that take a second or two, and are stored whatever a plain test would cost.
CHEAP_PAIRS = 2**27
TASK_PAIRS, LISTED_ENTRIES = 2**18, 2**22


def is_window(window: Rows, reference: Rows, resamples: int) -> bool:
    """Not where the subsets hold more pairs than the reference: storing them would cost many plain tests."""
    n, m = len(reference), len(window)
    is_small = REFERENCE_ROWS_PER_WINDOW_ROW * m <= n and m * resamples <= MOST_SUBSET_ROWS
    return reference.store is not None and is_small and resamples * m**2 <= max(n**2 // 2, CHEAP_PAIRS)


class Subsets(NamedTuple):
    members: np.ndarray
    # [bandwidth, subset, count]: over the unordered pairs of its first `count` members.
    sums: np.ndarray


@dataclass(frozen=True)
class RandomSubsets(Work[Subsets]):
    kernel: Kernel
    size: int
    count: int
    name, version, result = "random subsets", 1, Subsets

    def compute(self, rows: Rows) -> Subsets:
        rng, found = np.random.default_rng(0), []
        members = np.array([rng.choice(len(rows), self.size, replace=False) for _ in range(self.count)])
        spans = list(blocks(self.count, max(TASK_PAIRS // self.size**2, 1)))
        run_tasks(
            functools.partial(_growing_sums, self.kernel, _packing(rows, self.kernel), self.size),
            (rows.select(members[span].ravel()).section(0, members[span].size) for span in spans),
            lambda _, sums: found.extend(sums),
            label="permutations of the reference",
            total=len(spans),
            task_bytes=2**22 + 24 * self.size**2 * len(self.kernel.formula().scales),
        )
        return Subsets(members, np.stack(found, axis=1))


@serial_blas()
@np.errstate(all="ignore")
def window_mmd(
    reference: Rows, window: Rows, kernel: Kernel, resamples: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """As `relabelled_mmd`."""
    n, m, packing, window = len(reference), len(window), _packing(reference, kernel), Fetched(window)
    each = slice(len(kernel.formula().scales))
    across, own = (
        moments_between(reference, window, kernel, packing),
        moments_within(reference, kernel, packing),
    )
    among_window = np.tril(kernel_values(kernel.formula(), pair_matrix(packing, window, window)), -1)
    of_reference = (n - 1) * own.mean[each, None] + (n - 2) * own.row_effects[each]
    of_reference += m * (across.mean[each, None] + across.row_effects[each])
    of_window = n * (across.mean[each, None] + across.column_effects[each])
    of_window += among_window.sum(axis=1) + among_window.sum(axis=2)

    # Each subset has some rows of the window, and the first rows of a stored subset. 0 is the window.
    stored = reference.work(
        RandomSubsets(kernel, min(m + -m % SIZE_STEP, n), SUBSETS_PER_RESAMPLE * (resamples + 1))
    )
    chosen = rng.choice(len(stored.members), resamples + 1, replace=False)
    counts = np.append(m, rng.hypergeometric(m, n, m, resamples))[:, None]
    in_window = rng.permuted(np.arange(m) < counts, axis=1)
    members, in_reference = stored.members[chosen, :m], np.arange(m) < m - counts

    labels = in_window.astype(np.float64)
    touching = of_window @ labels.T + np.einsum(
        "bsm,sm->bs", of_reference.take(members, axis=1), 1.0 * in_reference
    )
    within = stored.sums[:, chosen, m - counts[:, 0]] + np.einsum("bsm,sm->bs", labels @ among_window, labels)
    mixed = np.argwhere(in_window & (counts < m))

    @np.errstate(all="ignore")
    def mixed_sums(span: slice) -> np.ndarray:
        """Between each of these rows of the window and its subset's rows of the reference."""
        subsets, window_rows = mixed[span].T
        listed = members[subsets].ravel()
        block, places = reference.section(0, n).in_place(listed) or (
            reference.take(listed),
            np.arange(listed.size),
        )
        measured = exact_pairs(
            block, window.array, places, window_rows.repeat(m), distances=kernel.uses_distances
        )
        values = kernel_values(kernel.formula(), measured.reshape(-1, m))
        return np.einsum("bsm,sm->sb", values, 1.0 * in_reference[subsets])

    spans = list(blocks(len(mixed), max(LISTED_ENTRIES // (m * window.width), 1)))
    run_tasks(
        mixed_sums,
        spans,
        lambda span, sums: np.add.at(within.T, mixed[span, 0], sums),
        label="permutations of the window",
        total=len(spans),
    )

    total = (of_reference.sum(axis=1) + of_window.sum(axis=1))[:, None] / 2
    outside, between = total - touching + within, touching - 2 * within
    values = 2 * (within / (m * (m - 1)) + outside / (n * (n - 1)) - between / (n * m))
    return values, FLOAT64_ROUNDING * (np.abs(touching).max(axis=1) / (n * m) + values.std(axis=1))


def _packing(reference: Rows, kernel: Kernel) -> Packing:
    return Packing(FLOAT64, choose_frame(reference, centred=kernel.uses_distances), kernel.uses_distances)


@np.errstate(all="ignore")
def _growing_sums(kernel: Kernel, packing: Packing, size: int, rows: Rows) -> list[np.ndarray]:
    below, starts, found = np.tri(size, k=-1, dtype=bool), np.cumsum(np.arange(size - 1)), []
    for span in blocks(len(rows), size):
        subset = Fetched(rows.section(span.start, span.stop))
        values = kernel_values(kernel.formula(), pair_matrix(packing, subset, subset)[below])
        # No member, or one, has no pair.
        found.append(np.zeros((len(values), size + 1)))
        np.cumsum(np.add.reduceat(values, starts, axis=1), axis=1, out=found[-1][:, 2:])
    return found

"""A test for rows that are not in random order, on which the unshuffled estimators are biased."""

import math
from typing import NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample_indices
from fastgm.errors import InputError

RUN_LENGTH = 32
FEWEST_RUNS, MOST_RUNS, MOST_ENTRIES = 32, 256, 2**17


def run_limit(width: int) -> int:
    return max(min(MOST_RUNS, MOST_ENTRIES // (RUN_LENGTH * width)), FEWEST_RUNS)


def sampled_runs(rows: Rows, used: int) -> np.ndarray:
    """Runs of consecutive rows from all over the first `used`, as [run, row, feature]."""
    firsts = RUN_LENGTH * sample_indices(used // RUN_LENGTH, run_limit(rows.width))
    block = rows.take((firsts[:, None] + np.arange(RUN_LENGTH)).ravel())
    return block.reshape(len(firsts), RUN_LENGTH, rows.width)


class StreamRuns(NamedTuple):
    """As `sampled_runs`, for rows that pass by: every `stride`-th of the `seen` runs."""

    runs: tuple[np.ndarray, ...] = ()
    seen: int = 0
    stride: int = 1

    def extended(self, block: np.ndarray) -> StreamRuns:
        new = block[: len(block) // RUN_LENGTH * RUN_LENGTH].reshape(-1, RUN_LENGTH, block.shape[1])
        runs, stride = (*self.runs, *map(np.copy, new[-self.seen % self.stride :: self.stride])), self.stride
        while len(runs) > 2 * run_limit(block.shape[1]):
            runs, stride = runs[::2], 2 * stride
        return StreamRuns(runs, self.seen + len(new), stride)

    def merged(self, other: StreamRuns) -> StreamRuns:
        stride = max(self.stride, other.stride)
        runs = self.runs[:: stride // self.stride] + other.runs[:: stride // other.stride]
        return StreamRuns(runs, self.seen + other.seen, stride)


def refuse_ordered(runs: np.ndarray, name: str, advice: str) -> None:
    """Raise if rows of one run, or adjacent ones, are clearly more or less alike than any two rows."""
    if len(runs) < 2:
        return
    rows = runs.reshape(-1, runs.shape[2]).astype(np.float64)
    # Directions and ranks, so that no outlier decides. Lengths show data that is sorted by its scale.
    rows -= np.median(rows[:: len(rows) // 63 | 1], axis=0)
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    rows /= np.where(lengths > 0, lengths, 1)
    # In standard deviations: one false alarm in a million, for a chi-square with a degree for each run.
    limit = 5 + 12 / math.sqrt(len(runs))
    for features in (rows, np.sign(lengths - np.median(lengths))):
        if _likeness(features) > limit:
            raise InputError(
                f"the rows of {name} are not in random order, which biases this estimator; {advice}"
            )


def _likeness(features: np.ndarray) -> float:
    """The larger z-score, of dot products summed within runs and within adjacent pairs."""
    count, width = features.shape
    features -= features.mean(axis=0)
    own = np.einsum("ij,ij->", features, features)
    partners = np.random.default_rng(0).permutation(count)
    unrelated = np.einsum("ij,ij->i", features, features[partners])[partners != np.arange(count)]
    scores = []
    for length in (2, RUN_LENGTH):
        sums = np.einsum("rij->rj", features.reshape(-1, length, width))
        pairs = count * (length - 1) / 2
        excess = (np.einsum("ij,ij->", sums, sums) - own) / 2 + pairs * own / (count * (count - 1))
        # The constant allows for one chance meeting of two rare rows.
        scores.append(abs(excess) / math.sqrt(pairs * np.mean(unrelated**2) + 4))
    return max(scores)

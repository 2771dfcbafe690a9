"""Fixed samples of a set's rows."""

import functools

import numpy as np

from fastgm.data.rows import Rows

# Every small call takes such a sample for its frame, so these are kept.
FEW = 64


def sample_indices(count: int, size: int, seed: int = 0) -> np.ndarray:
    """At most `size` ascending indices, one from each equal stretch, so that sorted data is covered."""
    if count <= size:
        return np.arange(count)
    return _few_indices(count, size, seed).copy() if size <= FEW else _indices(count, size, seed)


def _indices(count: int, size: int, seed: int) -> np.ndarray:
    edges = np.arange(size + 1) * count // size
    return edges[:-1] + (_uniform(size, seed) * np.diff(edges)).astype(np.int64)


_few_indices = functools.lru_cache(_indices)


@functools.lru_cache(maxsize=32)
def _uniform(size: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).random(size)


def sample(rows: Rows, size: int, seed: int = 0) -> Rows:
    return rows if len(rows) <= size else rows.select(sample_indices(len(rows), size, seed))

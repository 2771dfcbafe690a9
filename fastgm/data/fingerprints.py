"""Hashes of rows: of every value, or of a few rows where another read would cost too much."""

import hashlib
from collections.abc import Iterator

import numpy as np
import xxhash

from fastgm.data.rows import Rows
from fastgm.data.sampling import sample_indices

BLOCK_BYTES = 1 << 22
SAMPLED_ENTRIES, FEWEST_SAMPLED_ROWS = 2**18, 8


def fingerprint_of(rows: Rows) -> str:
    """Of the number of rows, their width, their dtype and every value. XXH3 is faster than any disk."""
    digest = xxhash.xxh3_128(f"{len(rows)} {rows.width} {rows.dtype.name}".encode())
    for block in byte_blocks(rows):
        digest.update(block)
    return digest.hexdigest()


def sampled_fingerprint(values: Rows | np.ndarray, entries: int = SAMPLED_ENTRIES) -> str:
    """Of about this many values in fixed rows, or of a whole array. Saved reports hold it."""
    if isinstance(values, Rows):
        values = values.take(sample_indices(len(values), max(entries // values.width, FEWEST_SAMPLED_ROWS)))
    return hashlib.sha256(values.astype(np.float64).tobytes()).hexdigest()[:16]


def byte_blocks(rows: Rows) -> Iterator[memoryview]:
    step = max(BLOCK_BYTES // (rows.width * rows.dtype.itemsize), 1)
    for start in range(0, len(rows), step):
        yield rows.read(start, min(start + step, len(rows))).reshape(-1).view(np.uint8).data

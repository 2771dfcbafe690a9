"""Rows that carry the results of work done on them alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

from fastgm.data.rows import DerivedRows, Rows
from fastgm.errors import InputError

BLOCK_BYTES = 1 << 22


class RememberingRows(DerivedRows):
    """All of `parent`, with a `memo` for `engine.memo.remember`. No part of the rows carries the memo."""

    def __init__(self, parent: Rows, memo: Any) -> None:
        super().__init__(parent, len(parent))
        self.memo = memo

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.parent.read(start, stop)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.parent.take(indices)

    def take_into(self, indices: np.ndarray, out: np.ndarray) -> None:
        self.parent.take_into(indices, out)

    def expect(self, indices: np.ndarray) -> None:
        self.parent.expect(indices)

    def locate(self, row: int) -> str:
        return self.parent.locate(row)

    def section(self, start: int, stop: int) -> Rows:
        return self.parent.section(start, stop)

    def select(self, indices: np.ndarray) -> Rows:
        return self.parent.select(indices)

    def detach_range(self, start: int, stop: int) -> Rows:
        return self.parent.detach_range(start, stop)

    def detach_indices(self, indices: np.ndarray) -> Rows:
        return self.parent.detach_indices(indices)


class FingerprintedRows(RememberingRows):
    """A memo that outlives a call, so its rows may have changed by the next."""

    def __init__(self, parent: Rows, memo: Any, fingerprint: str) -> None:
        super().__init__(parent, memo)
        self.fingerprint = fingerprint

    def checked(self) -> RememberingRows:
        """The same rows and memo, for the length of one call."""
        if fingerprint_of(self.parent) != self.fingerprint:
            raise InputError(
                f"{self.name} has changed since its reference was made; make the reference again"
            )
        return RememberingRows(self.parent, self.memo)


def fingerprint_of(rows: Rows) -> str:
    """Of the number of rows, their width, their dtype and every value. XXH3 is faster than any disk."""
    digest = xxhash.xxh3_128(f"{len(rows)} {rows.width} {rows.dtype.name}".encode())
    for block in byte_blocks(rows):
        digest.update(block)
    return digest.hexdigest()


def byte_blocks(rows: Rows) -> Iterator[memoryview]:
    step = max(BLOCK_BYTES // (rows.width * rows.dtype.itemsize), 1)
    for start in range(0, len(rows), step):
        yield rows.read(start, min(start + step, len(rows))).reshape(-1).view(np.uint8).data

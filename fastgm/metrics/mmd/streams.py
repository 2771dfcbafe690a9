"""The linear and block estimators for rows that arrive in batches."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from fastgm.data import ArrayRows, Rows, Samples, as_rows
from fastgm.data.matching import matched
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.pairs.survey import choose_frame, lengths_of
from fastgm.engine.shuffle import Window, window_size
from fastgm.errors import InputError, whole_number
from fastgm.kernels import Gaussian, Kernel
from fastgm.metrics.mmd.bandwidth import MEDIAN_ROWS, resolve_kernel
from fastgm.metrics.mmd.block import block_terms
from fastgm.metrics.mmd.linear import linear_terms
from fastgm.metrics.mmd.result import MMD, mean_of_terms
from fastgm.metrics.mmd.running_mean import RunningMean

# How far one side may run ahead of the other.
MOST_WAITING_ENTRIES = 2**25


class _Stream(ABC):
    def __init__(self, kernel: Kernel | None, rows_per_term: int) -> None:
        self.kernel = self._given = Gaussian() if kernel is None else kernel
        self.n_x = self.n_y = 0
        self._rows_per_term = rows_per_term
        # Rows are used in whole steps, so that the batch sizes cannot change the bandwidth.
        self._step = MEDIAN_ROWS + -MEDIAN_ROWS % rows_per_term
        self._terms = RunningMean()
        self._waiting: list[list[np.ndarray]] = [[], []]
        # No rows, but the shape and column names that all batches must have.
        self._layout: Rows | None = None

    @abstractmethod
    def _terms_of(self, kernel: Kernel, pair: tuple[Window, Window]) -> RunningMean: ...

    @abstractmethod
    def _settings(self) -> dict[str, Any]: ...

    def update(self, x_batch: Samples, y_batch: Samples) -> Self:
        """Add rows, which must arrive in random order. The two batches may differ in size."""
        x, y = self._matched(as_rows(x_batch, "x_batch"), as_rows(y_batch, "y_batch"))
        for side in (x, y):
            lengths_of(side, choose_frame(side, centred=False))
        for span in blocks(max(len(x), len(y)), window_size(x.width)):
            # Copies, since the caller may reuse its buffers.
            self._add(
                [
                    [side.read(span.start, min(span.stop, len(side))).copy()]
                    if span.start < len(side)
                    else []
                    for side in (x, y)
                ]
            )
        self.n_x, self.n_y = self.n_x + len(x), self.n_y + len(y)
        return self

    def merge(self, other: Self) -> Self:
        """Add the rows that another accumulator has seen. That one is left as it is."""
        if type(other) is not type(self) or other._settings() != self._settings() or other is self:
            raise InputError(f"other must be another {type(self).__name__} with the same block size")
        if other._layout is None:
            return self
        # One that has used no rows yet can still take its bandwidth from the other.
        both_used = self._terms.count and other._terms.count
        mine, theirs = (self.kernel, other.kernel) if both_used else (self._given, other._given)
        if mine != theirs:
            raise InputError(f"cannot merge {mine} with {theirs}; give both one kernel, with a fixed sigma")
        if self._layout is not None and self._layout.columns != other._layout.columns:
            raise InputError("other has different column names, or has them in another order")
        self._matched(other._layout)
        if other._terms.count:
            self.kernel = other.kernel
        self._terms += other._terms
        self.n_x, self.n_y = self.n_x + other.n_x, self.n_y + other.n_y
        self._add(other._waiting)
        return self

    def compute(self) -> MMD:
        """The estimate so far. More rows can be added afterwards."""
        final = copy.copy(self)
        final._use(self._rows_per_term)
        terms = final._terms
        if not terms.count:
            raise InputError(
                f"{type(self).__name__} needs at least {self._rows_per_term} rows of each set, "
                f"but has {self.n_x} and {self.n_y}"
            )
        counts = {"n_x": self.n_x, "n_y": self.n_y, "rows_used": terms.count * self._rows_per_term}
        return mean_of_terms(terms, final.kernel, **self._settings(), **counts)

    def _matched(self, *batches: Rows) -> list[Rows]:
        layout = self._layout
        if layout is None:
            layout = ArrayRows("the first batch", np.empty((0, *batches[0].shape[1:])))
            layout.columns = batches[0].columns
        found = matched([layout, *batches])[1:]
        self._layout = layout
        return found

    def _add(self, parts: list[list[np.ndarray]]) -> None:
        assert self._layout is not None
        room = max(MOST_WAITING_ENTRIES // self._layout.width, 2 * self._step)
        for waiting, new in zip(self._waiting, parts, strict=True):
            if sum(map(len, waiting)) < room:
                waiting.extend(new)
        self._use(self._step)

    def _use(self, step: int) -> None:
        count = min(sum(map(len, waiting)) for waiting in self._waiting) // step * step
        if not count:
            return
        held = [np.concatenate(waiting) for waiting in self._waiting]
        x, y = ArrayRows("x_batch", held[0][:count]), ArrayRows("y_batch", held[1][:count])
        first = min(count, MEDIAN_ROWS)
        self.kernel = resolve_kernel(self.kernel, x.section(0, first), y.section(0, first))
        self._terms += self._terms_of(self.kernel, (Window(x, 1, None), Window(y, 1, None)))
        self._waiting = [[rows[count:].copy()] for rows in held]


class LinearMMD(_Stream):
    """`mmd2(estimator="linear", shuffle=False)` of all the batches, without keeping them.

    A median bandwidth comes from the first 1,000 rows of x. Accumulators that are to be merged
    need the same kernel, so give them a fixed one.
    """

    def __init__(self, *, kernel: Kernel | None = None) -> None:
        super().__init__(kernel, 2)

    def _terms_of(self, kernel: Kernel, pair: tuple[Window, Window]) -> RunningMean:
        return linear_terms(kernel, pair)

    def _settings(self) -> dict[str, Any]:
        return {"estimator": "linear"}


class BlockMMD(_Stream):
    """`mmd2(estimator="block", shuffle=False)` of all the batches. The kernel is as for `LinearMMD`."""

    def __init__(self, *, kernel: Kernel | None = None, block_size: int = 100) -> None:
        super().__init__(kernel, whole_number("block_size", block_size, at_least=2))

    def _terms_of(self, kernel: Kernel, pair: tuple[Window, Window]) -> RunningMean:
        return block_terms(kernel, self._rows_per_term, pair)

    def _settings(self) -> dict[str, Any]:
        return {"estimator": "block", "block_size": self._rows_per_term}

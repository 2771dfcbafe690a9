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
from fastgm.engine.tasks.settings import machine_memory
from fastgm.errors import InputError, whole_number
from fastgm.kernels import Gaussian, Kernel
from fastgm.metrics.mmd.bandwidth import MEDIAN_ROWS, refuse_too_narrow, resolve_kernel
from fastgm.metrics.mmd.block import block_terms
from fastgm.metrics.mmd.linear import linear_terms
from fastgm.metrics.mmd.order import RUN_LENGTH, StreamRuns, refuse_ordered
from fastgm.metrics.mmd.result import MMD, mean_of_terms
from fastgm.metrics.mmd.running_mean import RunningMean

# The share of the machine's memory that rows may take while they wait for partners.
WAITING_SHARE = 0.25


class _Stream(ABC):
    def __init__(self, kernel: Kernel | None, rows_per_term: int) -> None:
        self.kernel = self._given = Gaussian() if kernel is None else kernel
        self.n_x = self.n_y = 0
        self._rows_per_term = rows_per_term
        # Rows are used in whole steps, so that the batch sizes cannot change the bandwidth.
        self._step = MEDIAN_ROWS + -MEDIAN_ROWS % rows_per_term
        self._terms = RunningMean()
        self._waiting: list[list[np.ndarray]] = [[], []]
        self._runs: list[StreamRuns] = []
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
        self._require_room([x, y])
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
            self._runs = list(map(StreamRuns.merged, self._runs, other._runs)) or other._runs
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
        for name, kept in zip("xy", final._runs, strict=True):
            refuse_ordered(kept.runs, name, "shuffle them, or pass them all to mmd2, which does")
        x, y = (
            ArrayRows(name, np.concatenate([*kept.runs, *waiting]))
            for name, kept, waiting in zip("xy", final._runs, self._waiting, strict=True)
        )
        refuse_too_narrow(terms.mean[-1], final.kernel, x, y)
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

    def _require_room(self, batches: list[Rows]) -> None:
        x_count, y_count = (
            sum(map(len, held)) + len(new) for held, new in zip(self._waiting, batches, strict=True)
        )
        name, ahead = ("x", batches[0]) if x_count > y_count else ("y", batches[1])
        if abs(x_count - y_count) * ahead.width * ahead.dtype.itemsize > WAITING_SHARE * machine_memory():
            raise InputError(
                f"{abs(x_count - y_count):,} rows of {name} would be waiting for partners, which is too many "
                "for the memory here; give the two sets in turns"
            )

    def _add(self, parts: list[list[np.ndarray]]) -> None:
        self._waiting = [waiting + new for waiting, new in zip(self._waiting, parts, strict=True)]
        self._use(self._step)

    def _use(self, step: int) -> None:
        count = min(sum(map(len, waiting)) for waiting in self._waiting) // step * step
        if not count:
            return
        held, rests = zip(*(_split(waiting, count) for waiting in self._waiting), strict=True)
        x, y = ArrayRows("x_batch", held[0]), ArrayRows("y_batch", held[1])
        first = min(count, MEDIAN_ROWS)
        self.kernel = resolve_kernel(self.kernel, x.section(0, first), y.section(0, first))
        self._terms += self._terms_of(self.kernel, (Window(x, 1, None), Window(y, 1, None)))
        runs = self._runs or [StreamRuns(np.empty((0, RUN_LENGTH, x.width), np.uint8))] * 2
        self._runs, self._waiting = list(map(StreamRuns.extended, runs, held)), list(rests)


def _split(parts: list[np.ndarray], count: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """The first `count` rows, and the rest, most of which is left uncopied."""
    last = int(np.searchsorted(np.cumsum([len(part) for part in parts]), count))
    joined = np.concatenate(parts[: last + 1])
    return joined[:count], [joined[count:].copy(), *parts[last + 1 :]]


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

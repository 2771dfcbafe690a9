"""Neighbours and Parzen estimates of fixed rows against a stream of samples that is never stored."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from fastgm.data import ArrayRows, Rows, Samples, as_rows
from fastgm.data.fingerprints import sampled_fingerprint
from fastgm.engine.pairs.survey import choose_frame, lengths_of
from fastgm.engine.sums.log_sums import log_sums
from fastgm.engine.tasks.settings import require_memory
from fastgm.errors import InputError, one_of, whole_number
from fastgm.kernels import checked_sigma
from fastgm.metrics.neighbors.nearest import METRICS, Neighbors, as_neighbors, compared, search_by
from fastgm.metrics.neighbors.parzen import Parzen, parzen_result
from fastgm.metrics.streams import Accumulator, RowBuffer, State, batch_rows, layout_of
from fastgm.reductions.heap import Heaps

# A pass packs the fixed rows anew, so small batches wait until there are enough to repay that.
BUFFER_VALUES, BUFFER_ROWS = 2**22, 2**15


class _Against(Accumulator):
    """Fixed rows against a stream. It buffers batches, and folds each pass into a total."""

    def __init__(self, fixed: Samples, name: str, options: dict[str, Any]) -> None:
        rows = as_rows(fixed, name)
        require_memory(
            len(rows) * rows.width * rows.dtype.itemsize, f"a copy of {rows.name}", "pass fewer rows"
        )
        self._options = options
        self._fixed = ArrayRows(rows.name, self._checked(rows).reshape(rows.shape).copy())
        self._fixed.columns = rows.columns
        self.reset()

    def reset(self) -> Self:
        """Forget every batch, and keep the fixed rows and the options."""
        self.count = self._folded = 0
        self._total: Any = None
        self._waiting = RowBuffer(layout_of(self._fixed, self._fixed.name))
        return self

    def update(self, batch: Samples) -> Self:
        """Add an array, a file or a list of files. An empty or refused batch changes nothing."""
        if (rows := batch_rows(batch, "batch")) is None:
            return self
        rows = self._waiting.matched(rows)
        capacity = min(BUFFER_VALUES // rows.width, BUFFER_ROWS)
        if self._waiting.count + len(rows) > capacity:
            self._flush()
        if len(rows) > capacity:
            self._fold(self._measure(rows), len(rows))
        else:
            self._waiting = self._waiting.plus(self._checked(rows))
        self.count += len(rows)
        return self

    def merge(self, other: Self) -> Self:
        """Add all that `other` has seen, as if it came next. `other` is unchanged."""
        if type(other) is not type(self) or other._options != self._options:
            raise InputError(f"other must be a {type(self).__name__} with the same options, {self._options}")
        mine, theirs = (rows.read(0, len(rows)) for rows in (self._fixed, other._fixed))
        if self._fixed.columns != other._fixed.columns or not np.array_equal(mine, theirs):
            raise InputError(f"other was made for different rows than {self._fixed.name}")
        total, folded, waiting = other._total, other._folded, other._waiting
        self._flush()
        if folded:
            self._fold(total, folded)
        self._waiting, self.count = waiting, self.count + other.count
        return self

    def _identity(self) -> Any:
        return self._options, self._fixed.columns, len(self._fixed), sampled_fingerprint(self._fixed.array)

    def _state(self) -> dict[str, Any]:
        total = dict(enumerate(self._total)) if self._folded else {}
        return {"folded": self._folded, **self._waiting.state("waiting")} | {
            f"total_{place}": part for place, part in total.items()
        }

    def _restore(self, state: State) -> None:
        self._folded, self._waiting = int(state["folded"]), RowBuffer.from_state(state, "waiting")
        self.count = self._folded + self._waiting.count
        if self._folded:
            self._total = self._saved_total(state)

    def _flush(self) -> None:
        if self._waiting.count:
            self._fold(self._measure(self._waiting.rows()), self._waiting.count)
            self._waiting = RowBuffer(self._waiting.layout)

    def _fold(self, part: Any, count: int) -> None:
        self._total = self._combine(self._total, part) if self._folded else part
        self._folded += count

    def _checked(self, rows: Rows) -> np.ndarray:
        lengths_of(rows, choose_frame(rows))
        return rows.read(0, len(rows))

    @abstractmethod
    def _measure(self, rows: Rows) -> Any:
        """The total of these rows alone."""

    @abstractmethod
    def _saved_total(self, state: State) -> Any:
        """The total, from its parts along the first axis."""

    @abstractmethod
    def _combine(self, earlier: Any, later: Any) -> Any:
        """The total of the rows folded so far and of those that follow them."""


class NeighborAccumulator(_Against):
    """`nearest_neighbors(queries, data)` for data that arrives in batches, numbered in order of arrival.

    Parameters
    ----------
    queries : array-like or path
        The fixed rows, which are copied.
    k, metric
        As for `nearest_neighbors`.

    Attributes
    ----------
    count : int
        The rows seen so far.

    Examples
    --------
    >>> import fastgm as gm
    >>> nearest = gm.NeighborAccumulator([[0, 0]], k=2)
    >>> nearest.update([[3, 4], [9, 9]]).update([[0, 1]]).compute()
    Neighbors(distances=array([[1., 5.]]), indices=array([[2, 0]]))
    """

    def __init__(self, queries: Samples, *, k: int = 1, metric: str = "euclidean") -> None:
        self.k, self.metric = whole_number("k", k), one_of("metric", metric, METRICS)
        super().__init__(queries, "queries", {"k": self.k, "metric": metric})

    def compute(self) -> Neighbors:
        """The neighbours among the rows so far. More may be added afterwards."""
        if self.k > self.count:
            raise InputError(f"k={self.k} exceeds the {self.count} rows added so far")
        self._flush()
        return as_neighbors(Heaps(*map(np.copy, self._total)), self.metric)

    def _checked(self, rows: Rows) -> np.ndarray:
        compared(rows, self.metric).read(0, len(rows))  # Refuses a row that has no cosine.
        return super()._checked(rows)

    def _measure(self, rows: Rows) -> Heaps:
        return search_by(self.metric, self._fixed, rows, min(self.k, len(rows)))

    def _saved_total(self, state: State) -> Heaps:
        shape = len(self._fixed), min(self.k, self._folded)
        return Heaps(state["total_0"].reshape(shape), state["total_1"].reshape(shape))

    def _combine(self, earlier: Heaps, later: Heaps) -> Heaps:
        squared = np.hstack([earlier.values, later.values])
        indices = np.hstack([earlier.indices, later.indices + self._folded])
        # Stable, so that equal distances go to the lower index.
        kept = np.argsort(squared, axis=1, kind="stable")[:, : self.k]
        return Heaps(np.take_along_axis(squared, kept, 1), np.take_along_axis(indices, kept, 1))


class ParzenAccumulator(_Against):
    """`parzen(samples, test, sigma=sigma)` for samples that arrive in batches.

    Parameters
    ----------
    test : array-like or path
        The fixed rows, which are copied.
    sigma : float or sequence of float
        The entries of a list share one pass. Nothing is chosen here: to pick from a list, feed the stream
        to a second accumulator of validation rows.

    Attributes
    ----------
    count : int
        The samples seen so far.

    Examples
    --------
    >>> import fastgm as gm
    >>> estimate = gm.ParzenAccumulator([[0.0]], sigma=1).update([[1.0]]).update([[-1.0]]).compute()
    >>> round(estimate.value, 3)
    -1.419
    """

    def __init__(self, test: Samples, *, sigma: float | Sequence[float]) -> None:
        if isinstance(sigma, str):
            raise InputError(f"sigma must be a number or a list of numbers for a stream, not {sigma!r}")
        self.sigma = checked_sigma(sigma, "auto")
        self._sigmas = np.array(self.sigma, np.float64, ndmin=1)
        super().__init__(test, "test", {"sigma": self.sigma})

    def compute(self) -> Parzen | list[Parzen]:
        """The estimate from the samples so far, or one for each sigma of a list. More may be added later."""
        if not self.count:
            raise InputError("no samples have been added yet")
        self._flush()
        results = [
            parzen_result(sums, self.count, self._fixed, sigma, "given", {})
            for sigma, sums in zip(self._sigmas.tolist(), self._total, strict=True)
        ]
        return results if isinstance(self.sigma, tuple) else results[0]

    def _measure(self, rows: Rows) -> np.ndarray:
        return log_sums(self._fixed, rows, self._sigmas)

    def _saved_total(self, state: State) -> np.ndarray:
        return np.array(
            [state[f"total_{place}"].reshape(len(self._fixed)) for place in range(len(self._sigmas))]
        )

    def _combine(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        return np.logaddexp(earlier, later)

"""The mean and covariance of a stream of rows, in float64."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fastgm.data import ArrayRows, Rows, Samples, as_rows, concatenate
from fastgm.data.matching import matched
from fastgm.data.work import Work
from fastgm.engine.tasks.blas import serial_blas
from fastgm.errors import InputError
from fastgm.metrics.blocks import product_block_rows, row_blocks
from fastgm.metrics.moments.covariance import computed_factor, require_matrix_memory, stored_factor
from fastgm.metrics.moments.sums import Sums, combined, covariance_of, with_blocks
from fastgm.metrics.streams import Accumulator, RowBuffer, State, batch_rows, layout_of
from fastgm.results import Result
from fastgm.tiles.centring import centred_block


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MeanAndCovariance(Result):
    """What `Moments.compute` returns. It unpacks as the mean and the covariance.

    Attributes
    ----------
    mean, covariance : numpy.ndarray
        In float64. The covariance is over count - 1.
    count : int or None
        The number of rows. None for moments that were read from a file or given as a pair.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.Moments([[0, 1], [2, 5]]).compute().mean.tolist()
    [1.0, 3.0]
    """

    count: int | None
    _layout: Rows  # No rows: just the name, sample shape and column names.
    _origin: np.ndarray  # The mean is origin + offset, as in `Sums`.
    _offset: np.ndarray
    _covariance: np.ndarray | None = None
    _scaled_rows: np.ndarray | None = None  # Stands in for the covariance while it is the smaller.

    @property
    def mean(self) -> np.ndarray:
        return self._origin + self._offset

    @property
    def covariance(self) -> np.ndarray:
        if self._covariance is not None:
            return self._covariance.copy()
        require_matrix_memory(self._layout.width, self._layout.width, self._layout.name)
        with serial_blas():
            return self.factor.T @ self.factor

    @cached_property
    @serial_blas()
    def factor(self) -> np.ndarray:
        """F with F.T @ F = covariance. Computed once."""
        if self._covariance is None:
            assert self._scaled_rows is not None
            return self._scaled_rows
        if self.count is None:
            return stored_factor(self._covariance, self._layout.name)
        return computed_factor(self._covariance)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.mean, self.covariance))

    def __repr__(self) -> str:
        return f"MeanAndCovariance(count={self.count}, features={self._layout.width})"


def given_moments(mean: np.ndarray, covariance: np.ndarray, name: str) -> MeanAndCovariance:
    """Moments that were computed elsewhere, as float64 arrays."""
    if mean.ndim != 1 or covariance.shape != mean.shape * 2:
        raise InputError(
            f"{name} has moments of shapes {mean.shape} and {covariance.shape}, not (d,) and (d, d)"
        )
    if not (np.isfinite(mean).all() and np.isfinite(covariance).all()):
        raise InputError(f"{name} has NaN or infinity in its moments")
    require_matrix_memory(len(mean), len(mean), name)
    layout = ArrayRows(name, np.empty((0, len(mean))))
    return MeanAndCovariance(
        count=None, _layout=layout, _origin=mean, _offset=np.zeros_like(mean), _covariance=covariance
    )


class Moments(Accumulator):
    """Accumulates a mean and covariance, in memory that does not grow with the number of rows.

    `frechet_distance` accepts it in place of samples, and factorises the covariance only once.
    Up to one block of the latest rows is kept, so how the rows are cut into batches changes no bit.

    Parameters
    ----------
    samples : array-like or path, optional
        The first batch.

    Attributes
    ----------
    count : int
        The rows seen so far.

    Examples
    --------
    >>> import fastgm as gm
    >>> moments = gm.Moments().update([[0, 0], [2, 0]]).update([[4, 3]])
    >>> mean, covariance = gm.Moments().load_state_dict(moments.state_dict()).compute()
    >>> mean.tolist(), covariance.round(6).tolist()
    ([2.0, 1.0], [[4.0, 3.0], [3.0, 3.0]])
    """

    def __init__(self, samples: Samples = None) -> None:
        self.reset()
        if samples is not None:
            self.update(as_rows(samples, "samples"))

    def reset(self) -> Self:
        """Forget every batch."""
        self.count = 0
        self._sums: Sums | None = None
        self._waiting: RowBuffer | None = None
        self._computed: MeanAndCovariance | None = None
        return self

    def update(self, batch: Samples) -> Self:
        """Add an array, a file or a list of files. An empty or refused batch changes nothing."""
        rows, sums = batch_rows(batch, "batch"), self._sums
        if rows is None:
            return self
        name = "the earlier rows" if rows.name == "batch" else rows.name
        waiting = self._waiting or RowBuffer(layout_of(rows, name))
        rows, count, size = waiting.matched(rows), self.count + len(rows), product_block_rows(rows.width)
        require_matrix_memory(count, rows.width, rows.name)
        last = 0, len(rows)
        if waiting.count + len(rows) > size:
            rows = concatenate([waiting.rows(), rows], rows.name) if waiting.count else rows
            *full, last = row_blocks(rows, size)
            sums = with_blocks(sums, rows, full)
            waiting = RowBuffer(waiting.layout)
        self._waiting = waiting.plus(rows.read_float64(*last))
        self.count, self._sums, self._computed = count, sums, None
        return self

    def merge(self, other: Moments) -> Self:
        """Add the rows that `other` has seen, which stays as it is."""
        if not isinstance(other, Moments):
            raise InputError(f"other must be a Moments, not {type(other).__name__}")
        sums, waiting = other._sums, other._waiting
        if waiting is None:
            return self
        self._waiting = self._waiting or RowBuffer(waiting.layout)
        require_same_features(self._waiting.layout, waiting.layout)
        self.update(waiting.joined())
        if sums:
            self.count, self._sums = (
                self.count + sums.row_count,
                combined(self._sums, sums._replace(scatter=sums.scatter.copy())),
            )
        return self

    def compute(self) -> MeanAndCovariance:
        """The moments so far. More rows can still be added."""
        if self._waiting is None or self.count < 2:
            name = "this Moments" if self._waiting is None else self._waiting.layout.name
            raise InputError(f"a covariance needs at least 2 rows, but {name} has {self.count}")
        if self._computed is None:
            self._computed = _moments(self._sums, self._waiting.rows(), self._waiting.layout)
        return self._computed

    def _state(self) -> dict[str, Any]:
        waiting = self._waiting.state("waiting") if self._waiting else {}
        return {"count": self.count} | waiting | (self._sums._asdict() if self._sums else {})

    def _restore(self, state: State) -> None:
        self.count = int(state["count"])
        if self.count:
            self._waiting = RowBuffer.from_state(state, "waiting")
            if summed := self.count - self._waiting.count:
                width = self._waiting.layout.width
                origin, offset = (state[name].reshape(width) for name in ("origin", "offset"))
                self._sums = Sums(summed, origin, offset, state["scatter"].reshape(width, width))

    def __repr__(self) -> str:
        return f"Moments(count={self.count})"


class Factored(NamedTuple):
    origin: np.ndarray
    offset: np.ndarray
    factor: np.ndarray


class FactoredMoments(Work[Factored]):
    name, version, result = "moments", 1, Factored

    def compute(self, rows: Rows) -> Factored:
        rows.require(2, "a covariance")
        require_matrix_memory(len(rows), rows.width, rows.name)
        moments = _moments(None, rows, layout_of(rows, rows.name))
        return Factored(moments._origin, moments._offset, moments.factor)


@serial_blas()
def _moments(sums: Sums | None, rows: Rows, layout: Rows) -> MeanAndCovariance:
    """Of the summed rows and `rows` together."""
    count, covariance, scaled_rows = len(rows) + (sums.row_count if sums else 0), None, None
    if count <= rows.width:
        origin, offset, scaled_rows = centred_block(rows.read_float64(0, count))
        scaled_rows /= np.sqrt(count - 1)
    else:
        sums = with_blocks(sums, rows, row_blocks(rows, product_block_rows(rows.width)))
        origin, offset, covariance = sums.origin, sums.offset, covariance_of(sums, layout.name)
    return MeanAndCovariance(
        count=count,
        _layout=layout,
        _origin=origin,
        _offset=offset,
        _covariance=covariance,
        _scaled_rows=scaled_rows,
    )


def moments_of(rows: Rows) -> MeanAndCovariance:
    """Of one whole set, with the covariance already factorised."""
    origin, offset, factor = rows.work(FactoredMoments())
    layout = layout_of(rows, rows.name)
    return MeanAndCovariance(
        count=len(rows), _layout=layout, _origin=origin, _offset=offset, _scaled_rows=factor
    )


def require_same_features(first: Rows, second: Rows) -> None:
    if matched([first, second]) != [first, second]:
        raise InputError(f"{first.name} and {second.name} were accumulated with columns in different orders")

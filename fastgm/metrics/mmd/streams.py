"""The linear and block estimators for rows that arrive in batches."""

import copy
import dataclasses
import json
from abc import abstractmethod
from typing import Any, Self

import numpy as np

from fastgm.data import ArrayRows, Rows, Samples
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.pairs.survey import lengths_of
from fastgm.engine.shuffle import Window, window_size
from fastgm.engine.tasks.settings import machine_memory
from fastgm.errors import InputError, whole_number
from fastgm.kernels import MEDIAN_ROWS, Kernel
from fastgm.metrics.mmd.bandwidth import checked_kernel, refuse_too_narrow, resolve_kernel
from fastgm.metrics.mmd.block import block_terms
from fastgm.metrics.mmd.linear import linear_terms
from fastgm.metrics.mmd.order import RUN_LENGTH, StreamRuns, refuse_ordered
from fastgm.metrics.mmd.result import MMD, mean_of_terms
from fastgm.metrics.mmd.running_mean import RunningMean
from fastgm.metrics.streams import Accumulator, RowBuffer, State, batch_rows, json_array, layout_of
from fastgm.tiles.frame import Frame, padded

# The share of the machine's memory that rows may take while they wait for partners.
WAITING_SHARE = 0.25


class _Stream(Accumulator):
    def __init__(self, kernel: Kernel | None, rows_per_term: int) -> None:
        self._given, self._rows_per_term = checked_kernel(kernel), rows_per_term
        # Rows are used in whole steps, so that the batch sizes cannot change the bandwidth.
        self._step = MEDIAN_ROWS + -MEDIAN_ROWS % rows_per_term
        self.reset()

    @abstractmethod
    def _terms_of(self, kernel: Kernel, pair: tuple[Window, Window]) -> RunningMean: ...

    @abstractmethod
    def _settings(self) -> dict[str, Any]: ...

    def reset(self) -> Self:
        """Forget every batch, and any bandwidth that was taken from them."""
        self.kernel, self.n_x, self.n_y, self._terms = self._given, 0, 0, RunningMean()
        # For x and for y, once there has been a row.
        self._waiting: list[RowBuffer] = []
        self._runs: list[StreamRuns] = []
        return self

    def update(self, x_batch: Samples, y_batch: Samples) -> Self:
        """Add rows, in random order. Batches may differ in size or be empty. A refusal changes nothing."""
        batches = [batch_rows(x_batch, "x_batch"), batch_rows(y_batch, "y_batch")]
        if not (first := batches[0] or batches[1]):
            return self
        changed = copy.copy(self)
        layout = changed._start(layout_of(first, "the first batch"))
        x, y = (changed._waiting[0].matched(rows) if rows else layout for rows in batches)
        for side in filter(len, (x, y)):
            lengths_of(side, Frame(np.zeros(padded(side.width)), 1.0))
        changed._require_room(x, y)
        for span in blocks(max(len(x), len(y)), window_size(layout.width)):
            changed._add(
                [side.read(min(span.start, len(side)), min(span.stop, len(side))) for side in (x, y)]
            )
        vars(self).update(vars(changed), n_x=self.n_x + len(x), n_y=self.n_y + len(y))
        return self

    def merge(self, other: Self) -> Self:
        """Add the rows that another accumulator has seen. That one is left as it is."""
        if type(other) is not type(self) or other._settings() != self._settings() or other is self:
            raise InputError(f"other must be another {type(self).__name__} with the same block size")
        if not other._waiting:
            return self
        # One that has used no rows yet can still take its bandwidth from the other.
        both_used = self._terms.count and other._terms.count
        mine, theirs = (self.kernel, other.kernel) if both_used else (self._given, other._given)
        if mine != theirs:
            raise InputError(f"cannot merge {mine} with {theirs}; give both one kernel, with a fixed sigma")
        layout = other._waiting[0].layout
        if self._start(layout).columns != layout.columns:
            raise InputError("other has different column names, or has them in another order")
        self._waiting[0].matched(layout)
        if other._terms.count:
            self.kernel = other.kernel
        self._runs = list(map(StreamRuns.merged, self._runs, other._runs, strict=True))
        self._terms += other._terms
        self.n_x, self.n_y = self.n_x + other.n_x, self.n_y + other.n_y
        self._add([waiting.joined() for waiting in other._waiting])
        return self

    def compute(self) -> MMD:
        """The estimate so far. More rows can be added afterwards. Rows that came in order are refused."""
        final = copy.copy(self)
        final._use(self._rows_per_term)
        terms = final._terms
        if not terms.count:
            raise InputError(
                f"{type(self).__name__} needs at least {self._rows_per_term} rows of each set, "
                f"but has {self.n_x} and {self.n_y}"
            )
        seen = []
        for name, kept, waiting in zip("xy", final._runs, self._waiting, strict=True):
            refuse_ordered(np.array(kept.runs), name, "shuffle them, or pass them all to mmd2, which does")
            seen.append(ArrayRows(name, np.concatenate(kept.runs) if kept.runs else waiting.joined()))
        refuse_too_narrow(terms.mean[-1], final.kernel, *seen)
        counts = {"n_x": self.n_x, "n_y": self.n_y, "rows_used": terms.count * self._rows_per_term}
        return mean_of_terms(terms, final.kernel, **self._settings(), **counts)

    def _start(self, layout: Rows) -> Rows:
        """The layout that all batches must have, which is this one if there has been none."""
        if not self._waiting:
            self._waiting = [RowBuffer(layout)] * 2
            self._runs = [StreamRuns()] * 2
        return self._waiting[0].layout

    def _require_room(self, x: Rows, y: Rows) -> None:
        surplus = self._waiting[0].count + len(x) - self._waiting[1].count - len(y)
        name, ahead = ("x", x) if surplus > 0 else ("y", y)
        if (
            len(ahead)
            and abs(surplus) * ahead.width * ahead.dtype.itemsize > WAITING_SHARE * machine_memory()
        ):
            raise InputError(
                f"{abs(surplus):,} rows of {name} would be waiting for partners, which is too many "
                "for the memory here; give the two sets in turns"
            )

    def _add(self, new: list[np.ndarray]) -> None:
        self._waiting = [
            held.plus(rows) if len(rows) else held for held, rows in zip(self._waiting, new, strict=True)
        ]
        self._use(self._step)

    def _use(self, step: int) -> None:
        count = min((waiting.count for waiting in self._waiting), default=0) // step * step
        if not count:
            return
        held, rests = zip(*(waiting.split(count) for waiting in self._waiting), strict=True)
        x, y = ArrayRows("x_batch", held[0]), ArrayRows("y_batch", held[1])
        first = min(count, MEDIAN_ROWS)
        self.kernel = resolve_kernel(self.kernel, x.section(0, first), y.section(0, first))
        self._terms += self._terms_of(self.kernel, (Window(x, 1, None), Window(y, 1, None)))
        self._runs, self._waiting = list(map(StreamRuns.extended, self._runs, held, strict=True)), list(rests)

    def _identity(self) -> Any:
        return self._given, self._settings()

    def _state(self) -> dict[str, Any]:
        filled = {
            name: value
            for name, value in self.kernel.to_dict().items()
            if value != self._given.to_dict()[name]
        }
        state = {"filled": json_array(filled), "rows": [self.n_x, self.n_y], **vars(self._terms)}
        for name, waiting, kept in zip("xy", self._waiting, self._runs, strict=False):
            state |= waiting.state(name) | {
                f"{name}_{field}": value for field, value in kept._asdict().items()
            }
        return state

    def _restore(self, state: State) -> None:
        if filled := json.loads(state["filled"].tobytes()):
            self.kernel = dataclasses.replace(self._given, **filled)
        self.n_x, self.n_y = map(int, state["rows"])
        self._terms = RunningMean(int(state["count"]), state["mean"], state["squared_deviations"])
        for name in "xy" if self.n_x + self.n_y else "":
            self._waiting.append(RowBuffer.from_state(state, name))
            runs = state[f"{name}_runs"].reshape(-1, RUN_LENGTH, self._waiting[0].layout.width)
            self._runs.append(
                StreamRuns(tuple(runs), int(state[f"{name}_seen"]), int(state[f"{name}_stride"]))
            )


class LinearMMD(_Stream):
    """`mmd2(estimator="linear", shuffle=False)` of all the batches, without keeping them.

    It has `update`, `compute`, `merge`, `reset`, `state_dict` and `load_state_dict`.

    Parameters
    ----------
    kernel : Kernel, optional
        A median bandwidth comes from the first 1,000 rows of x, so accumulators that are to be merged
        need a fixed one.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.LinearMMD(kernel=gm.Energy()).update([0, 0], []).update([], [3, 3]).compute().value
    6.0
    """

    def __init__(self, *, kernel: Kernel | None = None) -> None:
        super().__init__(kernel, 2)

    def _terms_of(self, kernel: Kernel, pair: tuple[Window, Window]) -> RunningMean:
        return linear_terms(kernel, pair)

    def _settings(self) -> dict[str, Any]:
        return {"estimator": "linear"}


class BlockMMD(_Stream):
    """`mmd2(estimator="block", shuffle=False)` of all the batches, with the methods of `LinearMMD`.

    Parameters
    ----------
    kernel : Kernel, optional
        As for `LinearMMD`.
    block_size : int
        Rows of each set in a block.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.BlockMMD(kernel=gm.Energy(), block_size=3).update([0, 0, 0], [3, 3, 3]).compute().value
    6.0
    """

    def __init__(self, *, kernel: Kernel | None = None, block_size: int = 100) -> None:
        super().__init__(kernel, whole_number("block_size", block_size, at_least=2))

    def _terms_of(self, kernel: Kernel, pair: tuple[Window, Window]) -> RunningMean:
        return block_terms(kernel, self._rows_per_term, pair)

    def _settings(self) -> dict[str, Any]:
        return {"estimator": "block", "block_size": self._rows_per_term}

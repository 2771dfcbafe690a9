"""What accumulators share: a buffer for rows that arrive in batches, and saving as plain arrays."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastgm.data import ArrayRows, Rows, Samples, as_rows
from fastgm.data.matching import matched
from fastgm.errors import InputError
from fastgm.results import jsonable

# Smaller blocks are joined as they come, since each costs as much as a few rows do.
SMALL_BLOCK_BYTES = 2**16


State = dict[str, np.ndarray]


def batch_rows(batch: Samples, name: str) -> Rows | None:
    """None for an empty batch, which a filter or the end of a shard can leave."""
    is_empty = (
        not batch if isinstance(batch, list | tuple) else tuple(getattr(batch, "shape", ()))[:1] == (0,)
    )
    return None if is_empty else as_rows(batch, name)


def layout_of(rows: Rows, name: str) -> Rows:
    """No rows: only a name, and the sample shape and column names of `rows`."""
    layout = ArrayRows(name, np.empty((0, *rows.shape[1:])))
    layout.columns = rows.columns
    return layout


@dataclass(frozen=True)
class RowBuffer:
    """Rows that wait to be used. Methods return a new buffer, so a refused batch changes nothing."""

    layout: Rows
    blocks: tuple[np.ndarray, ...] = ()
    count: int = 0

    def matched(self, batch: Rows) -> Rows:
        """The batch with its columns in the buffer's order. Refuses one with other features."""
        return matched([self.layout, batch])[1]

    def plus(self, block: np.ndarray) -> RowBuffer:
        """With a copy of the block, since a training loop reuses its arrays."""
        kept = len(self.blocks) - bool(
            self.blocks and self.blocks[-1].nbytes + block.nbytes < SMALL_BLOCK_BYTES
        )
        last = np.concatenate([*self.blocks[kept:], block])
        return RowBuffer(self.layout, (*self.blocks[:kept], last), self.count + len(block))

    def joined(self) -> np.ndarray:
        return np.concatenate(self.blocks or [np.empty((0, self.layout.width), np.uint8)])

    def rows(self) -> Rows:
        return ArrayRows(self.layout.name, self.joined())

    def split(self, count: int) -> tuple[np.ndarray, RowBuffer]:
        """The first `count` rows, and the rest, most of which is left uncopied."""
        last = int(np.searchsorted(np.cumsum([len(block) for block in self.blocks]), count))
        joined = np.concatenate(self.blocks[: last + 1])
        rest = (joined[count:].copy(), *self.blocks[last + 1 :])
        return joined[:count], RowBuffer(self.layout, rest, self.count - count)

    def state(self, prefix: str) -> State:
        rows = self.joined().reshape(self.count, *self.layout.shape[1:])
        return {f"{prefix}_rows": rows, f"{prefix}_columns": json_array(self.layout.columns)}

    @classmethod
    def from_state(cls, state: State, prefix: str) -> RowBuffer:
        rows = ArrayRows("the saved rows", state[f"{prefix}_rows"])
        columns = json.loads(state[f"{prefix}_columns"].tobytes())
        rows.columns = columns and tuple(columns)
        return cls(layout_of(rows, rows.name)).plus(rows.read(0, len(rows)))


def json_array(content: Any) -> np.ndarray:
    """As bytes, since a tensor cannot hold text."""
    return np.frombuffer(json.dumps(jsonable(content), sort_keys=True).encode(), np.uint8).copy()


class Accumulator(ABC):
    """A metric of batches. Subclasses replace their attributes' values, and never write into them."""

    @abstractmethod
    def reset(self) -> Self:
        """Forget every batch, and keep the options."""

    def state_dict(self) -> State:
        """Everything seen so far, as NumPy arrays of numbers, for `np.savez` or a checkpoint."""
        return {"kind": self._kind()} | {name: np.array(array) for name, array in self._state().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> Self:
        """Go on from the `state_dict()` of an accumulator with the same options. Tensors work too."""
        name, loaded = type(self).__name__, copy.copy(self).reset()
        try:
            arrays = {key: np.asarray(value).copy() for key, value in state.items()}
            if not np.array_equal(arrays["kind"], self._kind()):
                raise InputError(f"state is not that of a {name} with these arguments")
            loaded._restore(arrays)
        except InputError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"state is not the whole state_dict() of a {name}: {error!r}") from None
        vars(self).update(vars(loaded))
        return self

    def _kind(self) -> np.ndarray:
        return json_array([type(self).__name__, self._identity()])

    def _identity(self) -> Any:
        """The arguments that a saved state must share, for JSON."""
        return None

    @abstractmethod
    def _state(self) -> Mapping[str, Any]:
        """Arrays and numbers by name."""

    @abstractmethod
    def _restore(self, state: State) -> None:
        """Undo `_state`, on an accumulator that has been reset. `reshape` refuses a wrong size."""

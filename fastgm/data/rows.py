"""Rows on demand: the one type through which every metric sees its samples."""

import copy
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np

from fastgm.data.work import Store, Work
from fastgm.errors import InputError

# What `read` and `take` may return; compiled code reads exactly these.
BLOCK_DTYPES = tuple(np.dtype(name) for name in ("uint8", "float16", "float32", "float64"))
# A 4096 x 4096 colour image fits; a corrupt header's row would not fit in memory.
# The integer formats keep their dot products within int32 up to this width.
MAX_FEATURES = 1 << 22
# HDF5 and Zarr headers can claim any number of rows without storing one.
MAX_ROWS = 10**11


@functools.cache
def block_dtype(stored: np.dtype) -> np.dtype:
    """The narrowest block dtype that holds the stored values."""
    return next((dtype for dtype in BLOCK_DTYPES if np.can_cast(stored, dtype)), BLOCK_DTYPES[-1])


def is_real(dtype: np.dtype) -> bool:
    # bfloat16 and its kin have the kind of a record, but can be cast.
    return dtype.kind in "biuf" or (dtype.kind == "V" and np.can_cast(dtype, np.float64))


def check_samples(name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Refuse an array that is not rows of real numbers."""
    if not is_real(dtype):
        kinds = {"c": "complex numbers", "O": "Python objects", "V": "records", "m": "times", "M": "dates"}
        raise InputError(f"{name} holds {kinds.get(dtype.kind, 'text')}, not real numbers")
    if not shape:
        raise InputError(f"{name} is a single number, not rows of samples")
    if 0 in shape[1:]:
        raise InputError(f"{name} has no features: its shape is {shape}")
    if shape[0] > MAX_ROWS:
        raise InputError(f"{name} claims {shape[0]:,} rows, above the limit of {MAX_ROWS:,}")
    if math.prod(shape[1:]) > MAX_FEATURES:
        raise InputError(
            f"{name} has samples of shape {shape[1:]}, above the limit of {MAX_FEATURES:,} features"
        )


class Rows(ABC):
    """Samples that are fetched a block at a time, from any thread.

    Blocks are two-dimensional, C-contiguous and of `dtype`. They may be views of the user's
    array, so nobody writes to them. Their values are unchecked: whoever meets one that is not
    finite calls `refuse`.
    """

    # The features' names, if the rows come from a table with a header.
    columns: tuple[str, ...] | None = None
    # The user's number for each row, if these were cut from a longer source.
    origin: range | np.ndarray | None = None
    # Where a `SampleSet` keeps its work. Other rows keep none.
    store: Store | None = None

    def __init__(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.name = name
        self.shape = shape
        self.dtype = dtype

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray:
        """Rows `start` to `stop`, which lie within the data."""

    @abstractmethod
    def take(self, indices: np.ndarray) -> np.ndarray:
        """The given rows in the given order. Ascending runs are the quickest."""

    def locate(self, row: int) -> str:
        """Where the user can find a row."""
        return f"row {row if self.origin is None else self.origin[row]} of {self.name}"

    def take_into(self, indices: np.ndarray, out: np.ndarray) -> None:
        """`take` into part of a larger block. The indices lie within the data."""
        out[...] = self.take(indices)

    def in_place(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """A block that holds these rows, and where, if there is one that needs no copying or reading."""
        return None

    def expect(self, indices: np.ndarray) -> None:  # noqa: B027
        """A hint that these rows are about to be taken."""

    def section(self, start: int, stop: int) -> Rows:
        """A contiguous part, still on demand, whose pickle holds only what that part needs."""
        return SectionRows(self, start, stop)

    def detach_range(self, start: int, stop: int) -> Rows:
        """Rows `start` to `stop`, in the smallest form that another process can read."""
        return SelectedRows(self, np.arange(start, stop))

    def detach_indices(self, indices: np.ndarray) -> Rows:
        """As `detach_range`, for scattered rows."""
        start, stop = int(indices.min()), int(indices.max()) + 1
        return SelectedRows(self.detach_range(start, stop), indices - start)

    def _narrowed(self, rows: slice | np.ndarray, **changes: Any) -> Self:
        """A copy that stands for `rows` alone, given the attributes that must change with that."""
        origin = range(len(self)) if self.origin is None else self.origin
        part = copy.copy(self)
        if isinstance(rows, slice):
            part.origin = origin[rows]
        else:
            part.origin = rows + origin.start if isinstance(origin, range) else origin[rows]
        part.shape = (len(part.origin), *self.shape[1:])
        vars(part).update(changes)
        return part

    def select(self, indices: np.ndarray) -> Rows:
        """Some of the rows, still on demand."""
        return SelectedRows(self, indices)

    def stored[Stored: tuple](self, work: Work[Stored]) -> Stored | None:
        """The result of this work, if it has been done and kept."""
        return self.store.get(work) if self.store else None

    def work[Stored: tuple](self, work: Work[Stored]) -> Stored:
        """The result of this work, which is done once where the rows have a store."""
        if not self.store:
            return work.compute(self)
        with self.store.reserving(work):
            return self.stored(work) or self.keep(work, work.compute(self))

    def keep[Stored: tuple](self, work: Work[Stored], result: Stored) -> Stored:
        """For a result that came as a by-product of other work."""
        if self.store:
            self.store.put(work, result)
        return result

    def require(self, count: int, purpose: str) -> None:
        if len(self) < count:
            raise InputError(f"{purpose} needs at least {count} rows, but {self.name} has {len(self)}")

    def refuse(self, row: int) -> NoReturn:
        """Raise the error for a row whose squared length is not finite."""
        values = self.read(row, row + 1)[0]
        if np.isnan(values).any():
            cause = f"NaN in column {np.isnan(values).argmax()}"
        elif np.isinf(values).any():
            cause = f"infinity in column {np.isinf(values).argmax()}"
        else:
            cause = "values so large that squared distances overflow float64; rescale the data"
        raise InputError(f"{self.locate(row)} has {cause}")

    def read_float64(self, start: int, stop: int) -> np.ndarray:
        """A checked float64 copy of a block, for code that computes with NumPy."""
        block = self.read(start, stop).astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            usable = np.isfinite(np.einsum("ij,ij->i", block, block))
        if not usable.all():
            self.refuse(start + int(usable.argmin()))
        return block


class ArrayRows(Rows):
    """A NumPy array or memory map, of any layout."""

    def __init__(self, name: str, array: np.ndarray) -> None:
        super().__init__(name, array.shape, block_dtype(array.dtype))
        self.array = array

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._as_block(self.array[start:stop])

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self._as_block(self.array[indices])

    def take_into(self, indices: np.ndarray, out: np.ndarray) -> None:
        if self.array.dtype == out.dtype and self.array.flags.c_contiguous and len(self):
            # Bytes, because NumPy would first copy the whole of an unaligned array; "clip",
            # because checking the indices would buffer the output.
            source = self.array.reshape(len(self), -1).view(np.uint8)
            source.take(indices, axis=0, out=out.view(np.uint8), mode="clip")
        else:
            out[...] = self.take(indices)

    def in_place(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        # Not for subclasses, whose pages may be on disk.
        is_block = type(self) is ArrayRows and self.array.dtype == self.dtype
        flags = self.array.flags
        return (
            (self.read(0, len(self)), indices) if is_block and flags.c_contiguous and flags.aligned else None
        )

    def detach_range(self, start: int, stop: int) -> Rows:
        return self._narrowed(slice(start, stop), array=self.array[start:stop])

    def detach_indices(self, indices: np.ndarray) -> Rows:
        return self._narrowed(indices, array=self.array[indices])

    def _as_block(self, part: np.ndarray) -> np.ndarray:
        block = np.ascontiguousarray(part, self.dtype).reshape(len(part), self.width)
        return block if block.flags.aligned else block.copy()


class DerivedRows(Rows):
    """`count` rows that come from `parent`."""

    def __init__(self, parent: Rows, count: int) -> None:
        super().__init__(parent.name, (count, *parent.shape[1:]), parent.dtype)
        self.parent = parent
        self.columns = parent.columns


class SelectedRows(DerivedRows):
    def __init__(self, parent: Rows, indices: np.ndarray) -> None:
        super().__init__(parent, len(indices))
        self.indices = indices

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.parent.take(self.indices[start:stop])

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.parent.take(self.indices[indices])

    def in_place(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        return self.parent.in_place(self.indices.take(indices))

    def locate(self, row: int) -> str:
        return self.parent.locate(int(self.indices[row]))

    def detach_range(self, start: int, stop: int) -> Rows:
        return self.parent.detach_indices(self.indices[start:stop])

    def detach_indices(self, indices: np.ndarray) -> Rows:
        return self.parent.detach_indices(self.indices[indices])


class SectionRows(DerivedRows):
    """A window on its parent, which it lets go of when pickled."""

    def __init__(self, parent: Rows, start: int, stop: int) -> None:
        super().__init__(parent, int(stop - start))
        self.start = int(start)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.parent.read(self.start + start, self.start + stop)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.parent.take(self.start + indices)

    def in_place(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        return self.parent.in_place(self.start + indices if self.start else indices)

    def locate(self, row: int) -> str:
        return self.parent.locate(self.start + row)

    def detach_range(self, start: int, stop: int) -> Rows:
        return self.parent.detach_range(self.start + start, self.start + stop)

    def detach_indices(self, indices: np.ndarray) -> Rows:
        return self.parent.detach_indices(self.start + indices)

    def __reduce__(self) -> tuple:
        if not len(self):
            return ArrayRows, (self.name, np.empty(self.shape, self.dtype))
        return copy.copy, (self.detach_range(0, len(self)),)


class ReorderedRows(DerivedRows):
    """A table with its columns in another order."""

    def __init__(self, parent: Rows, columns: tuple[str, ...]) -> None:
        super().__init__(parent, len(parent))
        position = {column: index for index, column in enumerate(parent.columns or ())}
        self.order = np.array([position[column] for column in columns])
        self.columns: tuple[str, ...] = columns

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.parent.read(start, stop).take(self.order, axis=1)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.parent.take(indices).take(self.order, axis=1)

    def locate(self, row: int) -> str:
        return self.parent.locate(row)

    def detach_range(self, start: int, stop: int) -> Rows:
        return ReorderedRows(self.parent.detach_range(start, stop), self.columns)

    def detach_indices(self, indices: np.ndarray) -> Rows:
        return ReorderedRows(self.parent.detach_indices(indices), self.columns)


class ConcatenatedRows(Rows):
    def __init__(self, name: str, parts: Sequence[Rows], dtype: np.dtype) -> None:
        self.parts = list(parts)
        self.starts = np.cumsum([0, *map(len, parts)])
        super().__init__(name, (int(self.starts[-1]), *parts[0].shape[1:]), dtype)
        self.columns = parts[0].columns

    def read(self, start: int, stop: int) -> np.ndarray:
        if start == stop:
            return np.empty((0, self.width), self.dtype)
        blocks = [part.read(first, last) for part, first, last in self._split_range(start, stop)]
        if len(blocks) == 1:
            return blocks[0].astype(self.dtype, copy=False)
        return np.concatenate(blocks, dtype=self.dtype)

    def take(self, indices: np.ndarray) -> np.ndarray:
        if (indices[1:] < indices[:-1]).any():
            ascending, order = np.unique(indices, return_inverse=True)
            return self.take(ascending)[order]
        block = np.empty((len(indices), self.width), self.dtype)
        pieces = self._split_indices(indices)
        # Every hint before any copy, so that the disk has many requests to work on.
        for part, rows, _ in pieces:
            part.expect(rows)
        for part, rows, positions in pieces:
            part.take_into(rows, block[positions])
        return block

    def locate(self, row: int) -> str:
        [(part, first, _)] = self._split_range(row, row + 1)
        return part.locate(first)

    def detach_range(self, start: int, stop: int) -> Rows:
        parts = [part.detach_range(first, last) for part, first, last in self._split_range(start, stop)]
        return self._of_parts(parts)

    def detach_indices(self, indices: np.ndarray) -> Rows:
        ascending, positions = np.unique(indices, return_inverse=True)
        parts = [part.detach_indices(rows) for part, rows, _ in self._split_indices(ascending)]
        return self._of_parts(parts).select(positions)

    def _of_parts(self, parts: list[Rows]) -> Rows:
        rows = ConcatenatedRows(self.name, parts, self.dtype)
        rows.columns = self.columns
        return rows

    def _split_range(self, start: int, stop: int) -> list[tuple[Rows, int, int]]:
        """Each part that a range touches, with the range in its own numbering."""
        first, last = np.searchsorted(self.starts, [start, stop - 1], side="right") - 1
        touched = zip(self.parts[first : last + 1], self.starts[first : last + 1].tolist(), strict=True)
        return [
            (part, max(start - offset, 0), min(stop - offset, len(part)))
            for part, offset in touched
            if len(part)
        ]

    def _split_indices(self, ascending: np.ndarray) -> list[tuple[Rows, np.ndarray, slice]]:
        """Each part that holds some of the rows, with its own numbers for them and their positions."""
        cuts = np.searchsorted(ascending, self.starts)
        if cuts[0] or cuts[-1] < len(ascending):
            raise IndexError(f"row numbers outside the {len(self)} rows of {self.name}")
        counts = np.diff(cuts)
        local = ascending - np.repeat(self.starts[:-1], counts)
        spans = {owner: slice(cuts[owner], cuts[owner + 1]) for owner in np.flatnonzero(counts).tolist()}
        return [(self.parts[owner], local[span], span) for owner, span in spans.items()]


def concatenate(parts: Sequence[Rows], name: str) -> Rows:
    """Rows of equal width, one set after another."""
    return ConcatenatedRows(name, parts, np.result_type(*{part.dtype for part in parts}))

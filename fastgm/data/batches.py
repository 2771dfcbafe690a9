"""Samples that come in batches: what counts as a batch, and a store that joins them in bounded memory."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastgm.data.matching import matched
from fastgm.data.readers.decoded import rows_per_block, spill
from fastgm.data.readers.mapped import PagedRows
from fastgm.data.readers.objects import is_table, object_rows, to_array
from fastgm.data.reading import listing, reading
from fastgm.data.rows import ArrayRows, Rows, concatenate
from fastgm.errors import InputError
from fastgm.results import Result

SEGMENT_BYTES = 1 << 26
USUAL_BATCH_SIZES = [2**power for power in range(3, 11)]


class BatchSpool:
    """Copies of batches, joined. Each 64 MB goes to a nameless temporary file, so nothing needs closing."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._layout: Rows | None = None
        self._segments: list[Rows] = []
        self._waiting: list[np.ndarray] = []
        self._waiting_bytes = self._count = self._batches = 0

    def __len__(self) -> int:
        return self._count

    def add(self, batch: Any) -> None:
        """Add an array, a table, `Rows`, or a data loader's tuple or dict. It may be empty."""
        name = f"batch {self._batches} of {self.name}"
        self._batches += 1
        samples = batch_samples(batch, name)
        if _shape(samples)[:1] == (0,) or (isinstance(samples, list | tuple) and not samples):
            return
        rows = samples if isinstance(samples, Rows) else object_rows(samples, name)
        if self._layout is None:
            self._layout = ArrayRows(name, np.empty((0, *rows.shape[1:])))
            self._layout.columns = rows.columns
        rows = matched([self._layout, rows])[1]
        step = rows_per_block(rows.shape)
        for start in range(0, len(rows), step):
            # A copy, because a loader may fill the same buffer again.
            block = rows.read(start, min(start + step, len(rows))).copy()
            self._waiting.append(block)
            self._count += len(block)
            # An array's header outweighs a few short rows.
            self._waiting_bytes += block.nbytes + 128
            if self._waiting_bytes >= SEGMENT_BYTES:
                self._spill()

    def rows(self) -> Rows:
        """The rows so far. More can still be added."""
        parts = list(self._segments)
        if self._waiting:
            self._waiting = [np.concatenate(self._waiting)]
            parts.append(self._segment(ArrayRows, self._waiting[0]))
        if not parts:
            raise InputError(f"{self.name} has no rows")
        return parts[0] if len(parts) == 1 else concatenate(parts, self.name)

    def _spill(self) -> None:
        dtype = np.result_type(*{block.dtype for block in self._waiting})
        with reading(f"{self.name} into a temporary file (TMPDIR sets its folder)"):
            values = spill((block for block in self._waiting), dtype)
        self._segments.append(self._segment(PagedRows, values))
        self._waiting, self._waiting_bytes = [], 0

    def _segment(self, kind: type[ArrayRows], values: np.ndarray) -> Rows:
        """The latest rows, numbered from the first batch."""
        assert self._layout is not None
        rows = kind(self.name, values.reshape(-1, *self._layout.shape[1:]))
        rows.columns, rows.origin = self._layout.columns, range(self._count - len(rows), self._count)
        return rows


def is_stream(source: Any) -> bool:
    """Whether `source` is an iterator, a data loader or another iterable that is no container of rows."""
    if not isinstance(source, Iterable) or isinstance(source, Sequence | Mapping | set | frozenset | Result):
        return False
    return not is_table(source) and not any(hasattr(source, mark) for mark in ("shape", "__array__"))


def batch_samples(batch: Any, name: str) -> Any:
    """The samples in a data loader's `(samples, labels)` or dict. Anything else is returned as it is."""
    if isinstance(batch, Mapping):
        fields = dict(batch)
    elif _is_labelled(batch):
        fields = dict(enumerate(batch))
    else:
        return batch
    # Labels and indices have one value a row.
    wide = [key for key, value in fields.items() if math.prod(_shape(value)[1:]) > 1]
    if len(wide) == 1 or len(fields) == 1:
        return fields[(wide or list(fields))[0]]
    if not isinstance(batch, Mapping) and (
        not wide or all(len(_shape(other)) < len(_shape(batch[0])) for other in batch[1:])
    ):
        return batch[0]
    if not fields:
        raise InputError(f"{name} is empty")
    raise InputError(
        f"any of the entries {listing(wide or fields)} of {name} could be the samples; "
        f"pass one, as in (batch[{(wide or list(fields))[0]!r}] for batch in batches)"
    )


def stream_rows(items: Iterable[Any], name: str, *, batched: bool) -> Rows:
    """The batches of an iterable, joined. Unless known to be `batched`, they must not look like samples."""
    spool, shapes, count = BatchSpool(name), set(), 0
    for count, item in enumerate(items, 1):
        samples = _stream_samples(item, f"batch {count - 1} of {name}")
        if not batched and _has_one_label(item) and 0 < len(_shape(samples)) < 4:
            samples = _as_one_sample(samples, name)
        shapes.add(_shape(samples))
        spool.add(samples)
    if not count:
        raise InputError(f"{name} gave no batches; an iterator can be read only once")
    shape = shapes.pop()
    are_alike = count > 1 and not shapes and shape[:1] > (1,)
    if not batched and are_alike and (len(shape) == 1 or _is_image(shape, None)):
        raise _could_be_one_sample(name, shape)
    return spool.rows()


def is_array_list(source: Any) -> bool:
    """Whether `source` is a list whose items could be batches: tables, matrices, tuples or dicts of them."""
    if not isinstance(source, list | tuple) or not source:
        return False
    if isinstance(source[0], Mapping):
        return any(map(_shape, source[0].values()))
    return _is_labelled(source[0]) or all(len(_shape(item)) > 1 for item in source)


def list_rows(items: Sequence[Any], name: str, widths: Iterable[int] = ()) -> Rows:
    """An `is_array_list` as batches or as samples, whichever alone fits the other sets' `widths`."""
    if not _shape(items[0]):
        return stream_rows(items, name, batched=False)
    widths = set(widths)
    fitting = [width for width in _possible_widths(items) if width in widths] or _possible_widths(items)
    shape = _shape(items[0])
    if len(fitting) > 1 and not _is_image(shape, getattr(items[0], "dtype", None)):
        raise InputError(
            f"{name} is a list of {len(items)} arrays of shape {shape}: either batches, "
            f"{len(items) * shape[0]:,} rows of {fitting[1]:,} in all, or {len(items)} samples of "
            f"{fitting[0]:,}; pass iter(...) or np.concatenate(...) for batches, np.stack(...) for samples"
        )
    if fitting[0] == math.prod(shape[1:]):
        return stream_rows(items, name, batched=True)
    return object_rows(items, name)


def shared_widths(lists: Iterable[Sequence[Any]]) -> set[int]:
    """The widths of a row under which all these lists of arrays match."""
    return set.intersection(*(set(_possible_widths(items)) for items in lists))


def _possible_widths(items: Sequence[Any]) -> list[int]:
    """A row's width if the items are samples, and if they are batches. Only those that can be."""
    shapes = [_shape(item) for item in items]
    as_samples, as_batches = math.prod(shapes[0]), math.prod(shapes[0][1:])
    if len(set(shapes)) == 1 and not is_table(items[0]):
        return list(dict.fromkeys([as_samples, as_batches]))
    # Images of several heights are not batches of lines.
    return [as_samples if all(len(shape) == 3 and _is_image(shape, None) for shape in shapes) else as_batches]


def is_list_of_sets(source: Any, name: str, real_count: int | None, width: int | None) -> bool:
    """Whether a list holds one set for each model. Refuses one that could as well be one model's batches.

    `width` is that of the real rows, or None for images of any size.
    """
    if not isinstance(source, list | tuple) or len(source) < 2:
        return False
    shapes = [_shape(item) for item in source]
    fit = [len(shape) == 4 if width is None else math.prod(shape[1:]) == width for shape in shapes]
    if not all(shapes) or not (all(fit) or all(map(is_table, source))):
        return False
    if (largest := max(shape[0] for shape in shapes)) < 2:
        return False
    sizes = [shape[0] for shape in shapes]
    is_cut = min(sizes[:-1]) == largest != real_count and (largest in USUAL_BATCH_SIZES or len(sizes) > 2)
    if is_cut or min(sizes) < 2 or (real_count and (2 * largest <= real_count or sum(sizes) == real_count)):
        raise InputError(
            f"{name} is a list of {len(source)} arrays: either one model's batches or {len(source)} models; "
            "pass iter(...) or np.concatenate(...) for batches, and a dict of named sets for models"
        )
    return True


def _shape(value: Any) -> tuple[int, ...]:
    shape = getattr(value, "shape", None)
    return tuple(shape) if isinstance(shape, Iterable) else ()


def _is_image(shape: tuple[int, ...], dtype: Any) -> bool:
    """Colour in either axis order, or a square of bytes."""
    if len(shape) == 2:
        return shape[0] == shape[1] and str(dtype).endswith("uint8")
    return len(shape) == 3 and (shape[0] == 3 or shape[2] in (1, 3, 4))


def _is_labelled(batch: Any) -> bool:
    """Whether this is a tuple of fields, as against a list of samples."""
    if not isinstance(batch, list | tuple) or not any(map(_shape, batch[:2])):
        return False
    axes = {len(_shape(field)) for field in batch}
    if len(axes) > 1:
        return True
    if len(batch) > 3 or len({_shape(field)[0] for field in batch}) > 1:
        return False
    return axes != {1} or len({str(getattr(field, "dtype", "")) for field in batch}) > 1


def _has_one_label(item: Any) -> bool:
    """Whether this is a data set's `(sample, label)`, whose label is no sequence."""
    fields = item.values() if isinstance(item, Mapping) else item if _is_labelled(item) else ()
    return any(np.isscalar(field) or getattr(field, "shape", None) == () for field in fields)


def _stream_samples(item: Any, name: str) -> Any:
    samples = batch_samples(item, name)
    if isinstance(samples, list | tuple) and samples and len(_shape(samples[0])) == 1:
        if len(samples) == 1:
            return samples[0]
        # PyTorch's default collation turns a batch of Python lists into a list of columns.
        raise InputError(f"{name} is a list of vectors, which could be rows or columns; stack the rows")
    if _shape(samples):
        return samples
    with reading(name):
        return np.atleast_1d(to_array(samples, name))


def _as_one_sample(sample: Any, name: str) -> Any:
    shape = _shape(sample)
    if len(shape) == 1 or shape[0] == 1 or _is_image(shape, getattr(sample, "dtype", None)):
        return sample[None]
    raise _could_be_one_sample(name, shape)


def _could_be_one_sample(name: str, shape: tuple[int, ...]) -> InputError:
    return InputError(
        f"{name} gives arrays of shape {shape}, each of which could be one sample or a batch of {shape[0]}; "
        "pass np.stack(...) of them for samples, or np.concatenate(...) for batches"
    )

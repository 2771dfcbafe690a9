"""From whatever the user passes as samples to `Rows`."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastgm.data.batches import is_array_list, is_stream, list_rows, shared_widths, stream_rows
from fastgm.data.matching import matched
from fastgm.data.readers.files import open_files
from fastgm.data.readers.objects import object_rows
from fastgm.data.readers.paths import is_paths
from fastgm.data.reference_files import stored_samples
from fastgm.data.rows import ArrayRows, Rows, check_samples
from fastgm.errors import InputError

# An array-like, batches of them, a path, a list of paths, or a reference.
type Samples = Any


def as_rows(samples: Samples, name: str, *, widths: Iterable[int] = ()) -> Rows:
    """`samples` as at least one row of at least one real number.

    `name` is the argument's. `widths` are those of the sets that it will be compared with, which tell
    a list of batches from a list of samples. An iterator is used up.
    """
    rows: Rows
    if type(samples) is np.ndarray:
        check_samples(name, samples.shape, samples.dtype)
        rows = ArrayRows(name, samples)
    elif (stood_for := stored_samples(samples)) is not samples:
        rows = as_rows(stood_for, name)
    elif isinstance(samples, Rows):
        rows = samples
    elif is_paths(samples):
        rows = open_files(samples, name)
    elif is_stream(samples):
        rows = _read_once(samples, name)
    elif is_array_list(samples):
        rows = list_rows(samples, name, widths)
    else:
        rows = object_rows(samples, name)
    if not rows.shape[0]:
        raise InputError(f"{rows.name} has no rows")
    return rows


def matching_rows(**named: Samples) -> list[Rows]:
    """Several arguments whose rows are to be compared, so must have one shape."""
    return matched(list(open_together(named).values()))


def open_together(named: Mapping[str, Samples], widths: Iterable[int] = ()) -> dict[str, Rows]:
    """`as_rows` of each. Lists of arrays come last, so that the others can say how to read them."""
    lists = {name: each for name, each in named.items() if is_array_list(each) and hasattr(each[0], "shape")}
    opened = {name: as_rows(each, name) for name, each in named.items() if name not in lists}
    if lists:
        widths = [*widths, *(rows.width for rows in opened.values())] or shared_widths(lists.values())
        opened |= {name: as_rows(each, name, widths=widths) for name, each in lists.items()}
    return {name: opened[name] for name in named}


def _read_once(stream: Any, name: str) -> Rows:
    items = iter(stream)
    first = list(itertools.islice(items, 1))
    if is_paths(first):
        return open_files([*first, *items], name)
    batched = getattr(stream, "batch_sampler", None) is not None
    return stream_rows(itertools.chain(first, items), name, batched=batched)

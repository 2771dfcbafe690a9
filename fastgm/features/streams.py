"""Iterators and data loaders of any kind of sample, read once into a source that can be read again."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from fastgm.data import Rows, as_rows
from fastgm.data.batches import is_stream
from fastgm.data.readers.objects import collected, is_table
from fastgm.data.readers.paths import is_path
from fastgm.errors import InputError
from fastgm.features.images import is_pillow_image
from fastgm.features.texts import is_text_list, only_text_field, strings_of, unlike_paths


def rereadable(source: Any, name: str) -> Any:
    """`source`, or if it is an iterator or a data loader, what one reading of it gives.

    A list of texts becomes an array, so that nothing later takes it for a list of paths.
    """
    source = collected(source)
    if not is_stream(source) or hasattr(source, "to_pylist"):
        return unlike_paths(source)
    batches = iter(source)
    first = list(itertools.islice(batches, 1))
    stream = _Resumed(itertools.chain(first, batches), source)
    if not first or objects_in(first[0], name) is None:
        return as_rows(stream, name)
    objects = []
    for batch in stream:
        if (found := objects_in(batch, name)) is None and not is_empty(batch):
            raise InputError(f"the batches of {name} are not all of one kind")
        objects += found or []
    return unlike_paths(objects)


class _Resumed:
    """A stream whose first item has been looked at. It still says whether a data loader batched it."""

    def __init__(self, batches: Any, source: Any) -> None:
        self.batches, self.batch_sampler = batches, getattr(source, "batch_sampler", None)

    def __iter__(self) -> Any:
        return self.batches


def objects_in(batch: Any, name: str, *, tables: bool = True) -> list[Any] | None:
    """Copies of a batch's strings, Pillow images or table. None if its samples are arrays."""
    if is_path(batch):
        return [batch]
    if is_pillow_image(batch):
        return [batch.copy()]
    if isinstance(batch, Rows):
        return None
    if is_table(batch):
        return [copy.deepcopy(batch)] if tables else None
    if isinstance(batch, Mapping):
        return _objects_in_fields(batch, name)
    if isinstance(batch, list | tuple) and batch:
        return _objects_in_sequence(batch, name, tables)
    return strings_of(batch) if is_text_list(batch) else None


def _objects_in_sequence(batch: Sequence[Any], name: str, tables: bool) -> list[Any] | None:
    """Either samples, or `(samples, labels)` of which only the first count."""
    if (first := objects_in(batch[0], name, tables=tables)) is None:
        return None
    is_one_sample = is_path(batch[0]) or is_pillow_image(batch[0]) or isinstance(batch[0], Mapping)
    is_alike = all(isinstance(each, str) == isinstance(batch[0], str) for each in batch)
    entries = [objects_in(each, name) for each in batch[1:]] if is_one_sample else []
    if isinstance(batch, tuple) and not (is_alike and all(entries)):
        return first
    if not is_one_sample and len(batch) > 3:
        raise InputError(f"a batch of {name} has {len(batch)} parts; pass the samples alone")
    # A missing sample is kept, to be refused by its number.
    return first + [each for entry in entries for each in entry or [None]]


def _objects_in_fields(batch: Mapping[Any, Any], name: str) -> list[Any] | None:
    """Strings beside images or arrays of samples are their captions or file names."""
    if any(len(getattr(value, "shape", ())) > 1 for value in batch.values()):
        return None
    fields = {key: found for key, value in batch.items() if (found := objects_in(value, name))}
    images = [found for found in fields.values() if is_pillow_image(found[0])]
    if len(images) > 1:
        raise InputError(f"the batches of {name} have several fields of images; pass one")
    if images or not fields:
        return images[0] if images else None
    return fields[only_text_field({key: found[0] for key, found in fields.items()}, name)]


def is_empty(batch: Any) -> bool:
    return hasattr(batch, "__len__") and not len(batch)

"""Generated samples that arrive a batch at a time."""

from typing import Any

from fastgm.data import Rows, as_rows
from fastgm.data.batches import BatchSpool, batch_samples
from fastgm.data.matching import matched
from fastgm.errors import InputError
from fastgm.features.base import Encoder, Items, Kind
from fastgm.features.raw import RowItems
from fastgm.features.streams import is_empty, objects_in


class Batches:
    """Copies of a training loop's batches, encoded when they are scored.

    Arrays go to a temporary file; texts, tables and Pillow images stay in memory. Features must match `like`.
    """

    def __init__(self, encoder: Encoder, name: str, like: Rows) -> None:
        self.encoder, self.name, self.like = encoder, name, like
        self._arrays = BatchSpool(name)
        self._objects: list[Any] = []
        self._kind: tuple[Kind, bool] | None = None
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, batch: Any) -> None:
        """Add an array, a table, texts, Pillow images, paths, or a loader's tuple or dict of them."""
        objects, samples = _samples_of(self.encoder, batch, self.name)
        if is_empty(samples):
            return
        items = self.encoder.open(samples, "batch")
        kind = items.kind, objects is None or items.kind == "rows"
        if kind != (self._kind or kind):
            raise InputError(f"the batches of {self.name} are not all of one kind")
        if items.kind == "rows":
            self._arrays.add(matched([self.like, self.encoder.encode(items)])[1])
        elif objects is None:
            self._arrays.add(as_rows(samples, "batch"))
        else:
            self._objects += objects
        self._kind, self._count = kind, self._count + len(items)

    def items(self) -> Items:
        """The samples so far. More can still be added."""
        if self._kind and self._kind[0] == "rows":
            return RowItems(self.name, self._arrays.rows())
        return self.encoder.open(list(self._objects) or self._arrays.rows(), self.name)


def encoded_batch(encoder: Encoder, batch: Any, name: str) -> Rows:
    return encoder.encode(encoder.open(_samples_of(encoder, batch, name)[1], name))


def _samples_of(encoder: Encoder, batch: Any, name: str) -> tuple[list[Any] | None, Any]:
    objects = objects_in(batch, name, tables=encoder.name == "table")
    return objects, batch_samples(batch, name) if objects is None else objects

"""Generated samples that arrive a batch at a time."""

from typing import Any

from fastgm.data import Rows
from fastgm.data.batches import BatchSpool, batch_samples
from fastgm.data.matching import matched
from fastgm.features.base import Encoder, Items
from fastgm.features.raw import RowItems


def encoded_batch(encoder: Encoder, batch: Any, name: str) -> Rows:
    return encoder.encode(encoder.open(batch_samples(batch, name), name))


class Batches:
    """Encodes each batch, and keeps a copy of its features. They must match those of `like`."""

    def __init__(self, encoder: Encoder, name: str, like: Rows) -> None:
        self.encoder, self.name, self.like = encoder, name, like
        self._spool = BatchSpool(name)

    def __len__(self) -> int:
        return len(self._spool)

    def add(self, batch: Any) -> None:
        if len(batch_samples(batch, self.name)):
            self._spool.add(matched([self.like, encoded_batch(self.encoder, batch, "batch")])[1])

    def items(self) -> Items:
        return RowItems(self.name, self._spool.rows())

"""One set of an evaluation: the user's items, and their features once a metric asks for them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastgm.data import Rows
from fastgm.data.matching import matched
from fastgm.data.sample_sets import SampleSet
from fastgm.engine.shuffle import Fetched
from fastgm.errors import InputError
from fastgm.features.base import Encoder, Items


@dataclass(frozen=True, eq=False)
class ScoredSet:
    name: str
    items: Items
    encoder: Encoder
    # Opens the items again, or raises InputError. It keeps no rows alive.
    reopen: Callable[[], Items]
    labels: np.ndarray | None = None
    # The real set's features, whose order a table's columns take.
    like: Rows | None = None
    # Features that exist already: a reference's, or some of a larger set's.
    encoded: Rows | None = None
    # Each row's place in the user's whole set, if this is a part of it.
    positions: np.ndarray | None = None

    def __len__(self) -> int:
        """0 for stored moments alone."""
        return len(self.items)

    @functools.cached_property
    def rows(self) -> SampleSet:
        rows = self.encoder.encode(self.items) if self.encoded is None else self.encoded
        return SampleSet.of(self._aligned(rows))

    @functools.cached_property
    def layout(self) -> Rows:
        """Rows of the features' shape and columns, found without encoding the whole set."""
        if not len(self) and self.items.moments:
            return self._aligned(self.items.moments._layout)
        return self.rows if self.is_encoded else self.select(np.arange(1)).rows

    @property
    def is_encoded(self) -> bool:
        return "rows" in vars(self) or self.encoded is not None or self.items.kind == "rows"

    @property
    def width(self) -> int:
        return self.layout.width

    @property
    def size(self) -> int | None:
        """The number of rows, which stored moments may not know."""
        return len(self) or (self.items.moments and self.items.moments.count) or None

    @property
    def encoding_seconds(self) -> float:
        return 0.0 if self.is_encoded else self.encoder.seconds(self.items)

    def check_items(self) -> None:
        """Name an unreadable file now, and not after hours of encoding."""
        if not self.is_encoded:
            self.encoder.check(self.items)

    def afresh(self) -> ScoredSet:
        """The same rows with an empty store."""
        return replace(self, encoded=self.rows.parent) if self else self

    def select(self, chosen: np.ndarray) -> ScoredSet:
        """Some of the rows, with a store of their own and without the whole set's stored moments."""
        items = self.items.select(chosen)
        items.moments = None
        return replace(
            self,
            items=items,
            labels=None if self.labels is None else self.labels[chosen],
            encoded=self.rows.select(chosen) if self.is_encoded else None,
            positions=chosen if self.positions is None else self.positions[chosen],
        )

    def subset(self, size: int | None, *seed: int) -> ScoredSet:
        """At most `size` random rows, in their stored order."""
        if size is None or len(self) <= size:
            return self
        return self.select(np.sort(np.random.default_rng(seed).choice(len(self), size, replace=False)))

    def gathered(self, size: int | None, *seed: int) -> ScoredSet:
        """A `subset` for long work, copied once: scattered rows are slow to read again and again."""
        part = self.subset(size, *seed)
        is_small = 0 < 2 * len(part) <= len(self)
        return replace(part, encoded=Fetched(part.rows.parent, in_file=True)) if is_small else part

    def on_demand(self) -> Rows:
        """The rows, for a result that may need them later but must not keep them in memory."""
        encoder, reopen, positions = self.encoder, self.reopen, self.positions

        def encoded() -> Rows:
            items = reopen()
            return encoder.encode(items if positions is None else items.select(positions))

        return _OnDemand(self.rows, encoded)

    def _aligned(self, rows: Rows) -> Rows:
        return rows if self.like is None else matched([self.like, rows])[1]


class _OnDemand(Rows):
    def __init__(self, like: Rows, opener: Callable[[], Rows]) -> None:
        super().__init__(like.name, like.shape, like.dtype)
        self.columns, self._opener = like.columns, opener

    @functools.cached_property
    def _opened(self) -> Rows:
        rows = matched([self, self._opener()])[1]
        if len(rows) != len(self):
            raise InputError(f"{self.name} has changed since it was scored")
        return rows

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._opened.read(start, stop)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self._opened.take(indices)

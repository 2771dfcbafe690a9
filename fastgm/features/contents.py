"""Items that a network encodes one by one, each known by a hash of its content."""

import copy
import functools
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import xxhash

from fastgm.engine.tasks.runner import run_tasks
from fastgm.errors import InputError
from fastgm.features.base import Items

KEY = np.dtype("V16")


class ContentItems(Items):
    """A subclass gives its items by `index` in the whole source. A selection shares the source's keys."""

    keys_per_task = 64

    def __init__(self, name: str, count: int) -> None:
        self.name = name
        self.indices = np.arange(count)
        self._keys = np.zeros(count, KEY)
        self._has_key = np.zeros(count, bool)

    @abstractmethod
    def _content(self, index: int) -> bytes:
        """Bytes that are equal only if the items are."""

    @abstractmethod
    def _decode(self, index: int, content: bytes) -> Any:
        """What a network takes: an RGB Pillow image, or a string."""

    @abstractmethod
    def _place(self, index: int) -> str:
        """As `locate`."""

    def __len__(self) -> int:
        return len(self.indices)

    def locate(self, row: int) -> str:
        return self._place(int(self.indices[row]))

    def select(self, rows: np.ndarray) -> Self:
        chosen = copy.copy(self)
        vars(chosen).pop("fingerprint", None)
        chosen.indices = self.indices[rows]
        chosen.labels = None if self.labels is None else self.labels[rows]
        return chosen

    def load(self, row: int) -> Any:
        """An item, decoded from the very bytes that its key was made of."""
        index = int(self.indices[row])
        content = self._content(index)
        if self._has_key[index] and self._keys[index].tobytes() != xxhash.xxh3_128_digest(content):
            raise InputError(f"{self._place(index)} changed while {self.name} was being read")
        return self._decode(index, content)

    def keys(self) -> np.ndarray:
        """A 128-bit hash of each item. Neither a file's name nor its date counts."""

        def find_keys(some: np.ndarray) -> None:
            digests = b"".join(xxhash.xxh3_128_digest(self._content(index)) for index in some.tolist())
            self._keys[some], self._has_key[some] = np.frombuffer(digests, KEY), True

        in_parts(
            find_keys, self.indices[~self._has_key[self.indices]], f"reading {self.name}", self.keys_per_task
        )
        return self._keys[self.indices]

    @functools.cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        return xxhash.xxh3_128_hexdigest(self.keys().tobytes())

    def check(self, rows: np.ndarray) -> None:
        """Refuse any of these items that cannot be decoded."""

    def sizes(self) -> np.ndarray:
        """Each item's cost to a network, in images or estimated tokens."""
        return np.ones(len(self))


def in_parts(function: Callable[[np.ndarray], None], numbers: np.ndarray, label: str, step: int) -> None:
    """On all threads, `step` numbers to a task. An error is that of the earliest number."""
    if len(numbers):
        run_tasks(
            function,
            (numbers[start : start + step] for start in range(0, len(numbers), step)),
            lambda *_: None,
            label=label,
            total=len(numbers),
            amount=len,
            uses_blas=False,
        )

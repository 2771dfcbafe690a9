"""Work that depends on one set of rows alone, and the store that keeps its results."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

# How to hold a lock. Jobs that share a pool set their own way, which lends their core while they wait.
hold: ContextVar[Callable[[Any], AbstractContextManager[Any]]] = ContextVar(
    "fastgm_hold", default=lambda lock: lock
)
# By store and key. They are not in the stores, which must pickle.
_locks: weakref.WeakValueDictionary[tuple[int, str], Any] = weakref.WeakValueDictionary()
_locks_lock = threading.Lock()


class Work[Stored: tuple](ABC):
    """Ask for it with `rows.work(...)`. A subclass is a dataclass of the settings that it depends on."""

    name: ClassVar[str]
    # Raise it when the result changes meaning. Saved results of other versions are then not used.
    version: ClassVar[int]
    # A NamedTuple of arrays.
    result: ClassVar[Any]

    @abstractmethod
    def compute(self, rows: Any) -> Stored:
        """From the `Rows` that were asked."""

    def settings(self) -> list[str]:
        """Text that is equal just when the results are, in any process."""
        return [repr(value) for value in vars(self).values()]

    @property
    def key(self) -> str:
        return "/".join([f"{self.name}@{self.version}", *self.settings()])


@dataclass(frozen=True)
class Store:
    """Results by key, as named arrays. A saved reference is this and the place of its rows."""

    entries: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    prefix: str = ""

    def get[Stored: tuple](self, work: Work[Stored]) -> Stored | None:
        entry = self.entries.get(self.prefix + work.key, {})
        return work.result(**entry) if entry.keys() == set(work.result._fields) else None

    def put(self, work: Work, result: Any) -> None:
        self.entries[self.prefix + work.key] = result._asdict()

    def reserving(self, work: Work) -> AbstractContextManager[Any]:
        """Inside, no other thread does this work for this store."""
        key = id(self.entries), self.prefix + work.key
        with _locks_lock:
            lock = _locks.setdefault(key, threading.RLock())
        return hold.get()(lock)

    def section(self, name: str) -> Store:
        """A view of the store that prefixes every key, for a subset of the rows."""
        return Store(self.entries, f"{self.prefix}{name}/")

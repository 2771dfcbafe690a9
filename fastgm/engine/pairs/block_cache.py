"""Packed blocks that threads share, within a budget."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from fastgm.tiles.packing import Packed


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    packed: Packed | None = None
    size: int = 0


class BlockCache:
    """Drops the block that was used longest ago. A block is packed by one thread while the others wait."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._size = 0
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return BlockCache, (self.budget,)

    def get(self, key: Hashable, pack: Callable[[], Packed]) -> Packed:
        with self._lock:
            entry = self._entries.setdefault(key, _Entry())
            self._entries.move_to_end(key)
        with entry.lock:
            if entry.packed is None:
                entry.packed = pack()
                self._account(key, entry, entry.packed)
            return entry.packed

    def _account(self, key: Hashable, entry: _Entry, packed: Packed) -> None:
        with self._lock:
            if self._entries.get(key) is entry:
                entry.size = packed.values.nbytes + packed.stored.bytes.nbytes + 20 * packed.size
                self._size += entry.size
            while self._size > self.budget:
                self._size -= self._entries.popitem(last=False)[1].size

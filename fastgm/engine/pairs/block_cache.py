"""Packed blocks that threads share, within a budget."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from fastgm.data.rows import ArrayRows, Rows
from fastgm.tiles.packing import Packed, Packing


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    block: Any = None
    size: int = 0


def _packed_bytes(packed: Packed) -> int:
    return int(packed.values.nbytes + packed.stored.bytes.nbytes + 20 * packed.size)


class BlockCache:
    """Drops the block that was used longest ago. A block is packed by one thread while the others wait.

    in_turn: the blocks are used one after another, so drop the one that came first. A late task's
    block would otherwise outlive those that are packed ahead.
    """

    def __init__(self, budget: float, in_turn: bool = False) -> None:
        self.budget, self.in_turn = budget, in_turn
        self._size = 0
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[float, bool]]:
        return BlockCache, (self.budget, self.in_turn)

    def get[Kept](
        self, key: Hashable, pack: Callable[[], Kept], size_of: Callable[[Any], int] = _packed_bytes
    ) -> Kept:
        with self._lock:
            entry = self._entries.setdefault(key, _Entry())
            if not self.in_turn:
                self._entries.move_to_end(key)
        with entry.lock:
            if entry.block is None:
                entry.block = pack()
                self._account(key, entry, size_of(entry.block))
            return entry.block

    def _account(self, key: Hashable, entry: _Entry, size: int) -> None:
        with self._lock:
            if self._entries.get(key) is entry:
                entry.size = size
                self._size += size
            while self._size > self.budget:
                self._size -= self._entries.popitem(last=False)[1].size


class PackedRows(ArrayRows):
    """Rows, read into memory, that keep their packed blocks for every pass that uses this `packing`.

    Such passes stay in this process. The values must never change. `rows_per_block`, if given, makes
    passes of any shape cut the rows alike, so that they share the blocks.
    """

    def __init__(self, source: Rows, packing: Packing, rows_per_block: int = 0) -> None:
        super().__init__(source.name, source.read(0, len(source)).reshape(source.shape))
        self.columns, self.source, self.packing = source.columns, source, packing
        self.rows_per_block = rows_per_block
        self.cache = BlockCache(math.inf)

    def locate(self, row: int) -> str:
        return self.source.locate(row)


def kept_blocks(rows: Rows, packing: Packing) -> PackedRows | None:
    """The rows, if they keep blocks of this packing."""
    return rows if isinstance(rows, PackedRows) and rows.packing is packing else None

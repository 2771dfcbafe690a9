"""Blocks of rows for metrics that make one pass with NumPy.

Their size follows from the shape alone, so neither threads nor the memory budget can change a result.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from fastgm.data import Rows
from fastgm.engine.settings import current

Product = TypeVar("Product")

BLOCK_VALUES = 2**20
MOST_ROWS = 2**14


def block_rows(width: int) -> int:
    return max(1, min(BLOCK_VALUES // width, MOST_ROWS))


def product_block_rows(width: int) -> int:
    """For width x width products: with fewer rows than columns, adding them up would dominate."""
    return max(block_rows(width), width)


def row_blocks(rows: Rows, size: int | None = None) -> list[tuple[int, int]]:
    """(start, stop) of each block."""
    size = size or block_rows(rows.width)
    return [(start, min(start + size, len(rows))) for start in range(0, len(rows), size)]


def block_products(
    function: Callable[[Rows, int, int], Product], rows: Rows, blocks: list[tuple[int, int]]
) -> Iterator[Product]:
    """`function(rows, start, stop)` for each block in order, reading some while others are multiplied."""
    settings = current()
    task_bytes = 24 * rows.width * product_block_rows(rows.width)
    workers = max(1, min(settings.thread_count, settings.memory_budget // task_bytes))
    running: deque[Future[Product]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for block in blocks:
            running.append(pool.submit(function, rows, *block))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

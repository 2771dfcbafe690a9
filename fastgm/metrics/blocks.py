"""Blocks of rows for metrics that make one pass with NumPy.

Their size follows from the shape alone, so neither threads nor the memory budget can change a result.
"""

from collections.abc import Callable

from fastgm.data import Rows
from fastgm.engine.tasks.runner import run_tasks

BLOCK_VALUES = 2**20
MOST_ROWS = 2**14


def block_rows(width: int) -> int:
    return max(1, min(BLOCK_VALUES // width, MOST_ROWS))


def product_block_rows(width: int) -> int:
    """For width x width products: with few rows for their columns, adding them up would dominate."""
    return max(min(2 * block_rows(width), MOST_ROWS), 2 * width)


def row_blocks(rows: Rows, size: int | None = None) -> list[tuple[int, int]]:
    """(start, stop) of each block."""
    size = size or block_rows(rows.width)
    return [(start, min(start + size, len(rows))) for start in range(0, len(rows), size)]


def fold_products[Product, Total](
    product: Callable[[Rows, int, int], Product],
    add: Callable[[Total, Product], Total],
    total: Total,
    rows: Rows,
    blocks: list[tuple[int, int]],
    *,
    label: str,
) -> Total:
    """Add `product(rows, start, stop)` of each block to `total` in order. Reading overlaps multiplying."""

    def merge(_: tuple[int, int], part: Product) -> None:
        nonlocal total
        total = add(total, part)

    task_bytes = 8 * rows.width * (product_block_rows(rows.width) + rows.width)
    run_tasks(
        lambda block: product(rows, *block),
        blocks,
        merge,
        label=label,
        total=len(blocks),
        task_bytes=task_bytes,
    )
    return total

"""A large matrix product on fastgm's threads, with the same bits on any number of them."""

import math

import numpy as np

from fastgm.engine.pairs.plan import blocks
from fastgm.engine.tasks.runner import run_tasks

# In multiply-adds: a few milliseconds of one core.
LEAST_TASK_WORK = 1e8
# BLAS copies both operands for each call, which narrower blocks would not repay.
SHORTEST_SIDE = 384
WANTED_TASKS = 128


def matrix_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right` of two matrices, cut into blocks of the result by their shapes alone."""
    (height, depth), width = left.shape, right.shape[1]
    product = np.empty((height, width), np.result_type(left, right))
    entries = max(LEAST_TASK_WORK / max(depth, 1), product.size / WANTED_TASKS, SHORTEST_SIDE**2)
    columns = _even_size(width, max(math.sqrt(entries), entries / max(height, 1)))
    tasks = [
        (rows, span)
        for rows in blocks(height, _even_size(height, entries / columns))
        for span in blocks(width, columns)
    ]
    run_tasks(
        lambda task: np.matmul(left[task[0]], right[:, task[1]], out=product[task]),
        tasks,
        lambda *_: None,
        label="multiplying",
        total=len(tasks),
    )
    return product


def _even_size(count: int, most: float) -> int:
    return math.ceil(count / math.ceil(count / most)) if count else 1

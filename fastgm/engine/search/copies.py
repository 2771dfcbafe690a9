"""Finds equal rows. No screen can separate them, so a search would measure every pair of them."""

from collections.abc import Callable

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.pairs.survey import SURVEY_BLOCK_ENTRIES
from fastgm.engine.tasks.runner import run_tasks
from fastgm.reductions.base import length
from fastgm.tiles.exact import exact_pairs


def originals(rows: Rows) -> np.ndarray:
    """For each row, the index of the first row that equals it. Rarely, a copy is given its own index."""
    size = max(SURVEY_BLOCK_ENTRIES // rows.width, 1)
    direction = np.random.default_rng(0).standard_normal((1, rows.width))

    def project(span: slice) -> np.ndarray:
        own = np.arange(length(span))
        return exact_pairs(
            rows.read(span.start, span.stop), direction, own, np.zeros_like(own), distances=False
        )

    def confirm(span: slice) -> np.ndarray:
        """Equal projections only suggest a copy."""
        found = np.arange(span.start, span.stop)
        if len(suspects := found[firsts[span] != found]):
            earlier, places = np.unique(firsts[suspects], return_inverse=True)
            copies = suspects[(rows.take(suspects) == rows.take(earlier)[places]).all(axis=1)]
            found[copies - span.start] = firsts[copies]
        return found

    def for_all_rows(task: Callable[[slice], np.ndarray]) -> np.ndarray:
        parts: list[np.ndarray] = []
        spans, label = blocks(len(rows), size), f"finding copies in {rows.name}"
        task_bytes = 4 * SURVEY_BLOCK_ENTRIES * rows.dtype.itemsize
        run_tasks(
            task,
            spans,
            lambda _, part: parts.append(part),
            label=label,
            total=len(rows),
            amount=length,
            task_bytes=task_bytes,
        )
        return np.concatenate(parts)

    _, first_of_group, groups = np.unique(for_all_rows(project), return_index=True, return_inverse=True)
    firsts = first_of_group[groups]
    return for_all_rows(confirm)


def stand_ins(rows: Rows, count: int) -> np.ndarray:
    """A row's own index if it is among the first `count` of its copies, and else the last such index."""
    firsts = originals(rows)
    order = np.argsort(firsts, kind="stable")
    grouped, found = firsts[order], np.empty_like(order)
    found[order] = order[np.minimum(np.arange(len(rows)), np.searchsorted(grouped, grouped) + count - 1)]
    return found

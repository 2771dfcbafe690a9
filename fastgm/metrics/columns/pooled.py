"""One column of both sets, as counts of its distinct values. Every score and test starts from these."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from fastgm.engine.tasks.runner import mapped
from fastgm.metrics.columns.result import ColumnType

# Work on a shorter column is mostly Python, and threads would only hand the GIL back and forth.
LEAST_THREADED_ROWS = 2**15


class PooledColumn:
    def __init__(self, kind: ColumnType, real: np.ndarray, generated: np.ndarray) -> None:
        self.type = kind
        distinct, codes = np.unique(np.concatenate([real, generated]), return_inverse=True)
        # Ascending. A missing value has the code after the last.
        self.values = distinct[: np.searchsorted(distinct, np.nan)]
        self.codes = np.split(codes.astype(np.int32), [len(real)])
        counts = np.array(
            [np.bincount(each, minlength=len(self.values) + 1) for each in self.codes], np.int32
        )
        # Row 0 is the real set's.
        self.counts, self.missing = counts[:, :-1], counts[:, -1]
        self.sizes = np.array([len(real), len(generated)])

    def midranks(self) -> np.ndarray:
        """By code, as a share of the pooled values. Missing values lie in the middle."""
        totals = self.counts.sum(axis=0)
        return np.append((np.cumsum(totals) - totals / 2) / max(int(totals.sum()), 1), 0.5)


def for_each[Found](function: Callable[[Any], Found], items: Sequence[Any], rows: int) -> list[Found]:
    """`function` of each item, which stands for work on a column or a pair with so many pooled rows."""
    if rows < LEAST_THREADED_ROWS:
        return list(map(function, items))
    # A lambda, so that the columns stay in this process.
    return mapped(lambda item: function(item), items, label="columns", task_bytes=48 * rows, uses_blas=False)


def homogeneity_pvalue(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's χ² test of two tables of counts with equal totals.

    With equal totals a sparse cell adds less variance than χ² allows, so the test errs on the safe side.
    With unequal ones, a single rare value in the smaller set would look significant.
    """
    totals = first + second
    used = totals > 0
    if np.count_nonzero(used) < 2:
        return 1.0
    statistic = (np.square((first - second)[used], dtype=np.float64) / totals[used]).sum()
    return float(special.chdtrc(np.count_nonzero(used) - 1, statistic))

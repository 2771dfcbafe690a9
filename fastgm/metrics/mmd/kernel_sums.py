"""A kernel matrix times weights, without the matrix."""

import numpy as np

from fastgm.data import Samples, as_rows, matching_rows
from fastgm.engine.sums.weighted import weighted_sums
from fastgm.engine.tasks.settings import require_memory
from fastgm.errors import InputError
from fastgm.kernels import Kernel
from fastgm.metrics.mmd.bandwidth import resolve_kernel
from fastgm.metrics.mmd.result import require_finite


def kernel_sum(
    queries: Samples, data: Samples, kernel: Kernel | None = None, *, weights: Samples | None = None
) -> np.ndarray:
    """Σ_j k(query, data_j) weights_j for each query, in float64.

    Parameters
    ----------
    queries, data : samples
        Rows of one width.
    kernel : Kernel, optional
        By default a Gaussian whose sigma is the median distance within `data`.
    weights : array, optional
        One for each row of `data`, or a matrix of them; by default all are 1.

    Returns
    -------
    ndarray
        One sum for each query and column of weights, within 1e-4 of the sum of the terms' magnitudes.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.kernel_sum([0, 1], [2, 4], gm.Energy(), weights=[1, 10]).tolist()
    [-42.0, -31.0]
    """
    queries, data = matching_rows(queries=queries, data=data)
    given = as_rows(np.ones(len(data)) if weights is None else weights, "weights")
    if len(given) != len(data):
        raise InputError(f"weights has {len(given)} rows but {data.name} has {len(data)}")
    require_memory(32 * len(queries) * given.width, "the sums", "pass fewer columns of weights")
    kernel = resolve_kernel(kernel, data, queries)
    sums = weighted_sums(queries, data, kernel, given.read_float64(0, len(data)).T)
    require_finite(sums, kernel)
    return np.ascontiguousarray(sums.T).reshape(len(queries), *given.shape[1:])

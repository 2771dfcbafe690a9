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

    weights: one for each row of `data`, or a matrix of them; by default all are 1.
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

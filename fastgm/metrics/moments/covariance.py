"""Factors F of a covariance, with F.T @ F = covariance and no more rows than its rank."""

import ctypes

import numpy as np
from numba.extending import get_cython_function_address
from scipy.linalg import eigh

from fastgm.engine.tasks.settings import require_memory
from fastgm.errors import InputError

EPSILON = float(np.finfo(np.float64).eps)
STORAGE_NOISE = 1e-3  # Relative; above what computing or saving in float32 leaves.
WORKING_MATRICES = 8  # Two covariances, two factors, their products and LAPACK's copies.


def require_matrix_memory(count: int, width: int, name: str) -> None:
    """Refuse rows whose second moments cannot fit, as a covariance or as the rows themselves."""
    require_memory(
        8 * WORKING_MATRICES * min(count, width) * width,
        f"the second moments of {name} ({count:,} rows of {width:,} features)",
        "use features from an encoder rather than pixels",
    )


def computed_factor(covariance: np.ndarray) -> np.ndarray:
    """For a covariance summed in float64, by pivoted Cholesky. What it leaves out is rounding."""
    scales, correlation = _standardize(covariance)
    tolerance = (len(covariance) + 100) * EPSILON
    upper, pivots = _pivoted_cholesky(np.ascontiguousarray(correlation, np.float64), tolerance)
    return upper.take(np.argsort(pivots), axis=1) * scales


def _pivoted_cholesky(matrix: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """LAPACK's, in place. SciPy's own wrapper holds the GIL, which would stop every other thread."""
    address = get_cython_function_address("scipy.linalg.cython_lapack", "dpstrf")
    size, rank, status = np.array([[len(matrix)], [0], [0]], np.intc)
    pivots, work = np.empty(len(matrix), np.intc), np.empty(2 * len(matrix))
    arguments = np.array(b"L"), size, matrix, size, pivots, rank, np.array(tolerance), work, status
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arguments))(address)(
        *(each.ctypes.data for each in arguments)
    )
    return np.triu(matrix[: rank[0]]), pivots


def stored_factor(covariance: np.ndarray, name: str) -> np.ndarray:
    """For a covariance of unknown origin, which may have been rounded until it is slightly indefinite."""
    if np.abs(covariance - covariance.T).max() > STORAGE_NOISE * np.abs(covariance).max():
        raise InputError(f"the covariance of {name} is not symmetric")
    covariance = (covariance + covariance.T) / 2
    factor = computed_factor(covariance)
    if len(factor) == np.count_nonzero(covariance.any(axis=0)):
        return factor
    # Cholesky would amplify the rounding of a singular matrix; the most negative eigenvalue measures it.
    scales, correlation = _standardize(covariance)
    values, vectors = eigh(correlation, driver="evd", overwrite_a=True)
    if values[0] < -STORAGE_NOISE * values[-1]:
        raise InputError(f"the covariance of {name} has a negative eigenvalue, so it is not a covariance")
    kept = values > max(-2 * values[0], 10 * EPSILON * values[-1])
    return (vectors[:, kept] * np.sqrt(values[kept])).T * scales


def _standardize(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scale to a unit diagonal, so that a feature in small units is not mistaken for rounding."""
    variances = covariance.diagonal()
    scales = np.sqrt(np.maximum(variances, 0))
    inverse = 1 / np.where(scales > 0, scales, scales.max() or 1)
    correlation = covariance * inverse
    correlation *= inverse[:, None]
    return scales, correlation

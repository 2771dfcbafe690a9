"""Factors F of a covariance, with F.T @ F = covariance and no more rows than its rank."""

import numpy as np
from scipy.linalg import eigh, lapack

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
    lower, pivots, rank, _ = lapack.dpstrf(correlation.T, tol=tolerance, lower=True, overwrite_a=True)
    return np.triu(lower.T[:rank]).take(np.argsort(pivots), axis=1) * scales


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

"""The singular values of F1 @ F2.T. For factors with S = F.T @ F, they sum to tr sqrt(S1 S2)."""

from typing import NamedTuple

import numpy as np

from fastgm.engine.tasks.products import matrix_product
from fastgm.metrics.moments.covariance import EPSILON
from fastgm.metrics.moments.overlap import Overlap

SVD_IS_CHEAP_UP_TO = 512
# On a pessimistic estimate of the distance's relative error, where eigenvalues stand in for an SVD.
TOLERANCE = 1e-6
# Below this share of the largest value, rounding the squares mixes the singular vectors.
SMALLEST_VALUE = 1e-6


class Spectrum(NamedTuple):
    """Of the cross product over the traces, so that its squares stay in range at any scale."""

    # Those above SMALLEST_VALUE, and their vectors on each set's side.
    values: np.ndarray
    vectors: list[np.ndarray]
    # The cross product on the rest of the space.
    remainder: np.ndarray


def spectrum_of(overlap: Overlap) -> Spectrum:
    cross = _scaled_cross(overlap)
    left = np.linalg.eigh(cross @ cross.T)[1]
    right = matrix_product(cross.T, left)
    # An eigenvector's error moves these lengths only in second order.
    values = np.sqrt(np.einsum("ij,ij->j", right, right))
    kept = values > SMALLEST_VALUE * values.max(initial=0)
    right /= np.where(kept, values, 1)
    vectors = [each.astype(np.float32).compress(kept, axis=1) for each in (left, right)]
    return Spectrum(
        values[kept], vectors[:: 1 if cross.shape == overlap.cross.shape else -1], right[:, ~kept]
    )


def covariance_term(overlap: Overlap, mean_term: float, spectrum: Spectrum | None = None) -> float:
    """tr S1 + tr S2 - 2 tr sqrt(S1 S2)."""
    traces = overlap.traces
    if not overlap.cross.size or not traces:
        return traces
    if min(overlap.cross.shape) > SVD_IS_CHEAP_UP_TO:
        values, noise = _from_spectrum(spectrum) if spectrum else _from_eigenvalues(overlap)
        error = 2 * traces * (np.hypot(values, noise) - values).sum()
        term = traces * (1 - 2 * float(values.sum()))
        if error < TOLERANCE * (mean_term + term):
            return max(term, 0.0)
    return max(traces * (1 - 2 * float(np.linalg.svdvals(_scaled_cross(overlap)).sum())), 0.0)


def _scaled_cross(overlap: Overlap) -> np.ndarray:
    """With the shorter side first."""
    return min(overlap.cross, overlap.cross.T, key=len) / (overlap.traces or 1)


def _from_eigenvalues(overlap: Overlap) -> tuple[np.ndarray, float]:
    """The values, and the noise that adds to each in quadrature. Several times quicker than an SVD."""
    cross = _scaled_cross(overlap)
    values = np.sqrt(np.maximum(np.linalg.eigvalsh(cross @ cross.T), 0))
    return values, EPSILON**0.5 * values[-1]


def _from_spectrum(spectrum: Spectrum) -> tuple[np.ndarray, float]:
    """As `_from_eigenvalues`. The noise is what leaks into the remainder from the smallest listed vectors."""
    values = np.append(spectrum.values, np.linalg.svdvals(spectrum.remainder))
    return values, EPSILON * values.max() ** 2 / spectrum.values.min(initial=np.inf)

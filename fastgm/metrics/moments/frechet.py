"""The Fréchet distance between Gaussians fitted to two sets."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.data import Rows, as_rows, stored_moments
from fastgm.data.matching import matched
from fastgm.data.readers.paths import find_files, is_path, is_paths
from fastgm.data.reference_files import is_reference_file
from fastgm.errors import InputError
from fastgm.metrics.moments.accumulator import MeanAndCovariance, Moments, given_moments, moments_of
from fastgm.metrics.moments.covariance import EPSILON, require_matrix_memory
from fastgm.metrics.vectors import real_array
from fastgm.results import Estimate

SVD_IS_CHEAP_UP_TO = 512
TOLERANCE = 1e-6  # On a pessimistic estimate of the eigenvalue route's relative error.


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FrechetDistance(Estimate):
    """`value` is the sum of the part due to the means and the part due to the covariances."""

    mean_term: float
    covariance_term: float


def frechet_distance(real: Any, generated: Any) -> FrechetDistance:
    """|mu1 - mu2|² + tr S1 + tr S2 - 2 tr sqrt(S1 S2), with covariances over n - 1.

    Each argument is samples, an npz file with `mu` and `sigma`, a `(mu, sigma)` tuple, or a `Moments`,
    which does a set's work once for many calls. Singular covariances need no ridge and get none.
    The value is "FID" only on Inception features. It is biased upward, more so with fewer rows,
    so compare models at one sample size.
    """
    sides = [_open(real, "real"), _open(generated, "generated")]
    layouts = matched([side if isinstance(side, Rows) else side._layout for side in sides])
    first, second = (
        moments_of(layout) if isinstance(side, Rows) else side
        for side, layout in zip(sides, layouts, strict=True)
    )
    with np.errstate(over="ignore"):
        mean_term = float(np.square(first.mean_minus(second)).sum())
        covariance_term = _covariance_term(first.factor, second.factor, mean_term)
    if not math.isfinite(mean_term + covariance_term):
        raise InputError("the Fréchet distance of real and generated overflows float64; rescale the data")
    return FrechetDistance(
        name="Fréchet distance",
        value=mean_term + covariance_term,
        mean_term=mean_term,
        covariance_term=covariance_term,
        settings={"n_real": first.count, "n_generated": second.count},
    )


def ready_moments(source: Any, name: str) -> MeanAndCovariance | None:
    """The moments that `source` is or holds. A saved reference's are found through its checked rows."""
    if isinstance(source, MeanAndCovariance):
        return source
    if isinstance(source, Moments):
        return source.compute()
    if not is_reference_file(source) and (pair := _as_pair(source, name) or stored_moments(source)):
        return given_moments(*pair, str(source) if is_path(source) else name)
    return None


def refuse_images_beside_moments(source: Any) -> None:
    if is_paths(source) and not is_reference_file(source):
        (path, key), *others = find_files(source)
        if key is None and not others and stored_moments(f"{path}:mu") and not stored_moments(path):
            raise InputError(
                f"{path} holds both images and the moments of their features; write {path}:mu to compare "
                "features with those moments, or name the images' array, as in :arr_0, to compare pixels"
            )


def _open(source: Any, name: str) -> Rows | MeanAndCovariance:
    """Moments if `source` has them, or else its rows, checked but not yet read."""
    if moments := ready_moments(source, name):
        return moments
    refuse_images_beside_moments(source)
    rows = as_rows(source, name)
    rows.require(2, "the Fréchet distance")
    require_matrix_memory(len(rows), rows.width, rows.name)
    return rows


def _as_pair(source: Any, name: str) -> tuple[np.ndarray, np.ndarray] | None:
    """Two items that differ in their number of axes cannot be two samples."""
    if not isinstance(source, tuple | list) or len(source) != 2 or is_paths(source):
        return None
    mean, covariance = (real_array(name, item) for item in source)
    return None if mean.ndim == covariance.ndim else (mean, covariance)


def _covariance_term(first: np.ndarray, second: np.ndarray, mean_term: float) -> float:
    """For factors with S = F.T @ F, tr sqrt(S1 S2) is the sum of the singular values of F1 @ F2.T."""
    first, second = sorted((first, second), key=len)
    traces = float(np.square(first).sum() + np.square(second).sum())
    if not len(first) or not 0 < traces < math.inf:
        return traces
    cross = first @ second.T
    cross /= traces  # Squaring it then stays in range at any scale.
    if len(cross) > SVD_IS_CHEAP_UP_TO:
        # Several times quicker than an SVD, but the square root magnifies errors in tiny eigenvalues.
        squares = np.maximum(np.linalg.eigvalsh(cross @ cross.T), 0)
        roots = np.sqrt(squares)
        error = 2 * traces * (np.sqrt(squares + EPSILON * squares[-1]) - roots).sum()
        term = traces * (1 - 2 * float(roots.sum()))
        if error < TOLERANCE * (mean_term + term):
            return max(term, 0.0)
    return max(traces * (1 - 2 * float(np.linalg.svdvals(cross).sum())), 0.0)

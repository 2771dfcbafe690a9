"""The Fréchet distance between Gaussians fitted to two sets."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.data import Rows, stored_moments
from fastgm.data.matching import matched
from fastgm.data.readers.files import npz_source
from fastgm.data.readers.paths import is_path, is_paths
from fastgm.data.reference_files import is_reference_file
from fastgm.data.sources import open_together
from fastgm.engine.tasks.blas import serial_blas
from fastgm.engine.tasks.runner import one_pool, together
from fastgm.errors import InputError
from fastgm.metrics.moments.accumulator import (
    FactoredMoments,
    MeanAndCovariance,
    Moments,
    given_moments,
    moments_of,
    require_same_features,
)
from fastgm.metrics.moments.covariance import require_matrix_memory
from fastgm.metrics.moments.jackknife import FEWEST_ROWS, jackknife
from fastgm.metrics.moments.overlap import is_wide, overlap_of
from fastgm.metrics.moments.spectrum import covariance_term, spectrum_of
from fastgm.metrics.vectors import real_array
from fastgm.results import Estimate

# A reference holds the moments of rows up to this wide, however few they are.
WIDEST_STORED = 8192
# Of float64, in the integer multiply-adds that `together` counts.
MULTIPLY_ADD_COST = 4


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FrechetDistance(Estimate):
    """What `frechet_distance` returns. `value` is the published statistic.

    Attributes
    ----------
    mean_term, covariance_term : float
        The parts of `value` that are due to the means and to the covariances.
    stderr : float or None
        Over fresh draws of both sets. None if a set came as moments alone, or has only two rows.
    debiased : Estimate or None
        The distance between the populations: `value` less the jackknife's estimate of its bias. It can
        fall below zero. None without a standard error, or where the rows are too few for their width.

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> result = gm.frechet_distance(*np.random.default_rng(0).normal(size=(2, 1000, 32)))
    >>> low, high = result.debiased.confidence_interval()
    >>> low < 0 < high < result.value
    True
    """

    mean_term: float
    covariance_term: float
    debiased: Estimate | None = None


def frechet_distance(real: Any, generated: Any) -> FrechetDistance:
    """The squared 2-Wasserstein distance between Gaussians fitted to two sets.

    It is `|mu1 - mu2|² + tr S1 + tr S2 - 2 tr sqrt(S1 S2)`, with covariances over n - 1, and is "FID"
    only on Inception features. Singular covariances need no ridge and get none.

    Parameters
    ----------
    real, generated : array-like, path, tuple or Moments
        Samples, an npz file with a mean and a covariance, a `(mu, sigma)` tuple, or a `Moments`, which
        does a set's work once for many calls.

    Returns
    -------
    FrechetDistance
        Its `value` is biased upward, more so with fewer rows; `debiased` is not.

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> real = np.random.default_rng(0).normal(size=(500, 4))
    >>> round(gm.frechet_distance(real, real + 1).value, 6)
    4.0
    """
    sides = _open(real=real, generated=generated)
    with serial_blas(), one_pool():
        return _distance(sides)


def prepare_frechet(real: Rows) -> None:
    """Do the work on the real set alone, which its store then keeps."""
    _check(real)
    if real.width <= WIDEST_STORED or not is_wide(len(real), real.width):
        require_matrix_memory(len(real), real.width, real.name)
        moments_of(real)


def _distance(sides: list[Rows | MeanAndCovariance]) -> FrechetDistance:
    layouts = matched([side if isinstance(side, Rows) else side._layout for side in sides])
    sets = [layout for side, layout in zip(sides, layouts, strict=True) if isinstance(side, Rows)]
    counts = [len(side) if isinstance(side, Rows) else side.count for side in sides]
    width = layouts[0].width
    # Beside a set that needs a covariance, a copy of wide rows is the smaller matrix.
    few_rows = all(len(rows) <= width for rows in sets)
    jobs = [functools.partial(_fit, *pair, few_rows) for pair in zip(sides, layouts, strict=True)]
    fits = together(*jobs, work=MULTIPLY_ADD_COST * sum(count or width for count in counts) * width**2)
    overlap = overlap_of(fits, width)
    with np.errstate(over="ignore"):
        mean_term = float(np.square(overlap.gap).sum())
    if not math.isfinite(mean_term + overlap.traces):
        raise InputError("the Fréchet distance of real and generated overflows float64; rescale the data")

    settings = {"n_real": counts[0], "n_generated": counts[1]}
    errors: dict[str, Any] = {}
    # Variances are fourth powers of the rows' scale, which float64 must hold.
    in_range = mean_term + overlap.traces < 1e140 and not 0 < overlap.traces < 1e-140
    if len(sets) < 2 or min(map(len, sets)) < FEWEST_ROWS or not in_range:
        of_covariances = covariance_term(overlap, mean_term)
    else:
        spectrum = spectrum_of(overlap)
        of_covariances = covariance_term(overlap, mean_term, spectrum)
        plain, bias, debiased, debiased_stderr = jackknife(sets, fits, overlap, spectrum)
        errors = {"stderr": plain.stderr, "_influence": plain}
        if debiased:
            errors["debiased"] = Estimate(
                name="debiased Fréchet distance",
                value=mean_term + of_covariances - bias,
                stderr=debiased_stderr,
                _influence=debiased,
                settings=settings,
            )
    return FrechetDistance(
        name="Fréchet distance",
        value=mean_term + of_covariances,
        mean_term=mean_term,
        covariance_term=of_covariances,
        settings=settings,
        **errors,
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
    if not is_reference_file(source) and (found := npz_source(source)):
        path, key = found
        if key is None and stored_moments(f"{path}:mu") and not stored_moments(path):
            raise InputError(
                f"{path} holds both images and the moments of their features; write {path}:mu to compare "
                "features with those moments, or name the images' array, as in :arr_0, to compare pixels"
            )


def _open(**sources: Any) -> list[Rows | MeanAndCovariance]:
    """Moments where a source has them, or else its rows, checked but not yet read."""
    ready = {name: found for name, source in sources.items() if (found := ready_moments(source, name))}
    samples = {name: source for name, source in sources.items() if name not in ready}
    for source in samples.values():
        refuse_images_beside_moments(source)
    opened = open_together(samples, [moments._layout.width for moments in ready.values()])
    for rows in opened.values():
        _check(rows)
    if len(ready) == 2:
        require_same_features(*(moments._layout for moments in ready.values()))
    return [ready[name] if name in ready else opened[name] for name in sources]


def _check(rows: Rows) -> None:
    rows.require(2, "the Fréchet distance")
    require_matrix_memory(len(rows), min(len(rows), rows.width), rows.name)


def _fit(side: Rows | MeanAndCovariance, rows: Rows, few_rows: bool) -> Rows | MeanAndCovariance:
    """Factorised moments, or wide rows, which are their own factor."""
    if isinstance(side, MeanAndCovariance):
        _ = side.factor
        return side
    in_blocks = few_rows and is_wide(len(rows), rows.width) and not rows.stored(FactoredMoments())
    return rows if in_blocks else moments_of(rows)


def _as_pair(source: Any, name: str) -> tuple[np.ndarray, np.ndarray] | None:
    """A vector and then something with more axes can be neither two samples nor two batches."""
    if not isinstance(source, tuple | list) or len(source) != 2 or is_paths(source):
        return None
    axes = [_axes(item) for item in source]
    return (real_array(name, source[0]), real_array(name, source[1])) if axes[0] == 1 < axes[1] else None


def _axes(item: Any) -> int:
    """Without converting it."""
    return 1 + _axes(item[0]) if isinstance(item, list | tuple) and item else getattr(item, "ndim", 0)

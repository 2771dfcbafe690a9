"""MAUVE and the precision-recall curve: two sets compared as histograms over k-means cells."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import rel_entr

from fastgm.data import ArrayRows, Rows, Samples, concatenate, matching_rows
from fastgm.data.sampling import sample, sample_indices
from fastgm.engine.tasks.runner import one_pool
from fastgm.errors import InputError, generator, whole_number
from fastgm.metrics.fidelity.pooled_cells import many_cells, principal_rows
from fastgm.metrics.k_means import cell_of, k_means, random_starts
from fastgm.results import Estimate, Influence

ROWS_PER_CELL = 10
SCALING = 5.0
MIXTURE_WEIGHTS = np.linspace(1e-6, 1 - 1e-6, 25)

CURVE_CELLS, CURVE_RUNS, CURVE_STEPS = 20, 10, 10
# Rows of each set that place the curve's cells, and the entries of each set that are counted in them.
CURVE_FITTED_ROWS, CURVE_COUNTED_ENTRIES = 1000, 2**23
# Equal steps of angle. The middle slope is 1.
CURVE_SLOPES = np.tan(np.linspace(1e-10, np.pi / 2 - 1e-10, 1001))


class PrecisionRecallCurve(NamedTuple):
    """Sajjadi's curve, at equal steps of angle. Precision rises along it, and recall falls."""

    precision: np.ndarray
    recall: np.ndarray


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Mauve(Estimate):
    """The result of `mauve`.

    Attributes
    ----------
    real_histogram, generated_histogram : ndarray
        Each set's share of rows in each cell.
    divergence_curve : ndarray of shape (27, 2)
        The points (exp(-5 KL(Q‖R)), exp(-5 KL(P‖R))), from (1, 0) to (0, 1). `value` is the area below.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.mauve([[1, 0], [1, 0]], [[1, 0], [0, 1]]).divergence_curve.shape
    (27, 2)
    """

    real_histogram: np.ndarray
    generated_histogram: np.ndarray
    divergence_curve: np.ndarray
    _curve: _LazyCurve

    @property
    def precision_recall_curve(self) -> PrecisionRecallCurve:
        """Two arrays of 1,001 points: the mean over ten runs of k-means with 20 cells."""
        return self._curve.get()


class _LazyCurve:
    """The curve costs more than the score, so copies of a bounded sample wait until it is asked for."""

    def __init__(self, real: Rows, generated: Rows, seed: int) -> None:
        self._state: Any = _copied_sample(real), _copied_sample(generated), seed

    def get(self) -> PrecisionRecallCurve:
        if not isinstance(state := self._state, PrecisionRecallCurve):
            state = self._state = _precision_recall_curve(*state)
        return state


@one_pool()
def mauve(real: Samples, generated: Samples, *, cells: int | None = None, rng: Any = 0) -> Mauve:
    """MAUVE, from 0.004 for sets that share no cell to 1 for equal histograms.

    Both sets are pooled, scaled to unit length, reduced to the principal components that hold 90% of the
    variance, and cut into cells by k-means, which gives histograms P and Q. MAUVE is the area below
    the curve (exp(-5 KL(Q‖R)), exp(-5 KL(P‖R))) over the mixtures R = wP + (1 - w)Q. Two samples of
    one distribution score about 0.96, since each cell holds only some ten rows of each.

    Parameters
    ----------
    real, generated : samples
        Features, such as those of `extract_features(texts, features="gpt2-large")`.
    cells : int, optional
        By default a tenth of the smaller set's rows, and at least 2.
    rng : int or numpy.random.Generator
        For the starts of k-means.

    Returns
    -------
    Mauve
        The score, a standard error that errs on the large side, the histograms and `precision_recall_curve`.

    References
    ----------
    Pillutla and others, "MAUVE: measuring the gap between neural text and human text" (2021).
    Sajjadi and others, "Assessing generative models via precision and recall" (2018).

    Examples
    --------
    >>> import numpy as np
    >>> import fastgm as gm
    >>> rows = np.random.default_rng(0).normal(size=(200, 8))
    >>> gm.mauve(rows, rows).value, round(gm.mauve(rows + 20, rows - 20).value, 4)
    (1.0, 0.0041)
    """
    real, generated = matching_rows(real=real, generated=generated)
    for rows in (real, generated):
        rows.require(2, "MAUVE")
    n, m = len(real), len(generated)
    cells = (
        max(2, round(min(n, m) / ROWS_PER_CELL))
        if cells is None
        else whole_number("cells", cells, at_least=2)
    )
    if cells > n + m:
        raise InputError(f"cells={cells} is more than the {n + m} rows of both sets")
    rng = generator(rng)
    found = many_cells(principal_rows(concatenate([real, generated], "both sets")), cells, rng)
    counts = np.bincount(found[:n], minlength=cells), np.bincount(found[n:], minlength=cells)
    points = divergence_curve(counts[0] / n, counts[1] / m)
    influence = _influence(points, counts, found[:n], found[n:])
    return Mauve(
        name="MAUVE",
        value=area(points),
        stderr=influence.stderr,
        _influence=influence,
        real_histogram=counts[0] / n,
        generated_histogram=counts[1] / m,
        divergence_curve=points,
        _curve=_LazyCurve(real, generated, int(rng.integers(2**63))),
        settings={"cells": cells, "n_real": n, "n_generated": m},
    )


def divergence_curve(real: np.ndarray, generated: np.ndarray) -> np.ndarray:
    """MAUVE's curve for two histograms, as rows of (x, y)."""
    kinds, _, repeats = _kinds_of_cells(real, generated)
    divergences = np.einsum("dwk,k->wd", _divergence_terms(*kinds), repeats)
    return np.vstack([(1, 0), np.exp(-SCALING * np.maximum(divergences, 0)), (0, 1)])


def area(points: np.ndarray) -> float:
    """By trapezoids. The curve ends on both axes, so along either axis they give the same."""
    return float(np.trapezoid(points[::-1, 1], points[::-1, 0]))


def precision_and_recall(real: np.ndarray, generated: np.ndarray) -> PrecisionRecallCurve:
    """Sajjadi's curve for two histograms: precision = Σ min(slope · real, generated) = slope · recall."""
    precision = np.minimum(CURVE_SLOPES[:, None] * real, generated).sum(axis=1)
    return PrecisionRecallCurve(precision.clip(0, 1), (precision / CURVE_SLOPES).clip(0, 1))


def _kinds_of_cells(real: np.ndarray, generated: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct pairs of a cell's two values, which are few; each cell's pair; and each pair's count."""
    pairs, kind_of, repeats = np.unique(real + 1j * generated, return_inverse=True, return_counts=True)
    return np.array([pairs.real, pairs.imag]), kind_of, repeats


def _divergence_terms(real: np.ndarray, generated: np.ndarray) -> np.ndarray:
    """[divergence, weight, cell]: the terms of KL(Q‖R), and of KL(P‖R)."""
    mixtures = generated + MIXTURE_WEIGHTS[:, None] * (real - generated)
    return np.stack([rel_entr(generated, mixtures), rel_entr(real, mixtures)])


def _influence(
    points: np.ndarray,
    counts: tuple[np.ndarray, np.ndarray],
    real_cells: np.ndarray,
    generated_cells: np.ndarray,
) -> Influence:
    """By the jackknife, with the cells held fixed. A derivative would be infinite where a cell is empty."""
    x, y = points.T
    # The area's derivative with respect to each of the two divergences at each weight.
    slopes = -SCALING * points[1:-1] * np.column_stack([y[2:] - y[:-2], x[:-2] - x[2:]]) / 2

    kinds, kind_of, _ = _kinds_of_cells(*counts)

    def share_of_area(real: np.ndarray, generated: np.ndarray) -> np.ndarray:
        terms = _divergence_terms(real.clip(0) / len(real_cells), generated.clip(0) / len(generated_cells))
        return np.einsum("wd,dwk->k", slopes, terms)[kind_of]

    whole = share_of_area(*kinds)
    real = (whole - share_of_area(kinds[0] - 1, kinds[1]))[real_cells]
    generated = (whole - share_of_area(kinds[0], kinds[1] - 1))[generated_cells]
    real, generated = real - real.mean(), generated - generated.mean()
    # The cells are random too, which the jackknife misses. The spread of their shares of the area, beyond
    # what their counts explain, covers that, though it is up to twice too large for well-separated modes.
    design = np.column_stack(counts).astype(np.float64)
    by_cells = np.square(whole - design @ np.linalg.lstsq(design, whole)[0]).sum()
    own_variance = max(np.square(generated).sum(), by_cells - np.square(real).sum())
    return Influence(real, generated, float(own_variance))


def _copied_sample(rows: Rows) -> Rows:
    size = max(CURVE_COUNTED_ENTRIES // rows.width, CURVE_FITTED_ROWS)
    return ArrayRows(rows.name, rows.take(sample_indices(len(rows), size)))


def _precision_recall_curve(real: Rows, generated: Rows, seed: int) -> PrecisionRecallCurve:
    """On the rows as they are. The sets weigh equally in placing the cells."""
    rng, size, curves = generator(seed), min(len(real), len(generated), CURVE_FITTED_ROWS), []
    for run in range(CURVE_RUNS):
        few = concatenate([sample(rows, size, run) for rows in (real, generated)], "both sets")
        points = ArrayRows(few.name, few.read_float64(0, len(few)))
        centres, _ = k_means(points, random_starts(points, CURVE_CELLS, rng), CURVE_STEPS)
        cells = [cell_of(rows, ArrayRows("centres", centres)) for rows in (real, generated)]
        histograms = [np.bincount(each, minlength=len(centres)) / len(each) for each in cells]
        curves.append(precision_and_recall(*histograms))
    return PrecisionRecallCurve(*np.mean(curves, axis=0))

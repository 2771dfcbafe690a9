"""The witness function, mean k(t, x) - mean k(t, y): where two samples differ."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.data import Samples, concatenate, matching_rows
from fastgm.engine.sums.two_sample import MatrixMoments, choose_packing
from fastgm.engine.sums.weighted import weighted_sums
from fastgm.errors import whole_number
from fastgm.kernels import Kernel
from fastgm.metrics.mmd.bandwidth import refuse_too_narrow, resolve_kernel
from fastgm.metrics.mmd.estimate import two_samples
from fastgm.metrics.mmd.quadratic import three_matrices
from fastgm.metrics.mmd.result import require_finite
from fastgm.results import Result


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class WitnessRows(Result):
    """The witness function at every row of x and of y, and the rows at its extremes.

    Attributes
    ----------
    at_x, at_y : ndarray
        Its values.
    missing, excess : ndarray
        Rows of x where y has too little mass, and rows of y where it has too much; the clearest first.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.mmd_witness_rows([0, 0, 9, 9], [0, 0, 0], count=2).missing.tolist()
    [2, 3]
    """

    at_x: np.ndarray
    at_y: np.ndarray
    missing: np.ndarray
    excess: np.ndarray

    def to_dict(self) -> dict[str, Any]:
        listed = {"missing": (self.missing, self.at_x), "excess": (self.excess, self.at_y)}
        return {
            name: [{"row": int(row), "witness": float(values[row])} for row in rows]
            for name, (rows, values) in listed.items()
        } | super().to_dict()

    def __repr__(self) -> str:
        return f"WitnessRows(missing={self.missing.tolist()}, excess={self.excess.tolist()})"


def mmd_witness(x: Samples, y: Samples, points: Samples, *, kernel: Kernel | None = None) -> np.ndarray:
    """mean k(t, x) - mean k(t, y) at each point t. It is positive where y has too little mass.

    Parameters
    ----------
    x, y : samples
        The two sets.
    points : samples
        Where to evaluate it.
    kernel : Kernel, optional
        As for `mmd2`.

    Returns
    -------
    ndarray
        One value for each point.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.mmd_witness([0], [4], [0, 2, 4], kernel=gm.Energy()).tolist()
    [4.0, 0.0, -4.0]
    """
    x, y, points = matching_rows(x=x, y=y, points=points)
    kernel = resolve_kernel(kernel, x, y)
    weights = np.repeat([1 / len(x), -1 / len(y)], [len(x), len(y)])
    (values,) = weighted_sums(points, concatenate([x, y], f"{x.name} and {y.name}"), kernel, weights[None])
    require_finite(values, kernel)
    return values


def mmd_witness_rows(x: Samples, y: Samples, *, kernel: Kernel | None = None, count: int = 10) -> WitnessRows:
    """The `count` rows of each set that show the difference most. A row is left out of its own mean.

    Parameters
    ----------
    x, y : samples
        The two sets.
    kernel : Kernel, optional
        As for `mmd2`.
    count : int
        How many rows of each set to list.

    Returns
    -------
    WitnessRows

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.mmd_witness_rows([0, 1, 2], [0, 9, 9, 9], count=2).excess.tolist()
    [1, 2]
    """
    count = whole_number("count", count)
    x, y = two_samples(x=x, y=y)
    kernel = resolve_kernel(kernel, x, y)
    xx, yy, xy = three_matrices(x, y, kernel, choose_packing(x, y, kernel))
    with np.errstate(all="ignore"):
        at_x = _own_means(xx) - (xy.mean[-1] + xy.row_effects[-1])
        at_y = (xy.mean[-1] + xy.column_effects[-1]) - _own_means(yy)
    require_finite(np.concatenate([at_x, at_y]), kernel)
    refuse_too_narrow(np.abs(at_x).max() + np.abs(at_y).max(), kernel, x, y)
    return WitnessRows(
        at_x=at_x,
        at_y=at_y,
        missing=np.argsort(-at_x, kind="stable")[:count],
        excess=np.argsort(at_y, kind="stable")[:count],
        settings={"kernel": kernel, "n_x": len(x), "n_y": len(y)},
    )


def _own_means(within: MatrixMoments) -> np.ndarray:
    effects = within.row_effects[-1]
    return within.mean[-1] + effects * (len(effects) - 2) / (len(effects) - 1)

"""The MMDs that have names of their own: KID, CMMD and the energy distance."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.data import Rows, Samples
from fastgm.engine.pairs.survey import lengths_of
from fastgm.engine.shuffle import Fetched, picked
from fastgm.engine.sums.two_sample import choose_packing
from fastgm.engine.unit_rows import UnitRows
from fastgm.errors import InputError, one_of, whole_number
from fastgm.kernels import Energy, Gaussian, Kernel, Polynomial
from fastgm.metrics.mmd import routes
from fastgm.metrics.mmd.bandwidth import resolve_kernel
from fastgm.metrics.mmd.estimate import mmd2, two_samples
from fastgm.metrics.mmd.quadratic import three_matrices, unbiased_value
from fastgm.metrics.mmd.result import MMD, mmd_result
from fastgm.metrics.mmd.running_mean import RunningMean, mean_over_tasks
from fastgm.results import Influence
from fastgm.tiles.frame import Frame, padded
from fastgm.tiles.packing import Packing

PUBLISHED_SUBSETS, PUBLISHED_SUBSET_SIZE = 100, 1000
CMMD_SIGMA, CMMD_SCALE = 10.0, 1000
# Unit rows stored as float16 are this close to length 1.
UNIT_LENGTH_SLACK = 2e-3


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SubsetKID(MMD):
    """KID as the mean over subsets. `subset_std`, which papers print after ±, is no standard error.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.kid([0, 0, 0], [1, 1, 1], subsets=3, subset_size=2).subset_std
    0.0
    """

    subset_std: float


def kid(
    real: Samples,
    generated: Samples,
    *,
    subsets: int | None = None,
    subset_size: int | None = None,
    estimator: str = "unbiased",
    rng: int = 2020,
) -> MMD:
    """The kernel Inception distance: the unbiased MMD² of (x·y / d + 1)³, by default on all the rows.

    Parameters
    ----------
    real, generated : samples
        Features. The score matches published ones only on Inception's.
    subsets, subset_size : int, optional
        Either one asks for the mean over random subsets that papers report; the other is then 100, or 1,000.
    estimator : {"unbiased", "auto"}
        As for `mmd2`. Subsets are always unbiased.
    rng : int
        Seeds the subsets as torch-fidelity's `rng_seed` does, or the blocks of "auto".

    Returns
    -------
    MMD
        With `.stderr`, or for subsets with their spread, `.subset_std`.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.kid([0, 0], [1, 1]).value
    7.0
    """
    one_of("estimator", estimator, ("unbiased", "auto"))
    real, generated = two_samples(real=real, generated=generated)
    if subsets is None and subset_size is None:
        found = mmd2(real, generated, kernel=Polynomial(), estimator=estimator, rng=rng)
        return dataclasses.replace(found, name="KID")
    if estimator == "auto":
        raise InputError("the auto estimator uses all the rows, so it takes no subsets")
    smaller = min(real, generated, key=len)
    count = whole_number("subsets", PUBLISHED_SUBSETS if subsets is None else subsets)
    size = min(PUBLISHED_SUBSET_SIZE, len(smaller)) if subset_size is None else subset_size
    if whole_number("subset_size", size, at_least=2) > len(smaller):
        raise InputError(f"subset_size={size} exceeds the {len(smaller)} rows of {smaller.name}")
    if whole_number("rng", rng, at_least=0) >= 2**32:
        raise InputError(f"rng must be below 2**32, not {rng}")
    kernel, random = resolve_kernel(Polynomial(), real), np.random.RandomState(rng)
    terms = mean_over_tasks(
        functools.partial(_subset_value, kernel, choose_packing(real, generated, kernel)),
        (
            [picked(side, random.choice(len(side), size, replace=False)) for side in (generated, real)]
            for _ in range(count)
        ),
        label="KID subsets",
        total=count,
        task_bytes=32 * size * real.width,
    )
    settings = {"n_x": len(real), "n_y": len(generated), "subsets": count, "subset_size": size, "rng": rng}
    mean = mmd_result(terms.mean, np.full(1, np.nan), kernel, None, estimator="unbiased", **settings)
    spread = math.sqrt(terms.squared_deviations[0] / count)
    return dataclasses.replace(SubsetKID(**vars(mean), subset_std=spread), name="KID")


def _subset_value(kernel: Kernel, packing: Packing, sides: list[Rows]) -> RunningMean:
    generated, real = map(Fetched, sides)
    return RunningMean.of(unbiased_value(*three_matrices(real, generated, kernel, packing))[:, None])


def cmmd(
    real: Samples,
    generated: Samples,
    *,
    normalize: bool = True,
    estimator: str = "biased",
    rng: int | np.random.Generator | None = 0,
) -> MMD:
    """1,000 times the biased MMD² of a Gaussian with sigma 10, on CLIP features of length 1.

    Parameters
    ----------
    real, generated : samples
        Features. The score matches published ones only on CLIP's.
    normalize : bool
        Rows of other lengths are scaled to 1, as the authors' embedding step does.
    estimator : {"biased", "auto", "unbiased"}
        The published score is the biased one, and "auto" is within a tenth of a standard error of that.
    rng : int, Generator or None
        Seeds the blocks of "auto".

    Returns
    -------
    MMD

    Examples
    --------
    >>> import fastgm as gm
    >>> round(gm.cmmd([[1, 0], [1, 0]], [[0, 1], [0, 1]]).value, 2)
    19.9
    """
    one_of("estimator", estimator, routes.ESTIMATORS)
    real, generated = (
        _unit_length(side) if normalize else side for side in two_samples(real=real, generated=generated)
    )
    (found,) = routes.estimates(
        real, generated, [Gaussian(CMMD_SIGMA)], estimator, rng, biased=estimator != "unbiased"
    )
    values, variances = CMMD_SCALE * found.per_sigma, (CMMD_SCALE * found.per_sigma_stderr) ** 2
    assert found._influence is not None
    real_part, generated_part, own = found._influence
    influence = Influence(CMMD_SCALE * real_part, CMMD_SCALE * generated_part, CMMD_SCALE**2 * own)
    scaled = mmd_result(values, variances, influence=influence, **found.settings, normalize=normalize)
    return dataclasses.replace(scaled, name="CMMD")


def _unit_length(rows: Rows) -> Rows:
    lengths = lengths_of(rows, Frame(np.zeros(padded(rows.width)), 1.0))
    return rows if np.abs(lengths - 1).max() <= UNIT_LENGTH_SLACK else UnitRows(rows)


def energy_distance(x: Samples, y: Samples, **options: Any) -> MMD:
    """2 E‖x - y‖ - E‖x - x'‖ - E‖y - y'‖, with no square root.

    Parameters
    ----------
    x, y : samples
        The two sets.
    **options
        Those of `mmd2`, such as `estimator="auto"`.

    Returns
    -------
    MMD

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.energy_distance([0, 0], [3, 3]).value
    6.0
    """
    return dataclasses.replace(mmd2(x, y, kernel=Energy(), **options), name="energy distance")

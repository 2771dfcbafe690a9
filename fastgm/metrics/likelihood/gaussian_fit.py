"""The isotropic Gaussian closest to a target under KL, reverse KL, JSD or MMD."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from scipy.stats import qmc

from fastgm.data import Samples, as_rows
from fastgm.engine.tasks.blas import serial_blas
from fastgm.engine.tasks.settings import require_memory
from fastgm.errors import InputError, generator, one_of, positive_number
from fastgm.metrics.k_means import spread_starts
from fastgm.metrics.likelihood.fit_objectives import (
    DensityObjective,
    LogDensity,
    MmdObjective,
    normal_nodes,
    pair_distances,
)
from fastgm.metrics.likelihood.mixture_density import estimate_density
from fastgm.metrics.vectors import call_log_density, real_array, refuse_where
from fastgm.results import Estimate

OBJECTIVES = {"kl": "KL", "reverse_kl": "reverse KL", "js": "JSD", "mmd": "MMD²"}
SEARCH_ROWS = 4096
SEARCH_NODES, FINAL_NODES, BOX_NODES = 256, 2**14, 2**17
CELL_COUNTS = (1, 2, 4, 8, 16)
MOST_OPTIMA = 4

Objective = Callable[[np.ndarray, float], float]


class Optimum(NamedTuple):
    value: float
    mean: np.ndarray
    std: float


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GaussianFit(Estimate):
    """N(mean, std² I) and the objective's `value` there.

    Attributes
    ----------
    mean : numpy.ndarray
        Of shape (d,).
    std : float
        The same along every axis.
    optima : tuple
        The `value`, `mean` and `std` of up to four local minima, best first.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.fit_gaussian([0, 2]).std
    1.0
    """

    mean: np.ndarray
    std: float
    optima: tuple[Optimum, ...]

    def to_dict(self) -> dict[str, Any]:
        optima = [optimum._replace(mean=optimum.mean.tolist())._asdict() for optimum in self.optima]
        return {**super().to_dict(), "mean": self.mean.tolist(), "optima": optima}

    def __repr__(self) -> str:
        mean = np.array2string(self.mean, precision=4, threshold=8)
        return f"GaussianFit(mean={mean}, std={self.std:.4g}, {self.name}={self.value:.4g})"


def fit_gaussian(
    samples: Samples,
    *,
    objective: str = "kl",
    log_density: LogDensity | None = None,
    sigma: float | Sequence[float] | str = "median",
    rng: Any = 0,
) -> GaussianFit:
    """The isotropic Gaussian Q closest to the distribution P of `samples`.

    Local searches start from the whole sample and from its clusters at several scales.

    Parameters
    ----------
    samples : array-like or path
        Drawn from P. They are held in memory.
    objective : {"kl", "reverse_kl", "js", "mmd"}
        "kl" is KL(P, Q), which is maximum likelihood, and "reverse_kl" is KL(Q, P).
    log_density : callable, optional
        P's normalised log-density, from (n, d) points to n values. Without it, "reverse_kl" and "js"
        estimate one from the samples, and "kl" reports the cross-entropy, KL + H(P).
    sigma : float, sequence of float or "median"
        For "mmd", the Gaussian kernel's bandwidth. A list sums the kernels.
    rng : seed or numpy.random.Generator
        For the starts and the quadrature.

    Returns
    -------
    GaussianFit

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.fit_gaussian([[0, 0], [2, 4]]).mean.tolist()
    [1.0, 2.0]
    """
    one_of("objective", objective, OBJECTIVES)
    rows, rng = as_rows(samples, "samples"), generator(rng)
    estimates_density = log_density is None and objective in ("reverse_kl", "js")
    rows.require(10 * (rows.width + 1) if estimates_density else 2, f"a fit by {objective}")
    values_per_row = 3 * rows.width + (200 if estimates_density else 4)
    require_memory(8 * len(rows) * values_per_row, f"a fit to {rows.name}", "pass fewer rows")
    points = rows.read_float64(0, len(rows))
    if (points == points[0]).all():
        raise InputError(f"all rows of {rows.name} are equal, so no Gaussian fits them")
    settings = {"n": len(rows)}
    weights = np.full(len(points), 1 / len(points))
    # BLAS's threads only spin on matrices this small. A user's function keeps its own.
    with serial_blas() if log_density is None else nullcontext():
        if estimates_density:
            mixture = estimate_density(points, rows.name, rng)
            log_density, settings["components"] = mixture.log_density, len(mixture.means)
        elif log_density is not None:
            log_density = functools.partial(call_log_density, "log_density", log_density)
            own = log_density(points)
            refuse_where(np.isinf(own), "log_density(samples)", own, "samples cannot have zero density")
        return _fit(points, weights, log_density, objective, sigma, rng, settings)


def fit_gaussian_to_density(
    log_density: LogDensity,
    bounds: ArrayLike,
    *,
    objective: str = "kl",
    sigma: float | Sequence[float] | str = "median",
    rng: Any = 0,
) -> GaussianFit:
    """`fit_gaussian` for a normalised density in a few dimensions, by quadrature and without samples.

    Parameters
    ----------
    log_density : callable
        From (n, d) points to n values.
    bounds : array-like
        One (low, high) for each dimension, for a box that holds at least 99% of the mass.
    objective, sigma, rng
        As for `fit_gaussian`.

    Returns
    -------
    GaussianFit

    Examples
    --------
    >>> import fastgm as gm
    >>> from scipy.stats import norm
    >>> round(gm.fit_gaussian_to_density(norm(1, 2).logpdf, [(-11, 13)]).std, 2)
    2.0
    """
    one_of("objective", objective, OBJECTIVES)
    box, rng = np.atleast_2d(real_array("bounds", bounds)), generator(rng)
    if box.shape[1:] != (2,) or not np.isfinite(box).all() or (box[:, 0] >= box[:, 1]).any():
        raise InputError("bounds must hold one finite (low, high) per dimension, with low < high")
    log_density = functools.partial(call_log_density, "log_density", log_density)
    points = qmc.scale(qmc.Sobol(len(box), rng=rng).random(BOX_NODES), *box.T)
    logs = log_density(points)
    log_mass = logsumexp(logs) + np.log(np.diff(box)).sum() - math.log(BOX_NODES)
    if abs(log_mass) > 0.01:
        raise InputError(
            f"log_density integrates to exp({log_mass:.3g}) within bounds, not 1; normalise it, "
            "fit the bounds to its mass, or pass samples to fit_gaussian"
        )
    weights = softmax(logs)
    if weights.max() > 0.002:
        raise InputError("log_density is too narrow for its bounds; tighten them, or use fit_gaussian")
    used = weights > 1e-15
    return _fit(points[used], weights[used], log_density, objective, sigma, rng, {"bounds": box.tolist()})


def _fit(
    points: np.ndarray,
    weights: np.ndarray,
    log_density: LogDensity | None,
    objective: str,
    sigma: Any,
    rng: np.random.Generator,
    settings: dict[str, Any],
) -> GaussianFit:
    name, settings, width = OBJECTIVES[objective], {"objective": objective, **settings}, points.shape[1]
    mean, std = _match_moments(points, weights)
    search = points[rng.choice(len(points), SEARCH_ROWS, p=weights)] if len(points) > SEARCH_ROWS else points
    if objective == "kl":
        value = width * math.log(std * math.sqrt(2 * math.pi * math.e))
        if log_density is None:
            name = "cross-entropy"
        else:
            value += float(weights @ log_density(points))
        optima = [Optimum(value, mean, std)]
    elif objective == "mmd":
        distances = pair_distances(points, weights, 2**20)
        sigmas = _bandwidths(sigma, distances)
        settings["sigma"] = sigmas.tolist()
        rough = MmdObjective(search, np.full(len(search), 1 / len(search)), sigmas)
        own_term = float(sum(np.exp(-np.square(distances / each) / 2).mean() for each in sigmas))
        optima = _search(rough, MmdObjective(points, weights, sigmas), _starts(search, std, rng), smooth=True)
        optima = [optimum._replace(value=optimum.value + own_term) for optimum in optima]
    else:
        assert log_density is not None
        coarse = DensityObjective(objective, log_density, normal_nodes(SEARCH_NODES, width, rng))
        fine = DensityObjective(objective, log_density, normal_nodes(FINAL_NODES, width, rng))
        # Where a density drops to zero, the objective moves in steps that a gradient cannot see.
        smooth = bool(np.isfinite(log_density(mean + std * fine.nodes)).all())
        optima = _search(coarse, fine, _starts(search, std, rng), smooth=smooth)
    return GaussianFit(name=name, **optima[0]._asdict(), optima=tuple(optima), settings=settings)


def _match_moments(points: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, float]:
    mean = points[0] + np.average(points - points[0], axis=0, weights=weights)
    return mean, math.sqrt(np.average(np.square(points - mean).mean(axis=1), weights=weights))


def _bandwidths(sigma: Any, distances: np.ndarray) -> np.ndarray:
    if isinstance(sigma, str):
        one_of("sigma", sigma, ("median",))
        return np.array([np.median(distances[distances > 0]) if distances.any() else 1.0])
    return np.array([positive_number("sigma", each) for each in real_array("sigma", sigma).ravel().tolist()])


def _starts(
    points: np.ndarray, overall_std: float, rng: np.random.Generator
) -> list[tuple[np.ndarray, float]]:
    partitions = [spread_starts(points, count, rng)[1] for count in CELL_COUNTS]
    cells = [_match_moments(points[labels == label]) for labels in partitions for label in np.unique(labels)]
    return [(mean, std or overall_std / 100) for mean, std in cells]


def _search(
    rough: Objective, exact: Objective, starts: list[tuple[np.ndarray, float]], *, smooth: bool
) -> list[Optimum]:
    """Descend a cheap version of the objective from every start, then refine the best few."""
    candidates = _distinct([_descend(rough, mean, std, smooth) for mean, std in starts])
    # The cheap version is too noisy to rank close rivals.
    ranked = _distinct([Optimum(exact(mean, std), mean, std) for _, mean, std in candidates])
    return _distinct([_descend(exact, mean, std, smooth) for _, mean, std in ranked[:MOST_OPTIMA]])


def _descend(objective: Objective, mean: np.ndarray, std: float, smooth: bool) -> Optimum:
    def moved(step: np.ndarray) -> tuple[np.ndarray, float]:
        # In units of the start's own width, so the data's offset and scale do not matter.
        return mean + std * step[:-1], std * math.exp(min(max(step[-1], -12), 12))

    origin = np.zeros(len(mean) + 1)
    if smooth:
        # Far from zero, a finite difference must be wide enough to survive rounding.
        difference = math.sqrt(np.spacing(100 + np.abs(mean).max() / std))
        method, options = "L-BFGS-B", {"eps": difference, "ftol": 1e-11, "gtol": 1e-6, "maxfun": 10**6}
    else:
        simplex: Any = np.vstack([origin, np.eye(len(origin)) / 2])
        method, options = "Nelder-Mead", {"initial_simplex": simplex, "xatol": 1e-3}
    found = minimize(lambda step: objective(*moved(step)), origin, method=method, options=options)
    return Optimum(float(found.fun), *moved(found.x))


def _distinct(optima: list[Optimum]) -> list[Optimum]:
    """Best first, without those that lie next to a better one."""
    kept: list[Optimum] = []
    for optimum in sorted(optima, key=lambda optimum: optimum.value):
        if all(math.dist((*optimum.mean, optimum.std), (*mean, std)) > std / 10 for _, mean, std in kept):
            kept.append(optimum)
    return kept

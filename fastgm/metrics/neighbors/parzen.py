"""Parzen window estimates of log-likelihood."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fastgm.data import Rows, Samples, matching_rows
from fastgm.data.sampling import sample
from fastgm.engine.search import find_nearest
from fastgm.engine.sums.log_sums import log_sums
from fastgm.errors import InputError
from fastgm.kernels import checked_sigma
from fastgm.results import Estimate, mean_and_stderr

# Leaving out more rows than this hardly moves the choice of sigma, and the cost is quadratic.
MOST_LEFT_OUT = 10_000
CANDIDATES_PER_PASS = 8


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Parzen(Estimate):
    """A Parzen estimate of the mean log-likelihood, in nats.

    Attributes
    ----------
    sigma : float
        The bandwidth that was used.
    per_sample : ndarray
        The log-likelihood of each test row.
    candidates : dict
        Each sigma that was tried, with its mean log-likelihood on the held-out rows.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.parzen([0.0], [0.0, 1.0], sigma=1.0).per_sample.round(4).tolist()
    [-0.9189, -1.4189]
    """

    sigma: float
    per_sample: np.ndarray
    candidates: dict[float, float]


def parzen(
    samples: Samples,
    test: Samples,
    *,
    sigma: float | Sequence[float] | str = "auto",
    validation: Samples | None = None,
) -> Parzen:
    """The mean log-likelihood of `test`, in nats, under Gaussians centred on `samples`.

    For each test row x that is ``log mean_j exp(-|x - s_j|² / 2 sigma²) - d log(sigma sqrt(2 pi))``.

    Parameters
    ----------
    samples : array-like, path or list of paths
        The centres of the Gaussians.
    test : array-like, path or list of paths
        The rows to score.
    sigma : float, list of float or "auto"
        A bandwidth, candidates, or a search to about 1%. The choice is never made on `test`.
    validation : array-like, path or list of paths, optional
        The rows on which sigma is chosen. Without them, each sample and its copies are left out in turn.

    Returns
    -------
    Parzen
        With the standard error over test rows.

    Examples
    --------
    >>> import fastgm as gm
    >>> result = gm.parzen([0.0, 2.0], [1.0], sigma=[0.1, 1.0], validation=[0.9, 1.2])
    >>> result.sigma, round(result.value, 4)
    (1.0, -1.4189)
    """
    given = checked_sigma(sigma, "auto")
    extra = {} if validation is None else {"validation": validation}
    samples, test, *held_out = matching_rows(samples=samples, test=test, **extra)
    candidates: dict[float, float] = {}
    if isinstance(given, float):
        chosen, method = given, "given"
    else:
        rows = held_out[0] if held_out else sample(samples, MOST_LEFT_OUT)
        method = f"{'validation' if held_out else 'leave-one-out'} on {len(rows)} rows"
        candidates = _score_candidates(samples, rows, given, leave_out=not held_out)
        chosen = max(candidates, key=candidates.__getitem__)
    (sums,) = log_sums(test, samples, np.array([chosen]))
    return parzen_result(sums, len(samples), test, chosen, method, dict(sorted(candidates.items())))


def parzen_result(
    sums: np.ndarray, count: int, test: Rows, sigma: float, method: str, candidates: dict[float, float]
) -> Parzen:
    """From each test row's log sum over `count` samples."""
    per_sample = _log_densities(sums, count, test, sigma)
    value, stderr = mean_and_stderr(per_sample)
    return Parzen(
        name="Parzen log-likelihood",
        value=value,
        stderr=stderr,
        sigma=sigma,
        per_sample=per_sample,
        candidates=candidates,
        settings={"sigma": sigma, "chosen_by": method, "n_samples": count, "n_test": len(test)},
    )


def _log_densities(sums: np.ndarray, count: int, points: Rows, sigma: float) -> np.ndarray:
    if not np.isfinite(sums).all():
        where = points.locate(int(np.isfinite(sums).argmin()))
        raise InputError(f"the log-likelihood of {where} overflows float64 at sigma={sigma}")
    return sums - (math.log(count) + points.width * (math.log(sigma) + math.log(2 * math.pi) / 2))


def _score_candidates(
    samples: Rows, held_out: Rows, given: tuple[float, ...] | str, *, leave_out: bool
) -> dict[float, float]:
    def score(sigmas: Sequence[float]) -> dict[float, float]:
        sums = log_sums(held_out, samples, np.array(sigmas), skip_copies=leave_out)
        if leave_out and not np.isfinite(sums).any():
            raise InputError(f"sigma cannot be chosen from {samples.name} alone; give sigma or validation")
        return {
            sigma: float(_log_densities(row, len(samples) - leave_out, held_out, sigma).mean())
            for sigma, row in zip(sigmas, sums, strict=True)
        }

    if isinstance(given, tuple):
        return score(given)
    # At the best sigma, d sigma² is a weighted mean of squared distances, so at least that of the nearest.
    nearest = find_nearest(held_out, samples, 1, skip_copies=leave_out).values
    least = math.sqrt((nearest / nearest.size).sum() / samples.width)
    if not 0 < least < math.inf:
        cause = "has no two different rows" if leave_out else f"holds a copy of every row of {held_out.name}"
        raise InputError(
            f"sigma cannot be chosen: {samples.name} {cause}; give sigma or other validation rows"
        )
    return _search_upwards(score, least)


def _search_upwards(
    score: Callable[[Sequence[float]], dict[float, float]], least: float
) -> dict[float, float]:
    """Climb in growing steps until the score falls, then close in on the best to within 1%."""
    step = 1.01
    scores = score((least * step ** np.arange(CANDIDATES_PER_PASS)).tolist())
    while True:
        tried = sorted(scores)
        best = max(range(len(tried)), key=lambda place: scores[tried[place]])
        if best == len(tried) - 1:
            step = min(step**6, 2.0)
            sigmas = tried[-1] * step ** np.arange(1, CANDIDATES_PER_PASS + 1)
        elif tried[best + 1] / tried[max(best - 1, 0)] > 1.025:
            sigmas = np.geomspace(tried[max(best - 1, 0)], tried[best + 1], CANDIDATES_PER_PASS + 2)[1:-1]
        else:
            return scores
        scores |= score(sigmas.tolist())

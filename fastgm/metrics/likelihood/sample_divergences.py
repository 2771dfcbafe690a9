"""KL and Jensen-Shannon divergences from samples alone, by distances to nearest neighbours."""

import math
from typing import Any

import numpy as np
from scipy.special import digamma

from fastgm.data import Rows, Samples, matching_rows
from fastgm.engine.search import count_in_balls, find_nearest
from fastgm.errors import InputError, generator, whole_number
from fastgm.metrics.likelihood.divergences import square_root
from fastgm.reductions.ball_counts import STRICTLY_INSIDE
from fastgm.results import Estimate

MOST_REPEATS = 0.1


def kl_divergence(p_samples: Samples, q_samples: Samples, *, k: int = 1) -> Estimate:
    """KL(P, Q) in nats, as Wang, Kulkarni and Verdú estimate it: d mean log(nu / rho) + log(m / (n - 1)).

    rho and nu are the distances from a row of P to its k-th neighbour in P and in Q. A repeated row
    counts once, and a row's own copy in Q is passed over. The estimate can fall below zero, and has no
    standard error: its bias, which grows with d and with poor overlap, is usually the larger part.
    """
    p, q, settings = _distinct_sets(p_samples, q_samples, k)
    return Estimate(name="KL", value=_kl(p, q, k), settings=settings)


def reverse_kl_divergence(p_samples: Samples, q_samples: Samples, *, k: int = 1) -> Estimate:
    """KL(Q, P) in nats: `kl_divergence` with the roles swapped."""
    p, q, settings = _distinct_sets(p_samples, q_samples, k)
    return Estimate(name="reverse KL", value=_kl(q, p, k), settings=settings)


def js_divergence(p_samples: Samples, q_samples: Samples, *, k: int = 5, rng: Any = 0) -> Estimate:
    """The JSD in nats, as the mutual information between a row and the set that it came from.

    For n rows a side that is psi(2n) - psi(n) + psi(k) - mean psi(k + c), clipped to [0, ln 2], where c
    counts the other set's rows that are nearer than a row's k-th neighbour in its own (Ross's estimator).
    Both sets must be equally likely, so a larger one is shuffled by `rng` and used in parts of the smaller's
    size. Repeats and the standard error are as for `kl_divergence`.
    """
    p, q, settings = _distinct_sets(p_samples, q_samples, k)
    smaller, larger = sorted((p, q), key=len)
    size, radii = len(smaller), _squared_radii(smaller, k)
    # The last part is filled up from the first.
    parts = np.resize(generator(rng).permutation(len(larger)), (-(-len(larger) // size), size))
    means = []
    for part in (larger.select(np.sort(indices)) for indices in parts):
        for balls in count_in_balls(smaller, radii, part, _squared_radii(part, k), k=k):
            means.append(digamma(k + balls.members[:, STRICTLY_INSIDE]).mean())
    value = float(digamma(2 * size) - digamma(size) + digamma(k) - np.mean(means))
    return Estimate(name="JSD", value=min(max(value, 0.0), math.log(2)), settings=settings)


def js_distance(p_samples: Samples, q_samples: Samples, *, k: int = 5, rng: Any = 0) -> Estimate:
    """The square root of `js_divergence`. The square root of the true JSD is a metric."""
    return square_root(js_divergence(p_samples, q_samples, k=k, rng=rng))


def _kl(source: Rows, other: Rows, k: int) -> float:
    across = find_nearest(source, other, k, skip_copies=True).values[:, -1]
    log_ratios = (np.log(across) - np.log(_squared_radii(source, k))) / 2
    return source.width * float(log_ratios.mean()) + math.log(len(other) / (len(source) - 1))


def _squared_radii(rows: Rows, k: int) -> np.ndarray:
    return find_nearest(rows, None, k).values[:, -1]


def _distinct_sets(p_samples: Samples, q_samples: Samples, k: int) -> tuple[Rows, Rows, dict[str, Any]]:
    k = whole_number("k", k)
    given = matching_rows(p_samples=p_samples, q_samples=q_samples)
    for rows in given:
        rows.require(k + 1, f"a divergence with k={k}")
    p, q = map(_without_repeats, given)
    for rows in (p, q):
        rows.require(k + 1, f"without repeats, a divergence with k={k}")
    repeats = sum(map(len, given)) - len(p) - len(q)
    return p, q, {"k": k, "n_p": len(p), "n_q": len(q), "repeats_left_out": repeats}


def _without_repeats(rows: Rows) -> Rows:
    squared, nearest = find_nearest(rows, None, 1)
    # Ties go to the lower index, so only the first of equal rows points forwards.
    repeats = (squared[:, 0] == 0) & (nearest[:, 0] < np.arange(len(rows)))
    if repeats.mean() > MOST_REPEATS:
        raise InputError(
            f"{repeats.mean():.0%} of the rows of {rows.name} repeat earlier ones, so it has no density; "
            "dequantize it first, or count its outcomes for kl_from_probabilities or js_from_probabilities"
        )
    return rows.select(np.flatnonzero(~repeats)) if repeats.any() else rows

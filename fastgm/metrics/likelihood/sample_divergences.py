"""KL and Jensen-Shannon divergences from samples alone, by distances to nearest neighbours."""

import math
from typing import Any

import numpy as np
from scipy.special import digamma, rel_entr

from fastgm.data import Rows, Samples, matching_rows
from fastgm.engine.search import count_in_balls
from fastgm.errors import generator, whole_number
from fastgm.metrics.likelihood.divergences import square_root
from fastgm.metrics.likelihood.kl_bound import MARGIN, NEIGHBORS, kl_lower_bound
from fastgm.metrics.likelihood.point_masses import Split, split_point_masses
from fastgm.metrics.likelihood.searches import Searches
from fastgm.reductions.ball_counts import STRICTLY_INSIDE
from fastgm.results import Estimate

# Beyond a few features, an estimate needs this many neighbourhoods along each axis: (n / k)^(1 / d).
FEW_FEATURES, KL_RESOLUTION, JS_RESOLUTION = 6, 4, 2
# KL falls short if more than this share of P lies where Q has no samples.
MOST_UNREACHED = 0.005
LOWER_BOUND = {"bound": "lower"}


def kl_divergence(p_samples: Samples, q_samples: Samples, *, k: int = 1) -> Estimate:
    """KL(P, Q) in nats, from samples alone.

    Wang, Kulkarni and Verdú's estimate is d mean log(nu / rho) + log(m / (n - 1)), where rho and nu are the
    distances from a row of P to its k-th neighbour in P and in Q. Point masses are counted apart.

    Parameters
    ----------
    p_samples, q_samples : array-like or path
        The data and the model's samples.
    k : int
        Which neighbour to use. A larger one gives less noise and more bias.

    Returns
    -------
    Estimate
        It can fall below zero, and has no standard error. Where the rows are too few for their dimension,
        or the sets hardly overlap, the value is a lower bound and `settings["bound"]` is "lower".

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> p, q = np.random.default_rng(0).normal(size=(2, 5000))
    >>> round(gm.kl_divergence(p, q + 1, k=5).value, 1)
    0.5
    """
    split, settings = _split(p_samples, q_samples, k)
    value, notes = _kl(split, 0, k)
    return Estimate(name="KL", value=value, settings=settings | notes)


def reverse_kl_divergence(p_samples: Samples, q_samples: Samples, *, k: int = 1) -> Estimate:
    """KL(Q, P) in nats, from samples alone.

    Parameters
    ----------
    p_samples, q_samples, k
        As for `kl_divergence`.

    Returns
    -------
    Estimate
        That of `kl_divergence` with the roles swapped.

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> p, q = np.random.default_rng(0).normal(size=(2, 1000))
    >>> q[:100] = 0  # A point mass that the data lacks.
    >>> gm.reverse_kl_divergence(p, q).value
    inf
    """
    split, settings = _split(p_samples, q_samples, k)
    value, notes = _kl(split, 1, k)
    return Estimate(name="reverse KL", value=value, settings=settings | notes)


def js_divergence(p_samples: Samples, q_samples: Samples, *, k: int = 5, rng: Any = 0) -> Estimate:
    """The Jensen-Shannon divergence in nats: the mutual information between a row and its set.

    Ross's estimate for n rows a side is psi(2n) - psi(n) + psi(k) - mean psi(k + c), where c counts the
    other set's rows that are nearer than a row's k-th neighbour in its own. Point masses are counted apart.

    Parameters
    ----------
    p_samples, q_samples : array-like or path
        The data and the model's samples.
    k : int
        Which neighbour to use.
    rng : seed or numpy.random.Generator
        Both sets must be equally likely, so a larger one is shuffled and used in parts of the smaller's size.

    Returns
    -------
    Estimate
        Between 0 and ln 2, with no standard error. Where the rows are too few for their dimension, the
        value is a lower bound and `settings["bound"]` is "lower".

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> p, q = np.random.default_rng(0).normal(size=(2, 5000))
    >>> round(gm.js_divergence(p, q + 1).value, 1)
    0.1
    """
    split, settings = _split(p_samples, q_samples, k)
    rng, masses = generator(rng), split.masses
    value = float(rel_entr(masses, masses.mean(axis=1, keepdims=True)).sum()) / 2
    fewest, mass = min(map(len, split.smooth)), float(masses[-1].mean())
    within, noise = _mutual_information(split, k, rng) if fewest > k else (0.0, 0.0)
    if fewest and _too_few(split.smooth, k, JS_RESOLUTION):
        settings |= LOWER_BOUND | {"neighbor_estimate": value + mass * max(within, 0)}
        within -= MARGIN * noise
    elif split.pooled or 0 < fewest <= k:
        settings |= LOWER_BOUND
    value += mass * max(within, 0)
    return Estimate(name="JSD", value=min(max(value, 0.0), math.log(2)), settings=settings)


def js_distance(p_samples: Samples, q_samples: Samples, *, k: int = 5, rng: Any = 0) -> Estimate:
    """The square root of the Jensen-Shannon divergence, which is a metric.

    Parameters
    ----------
    p_samples, q_samples, k, rng
        As for `js_divergence`.

    Returns
    -------
    Estimate
        Between 0 and sqrt(ln 2).

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> p = np.random.default_rng(0).normal(size=500)
    >>> round(gm.js_distance(p, p + 100).value, 3)
    0.833
    """
    return square_root(js_divergence(p_samples, q_samples, k=k, rng=rng))


def _split(p_samples: Samples, q_samples: Samples, k: int) -> tuple[Split, dict[str, Any]]:
    k = whole_number("k", k)
    p, q = matching_rows(p_samples=p_samples, q_samples=q_samples)
    for rows in (p, q):
        rows.require(k + 1, f"a divergence with k={k}")
    # KL needs two neighbours to judge the rows' dimension, and more for the bound that wide rows get.
    split = split_point_masses(p, q, Searches(max(k, NEIGHBORS if p.width > FEW_FEATURES else 2)))
    n_p, n_q = map(len, split.smooth)
    found = {"point_masses": len(split.masses) - 1} if len(split.masses) > 1 else {}
    return split, {"k": k, "n_p": n_p, "n_q": n_q, "repeats_left_out": split.repeats_left_out, **found}


def _too_few(sets: list[Rows], k: int, resolution: float) -> bool:
    width = sets[0].width
    return width > FEW_FEATURES and (min(map(len, sets)) / k) ** (1 / width) < resolution


def _kl(split: Split, side: int, k: int) -> tuple[float, dict[str, Any]]:
    """The chain rule: the divergence of the masses, plus that within the smooth part times its mass."""
    source, other = split.smooth[side], split.smooth[1 - side]
    value = float(rel_entr(split.masses[:, side], split.masses[:, 1 - side]).sum())
    notes = LOWER_BOUND if split.pooled else {}
    if math.isinf(value) or not len(source):
        return value, {} if math.isinf(value) else notes
    if min(len(source), len(other)) <= k:
        return value, LOWER_BOUND
    n, m, width, mass = len(source), len(other), source.width, float(split.masses[-1, side])
    own = np.log(split.searches.nearest(source, None, min(max(k, 2), n - 1))[0])
    across = np.log(split.searches.nearest(source, other, k)[0][:, -1])
    log_ratios = width * (across - own[:, k - 1]) / 2 + math.log(m / (n - 1))
    estimate = value + mass * float(log_ratios.mean())
    # The ratio of the two nearest distances gives the dimension that the rows fill (Facco and others).
    unfilled = width * float(np.diff(own[:, :2]).sum()) / (2 * n) > 1.15 + 5 / math.sqrt(n)
    if unfilled or _too_few(split.smooth, k, KL_RESOLUTION):
        bound = kl_lower_bound(source, other, split.searches)
        return value + mass * bound, LOWER_BOUND | {"neighbor_estimate": estimate}
    # Samples cannot show a density ratio beyond their number. Noise alone gives about n / m such rows.
    if (log_ratios > math.log(m)).sum() > max(MOST_UNREACHED * n, 5 * (1 + n / m)):
        notes = LOWER_BOUND
    return estimate, notes


def _mutual_information(split: Split, k: int, rng: np.random.Generator) -> tuple[float, float]:
    """Between a row of the smooth parts and its set, whose odds are those parts' masses; and its noise."""
    (whole, mass), (larger, larger_mass) = sorted(
        zip(split.smooth, split.masses[-1], strict=True), key=lambda pair: len(pair[0]) / pair[1]
    )
    sizes = np.array([len(whole), min(round(len(whole) * larger_mass / mass), len(larger))])
    if sizes[1] <= k:
        return 0.0, 0.0

    def radii(rows: Rows) -> np.ndarray:
        return np.ascontiguousarray(split.searches.nearest(rows, None, k)[0][:, -1])

    # The last part is filled up from the first.
    parts = np.resize(rng.permutation(len(larger)), (-(-len(larger) // sizes[1]), sizes[1]))
    terms = np.concatenate(
        [
            digamma(k + balls.members[:, STRICTLY_INSIDE])
            for part in ([larger.select(np.sort(each)) for each in parts] if len(parts) > 1 else [larger])
            for balls in count_in_balls(whole, radii(whole), part, radii(part), k=k)
        ]
    )
    value = digamma(sizes.sum()) + digamma(k) - sizes @ digamma(sizes) / sizes.sum() - terms.mean()
    # Neighbouring rows' terms move together, which up to doubles the variance of their mean.
    return float(value), math.sqrt(2 * terms.var() / sizes.sum())

"""KL and Jensen-Shannon divergences, in nats, where probabilities or log-densities are known."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr, xlog1py

from fastgm.errors import InputError
from fastgm.metrics.vectors import paired_log_values, probabilities, refuse_where
from fastgm.results import Estimate, mean_and_stderr


def kl_from_probabilities(p: ArrayLike, q: ArrayLike) -> Estimate:
    """KL(P, Q) = sum p log(p / q), infinite if Q misses an outcome of P.

    Parameters
    ----------
    p, q : array-like
        Probabilities or counts of the same outcomes. Each is scaled to sum to one.

    Returns
    -------
    Estimate
        In nats. It is exact, so has no standard error.

    Examples
    --------
    >>> import fastgm as gm
    >>> round(gm.kl_from_probabilities([1, 0], [1, 1]).value, 4)
    0.6931
    """
    return _exact_kl("KL", *_distributions(p, q))


def reverse_kl_from_probabilities(p: ArrayLike, q: ArrayLike) -> Estimate:
    """KL(Q, P) = sum q log(q / p), for probabilities or counts.

    Parameters
    ----------
    p, q : array-like
        Probabilities or counts of the same outcomes. Each is scaled to sum to one.

    Returns
    -------
    Estimate
        In nats. It is exact, so has no standard error.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.reverse_kl_from_probabilities([1, 0], [1, 1]).value
    inf
    """
    return _exact_kl("reverse KL", *_distributions(p, q)[::-1])


def js_from_probabilities(p: ArrayLike, q: ArrayLike) -> Estimate:
    """JSD = (KL(P, M) + KL(Q, M)) / 2 with M = (P + Q) / 2, for probabilities or counts. At most ln 2.

    Parameters
    ----------
    p, q : array-like
        Probabilities or counts of the same outcomes. Each is scaled to sum to one.

    Returns
    -------
    Estimate
        In nats. It is exact, so has no standard error.

    Examples
    --------
    >>> import fastgm as gm
    >>> round(gm.js_from_probabilities([1, 0], [0, 1]).value, 4)
    0.6931
    """
    p, q = _distributions(p, q)
    total = p + q
    imbalance = np.divide(p - q, total, out=np.zeros_like(total), where=total > 0)
    value = min(float(np.sum(total * _label_information(imbalance))) / 2, math.log(2))
    return Estimate(name="JSD", value=value, settings={"outcomes": p.size})


def js_distance_from_probabilities(p: ArrayLike, q: ArrayLike) -> Estimate:
    """The square root of the JSD, which is a metric, for probabilities or counts.

    Parameters
    ----------
    p, q : array-like
        Probabilities or counts of the same outcomes. Each is scaled to sum to one.

    Returns
    -------
    Estimate
        Between 0 and sqrt(ln 2). It is exact, so has no standard error.

    Examples
    --------
    >>> import fastgm as gm
    >>> round(gm.js_distance_from_probabilities([1, 0], [0, 1]).value, 4)
    0.8326
    """
    return square_root(js_from_probabilities(p, q))


def kl_from_log_densities(log_p_at_p: ArrayLike, log_q_at_p: ArrayLike) -> Estimate:
    """KL(P, Q) = mean(log p - log q) over samples drawn from P, with its standard error.

    Parameters
    ----------
    log_p_at_p, log_q_at_p : array-like
        The normalised log-densities of P and Q at each sample drawn from P.

    Returns
    -------
    Estimate
        In nats, with a standard error. It is unbiased, so it can fall below zero.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.kl_from_log_densities([-1, -2], [-2, -2])
    KL = 0.5 ± 0.5  (n=2)
    """
    return _sampled_kl("KL", _log_ratios(log_p_at_p=log_p_at_p, log_q_at_p=log_q_at_p))


def reverse_kl_from_log_densities(log_p_at_q: ArrayLike, log_q_at_q: ArrayLike) -> Estimate:
    """KL(Q, P) = mean(log q - log p) over samples drawn from Q, with its standard error.

    Parameters
    ----------
    log_p_at_q, log_q_at_q : array-like
        The normalised log-densities of P and Q at each sample drawn from Q.

    Returns
    -------
    Estimate
        In nats, with a standard error.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.reverse_kl_from_log_densities([-2, -2], [-1, -2]).value
    0.5
    """
    return _sampled_kl("reverse KL", _log_ratios(log_q_at_q=log_q_at_q, log_p_at_q=log_p_at_q))


def js_from_log_densities(
    log_p_at_p: ArrayLike, log_q_at_p: ArrayLike, log_p_at_q: ArrayLike, log_q_at_q: ArrayLike
) -> Estimate:
    """The JSD from both normalised log-densities at samples of P and at samples of Q.

    JSD = E[ln 2 - H(p / (p + q))] under (P + Q) / 2, where H is the entropy of a coin. Every term
    lies in [0, ln 2], so this unbiased estimate does too. The two sample sizes may differ.

    Parameters
    ----------
    log_p_at_p, log_q_at_p : array-like
        The normalised log-densities of P and Q at each sample drawn from P.
    log_p_at_q, log_q_at_q : array-like
        The normalised log-densities of P and Q at each sample drawn from Q.

    Returns
    -------
    Estimate
        In nats, with a standard error.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.js_from_log_densities([-1, -2], [-1, -2], [-3], [-3]).value
    0.0
    """
    at_p = _log_ratios(log_p_at_p=log_p_at_p, log_q_at_p=log_q_at_p)
    at_q = _log_ratios(log_q_at_q=log_q_at_q, log_p_at_q=log_p_at_q)
    mean_p, stderr_p = mean_and_stderr(_label_information(np.tanh(at_p / 2)))
    mean_q, stderr_q = mean_and_stderr(_label_information(np.tanh(at_q / 2)))
    return Estimate(
        name="JSD",
        value=min((mean_p + mean_q) / 2, math.log(2)),
        stderr=None if stderr_p is None or stderr_q is None else math.hypot(stderr_p, stderr_q) / 2,
        settings={"n_p": len(at_p), "n_q": len(at_q)},
    )


def js_distance_from_log_densities(
    log_p_at_p: ArrayLike, log_q_at_p: ArrayLike, log_p_at_q: ArrayLike, log_q_at_q: ArrayLike
) -> Estimate:
    """The square root of `js_from_log_densities`, with a standard error by the delta method.

    Parameters
    ----------
    log_p_at_p, log_q_at_p : array-like
        The normalised log-densities of P and Q at each sample drawn from P.
    log_p_at_q, log_q_at_q : array-like
        The normalised log-densities of P and Q at each sample drawn from Q.

    Returns
    -------
    Estimate
        Between 0 and sqrt(ln 2).

    Examples
    --------
    >>> import fastgm as gm
    >>> round(gm.js_distance_from_log_densities([0], [-99], [-99], [0]).value, 4)
    0.8326
    """
    return square_root(js_from_log_densities(log_p_at_p, log_q_at_p, log_p_at_q, log_q_at_q))


def _distributions(p: ArrayLike, q: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    p, q = probabilities("p", p), probabilities("q", q)
    if p.shape != q.shape:
        raise InputError(f"p has shape {p.shape} but q has {q.shape}; they must list the same outcomes")
    return p, q


def _exact_kl(name: str, source: np.ndarray, other: np.ndarray) -> Estimate:
    value = max(float(rel_entr(source, other).sum()), 0.0)
    return Estimate(name=name, value=value, settings={"outcomes": source.size})


def _log_ratios(**named: ArrayLike) -> np.ndarray:
    """The first log-density, which the samples were drawn from, minus the second."""
    own, other = paired_log_values(**named)
    refuse_where(np.isinf(own), next(iter(named)), own, "a sample cannot have zero density under its source")
    return own - other


def _sampled_kl(name: str, log_ratios: np.ndarray) -> Estimate:
    value, stderr = mean_and_stderr(log_ratios)
    # With normalised densities, independent log ratios add up to under -t with probability e^-t at most.
    if value * len(log_ratios) < -25 and value < -5 * (stderr or 0):
        raise InputError(
            f"{name} would be {value:.3g}, far below 0: a density is not normalised, or the two are swapped"
        )
    return Estimate(name=name, value=value, stderr=stderr, settings={"n": len(log_ratios)})


def _label_information(imbalance: np.ndarray) -> np.ndarray:
    """ln 2 minus the entropy of a coin with chances (1 ± imbalance) / 2, accurate near a fair coin too."""
    return np.maximum(xlog1py(1 + imbalance, imbalance) + xlog1py(1 - imbalance, -imbalance), 0) / 2


def square_root(divergence: Estimate) -> Estimate:
    value = math.sqrt(divergence.value)
    stderr = divergence.stderr / (2 * value) if divergence.stderr and value else divergence.stderr
    return Estimate(name="JS distance", value=value, stderr=stderr, settings=divergence.settings)

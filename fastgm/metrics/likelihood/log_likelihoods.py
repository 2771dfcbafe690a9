"""Log-likelihoods of models with a density: on integer data, in pairs and in mixtures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp, stdtr

from fastgm.data import Samples, as_rows
from fastgm.errors import InputError, generator, whole_number
from fastgm.metrics.likelihood.quantization import Cells
from fastgm.metrics.vectors import (
    call_log_density,
    log_values,
    paired_log_values,
    probabilities,
    refuse_where,
)
from fastgm.results import Estimate, mean_and_stderr


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LogLikelihood(Estimate):
    """A mean log-likelihood in nats, and each sample's own.

    Attributes
    ----------
    per_sample : numpy.ndarray
        The terms whose mean is `value`.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.mixture_log_likelihood([[-1.0, -3.0]]).per_sample.tolist()
    [-1.0, -3.0]
    """

    per_sample: np.ndarray


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DiscreteLogLikelihood(LogLikelihood):
    """A lower bound on the log-probability of integer data.

    Attributes
    ----------
    jensen : Estimate
        The looser bound from single draws, which papers usually report.
    bits_per_dimension : Estimate
        `value` as an upper bound on the code length.

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> bound = gm.discrete_log_likelihood(lambda batch: np.zeros(len(batch)), [[0, 9], [255, 3]])
    >>> round(bound.jensen.value, 2)
    -11.09
    """

    jensen: Estimate
    bits_per_dimension: Estimate


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LikelihoodComparison(LogLikelihood):
    """The first model's advantage.

    Attributes
    ----------
    pvalue : float or None
        Of a two-sided paired t-test. None without a standard error.
    share_better : float
        The share of samples that the first model wins, with ties counted as half.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.compare_log_likelihoods([-1, -2], [-3, -2]).share_better
    0.75
    """

    pvalue: float | None
    share_better: float


def discrete_log_likelihood(
    log_prob: Callable[[np.ndarray], ArrayLike],
    data: Samples,
    *,
    bits: int = 8,
    interval: tuple[float, float] = (0, 1),
    n_draws: int = 1,
    batch_size: int = 256,
    rng: Any = 0,
) -> DiscreteLogLikelihood:
    """A lower bound on the mean log-probability, in nats, that a density gives to integer data.

    With Q(x) the model's mass on the cell of x, v the cell's volume and y_1 ... y_K uniform in it,

        E log(v q(y_1))  <=  E log(v mean_k q(y_k))  <=  log Q(x).

    Parameters
    ----------
    log_prob : callable
        From a float64 batch, shaped like `data` and scaled to `interval`, to one log-density a sample.
    data : array-like or path
        Whole numbers from 0 to 2^bits - 1.
    bits : int
        The data's bit depth.
    interval : tuple of float
        The range (low, high) that the model was trained on.
    n_draws : int
        K, the points drawn in each cell.
    batch_size : int
        The samples in each call of `log_prob`. It does not change the noise.
    rng : seed or numpy.random.Generator
        For the noise.

    Returns
    -------
    DiscreteLogLikelihood
        `value` is the middle term, and `jensen` the left one.

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> bound = gm.discrete_log_likelihood(lambda batch: np.zeros(len(batch)), [[0, 9], [255, 3]])
    >>> round(bound.bits_per_dimension.value, 6)
    8.0
    """
    cells = Cells.spanning(bits, interval)
    n_draws, batch_size = whole_number("n_draws", n_draws), whole_number("batch_size", batch_size)
    rows = as_rows(data, "data")
    # One stream per draw, each consumed in row order, so the batch size cannot change the noise.
    streams = generator(rng).spawn(n_draws)
    tighter, jensen = np.empty(len(rows)), np.empty(len(rows))
    for start in range(0, len(rows), batch_size):
        stop = min(start + batch_size, len(rows))
        levels = cells.read_levels(rows, start, stop)
        draws = np.stack(
            [
                call_log_density("log_prob", log_prob, cells.points_in(levels, stream), first_row=start)
                for stream in streams
            ]
        )
        draws += cells.log_volume(rows.width)
        tighter[start:stop] = logsumexp(draws, axis=0) - math.log(n_draws)
        jensen[start:stop] = draws.mean(axis=0)
    settings = {"n": len(rows), "bits": bits, "interval": interval, "n_draws": n_draws}
    return DiscreteLogLikelihood(
        **_average("log-likelihood bound", tighter, settings),
        per_sample=tighter,
        jensen=Estimate(**_average("Jensen bound", jensen, settings)),
        bits_per_dimension=_in_bits(tighter, rows.width, settings),
    )


def bits_per_dimension(
    log_densities: ArrayLike, *, dimensions: int, bits: int = 8, interval: tuple[float, float] = (0, 1)
) -> Estimate:
    """Bits per dimension from log-densities, in nats, at dequantised data scaled to `interval`.

    -(mean log q + d log w) / (d ln 2), where w = (high - low) / 2^bits is the width of a cell.
    For 8 bits on (0, 1) that is 8 - mean log q / (d ln 2).

    Parameters
    ----------
    log_densities : array-like
        One for each sample, or their mean.
    dimensions : int
        d, the values in a sample.
    bits : int
        The data's bit depth.
    interval : tuple of float
        The range (low, high) that the model was trained on.

    Returns
    -------
    Estimate
        With a standard error, given several samples.

    Examples
    --------
    >>> import fastgm as gm
    >>> round(gm.bits_per_dimension([0.0], dimensions=3072).value, 6)
    8.0
    """
    if isinstance(log_densities, DiscreteLogLikelihood):
        raise InputError("log_densities already includes the change of scale; read its .bits_per_dimension")
    dimensions = whole_number("dimensions", dimensions)
    log_volume = Cells.spanning(bits, interval).log_volume(dimensions)
    settings = {"dimensions": dimensions, "bits": bits, "interval": interval}
    return _in_bits(log_values("log_densities", log_densities) + log_volume, dimensions, settings)


def compare_log_likelihoods(first: ArrayLike, second: ArrayLike) -> LikelihoodComparison:
    """mean(first - second) over the same samples, with the two-sided p-value of a paired t-test.

    Pairing removes the variation that the models share, which is most of it.

    Parameters
    ----------
    first, second : array-like
        One log-likelihood for each sample, or a result with `per_sample`.

    Returns
    -------
    LikelihoodComparison

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.compare_log_likelihoods([-1, -2, -3], [-2, -4, -6]).value
    2.0
    """
    first, second = paired_log_values(first=first, second=second)
    if np.isinf(first).any():
        cause = "first gives zero likelihood to a sample too, so the difference is undefined"
        refuse_where(np.isinf(second), "second", second, cause)
    differences = first - second
    average = _average("log-likelihood difference", differences, {"n": len(differences)})
    value, stderr = average["value"], average["stderr"]
    if stderr is None:
        pvalue = None
    elif stderr == 0:
        pvalue = float(value == 0)
    else:
        pvalue = float(2 * stdtr(len(differences) - 1, -abs(value) / stderr))
    share_better = float(np.sign(differences).mean() + 1) / 2
    return LikelihoodComparison(**average, per_sample=differences, pvalue=pvalue, share_better=share_better)


def mixture_log_likelihood(
    log_likelihoods: Sequence[ArrayLike], *, weights: ArrayLike | None = None
) -> LogLikelihood:
    """mean log sum_k w_k q_k(x), from each model's log-likelihoods of the same samples.

    Parameters
    ----------
    log_likelihoods : sequence of array-like
        One entry for each model.
    weights : array-like, optional
        They are scaled to sum to one, and are equal by default.

    Returns
    -------
    LogLikelihood

    Examples
    --------
    >>> import fastgm as gm
    >>> round(gm.mixture_log_likelihood([[0.0], [-1000.0]], weights=[1, 99]).value, 2)
    -4.61
    """
    models = list(log_likelihoods) if np.iterable(log_likelihoods) else []
    if not models or any(np.isscalar(model) for model in models):
        raise InputError("log_likelihoods must list, for each model, its log-likelihood of every sample")
    table = np.stack(paired_log_values(**{f"log_likelihoods[{i}]": model for i, model in enumerate(models)}))
    shares = probabilities("weights", np.ones(len(table)) if weights is None else weights)
    if shares.shape != (len(table),):
        raise InputError(f"weights has shape {shares.shape} but log_likelihoods has {len(table)} models")
    used = shares > 0
    per_sample = logsumexp(table[used] + np.log(shares[used, None]), axis=0)
    settings = {"n": len(per_sample), "weights": shares.tolist()}
    return LogLikelihood(**_average("mixture log-likelihood", per_sample, settings), per_sample=per_sample)


def _average(name: str, terms: np.ndarray, settings: dict[str, Any]) -> dict[str, Any]:
    """The fields of an `Estimate` for a mean of independent terms."""
    value, stderr = mean_and_stderr(terms)
    return {"name": name, "value": value, "stderr": stderr, "settings": settings}


def _in_bits(log_probabilities: np.ndarray, dimensions: int, settings: dict[str, Any]) -> Estimate:
    return Estimate(**_average("bits/dim", -log_probabilities / (dimensions * math.log(2)), settings))

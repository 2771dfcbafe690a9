"""The 1-nearest-neighbour two-sample test."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgm.data import Rows, Samples, matching_rows
from fastgm.engine.search import find_nearest
from fastgm.engine.tasks.runner import one_pool
from fastgm.metrics.influence import influence_within, signal_of, terms_of_mean
from fastgm.metrics.neighbors.balls import both_searches, own_neighbors, share_of_nearest
from fastgm.results import Estimate, Influence, squares

# Shared votes act in first order, so should escape the halving that other decisions get.
SHARED_VOTE_WEIGHT = 1.5


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NNAccuracy(Estimate):
    """What `nn_accuracy` returns.

    Attributes
    ----------
    real_accuracy, generated_accuracy : float
        The accuracy on each set's rows. `value` is their mean.
    pooled : float
        Their mean weighted by the sets' sizes: the plain leave-one-out accuracy.

    Examples
    --------
    >>> import fastgm as gm
    >>> result = gm.nn_accuracy([0, 1, 10, 20], [11, 12])
    >>> result.real_accuracy, result.generated_accuracy
    (0.5, 0.75)
    """

    real_accuracy: float
    generated_accuracy: float
    pooled: float


def nn_accuracy(real: Samples, generated: Samples) -> NNAccuracy:
    """How often a row's nearest other row, among both sets together, is from its own set.

    Parameters
    ----------
    real, generated : array-like or path
        At least two rows each. Equally near rows share the vote.

    Returns
    -------
    NNAccuracy
        About 0.5 for one distribution, whatever the two sizes; 1 for sets that are easily told apart; and
        0 for a copy of the real set.

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> real = np.random.default_rng(0).normal(size=(200, 4))
    >>> gm.nn_accuracy(real, real + 100).value, gm.nn_accuracy(real, real).value
    (1.0, 0.0)
    """
    real, generated = matching_rows(real=real, generated=generated)
    for rows in (real, generated):
        rows.require(2, "the 1-NN accuracy")
    with one_pool():
        votes = both_searches(
            real, generated, lambda: _votes(real, generated), lambda: _votes(generated, real)
        )
    of_real, of_generated = (float(each.right.mean()) for each in votes)
    n, m, influence = len(real), len(generated), _influence(*votes)
    return NNAccuracy(
        name="1-NN accuracy",
        value=(of_real + of_generated) / 2,
        stderr=(squares(influence.real) + influence.own_variance) ** 0.5,
        _influence=influence,
        real_accuracy=of_real,
        generated_accuracy=of_generated,
        pooled=(n * of_real + m * of_generated) / (n + m),
        settings={"n_real": n, "n_generated": m},
    )


class _Votes(NamedTuple):
    """Of one set's rows."""

    right: np.ndarray
    # What each row of this set, and of the other, adds to the value through votes that it alone decides.
    on_own: np.ndarray
    on_other: np.ndarray
    # The sum of squares of those decisions, one by one.
    noise: float


def _votes(own: Rows, other: Rows) -> _Votes:
    (to_own, in_own), (to_other, in_other) = own_neighbors(own, 2), find_nearest(own, other, 2)
    right = share_of_nearest(own, own, to_own[:, 0], other, to_other[:, 0], within_first=True)
    step, lost = 1 / (2 * len(own)), (right == 0) & (to_other[:, 1] > to_own[:, 0])
    won = np.empty(0, int) if in_own is None else in_own[(right == 1) & (to_own[:, -1] > to_other[:, 0]), 0]
    # A row with a shared vote has a part in those of the rows that it ties with, which are like its own.
    shared = (right % 1 > 0) * (1 - right) * (right * step - (1 - right) / (2 * len(other)))
    return _Votes(
        right,
        step * np.bincount(won, minlength=len(own)) + SHARED_VOTE_WEIGHT * shared,
        -step * np.bincount(in_other[lost, 0], minlength=len(other)),
        step**2 * float(len(won) + lost.sum()),
    )


def _influence(real: _Votes, generated: _Votes) -> Influence:
    """A row has its own vote, and decides others'. A decision involves two rows, so each gets half."""
    own = [terms_of_mean(each.right) / 2 for each in (real, generated)]
    decided = [real.on_own + generated.on_other, generated.on_own + real.on_other]
    decided = [each - each.mean() for each in decided]
    votes, decisions = np.concatenate(own), np.concatenate(decided)
    variance = max(squares(votes) + float((votes * decisions).sum()), squares(votes) / 2)
    variance += signal_of(decisions, real.noise + generated.noise)
    return influence_within(variance, own[0] + decided[0] / 2, own[1] + decided[1] / 2)

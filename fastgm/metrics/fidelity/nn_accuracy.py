"""The 1-nearest-neighbour two-sample test."""

from dataclasses import dataclass

import numpy as np

from fastgm.data import Rows, Samples, matching_rows
from fastgm.engine.search import find_nearest
from fastgm.metrics.neighbors.balls import own_nearest, share_of_nearest
from fastgm.results import Estimate


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NNAccuracy(Estimate):
    """`value` is the mean of the two sets' accuracies. `pooled` weighs them by size."""

    real_accuracy: float
    generated_accuracy: float
    pooled: float


def nn_accuracy(real: Samples, generated: Samples) -> NNAccuracy:
    """How often a row's nearest other row, among both sets together, is from its own set.

    It is about 0.5 for one distribution, whatever the two sizes; 1 for sets that are easily told apart;
    and 0 for a copy of the real set. Equally near rows share the vote.
    """
    real, generated = matching_rows(real=real, generated=generated)
    for rows in (real, generated):
        rows.require(2, "the 1-NN accuracy")
    of_real, of_generated = _accuracy(real, generated), _accuracy(generated, real)
    n, m = len(real), len(generated)
    return NNAccuracy(
        name="1-NN accuracy",
        value=(of_real + of_generated) / 2,
        real_accuracy=of_real,
        generated_accuracy=of_generated,
        pooled=(n * of_real + m * of_generated) / (n + m),
        settings={"n_real": n, "n_generated": m},
    )


def _accuracy(own: Rows, other: Rows) -> float:
    to_own, to_other = own_nearest(own, 1)[:, 0], find_nearest(own, other, 1).values[:, 0]
    return float(np.mean(share_of_nearest(own, own, to_own, other, to_other, within_first=True)))

"""How precision, recall, density and coverage vary over draws of both sets, from the counts of one pass.

Binomial errors are too small, since the balls are random too. A row brings its own ball, and shrinks those
of the rows that it is a neighbour of. `benchmarks/statistics.py` checks these formulas.
"""

from typing import NamedTuple

import numpy as np

from fastgm.metrics.influence import scaled_influence, signal_of, terms_of_mean
from fastgm.results import Influence, squares

# Good and Toulmin's series 1, -1, 1, ... for sets of 1, 2, 3, ... rows, tapered to tame its noise.
SET_WEIGHTS = (0.9, -0.45, 0.1)
# The jackknife counts twice what pairs of real rows add to the density's variance.
DENSITY_SHRINKAGE = 0.85
# Added to the variance of a count, so that a share of 0 or 1 does not claim to be certain.
LEAST_COUNT_VARIANCE = 0.25
COIN_BITS = 32


class Counted(NamedTuple):
    """One set's side of the ball counts. Tags are summed over the other set's rows."""

    tags: np.ndarray
    # Each row's k nearest in its own set, or None for a reference of version 1, which does not hold them.
    neighbors: np.ndarray | None
    members: np.ndarray
    member_tags: np.ndarray
    holders: np.ndarray
    holder_tags: np.ndarray


def random_tags(count: int) -> np.ndarray:
    """Random high bits, so that equal sums mean equal sets, and a coin that splits the rows in two.

    They ascend, so that a tag's row can be looked up.
    """
    draws = np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64)
    return np.sort(draws >> COIN_BITS << COIN_BITS | draws & 1)


def coin_balance(counts: np.ndarray, tag_sums: np.ndarray) -> np.ndarray:
    """Heads minus tails among the counted rows: noise of the counts' own size, with no signal."""
    return 2.0 * (tag_sums & (2**COIN_BITS - 1)) - counts


def precision_influence(real: Counted, generated: Counted) -> Influence:
    found = scaled_influence(*_ball_effects(real, generated), terms_of_mean(generated.holders > 0))
    return found._replace(own_variance=found.own_variance + LEAST_COUNT_VARIANCE / len(generated.tags) ** 2)


def recall_influence(real: Counted, generated: Counted) -> Influence:
    effects, _, variance = _ball_effects(generated, real)
    variance += LEAST_COUNT_VARIANCE / len(real.tags) ** 2
    return Influence(terms_of_mean(real.holders > 0), effects - effects.mean(), variance)


def coverage_influence(real: Counted, generated: Counted) -> Influence:
    n, alone = len(real.tags), real.members == 1
    effects = np.bincount(generated.tags.searchsorted(real.member_tags[alone]), minlength=len(generated.tags))
    # A ball with one member loses it to a new neighbour one time in k. Both rows have a half in that.
    uncovering = (alone - _net_of_shrinking(1.0 * alone, real.neighbors)) / 2
    variance = (_shared_set_pairs(real.members, real.member_tags) + LEAST_COUNT_VARIANCE) / n**2
    return Influence(terms_of_mean((real.members > 0) - uncovering), (effects - effects.mean()) / n, variance)


def density_influence(
    members: np.ndarray, balance: np.ndarray, holders: np.ndarray, neighbors: np.ndarray | None, k: int
) -> Influence:
    """From the weighted counts of each real ball, their `coin_balance`, and those of each generated row."""
    n, m = len(members), len(holders)
    effects, noise = (_net_of_shrinking(counts / (k * m), neighbors) for counts in (members, balance))
    if neighbors is None:
        # A ball's mass varies as a gamma variable does, and real rows are hubs as generated ones are.
        hubs = max(squares(holders - holders.mean()) - holders.sum(), 0) * m / n
        variance = (max(squares(members) - members.sum(), 0) / (k + 1) + hubs) / (k * m) ** 2
    else:
        variance = DENSITY_SHRINKAGE * signal_of(effects, squares(noise))
    return scaled_influence(effects, squares(noise), variance, terms_of_mean(holders / k))


def _ball_effects(centres: Counted, rows: Counted) -> tuple[np.ndarray, float, float]:
    """For the share of `rows` in some ball: each centre's effect, its noise, and the centres' variance."""
    count, alone = len(rows.tags), rows.holders == 1
    owners = centres.tags.searchsorted(rows.holder_tags[alone])
    held, balance = (
        np.bincount(owners, weights, len(centres.tags)) / count
        for weights in (None, coin_balance(np.ones(len(owners)), rows.tags[alone]))
    )
    effects = _net_of_shrinking(held, centres.neighbors)
    noise = squares(_net_of_shrinking(balance, centres.neighbors))
    variance = _shared_set_pairs(rows.holders, rows.holder_tags) / count**2
    if centres.neighbors is not None:
        # In many dimensions, one hub shrinks many balls at once.
        singly = (squares(held) - len(owners) / count**2) * (1 + 1 / centres.neighbors.shape[1])
        variance += max(signal_of(effects, noise) - singly, 0)
    return effects, noise, variance


def _net_of_shrinking(credit: np.ndarray, neighbors: np.ndarray | None) -> np.ndarray:
    """What each row's ball holds, less a k-th of each ball that has the row as a neighbour."""
    if neighbors is None:
        return credit
    k, used = neighbors.shape[1], np.flatnonzero(credit)
    return credit - np.bincount(neighbors[used].ravel(), np.repeat(credit[used] / k, k), len(credit))


def _shared_set_pairs(counts: np.ndarray, tag_sums: np.ndarray) -> float:
    """The summed covariance, over pairs of rows, of whether their counts are 0.

    For Poisson counts with t rows in common on average, it is P(both 0) (1 - exp(-t)). Pairs that count
    the very same c rows estimate the c-th term of that series.
    """
    total = 0.0
    for size, weight in enumerate(SET_WEIGHTS, 1):
        alike = np.unique(tag_sums[counts == size], return_counts=True)[1]
        total += weight * float((alike * (alike - 1)).sum())
    return max(total, 0.0)

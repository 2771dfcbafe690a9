"""Precision, recall, density and coverage."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastgm.data import Rows, Samples, matching_rows
from fastgm.data.fingerprints import sampled_fingerprint
from fastgm.data.sample_sets import SampleSet
from fastgm.data.work import Work
from fastgm.engine.search import count_in_balls
from fastgm.engine.search.balls import Balls
from fastgm.engine.tasks.runner import one_pool, together
from fastgm.errors import InputError, one_of
from fastgm.metrics.fidelity import ball_errors
from fastgm.metrics.fidelity.realism import realism_scores
from fastgm.metrics.influence import Scores, estimate_of
from fastgm.metrics.neighbors.balls import Nearest, both_searches, count_at, own_neighbors
from fastgm.metrics.neighbors.nearest import checked_k
from fastgm.reductions.ball_counts import ON_THE_EDGE, STRICTLY_INSIDE
from fastgm.results import Influence

SCORES = ("precision", "recall", "density", "coverage")
TIES = ("inclusive", "strict")
# The errors take about as long as this many multiply-adds.
WORK_PER_ROW = 20_000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PRDC(Scores):
    """What `prdc` returns: the four scores, and each row's part in them.

    Attributes
    ----------
    precision, recall, density, coverage : float
        See `prdc`.
    stderrs : dict
        Their standard errors over fresh draws of both sets, by name.
    estimates : dict
        Each as an `Estimate`, by name.
    is_precise, ball_counts : numpy.ndarray
        For each generated row: whether a real ball holds it, and how many do.
    is_recalled, is_covered : numpy.ndarray
        For each real row: whether a generated ball holds it, and whether its own ball holds a generated row.

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> real, generated = np.random.default_rng(0).normal(size=(2, 500, 8))
    >>> generated[7] += 10
    >>> int(gm.prdc(real, generated).realism.argmin())
    7
    """

    precision: float
    recall: float
    density: float
    coverage: float
    is_precise: np.ndarray
    ball_counts: np.ndarray
    is_recalled: np.ndarray
    is_covered: np.ndarray
    _real: Rows | None
    _generated: Rows | None
    _squared_radii: np.ndarray
    _fingerprints: list[str]

    @functools.cached_property
    def realism(self) -> np.ndarray:
        """For each generated row, the largest radius / distance over the real balls; infinite for a copy.

        It is computed from the inputs on first use.
        """
        if self._real is None or self._generated is None:
            raise InputError("the samples were gone when this result was pickled; read .realism before that")
        if _fingerprints(self._real, self._generated) != self._fingerprints:
            raise InputError("real or generated has changed since prdc was called; read .realism before that")
        return realism_scores(self._real, self._squared_radii, self._generated)

    def __getstate__(self) -> dict[str, Any]:
        """With the realism scores in place of the samples, which nobody expects a pickle to hold."""
        with contextlib.suppress(InputError):
            _ = self.realism
        return vars(self) | {"_real": None, "_generated": None}


def prdc(real: Samples, generated: Samples, *, k: int = 5, ties: str = "inclusive") -> PRDC:
    """Fidelity and diversity from balls that reach each row's k-th nearest neighbour in its own set.

    Precision is the share of generated rows in some real ball, and recall the same with the roles swapped.
    Density is the number of pairs of a real ball and a generated row in it, over k times the generated
    rows. Coverage is the share of real balls that hold a generated row.

    Parameters
    ----------
    real, generated : array-like or path
        More than k rows each.
    k : int
        Which neighbour a ball reaches.
    ties : {"inclusive", "strict"}
        "inclusive" counts a row at exactly the radius, so a set with duplicates scores 1 against itself.
        For density it counts (k - a) / (t + 1), where the ball has a real neighbours strictly inside and t
        at the radius. "strict" leaves such a row out, as the prdc package does.

    Returns
    -------
    PRDC

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> real, generated = np.random.default_rng(0).normal(size=(2, 1000, 16))
    >>> truncated = gm.prdc(real, 0.5 * generated)
    >>> truncated.precision > 0.99, truncated.recall < 0.2
    (True, True)
    """
    inclusive = one_of("ties", ties, TIES) == "inclusive"
    real, generated = matching_rows(real=real, generated=generated)
    for rows in (real, generated):
        k = checked_k(k, rows, within=True)
    real = SampleSet.of(real)
    tags = ball_errors.random_tags(len(real)), ball_errors.random_tags(len(generated))
    with one_pool():
        # One more neighbour shows which balls have several rows on their edge.
        nearest = both_searches(
            real, generated, lambda: own_neighbors(real, k + 1), lambda: own_neighbors(generated, k)
        )
        radii = [each.squared[:, k - 1] for each in nearest]
        balls = count_in_balls(real, radii[0], generated, radii[1], k=k, tags=tags)
        edge_weights = np.zeros(len(real))
        if inclusive and balls[0].members[:, ON_THE_EDGE].any():
            edge_weights = real.work(EdgeWeights(k)).weights
        sides = [_counted(*each, k, inclusive) for each in zip(balls, nearest, tags, strict=True)]
        is_precise, is_recalled, is_covered = sides[1].holders > 0, sides[0].holders > 0, sides[0].members > 0
        scores = together(
            lambda: (float(is_precise.mean()), ball_errors.precision_influence(*sides)),
            lambda: (float(is_recalled.mean()), ball_errors.recall_influence(*sides)),
            lambda: _density(*balls, edge_weights, sides[0].neighbors, k),
            lambda: (float(is_covered.mean()), ball_errors.coverage_influence(*sides)),
            work=WORK_PER_ROW * (len(real) + len(generated)),
        )
    found = dict(zip(SCORES, scores, strict=True))
    settings = {"k": k, "ties": ties, "n_real": len(real), "n_generated": len(generated)}
    return PRDC(
        **{name: value for name, (value, _) in found.items()},
        estimates={name: estimate_of(name, each[0], each[1], settings) for name, each in found.items()},
        is_precise=is_precise,
        ball_counts=sides[1].holders,
        is_recalled=is_recalled,
        is_covered=is_covered,
        # Sections, which keep no store alive.
        _real=real.section(0, len(real)),
        _generated=generated.section(0, len(generated)),
        _squared_radii=balls[0].squared_radii,
        _fingerprints=_fingerprints(real, generated),
        settings=settings,
    )


def compute_prdc(real_features: Samples, fake_features: Samples, nearest_k: int) -> dict[str, float]:
    """The prdc package's function: the same arguments, tie rule and dictionary, without its printing.

    Parameters
    ----------
    real_features, fake_features, nearest_k
        The `real`, `generated` and `k` of `prdc`, which is called with `ties="strict"`.

    Returns
    -------
    dict
        The four scores by name.

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> list(gm.compute_prdc(*np.random.default_rng(0).normal(size=(2, 100, 8)), nearest_k=5))
    ['precision', 'recall', 'density', 'coverage']
    """
    scores = prdc(real_features, fake_features, k=nearest_k, ties="strict")
    return {name: getattr(scores, name) for name in SCORES}


def prepare_prdc(real: Rows, k: int = 5, ties: str = "inclusive") -> None:
    """Do the work on the real set alone, which its store then keeps."""
    own_neighbors(real, checked_k(k, real, within=True) + 1)
    if one_of("ties", ties, TIES) == "inclusive":
        real.work(EdgeWeights(k))


def _counted(
    balls: Balls, nearest: Nearest, tags: np.ndarray, k: int, inclusive: bool
) -> ball_errors.Counted:
    totals = (
        each[:, STRICTLY_INSIDE] + each[:, ON_THE_EDGE] * inclusive
        for each in (balls.members, balls.member_tags, balls.holders, balls.holder_tags)
    )
    neighbors = nearest.indices
    if neighbors is not None:
        # Copies are all alike, though a search lists the first of them. Each row stands in for its own.
        neighbors = np.where(nearest.squared[:, :k] == 0, np.arange(len(tags))[:, None], neighbors[:, :k])
    return ball_errors.Counted(tags, neighbors, *totals)


def _density(
    real: Balls, generated: Balls, edge_weights: np.ndarray, neighbors: np.ndarray | None, k: int
) -> tuple[float, Influence]:
    members, balance = (
        each[:, STRICTLY_INSIDE] + edge_weights * each[:, ON_THE_EDGE]
        for each in (real.members, ball_errors.coin_balance(real.members, real.member_tags))
    )
    holders = generated.holders[:, STRICTLY_INSIDE].astype(np.float64)
    if on_edges := members.sum() - holders.sum():
        # Which edges a generated row lies on is not known, but they weigh about k at most.
        typical = np.median(edge_weights[real.members[:, ON_THE_EDGE] > 0])
        shares = np.minimum(generated.holders[:, ON_THE_EDGE] * typical, k)
        holders += on_edges * shares / shares.sum()
    value = float(members.sum()) / (k * len(holders))
    return value, ball_errors.density_influence(members, balance, holders, neighbors, k)


class Weights(NamedTuple):
    weights: np.ndarray


@dataclass(frozen=True)
class EdgeWeights(Work[Weights]):
    """For each ball, the chance that a row on its edge is among the k nearest if ties break at random."""

    k: int
    name, version, result = "edge weights", 2, Weights

    def compute(self, rows: Rows) -> Weights:
        k, nearest = self.k, own_neighbors(rows, self.k + 1).squared
        radii = nearest[:, k - 1]
        places = k - (nearest < radii[:, None]).sum(axis=1)
        tied, crowded = places.copy(), np.flatnonzero((nearest[:, k:] == radii[:, None]).any(axis=1))
        if len(crowded):
            tied[crowded] = count_at(rows.select(crowded), radii[crowded], rows) - (radii[crowded] == 0)
        return Weights(places / (tied + 1))


def _fingerprints(*sides: Rows) -> list[str]:
    """Of a few rows, enough to notice a buffer that has been filled again."""
    return [sampled_fingerprint(side, entries=0) for side in sides]

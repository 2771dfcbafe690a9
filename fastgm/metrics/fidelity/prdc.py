"""Precision, recall, density and coverage."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastgm.data import Rows, Samples, matching_rows
from fastgm.data.fingerprints import sampled_fingerprint
from fastgm.data.sample_sets import SampleSet
from fastgm.data.work import Work
from fastgm.engine.search.nearest import count_in_balls
from fastgm.errors import InputError, one_of
from fastgm.metrics.fidelity.realism import realism_scores
from fastgm.metrics.neighbors.balls import count_at, own_nearest
from fastgm.metrics.neighbors.nearest import checked_k
from fastgm.reductions.ball_counts import ON_THE_EDGE, STRICTLY_INSIDE
from fastgm.results import Result, mean_and_stderr

SCORES = ("precision", "recall", "density", "coverage")
TIES = ("inclusive", "strict")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PRDC(Result):
    """The four scores, and each row's part in them.

    The standard errors are over draws of the generated rows, with the real set held fixed. Recall and
    coverage are not means over generated rows, so have none; nor has density where ties share a weight.
    """

    precision: float
    recall: float
    density: float
    coverage: float
    # For all four, by name.
    stderrs: dict[str, float | None]
    # For each generated row: whether a real ball holds it, and how many do.
    is_precise: np.ndarray
    ball_counts: np.ndarray
    # For each real row: whether a generated ball holds it, and whether its own ball holds a generated row.
    is_recalled: np.ndarray
    is_covered: np.ndarray
    _real: Rows
    _generated: Rows
    _squared_radii: np.ndarray
    _glimpse: list[str]

    @functools.cached_property
    def realism(self) -> np.ndarray:
        """For each generated row, the largest radius / distance over the real balls; infinite for a copy.

        It is computed from the inputs on first use.
        """
        if _glimpse(self._real, self._generated) != self._glimpse:
            raise InputError("real or generated has changed since prdc was called; read .realism before that")
        return realism_scores(self._real, self._squared_radii, self._generated)

    def __getstate__(self) -> dict[str, Any]:
        """With the realism scores in place of the samples, which nobody expects a result to carry off."""
        return vars(self) | {"realism": self.realism, "_real": None, "_generated": None, "_glimpse": []}


def prdc(real: Samples, generated: Samples, *, k: int = 5, ties: str = "inclusive") -> PRDC:
    """Fidelity and diversity from balls that reach each row's k-th nearest neighbour in its own set.

    precision: the share of generated rows in some real ball. recall: the same with the roles swapped.
    density: the number of (real ball, generated row in it) pairs, over k times the generated rows.
    coverage: the share of real balls that hold a generated row.

    ties: "inclusive" counts a row at exactly the radius, so a set with duplicates scores 1 against itself.
        For density it counts (k - a) / t, where the ball has a real neighbours strictly inside and t at
        the radius. "strict" leaves such a row out, as the prdc package does.
    """
    inclusive = one_of("ties", ties, TIES) == "inclusive"
    real, generated = matching_rows(real=real, generated=generated)
    for rows in (real, generated):
        k = checked_k(k, rows, within=True)
    real = SampleSet.of(real)
    # One more neighbour shows which balls have several rows on their edge.
    real_nearest = own_nearest(real, min(k + 1, len(real) - 1))
    of_real, of_generated = count_in_balls(
        real, real_nearest[:, k - 1], generated, own_nearest(generated, k)[:, k - 1], k=k
    )
    members, real_holders, ball_counts = (
        counts[:, STRICTLY_INSIDE] + inclusive * counts[:, ON_THE_EDGE]
        for counts in (of_real.members, of_real.holders, of_generated.holders)
    )
    pairs = float(members.sum())
    precision_stderr = mean_and_stderr((ball_counts > 0).astype(np.float64))[1]
    density_stderr = mean_and_stderr(ball_counts / k)[1]
    if inclusive and of_real.members[:, ON_THE_EDGE].any():
        weights = real.work(EdgeWeights(k)).weights
        if given_up := float((of_real.members[:, ON_THE_EDGE] * (1 - weights)).sum()):
            pairs, density_stderr = pairs - given_up, None
    return PRDC(
        precision=float(np.mean(ball_counts > 0)),
        recall=float(np.mean(real_holders > 0)),
        density=pairs / (k * len(generated)),
        coverage=float(np.mean(members > 0)),
        stderrs=dict.fromkeys(SCORES) | {"precision": precision_stderr, "density": density_stderr},
        is_precise=ball_counts > 0,
        ball_counts=ball_counts,
        is_recalled=real_holders > 0,
        is_covered=members > 0,
        # Sections, which keep no store alive.
        _real=real.section(0, len(real)),
        _generated=generated.section(0, len(generated)),
        _squared_radii=of_real.squared_radii,
        _glimpse=_glimpse(real, generated),
        settings={"k": k, "ties": ties, "n_real": len(real), "n_generated": len(generated)},
    )


def compute_prdc(real_features: Samples, fake_features: Samples, nearest_k: int) -> dict[str, float]:
    """The prdc package's function: the same arguments, tie rule and dictionary, without its printing."""
    scores = prdc(real_features, fake_features, k=nearest_k, ties="strict")
    return {name: getattr(scores, name) for name in SCORES}


class Weights(NamedTuple):
    weights: np.ndarray


@dataclass(frozen=True)
class EdgeWeights(Work[Weights]):
    """(k - a) / t for each ball. It is 1 unless a neighbour beyond the k-th is on the edge too."""

    k: int
    name, version, result = "edge weights", 1, Weights

    def compute(self, rows: Rows) -> Weights:
        k, weights = self.k, np.ones(len(rows))
        nearest = own_nearest(rows, min(k + 1, len(rows) - 1))
        radii = nearest[:, k - 1]
        crowded = np.flatnonzero((nearest[:, k:] == radii[:, None]).any(axis=1))
        if len(crowded):
            inside = (nearest[crowded] < radii[crowded, None]).sum(axis=1)
            on_edge = count_at(rows.select(crowded), radii[crowded], rows) - (radii[crowded] == 0)
            weights[crowded] = (k - inside) / on_edge
        return Weights(weights)


def _glimpse(*sides: Rows) -> list[str]:
    """A few rows, enough to notice a buffer that has been filled again."""
    return [sampled_fingerprint(side, entries=0) for side in sides]

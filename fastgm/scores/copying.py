"""The scores of memorisation, for which the real set is the training set."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, Self

from fastgm.errors import positive_number, whole_number
from fastgm.scores.base import HIGHER, LOWER, Cost, Metric, Outcome, Score, option, pairs

if TYPE_CHECKING:
    from fastgm.scores.sets import ScoredSet


class Memorization(Metric):
    name = "memorization"
    scores = {
        "authenticity": Score(
            "Authenticity", "Below the holdout's if rows are copied or too typical.", HIGHER, ("n_real",)
        ),
        "exact_copies": Score("Exact copies", "The share equal to a training row.", LOWER, ("n_real",)),
        "near_copies": Score("Near copies", "The share very near a training row.", LOWER, ("n_real",)),
        "closer_to_train": Score(
            "Closer to train", "0.5 without copying, 1 for copies.", 0.5, ("n_real",), True
        ),
        "data_copying": Score(
            "Data copying Z",
            "Below -3: nearer the data than real rows, as narrow samples are too. Above 3: farther.",
            0.0,
            needs_holdout=True,
        ),
        "data_copying_by_cell": Score(
            "Data copying C_T", "The same, averaged over cells.", 0.0, needs_holdout=True
        ),
    }
    uses_holdout = True

    near: float = option(1 / 3, "the spacing ratio below which a row is a near copy")
    cells: int = option(3, "k-means cells, for the data-copying test")
    # The work on the training and holdout rows, done once for all models.
    detector: Any = None

    def __post_init__(self) -> None:
        positive_number("near", self.near)
        whole_number("cells", self.cells)

    def fitted(self, real: ScoredSet, holdout: ScoredSet | None) -> Self:
        from fastgm.metrics.copying.memorization import CopyDetector

        held = holdout.rows if holdout else None
        detector = CopyDetector(real.rows, held, near=self.near, cells=self.cells, rng=self.seed)
        return dataclasses.replace(self, detector=detector)

    def prepare(self, real: ScoredSet) -> None:
        from fastgm.metrics.neighbors.balls import own_neighbors

        own_neighbors(real.rows, 1)

    def compute(self, real: ScoredSet, generated: ScoredSet) -> Outcome:
        found = self.detector.score(generated.rows)
        return Outcome(
            self.estimates_in(found), found, self.estimates_in(found.holdout) if found.holdout else {}
        )

    def cost(self, n: int, m: int, width: int) -> Cost:
        return Cost(2 * pairs(n, m, width), 2 * pairs(n, m, width) + pairs(m, m, width))

"""The scores that compare whole distributions without a kernel: MAUVE and the sliced Wasserstein distance."""

from __future__ import annotations

from typing import TYPE_CHECKING

import fastgm as gm
from fastgm.errors import whole_number
from fastgm.scores.base import HIGHER, Cost, Metric, Outcome, Score, moments, option, pairs

if TYPE_CHECKING:
    from fastgm.scores.sets import ScoredSet

# In multiply-adds: sorting a projected value and finding its row's influence.
SORTING_COST = 1500
LLOYD_STEPS = 6


class Mauve(Metric):
    name = "mauve"
    scores = {
        "mauve": Score("MAUVE", "Overlap of the two sets' clusters; real data gets about 0.96.", HIGHER)
    }
    defaults = {"texts": ("mauve",)}

    def compute(self, real: ScoredSet, generated: ScoredSet) -> Outcome:
        found = gm.mauve(real.rows, generated.rows, rng=self.seed)
        _ = found.precision_recall_curve  # Until it is computed, the result holds rows.
        return Outcome({"mauve": found}, found)

    def cost(self, n: int, m: int, width: int) -> Cost:
        # About a third of the components are kept.
        return Cost(0, moments(n + m, width) + LLOYD_STEPS * pairs(n + m, min(n, m) // 10, width // 3 + 1))


class SlicedWasserstein(Metric):
    name = "wasserstein"
    scores = {
        "sliced_wasserstein": Score("Sliced Wasserstein", "How far rows must move, along random directions."),
        "mind": Score("MIND", "The squared sliced Wasserstein distance, on the Fréchet distance's scale."),
    }

    projections: int = option(1000, "random directions, for sliced_wasserstein and mind")

    def __post_init__(self) -> None:
        object.__setattr__(self, "projections", whole_number("projections", self.projections))

    def compute(self, real: ScoredSet, generated: ScoredSet) -> Outcome:
        found = gm.sliced_wasserstein(real.rows, generated.rows, projections=self.projections, rng=self.seed)
        return Outcome({"sliced_wasserstein": found, "mind": found.mind})

    def cost(self, n: int, m: int, width: int) -> Cost:
        return Cost(0, float(n + m) * self.projections * (width + SORTING_COST))

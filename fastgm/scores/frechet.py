"""The Fréchet distance, from rows or from stored moments."""

from __future__ import annotations

from typing import TYPE_CHECKING

import fastgm as gm
from fastgm.errors import InputError
from fastgm.scores.base import (
    Cost,
    Metric,
    Outcome,
    Score,
    Unavailable,
    moments,
)

if TYPE_CHECKING:
    from fastgm.scores.sets import ScoredSet


class Frechet(Metric):
    name = "frechet"
    scores = {"frechet": Score("Fréchet distance", "Differences in mean and covariance; lower is better.")}
    defaults = {"any": ("frechet",)}
    takes_moments = True

    def check(self, scored: ScoredSet) -> None:
        from fastgm.metrics.moments.covariance import require_matrix_memory

        super().check(scored)
        if not scored.items.moments:
            try:
                require_matrix_memory(len(scored), scored.width, scored.name)
            except InputError as error:
                raise Unavailable(str(error)) from None

    def prepare(self, real: ScoredSet) -> None:
        from fastgm.metrics.moments.frechet import prepare_frechet

        prepare_frechet(real.rows)

    def compute(self, real: ScoredSet, generated: ScoredSet) -> Outcome:
        sides = (each.items.moments or each.rows for each in (real, generated))
        return Outcome({"frechet": gm.frechet_distance(*sides)})

    def cost(self, n: int, m: int, width: int) -> Cost:
        return Cost(moments(n, width), moments(m, width))

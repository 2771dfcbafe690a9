"""The scores of the generated rows alone."""

from __future__ import annotations

from typing import TYPE_CHECKING

import fastgm as gm
from fastgm.scores.base import HIGHER, Cost, Metric, Outcome, Score, Unavailable, moments

if TYPE_CHECKING:
    from fastgm.scores.sets import ScoredSet


class Vendi(Metric):
    name = "vendi"
    scores = {
        "vendi": Score(
            "Vendi score", "The effective number of distinct rows; match real data.", HIGHER, ("n_generated",)
        )
    }

    def compute(self, real: ScoredSet, generated: ScoredSet) -> Outcome:
        return Outcome({"vendi": gm.vendi_score(generated.rows)})

    def cost(self, n: int, m: int, width: int) -> Cost:
        return Cost(0, moments(m, width))


class Inception(Metric):
    name = "inception"
    scores = {
        "inception": Score(
            "Inception Score", "For class logits: confident and varied is high.", HIGHER, ("n_generated",)
        )
    }
    defaults = {"inception": ("inception",)}

    def check(self, scored: ScoredSet) -> None:
        super().check(scored)
        # A user's own rows or function may be logits. Other features are not, and would score nonsense.
        name = scored.encoder.recipe["name"]
        if name not in ("raw", "function") and scored.encoder.logits(scored.layout.section(0, 1)) is None:
            cause = "its weights cannot be loaded" if name == "inception" else f"{name} has no classifier"
            raise Unavailable(f"the Inception Score needs logits or features inception, but {cause}")

    def compute(self, real: ScoredSet, generated: ScoredSet) -> Outcome:
        logits = generated.encoder.logits(generated.rows)
        return Outcome(
            {
                "inception": gm.inception_score(
                    logits or generated.rows, kind="logits" if logits else "auto", rng=self.seed
                )
            }
        )

    def cost(self, n: int, m: int, width: int) -> Cost:
        return Cost(0, 100.0 * m * width)

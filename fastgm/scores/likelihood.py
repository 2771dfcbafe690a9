"""The scores in nats."""

from __future__ import annotations

from typing import TYPE_CHECKING

import fastgm as gm
from fastgm.scores.base import HIGHER, Cost, Metric, Outcome, Score, pairs

if TYPE_CHECKING:
    from fastgm.scores.sets import ScoredSet


class KullbackLeibler(Metric):
    name = "kl"
    scores = {"kl": Score("KL divergence", "From real to generated, in nats; high if modes are dropped.")}

    def compute(self, real: ScoredSet, generated: ScoredSet) -> Outcome:
        return Outcome({"kl": gm.kl_divergence(real.rows, generated.rows)})


class JensenShannon(Metric):
    name = "js"
    scores = {"js": Score("JS divergence", "In nats, from 0 if alike to log 2 if disjoint.")}

    def compute(self, real: ScoredSet, generated: ScoredSet) -> Outcome:
        return Outcome({"js": gm.js_divergence(real.rows, generated.rows, rng=self.seed)})


class Parzen(Metric):
    name = "parzen"
    scores = {
        "parzen": Score(
            "Parzen log-likelihood",
            "Of the real rows, in nats; unreliable if wide.",
            HIGHER,
            ("n_generated",),
        )
    }

    def compute(self, real: ScoredSet, generated: ScoredSet) -> Outcome:
        return Outcome({"parzen": gm.parzen(generated.rows, real.rows)})

    def cost(self, n: int, m: int, width: int) -> Cost:
        return Cost(0, pairs(n, m, width))

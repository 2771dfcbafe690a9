"""The scores that come from nearest neighbours within and between the two sets."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import fastgm as gm
from fastgm.errors import InputError, one_of, whole_number
from fastgm.scores.base import HIGHER, Metric, Outcome, Score, option

if TYPE_CHECKING:
    from fastgm.scores.sets import ScoredSet


class Balls(Metric):
    name = "prdc"
    scores = {
        "precision": Score(
            "Precision", "Generated rows near real ones; low if they look unreal.", HIGHER, ("n_real",)
        ),
        "recall": Score("Recall", "Real rows near generated ones; low if modes are dropped.", HIGHER),
        "density": Score(
            "Density",
            "Real data gets 1. Lower if samples look unreal, higher if they crowd.",
            1.0,
            ("n_real",),
        ),
        "coverage": Score(
            "Coverage", "Like recall, but robust to outliers; low if modes are dropped.", HIGHER
        ),
    }
    defaults = {"any": tuple(scores)}

    k: int = option(5, "neighbours in a ball, for prdc")
    ties: str = option("inclusive", "for prdc: inclusive or strict")

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", whole_number("k", self.k))
        one_of("ties", self.ties, ("inclusive", "strict"))

    @property
    def fewest_rows(self) -> int:
        return self.k + 1

    def check(self, scored: ScoredSet) -> None:
        if 0 < len(scored) <= self.k:
            raise InputError(f"k={self.k} exceeds the {len(scored) - 1} other rows of {scored.name}")
        super().check(scored)

    def prepare(self, real: ScoredSet) -> None:
        from fastgm.metrics.fidelity.prdc import prepare_prdc

        prepare_prdc(real.rows, self.k, self.ties)

    def compute(self, real: ScoredSet, generated: ScoredSet) -> Outcome:
        found = gm.prdc(real.rows, generated.rows, k=self.k, ties=self.ties)
        details = dataclasses.replace(found, _real=real.on_demand(), _generated=generated.on_demand())
        return Outcome(self.estimates_in(found), details)


class NearestAccuracy(Metric):
    name = "nn_accuracy"
    scores = {"nn_accuracy": Score("1-NN accuracy", "0.5 if alike, 1 if distinct, 0 for copies.", 0.5)}

    def prepare(self, real: ScoredSet) -> None:
        from fastgm.metrics.neighbors.balls import own_neighbors

        own_neighbors(real.rows, 1)

    def compute(self, real: ScoredSet, generated: ScoredSet) -> Outcome:
        return Outcome({"nn_accuracy": gm.nn_accuracy(real.rows, generated.rows)})

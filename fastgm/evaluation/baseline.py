"""What real data scores against itself, and a model beside it at the same sizes.

Several scores worsen as sets shrink, so a model's full-size score says nothing beside half of the real
set. Both are instead scored on equally many rows, against the same other real rows.
"""

import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fastgm.data import Rows
from fastgm.data.sample_sets import SampleSet
from fastgm.data.work import Work
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.runner import together
from fastgm.errors import InputError, whole_number
from fastgm.evaluation.scoring import encode_now, labelled, rough_work, score
from fastgm.report.model import Matched
from fastgm.report.part import loaded_scores
from fastgm.results import Estimate, jsonable
from fastgm.scores import Metric
from fastgm.scores.sets import ScoredSet

# By default the sides are kept small enough to add little to the time of a large run.
DEFAULT_ENTRIES, DEFAULT_LEAST_ROWS, DEFAULT_MOST_ROWS = 2**21, 1000, 10_000
FEWEST_ROWS = 20


def baseline_limit(baseline: bool | int | str, real: ScoredSet) -> int:
    """The most rows that a side of the comparison may have."""
    half = len(real) // 2
    if baseline is True:
        return min(half, max(DEFAULT_ENTRIES // real.width, DEFAULT_LEAST_ROWS), DEFAULT_MOST_ROWS)
    if baseline is False or baseline == "half":
        return half if baseline else 0
    if isinstance(baseline, str):
        raise InputError(f"baseline must be True, False, 'half' or a number of rows, not {baseline!r}")
    return min(half, whole_number("baseline", baseline, at_least=FEWEST_ROWS))


class Json(NamedTuple):
    text: np.ndarray


@dataclass(frozen=True)
class RealScores(Work[Json]):
    """What the stand-in scores against the anchor."""

    metric: Metric
    baseline: Baseline
    name, version, result = "scores", 2, Json

    def compute(self, rows: Rows) -> Json:
        return Json(
            np.array(json.dumps(jsonable(self.baseline.scores_of(self.baseline.stand_in, self.metric))))
        )

    def settings(self) -> list[str]:
        return [self.metric.identity(), settings.current().precision]


@dataclass(frozen=True)
class Baseline:
    """Two equally large sets of real rows: an anchor, and a stand-in for a perfect model."""

    anchor: ScoredSet
    stand_in: ScoredSet
    seed: int

    @classmethod
    def within(cls, real: ScoredSet, size: int, seed: int) -> Self:
        """Disjoint random parts of the real set, whose store keeps their work."""
        chosen = np.random.default_rng([seed, 0]).choice(len(real), 2 * size, replace=False)
        anchor, stand_in = (real.select(np.sort(part)) for part in chosen.reshape(2, -1))
        # Named by the rows as well as the seed, since another version of NumPy may draw other rows.
        digest = hashlib.sha256(chosen.astype("<i8").tobytes()).hexdigest()[:16]
        store = real.rows.store.section(f"baseline/{seed}/{digest}")
        return cls(replace(anchor, encoded=SampleSet(anchor.rows.parent, store)), stand_in, seed)

    def against(self, holdout: ScoredSet) -> Self:
        """With holdout rows as the anchor. The stand-in is the same, and so is its work."""
        return replace(self, anchor=holdout.subset(len(self.anchor), self.seed, 2))

    def part_of(self, generated: ScoredSet) -> ScoredSet:
        chosen = np.random.default_rng([self.seed, 1]).choice(len(generated), len(self.anchor), replace=False)
        return generated.select(np.sort(chosen))

    def scores_of(self, scored: ScoredSet, metric: Metric) -> dict[str, Estimate]:
        return labelled(metric, score(replace(metric, detailed=False), self.anchor, scored).scores)

    def real_scores(self, metrics: Sequence[Metric]) -> dict[str, Estimate]:
        encode_now(self.anchor, self.stand_in)
        jobs = (functools.partial(self.anchor.rows.work, RealScores(each, self)) for each in metrics)
        texts = (each.text.item() for each in together(*jobs, work=rough_work(self.anchor, self.stand_in)))
        return {name: each for text in texts for name, each in loaded_scores(json.loads(text)).items()}

    def beside(self, part: ScoredSet, metrics: Sequence[Metric]) -> Matched:
        encode_now(self.anchor, part)
        baseline, *found = together(
            functools.partial(self.real_scores, metrics),
            *(functools.partial(self.scores_of, part, metric) for metric in metrics),
            work=rough_work(self.anchor, part),
        )
        scores = {name: each for some in found for name, each in some.items()}
        return Matched(size=len(part), scores=scores, baseline=baseline)

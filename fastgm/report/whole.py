"""A whole report, and what can be read from it without computing anything."""

import json
import math
import numbers
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from fastgm.data.reading import listing, reading
from fastgm.errors import InputError, one_of
from fastgm.report.diagnosis import Finding
from fastgm.report.model import ModelReport, SetSummary
from fastgm.report.pairing import Difference, difference_of
from fastgm.report.part import loaded_scores
from fastgm.report.steps import steps_in
from fastgm.report.stored import FORMAT, FORMAT_VERSION, current_form
from fastgm.results import Estimate, Result
from fastgm.scores import Score
from fastgm.scores.registry import owners


class Failure(NamedTuple):
    """A threshold that was crossed. A score that could not be computed has no `value`, and fails."""

    model: str
    score: str
    value: float | None
    side: str
    threshold: float


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ReportData(Result):
    """`fastgm.Report` is this, with the views and files added."""

    fastgm_version: str
    real: SetSummary
    holdout: SetSummary | None
    # How items became features. Scores of different recipes are never compared.
    recipe: Mapping[str, Any]
    metrics: Sequence[str]
    definitions: Mapping[str, Score]
    models: Sequence[ModelReport]
    # The holdout's own memorisation scores: those of a model that copies nothing.
    holdout_scores: Mapping[str, Estimate]
    # What was left out, and why.
    notes: Sequence[str]

    def __getitem__(self, name: str) -> Any:
        if len(self.models) == 1 and (name in self.models[0] or str(name) != self.models[0].name):
            return self.models[0][name]
        return self._model(name)

    def __contains__(self, name: object) -> bool:
        return str(name) in self.names or (len(self.models) == 1 and name in self.models[0])

    def __iter__(self) -> Iterator[str]:
        """The scores' names if there is one model, and otherwise the models'."""
        return iter(self.models[0] if len(self.models) == 1 else self.names)

    @property
    def names(self) -> list[str]:
        return [model.name for model in self.models]

    @property
    def steps(self) -> list[float] | None:
        """Each model's training step, if their names differ only in numbers."""
        return steps_in(self.names)

    @property
    def findings(self) -> Sequence[Finding] | None:
        """Those of the only model."""
        if len(self.models) > 1:
            raise InputError(f"name a model first, as in report[{self.names[0]!r}].findings")
        return self.models[0].findings

    def ranking(self, score: str) -> list[str]:
        """The names of the models that have this score, best first."""
        badness = self.definitions[one_of("score", score, self.metrics)].badness
        having = [model for model in self.models if score in model.scores]
        return [model.name for model in sorted(having, key=lambda model: badness(model.scores[score].value))]

    def tied_with_best(self, score: str, *, among: Collection[str] | None = None) -> list[str]:
        """The best model by this score, and those that a paired test cannot tell from it."""
        return [
            name
            for name, gap in self.behind_best(score, among=among).items()
            if not gap.value or (gap.margin is not None and not gap.direction)
        ]

    def behind_best(self, score: str, *, among: Collection[str] | None = None) -> dict[str, Difference]:
        """Each model's score minus the best one's, best first."""
        ranked = [self._model(name) for name in self.ranking(score) if among is None or name in among]
        # The best was picked by looking, so any of the pairs could have been tested.
        tests = max(math.comb(len(ranked), 2), 1)
        return {model.name: self._difference(score, ranked[0], model, tests) for model in ranked}

    def difference(self, first: str, second: str) -> dict[str, Difference]:
        """Each score of the second model minus that of the first, paired on the real set."""
        models = self._model(first), self._model(second)
        shared = [score for score in models[0] if score in models[1].scores]
        return {score: self._difference(score, *models, len(shared)) for score in shared}

    def scalars(self) -> dict[str, float]:
        """The values for a logger, named "kid" if there is one model and otherwise "model/kid"."""
        return {
            name if len(self.models) == 1 else f"{model.name}/{name}": float(score.value)
            for model in self.models
            for name, score in model.scores.items()
        }

    def to_records(self) -> list[dict[str, Any]]:
        """A flat dict for each model and score, as `pandas.DataFrame` and `csv.DictWriter` take."""
        ranks = {
            name: {model: rank for rank, model in enumerate(self.ranking(name), 1)} for name in self.metrics
        }
        steps: Sequence[float | None] = self.steps or [None for _ in self.models]
        tied = {name: set(self.tied_with_best(name)) for name in self.metrics}
        return [
            {
                "model": model.name,
                "step": step,
                "score": name,
                "value": score.value,
                "stderr": score.stderr,
                "rank": ranks[name][model.name],
                "tied_with_best": model.name in tied[name],
                **{size: score.settings.get(size) for size in ("n_real", "n_generated")},
            }
            for model, step in zip(self.models, steps, strict=True)
            for name, score in model.scores.items()
        ]

    def failures(
        self, *, above: Mapping[str, float] | None = None, below: Mapping[str, float] | None = None
    ) -> list[Failure]:
        """The scores that lie strictly above or below the given thresholds."""
        found = []
        for side, sign, thresholds in (("above", 1, above or {}), ("below", -1, below or {})):
            check_thresholds(thresholds, self.metrics)
            for model in self.models:
                for name, threshold in thresholds.items():
                    value = model.scores[name].value if name in model.scores else None
                    if value is None or not sign * value <= sign * threshold:
                        found.append(Failure(model.name, name, value, side, threshold))
        return found

    def to_dict(self) -> dict[str, Any]:
        content: dict[str, Any] = {"format": FORMAT, "format_version": FORMAT_VERSION}
        scores = [score for model in self.models for score in model.scores.values()]
        if len(scores) == 1:
            content |= {name: scores[0].to_dict()[name] for name in ("value", "stderr")}
        return content | super().to_dict()

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"

    @classmethod
    def from_dict(cls, content: Any, name: str = "the report") -> Self:
        """From the `to_dict()` or JSON of this or any earlier version."""
        with reading(name):
            content = current_form(content, name)
            return cls(
                **{key: content[key] for key in ("fastgm_version", "recipe", "metrics", "notes", "settings")},
                real=SetSummary.from_dict(content["real"]),
                holdout=content["holdout"] and SetSummary.from_dict(content["holdout"]),
                definitions={
                    score: Score(**each | {"best": float(each["best"]), "sized_by": tuple(each["sized_by"])})
                    for score, each in content["definitions"].items()
                },
                models=[ModelReport.from_dict(model) for model in content["models"]],
                holdout_scores=loaded_scores(content["holdout_scores"]),
            )

    def _model(self, name: str) -> ModelReport:
        for model in self.models:
            if model.name == str(name):
                return model
        raise KeyError(f"name a model first, one of {listing(self.names)}, not {name!r}")

    def _difference(self, score: str, first: ModelReport, second: ModelReport, tests: int) -> Difference:
        scores, bases = [first.scores[score], second.scores[score]], [first.bases[score], second.bases[score]]
        return difference_of(self.definitions[score], scores, bases, tests)


def check_thresholds(thresholds: Mapping[str, float], scores: Collection[str]) -> None:
    for name, threshold in thresholds.items():
        if name in owners() and name not in scores:
            raise InputError(f"{name} has a threshold but is not computed; add it to the metrics")
        one_of("a threshold's score", name, scores)
        if not isinstance(threshold, numbers.Real) or math.isnan(threshold):
            raise InputError(f"the threshold for {name} must be a number, not {threshold!r}")

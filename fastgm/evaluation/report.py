"""What `evaluate` returns. It holds results and computes none."""

import json
import math
import numbers
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import fastgm as gm
from fastgm.data import Rows
from fastgm.data.fingerprints import sampled_fingerprint
from fastgm.data.reading import listing
from fastgm.data.writing import replacing
from fastgm.errors import InputError, one_of
from fastgm.evaluation.scores import SCORES
from fastgm.evaluation.text import report_text
from fastgm.results import Estimate, Result

FORMAT, FORMAT_VERSION = "fastgm report", 1


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Part(Result):
    """A part of a report. Only the whole has settings."""

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_dict().items() if name != "settings"}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.to_dict()})"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SetSummary(Part):
    """Stored moments have no `size` and no `rows`."""

    name: str
    size: int | None
    features: int
    fingerprint: str
    _rows: Rows | None

    @property
    def rows(self) -> Rows | None:
        return self._rows

    def require_unchanged(self) -> None:
        """The rows are the caller's own array or file, which may have been reused since."""
        if self._rows is not None and sampled_fingerprint(self._rows) != self.fingerprint:
            raise InputError(f"{self.name} has changed since it was scored")

    def __getstate__(self) -> dict[str, Any]:
        """A pickled report must not carry the samples off."""
        return vars(self) | {"_rows": None}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Matched(Part):
    """`size` generated rows, and `size` real ones, each scored against the same `size` other real rows."""

    size: int
    scores: Mapping[str, Estimate]
    baseline: Mapping[str, Estimate]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ClassCoverage(Part):
    label: Any
    size: int
    recall: float
    coverage: float
    # What any class gets from a perfect model with this many rows.
    expected_coverage: float
    under_covered: bool


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ModelReport(Part):
    """One generated set. `scores` use all of its rows and all of the real ones."""

    generated: SetSummary
    scores: Mapping[str, Estimate]
    matched: Matched | None
    # The least covered first.
    classes: Sequence[ClassCoverage]
    # The whole results of "prdc" and "memorization", with their per-row arrays.
    details: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self.generated.name

    def __getitem__(self, name: str) -> Any:
        """A score, or one of `details`."""
        results = {**self.scores, **self.details}
        if name not in results:
            raise KeyError(f"{name!r} is not among {', '.join(results)}")
        return results[name]

    def __contains__(self, name: object) -> bool:
        return name in self.scores or name in self.details

    def __iter__(self) -> Iterator[str]:
        return iter(self.scores)


class Failure(NamedTuple):
    """A threshold that was crossed. A score that could not be computed has no `value`, and fails."""

    model: str
    score: str
    value: float | None
    side: str
    threshold: float


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Report(Result):
    """`report[model][score]`, or `report[score]` if there is one model."""

    real: SetSummary
    holdout: SetSummary | None
    metrics: Sequence[str]
    models: Sequence[ModelReport]
    # The holdout's own memorisation scores: those of a model that copies nothing.
    holdout_scores: Mapping[str, Estimate]
    # What was left out, and why.
    notes: Sequence[str]

    def __getitem__(self, name: str) -> Any:
        named = {model.name: model for model in self.models}
        if len(named) == 1 and (name in self.models[0] or name not in named):
            return self.models[0][name]
        if name not in named:
            raise KeyError(f"name a model first, one of {listing(named)}, not {name!r}")
        return named[name]

    def __contains__(self, name: object) -> bool:
        return name in [model.name for model in self.models] or (
            len(self.models) == 1 and name in self.models[0]
        )

    def __iter__(self) -> Iterator[str]:
        """The scores' names if there is one model, and otherwise the models'."""
        return iter(self.models[0] if len(self.models) == 1 else [model.name for model in self.models])

    def failures(
        self, *, above: Mapping[str, float] | None = None, below: Mapping[str, float] | None = None
    ) -> list[Failure]:
        """The full-size scores that lie strictly above or below the given thresholds."""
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
        content: dict[str, Any] = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "fastgm_version": gm.__version__,
        }
        scores = [score for model in self.models for score in model.scores.values()]
        if len(scores) == 1:
            content |= {name: scores[0].to_dict()[name] for name in ("value", "stderr")}
        return content | super().to_dict()

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the JSON that `compare` reads."""
        with replacing(path) as file:
            file.write(self.to_json().encode())

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """One self-contained page: written to `path` or, without one, returned as text."""
        from fastgm.evaluation.page.render import report_html

        if path is None:
            return report_html(self, whole_page=True)
        sets = [self.real, self.holdout, *(model.generated for model in self.models)]
        names = [name for each in sets if each for name in (each.name, each.rows and each.rows.name)]
        with replacing(path, inputs=names) as file:
            file.write(report_html(self, whole_page=True).encode())
        return None

    def _repr_html_(self) -> str:
        from fastgm.evaluation.page.render import report_html

        return report_html(self, whole_page=False)

    def __repr__(self) -> str:
        return report_text(self)


def check_thresholds(thresholds: Mapping[str, float], scores: Collection[str]) -> None:
    for name, threshold in thresholds.items():
        if name in SCORES and name not in scores:
            raise InputError(f"{name} has a threshold but is not computed; add it to the metrics")
        one_of("a threshold's score", name, scores)
        if not isinstance(threshold, numbers.Real) or math.isnan(threshold):
            raise InputError(f"the threshold for {name} must be a number, not {threshold!r}")

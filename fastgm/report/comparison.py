"""Which scores moved between two reports."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from fastgm.errors import InputError
from fastgm.report.model import ModelReport
from fastgm.report.pairing import LARGEST_SIZE_GAP, LEVEL, difference_of, size_gap
from fastgm.report.part import Part
from fastgm.report.whole import ReportData
from fastgm.results import Result


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Change(Part):
    """One score of one model, in the old report and the new.

    Attributes
    ----------
    model, score : str
    old, new, difference : float
    margin, stderr, pvalue, direction
        As in `Difference`.
    verdict : {"moved", "within noise", "untested"}
        Whether the difference exceeds the margin. A score with no standard error is untested.

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> real, generated = np.random.default_rng(0).normal(size=(2, 300, 4))
    >>> old, new = (gm.evaluate(real, generated + shift, metrics="kid") for shift in (1, 0))
    >>> [(change.verdict, change.direction) for change in gm.compare(old, new).changes]
    [('moved', 'better')]
    """

    model: str
    score: str
    old: float
    new: float
    difference: float
    margin: float | None
    verdict: str
    direction: str | None
    stderr: float | None
    pvalue: float | None


class Entry(NamedTuple):
    """One report of a history, under the name of its file or the time of its run."""

    name: str
    report: ReportData


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ComparisonData(Result):
    """`fastgm.Comparison` is this, with the views added."""

    # The names of the two reports that the changes lie between.
    old: str
    new: str
    changes: Sequence[Change]
    # Models and scores that only one of the two has.
    unmatched: Sequence[str]
    notes: Sequence[str]
    # Every report that was given, oldest first.
    _history: Sequence[Entry]

    @classmethod
    def of(cls, earlier: Entry, history: Sequence[Entry], notes: Sequence[str]) -> Self:
        (old_name, old), (new_name, new) = earlier, history[-1]
        shared = comparable_scores(old, new)
        before, after = _paired_models(old, new)
        unmatched = sorted(before.keys() ^ after.keys())
        unmatched += sorted(
            {name for model in before.keys() & after.keys() for name in {*before[model]} ^ {*after[model]}}
        )
        changes = [_change(new, *each, tests=len(shared)) for each in shared]
        return cls(
            old=old_name,
            new=new_name,
            changes=changes,
            unmatched=unmatched,
            notes=notes,
            _history=history,
            settings={"level": LEVEL},
        )

    @property
    def moved(self) -> list[Change]:
        return [change for change in self.changes if change.verdict == "moved"]

    @property
    def worse(self) -> list[Change]:
        return [change for change in self.changes if change.direction == "worse"]


def comparable_scores(old: ReportData, new: ReportData) -> list[tuple[str, ModelReport, ModelReport]]:
    """Each score that both have, with its old and new model. Refuses reports that cannot be compared."""
    _require_same("the recipes of their features", old.recipe, new.recipe)
    _require_same("the real sets", old.real.identity, new.real.identity)
    before, after = _paired_models(old, new)
    shared = [
        (score, before[name], model)
        for name, model in after.items()
        for score in model
        if name in before and score in before[name].scores
    ]
    if not shared:
        raise InputError("the reports have no model and score in common")
    for score, *models in shared:
        first, second = (model.bases[score] for model in models)
        if second.uses_holdout:
            held, now_held = (each.holdout.identity if each.holdout else None for each in (old, new))
            _require_same("the holdout sets", held, now_held)
        for setting, value in second.defined_by.items():
            _require_same(f"{score}'s settings of {setting}", first.defined_by.get(setting), value)
        gap, size = size_gap(first, second)
        if gap > LARGEST_SIZE_GAP:
            advice = (
                "; score about equal numbers of rows, or only metrics that do not depend on it, such as kid"
            )
            _require_same(f"{score}'s settings of {size}", first.sizes[size], second.sizes[size], advice)
    return shared


def _paired_models(old: ReportData, new: ReportData) -> list[dict[str, ModelReport]]:
    """By name, unless each report has just one."""
    names = new.names if len(old.models) == len(new.models) == 1 else old.names
    return [dict(zip(names, old.models, strict=True)), dict(zip(new.names, new.models, strict=True))]


def _change(report: ReportData, score: str, *models: ModelReport, tests: int) -> Change:
    scores = [model.scores[score] for model in models]
    found = difference_of(report.definitions[score], scores, [model.bases[score] for model in models], tests)
    verdict = (
        "untested" if found.margin is None else "moved" if abs(found.value) > found.margin else "within noise"
    )
    return Change(
        model=models[1].name,
        score=score,
        old=scores[0].value,
        new=scores[1].value,
        difference=found.value,
        verdict=verdict,
        **{name: getattr(found, name) for name in ("margin", "direction", "stderr", "pvalue")},
    )


def _require_same(what: str, old: Any, new: Any, advice: str = "") -> None:
    if not _same(old, new):
        raise InputError(f"the reports are not comparable: {what} differ, {old} against {new}{advice}")


def _same(old: Any, new: Any) -> bool:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return old.keys() == new.keys() and all(_same(old[key], new[key]) for key in old)
    # A median bandwidth may differ in its last digits between processors, or with its features' rounding.
    return (
        math.isclose(old, new, rel_tol=1e-4)
        if isinstance(old, float) and isinstance(new, float)
        else bool(old == new)
    )

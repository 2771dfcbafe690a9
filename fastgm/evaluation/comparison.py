"""Which scores moved between two reports."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

from fastgm.data.readers.paths import is_path
from fastgm.data.reading import listing, reading
from fastgm.errors import InputError
from fastgm.evaluation.report import FORMAT, FORMAT_VERSION, Part, Report
from fastgm.evaluation.scores import SCORES
from fastgm.results import Result
from fastgm.tables import table_text

LEVEL = 0.95
LARGEST_REPORT_BYTES = 2**28
# The settings that define a score. Others, such as a seed, only change which noise it has.
DEFINING = ("kernel", "estimator", "shuffle", "k", "ties", "near", "cells", "n_real", "n_holdout")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Change(Part):
    """`verdict` is "moved", "within noise", or "untested" where either score has no standard error."""

    model: str
    score: str
    old: float
    new: float
    difference: float
    # Half the width of the difference's 95% interval.
    margin: float | None
    verdict: str


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(Result):
    changes: Sequence[Change]
    # Models and scores that only one of the reports has.
    unmatched: Sequence[str]

    @property
    def moved(self) -> list[Change]:
        return [change for change in self.changes if change.verdict == "moved"]

    def __repr__(self) -> str:
        header = ("model", "score", "old", "new", "difference", "95% margin", "verdict")
        text = table_text([header, *(change.to_dict().values() for change in self.changes)])
        return text + (f"\n\nIn one report only: {listing(self.unmatched)}" if self.unmatched else "")


def compare(old: Any, new: Any) -> Comparison:
    """Which full-size scores moved beyond the 95% interval of their difference.

    Each argument is a `Report`, its `to_dict()`, or the path of its JSON. Models are paired by name,
    unless each report has just one. Reports on different real data, or with settings or sizes that
    change what a score means, are refused. The two errors are taken as independent, which is cautious
    where both include the noise of the same real rows.
    """
    reports = [_read(old, "old"), _read(new, "new")]
    with reading("the reports"):
        _require_same("the real sets", *(_identity(report["real"]) for report in reports))
        before, after = (
            {model["generated"]["name"]: model["scores"] for model in each["models"]} for each in reports
        )
        if len(before) == len(after) == 1:
            before = dict(zip(after, before.values(), strict=True))
        shared = [(model, name) for model in after for name in after[model] if name in before.get(model, ())]
        if not shared:
            raise InputError("the reports have no model and score in common")
        if any(name in SCORES and SCORES[name].family == "memorization" for _, name in shared):
            _require_same("the holdout sets", *(_identity(report["holdout"]) for report in reports))
        changes = [_change(model, name, before[model][name], after[model][name]) for model, name in shared]
        unmatched = sorted(before.keys() ^ after.keys())
        unmatched += sorted(
            {name for model in before.keys() & after.keys() for name in before[model].keys() ^ after[model]}
        )
    return Comparison(changes=changes, unmatched=unmatched, settings={"level": LEVEL})


def _read(report: Any, name: str) -> Mapping[str, Any]:
    if isinstance(report, Report):
        return report.to_dict()
    if is_path(report):
        name = str(report)
        with reading(f"{name} as a JSON report"):
            if Path(report).stat().st_size > LARGEST_REPORT_BYTES:
                raise InputError(f"{name} is too large to be a report")
            report = json.loads(Path(report).read_bytes())
    if not isinstance(report, Mapping) or report.get("format") != FORMAT:
        raise InputError(f"{name} is not a report from fastgm evaluate")
    if report.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{name} has format version {report.get('format_version')!r}, "
            f"but this fastgm reads version {FORMAT_VERSION}"
        )
    return report


def _identity(summary: Mapping[str, Any] | None) -> str:
    if summary is None:
        return "none"
    return f"{summary['size']} × {summary['features']} with fingerprint {summary['fingerprint']}"


def _change(model: str, name: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Change:
    sized = name not in SCORES or SCORES[name].depends_on_size or old["settings"].get("estimator") == "biased"
    for setting in DEFINING:
        _require_same(
            f"{name}'s settings of {setting}", *(each["settings"].get(setting) for each in (old, new))
        )
    if sized:
        _require_same(
            f"{name}'s settings of n_generated",
            old["settings"].get("n_generated"),
            new["settings"].get("n_generated"),
            advice="; score equal numbers of rows, or only metrics that do not depend on it, such as kid",
        )
    before, after = float(old["value"]), float(new["value"])
    difference, margin, verdict = 0.0 if after == before else after - before, None, "untested"
    if old["stderr"] is not None and new["stderr"] is not None:
        margin = NormalDist().inv_cdf((1 + LEVEL) / 2) * math.hypot(
            float(old["stderr"]), float(new["stderr"])
        )
        verdict = "moved" if abs(difference) > margin else "within noise"
    return Change(
        model=model, score=name, old=before, new=after, difference=difference, margin=margin, verdict=verdict
    )


def _require_same(what: str, old: Any, new: Any, advice: str = "") -> None:
    if not _same(old, new):
        raise InputError(f"the reports are not comparable: {what} differ, {old} against {new}{advice}")


def _same(old: Any, new: Any) -> bool:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return old.keys() == new.keys() and all(_same(old[key], new[key]) for key in old)
    # A median bandwidth may differ in its last bits between processors.
    return math.isclose(old, new) if isinstance(old, float) and isinstance(new, float) else bool(old == new)

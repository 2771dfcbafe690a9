"""A report as plain tables."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from fastgm.data.reading import listing
from fastgm.report.comparison import ComparisonData
from fastgm.results import Estimate
from fastgm.tables import cell, table_text

if TYPE_CHECKING:
    from fastgm.report.model import ModelReport
    from fastgm.report.whole import ReportData

CLASSES_SHOWN = 10


def report_text(report: "ReportData") -> str:
    columns = [(model.name, model.generated.size, model.scores) for model in report.models]
    if report.holdout:
        columns.append(("(holdout)", report.holdout.size, report.holdout_scores))
    real = report.real
    rows = "the moments" if real.size is None else f"all {real.size:,} rows"
    parts = [f"Against {rows} of {cell(real.name)}, {real.features:,} features", _table(report, columns)]
    matched = [(model.name, model.matched) for model in report.models if model.matched]
    for size in dict.fromkeys(each.size for _, each in matched):
        same = [(name, each) for name, each in matched if each.size == size]
        columns = [(name, size, each.scores) for name, each in same]
        parts += [
            f"Beside real data at matched sizes, against {size:,} other real rows",
            _table(report, [*columns, ("(real data)", size, same[0][1].baseline)]),
        ]
    if classes := [_classes(model) for model in report.models if model.classes]:
        parts += ["Under-covered classes, with their coverage", table_text(classes)]
    return "\n\n".join([*parts, *map(cell, report.notes)])


def _table(report: "ReportData", columns: Sequence[tuple[str, int | None, Mapping[str, Estimate]]]) -> str:
    names, sizes, scores = zip(*columns, strict=True)
    lines = [
        (name, *(_estimate(each.get(name)) for each in scores))
        for name in report.metrics
        if any(name in each for each in scores)
    ]
    return table_text([("", *names), ("rows", *(size and f"{size:,}" for size in sizes)), *lines])


def _estimate(score: Estimate | None) -> str:
    if score is None:
        return ""
    return f"{score.value:.4g}" + (f" ± {score.stderr:.2g}" if score.stderr else "")


def _classes(model: "ModelReport") -> tuple[str, str]:
    under = [f"{each.label} ({each.coverage:.2f})" for each in model.classes if each.under_covered]
    if not under:
        return model.name, "none"
    more = f" and {len(under) - CLASSES_SHOWN} more" if under[CLASSES_SHOWN:] else ""
    expected = model.classes[0].expected_coverage
    return model.name, f"{', '.join(under[:CLASSES_SHOWN])}{more}; expected {expected:.2f}"


def comparison_text(comparison: ComparisonData) -> str:
    header = ("model", "score", "old", "new", "difference", "margin", "verdict")
    lines = [
        (*list(change.to_dict().values())[:6], change.direction or change.verdict)
        for change in comparison.changes
    ]
    parts = [table_text([header, *lines]), *map(cell, comparison.notes)]
    return "\n\n".join(
        parts + [f"In one report only: {listing(comparison.unmatched)}"] * bool(comparison.unmatched)
    )

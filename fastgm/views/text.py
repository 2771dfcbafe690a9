"""Reports and comparisons for a terminal."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from fastgm.data.reading import listing
from fastgm.report.comparison import ComparisonData
from fastgm.report.model import ModelReport
from fastgm.report.whole import ReportData
from fastgm.tables import cell, table_text
from fastgm.views.numbers import estimate_text, rounded, value_and_error
from fastgm.views.summary import (
    FEW_MODELS,
    NO_FINDINGS,
    Column,
    Group,
    Table,
    copies,
    finding_groups,
    matched_tables,
    real_data_text,
    score_table,
    short_names,
    shortened,
    split_by_holdout,
)

WIDTH, LONGEST_NAME = 100, 20
CLASSES_SHOWN, FINDINGS_OF_A_GROUP = 10, 2


def report_text(report: ReportData) -> str:
    names, many = short_names(report.names, LONGEST_NAME), len(report.models) > FEW_MODELS
    subject = f"{len(names)} models" if len(names) > 1 else shortened(report.names[0], 30)
    parts = [_wrapped(f"{subject} against {shortened(report.real.name, 40)} ({real_data_text(report)})")]
    if groups := finding_groups(report):
        parts.append(
            "\n".join(["Findings", *(line for group in groups for line in _findings(group, names, many))])
        )
    scores = score_table(report)
    marks = ["* best, or tied with it"] * any(each.best for each in scores.columns)
    marks += ["! copies training rows"] * any(each.copies for each in scores.columns)
    first, *others = split_by_holdout(report, scores)
    matched = matched_tables(report, [_leader(report)])[:1] if many else matched_tables(report, report.models)
    for table in (first._replace(title="; ".join([scores.title, *marks])), *others, *matched):
        parts.append("\n".join([table.title, *_blocks(table, names, as_rows=many)]))
    # Findings name the classes in words.
    if classes := [
        _classes(model, names) for model in report.models if model.classes and model.findings is None
    ]:
        parts.append(f"Under-covered classes, with their coverage\n{table_text(classes)}")
    return "\n\n".join([*parts, *map(cell, report.notes)])


def _wrapped(text: str, first: str = "", rest: str = "") -> str:
    return textwrap.fill(
        cell(text), WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def _findings(group: Group, names: Mapping[str, str], many: bool) -> Iterator[str]:
    shown = group.findings
    if many:
        shown = ([each for each in shown if each.kind != "differs"] or shown)[:FINDINGS_OF_A_GROUP]
    if len(names) > 1:
        members = [names[name] for name in group.names]
        title = ", ".join(
            members if len(members) <= 6 else [*members[:3], f"… {members[-1]} ({len(members)} models)"]
        )
        kinds = _kinds(group)
        example = f"; for {members[-1]}" * (len(members) > 1)
        yield _wrapped(f"{title}: {f'{kinds}{example}' if kinds else NO_FINDINGS}", "  ", "    ")
    elif not shown:
        yield f"  {NO_FINDINGS}"
    indent = "    " if len(names) > 1 else "  "
    for finding in shown:
        yield _wrapped(finding.text, f"{indent}- ", f"{indent}  ")


def _kinds(group: Group) -> str:
    """Such as "missing (3, 7), narrow"."""
    subjects: dict[str, list[str]] = {finding.kind: [] for finding in group.findings}
    for finding in group.findings:
        subjects[finding.kind] += (
            [] if finding.subject is None else [shortened(str(finding.subject), LONGEST_NAME)]
        )
    return ", ".join(
        f"{kind} ({', '.join(each[:CLASSES_SHOWN])})" if each else kind for kind, each in subjects.items()
    )


def _leader(report: ReportData) -> ModelReport:
    """The model with the best mean rank, among those that do not copy if there are any."""
    rankings = [report.ranking(score) for score in report.metrics]
    return min(
        report.models,
        key=lambda model: (copies(model), sum([*each, model.name].index(model.name) for each in rankings)),
    )


def _label(column: Column, names: Mapping[str, str]) -> str:
    return column.name if column.is_real else names[column.name] + " !" * column.copies


def _blocks(table: Table, names: Mapping[str, str], *, as_rows: bool) -> Iterator[str]:
    """The table in as many pieces as its width needs."""
    labels = [_label(column, names) for column in table.columns]
    sizes = [f"{column.size:,}" if column.size else "" for column in table.columns]
    if as_rows:
        columns = [["rows", *sizes, ""]] * (len(set(sizes)) > 1)
        columns += [
            [name, *_compact(name, table.columns)] for name in table.rows if not name.endswith(" debiased")
        ]
        head = ["" if len(set(sizes)) > 1 else f"{sizes[0]} rows each", *labels, "± (typical)"]
    else:
        columns = [
            [
                label,
                size,
                *(
                    estimate_text(each.scores[name]) + " *" * (name in each.best)
                    if name in each.scores
                    else ""
                    for name in table.rows
                ),
            ]
            for label, size, each in zip(labels, sizes, table.columns, strict=True)
        ]
        head = ["", "rows", *table.rows]
    block, gap = [head], ""
    for column in columns:
        if len(block) > 1 and sum(max(map(len, each)) + 2 for each in (*block, column)) > WIDTH + 2:
            yield gap + table_text(zip(*block, strict=True))
            block, gap = [head], "\n"
        block.append(column)
    yield gap + table_text(zip(*block, strict=True))


def _compact(name: str, columns: Sequence[Column]) -> list[str]:
    """Each value without its error, and then the median error."""
    values = [
        value_and_error(each.scores[name])[0] + "*" * (name in each.best) if name in each.scores else ""
        for each in columns
    ]
    errors = sorted(error for each in columns if name in each.scores and (error := each.scores[name].stderr))
    return [*values, rounded(0, errors[len(errors) // 2])[1] if errors else ""]


def _classes(model: ModelReport, names: Mapping[str, str]) -> tuple[str, str]:
    under = [f"{each.label} ({each.coverage:.2f})" for each in model.classes if each.under_covered]
    if not under:
        return names[model.name], "none"
    more = f" and {len(under) - CLASSES_SHOWN} more" if under[CLASSES_SHOWN:] else ""
    return names[
        model.name
    ], f"{', '.join(under[:CLASSES_SHOWN])}{more}; expected {model.classes[0].expected_coverage:.2f}"


def comparison_rows(comparison: ComparisonData) -> list[list[str]]:
    names = short_names([*dict.fromkeys(each.model for each in comparison.changes)] or [""], LONGEST_NAME)
    return [
        [
            names[each.model],
            each.score,
            *(rounded(value, each.stderr)[0] for value in (each.old, each.new)),
            " ± ".join(filter(None, rounded(each.difference, each.stderr))),
            each.direction or each.verdict,
        ]
        for each in comparison.changes
    ]


def comparison_headline(comparison: ComparisonData) -> str:
    directions = [each.direction for each in comparison.changes]
    counts = [f"{directions.count(word)} {word}" for word in ("worse", "better") if word in directions]
    return f"Of {len(directions)} scores, {' and '.join(counts) or 'none better or worse'}"


def comparison_text(comparison: ComparisonData) -> str:
    parts = []
    if comparison.changes:
        parts += [
            _wrapped(f"{comparison_headline(comparison)}, from {comparison.old} to {comparison.new}"),
            table_text(
                [("model", "score", "old", "new", "difference", "verdict"), *comparison_rows(comparison)]
            ),
        ]
    if comparison.unmatched:
        parts.append(f"In one report only: {listing(comparison.unmatched)}")
    return "\n\n".join([*parts, *map(cell, comparison.notes)])

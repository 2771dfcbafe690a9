"""What the terminal, the page and the exported tables all say of a report, before any markup."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

from fastgm.prefixes import shared_start
from fastgm.report.diagnosis import Finding
from fastgm.report.model import Matched, ModelReport
from fastgm.report.whole import ReportData
from fastgm.results import Estimate
from fastgm.tables import cell

NO_FINDINGS = "Indistinguishable from real data at this size."
# With more models than this, each is a row of the tables, and models with like findings are grouped.
FEW_MODELS = 4


class Column(NamedTuple):
    """One set's scores in a table."""

    name: str
    size: int | None
    scores: Mapping[str, Estimate]
    # The scores by which it is the best model, or tied with that.
    best: frozenset[str] = frozenset()
    copies: bool = False
    is_real: bool = False


class Table(NamedTuple):
    title: str
    # The names of the scores, with their titles.
    rows: Mapping[str, str]
    columns: Sequence[Column]


class Group(NamedTuple):
    """Models with the same kinds of finding, and the findings of the last."""

    names: Sequence[str]
    findings: Sequence[Finding]


def shortened(text: str, longest: int) -> str:
    """Printable. Paths differ mostly at their ends, so a long one loses its middle."""
    text, head = cell(text), longest // 4
    return text if len(text) <= longest else f"{text[:head]}…{text[head + 1 - longest :]}"


def short_names(names: Sequence[str], longest: int) -> dict[str, str]:
    """Without the folders and extension that they all share, and cut further where they stay distinct."""
    start = re.match(r"(.*[/\\])?", shared_start(names))
    end = re.search(r"([/\\].*|\.[A-Za-z]\w*)?$", shared_start([name[::-1] for name in names])[::-1])
    assert start and end
    bare = [name[start.end() : len(name) - len(end[0])] for name in names]
    if len(names) == 1 or not all(bare):
        bare = [PurePath(name).name or name if len(names) == 1 else name for name in names]
    cut = [shortened(name, longest) for name in bare]
    return dict(zip(names, cut if len(set(cut)) == len(set(names)) else map(cell, bare), strict=True))


def copies(model: ModelReport) -> bool:
    return any(finding.kind == "copies" for finding in model.findings or ())


def finding_groups(report: ReportData) -> list[Group]:
    groups: dict[object, list[ModelReport]] = {}
    for model in report.models:
        if model.findings is not None:
            kinds = frozenset(finding.kind for finding in model.findings)
            groups.setdefault(model.name if len(report.models) <= FEW_MODELS else kinds, []).append(model)
    return [Group([model.name for model in models], models[-1].findings or ()) for models in groups.values()]


def best_models(report: ReportData) -> dict[str, list[str]]:
    """For each score that tells models apart. A copier scores well by cheating, so it is never best."""
    honest = [model.name for model in report.models if not copies(model)]
    # Only a test tells a lead from luck, or from the effect of having more rows.
    return {
        score: report.tied_with_best(score, among=honest)
        for score in report.metrics
        if any(gap.direction for gap in report.behind_best(score, among=honest).values())
    }


def real_data_text(report: ReportData) -> str:
    real, encoder = report.real, report.recipe["name"]
    size = "moments only" if real.size is None else f"{real.size:,} rows"
    return f"{size}, {real.features:,} {'' if encoder == 'raw' else f'{encoder} '}features"


def score_table(report: ReportData) -> Table:
    best = best_models(report)
    columns = [
        Column(
            model.name,
            model.generated.size,
            _with_debiased(model.scores),
            frozenset(score for score in best if model.name in best[score]),
            copies(model),
        )
        for model in report.models
    ]
    if report.holdout and report.holdout_scores:
        columns.append(Column("(holdout)", report.holdout.size, report.holdout_scores, is_real=True))
    return _table("Scores, ± one standard error", report, columns)


def split_by_holdout(report: ReportData, table: Table) -> list[Table]:
    """The scores of quality, and those that are read beside the holdout's own."""
    beside = {name for model in report.models for name, basis in model.bases.items() if basis.uses_holdout}
    quality = table._replace(
        rows={name: title for name, title in table.rows.items() if name not in beside},
        columns=[column for column in table.columns if not column.is_real],
    )
    rows = {name: title for name, title in table.rows.items() if name in beside}
    return [
        each for each in (quality, Table("Nearness to the training rows", rows, table.columns)) if each.rows
    ]


def matched_tables(report: ReportData, models: Sequence[ModelReport]) -> list[Table]:
    """One for each size at which models stand beside real data, against real rows or the holdout."""
    tables = []
    for part, title, stand_in in (
        ("matched", "Beside real data, each against {:,} other real rows", "(real data)"),
        ("against_holdout", "Beside training data, each against {:,} holdout rows", "(training)"),
    ):
        by_size: dict[int, list[tuple[ModelReport, Matched]]] = {}
        for model in models:
            if matched := getattr(model, part):
                by_size.setdefault(matched.size, []).append((model, matched))
        for size, same in by_size.items():
            columns = [Column(model.name, size, each.scores, copies=copies(model)) for model, each in same]
            columns.append(Column(stand_in, size, same[0][1].baseline, is_real=True))
            tables.append(_table(title.format(size), report, columns))
    return tables


def _table(title: str, report: ReportData, columns: Sequence[Column]) -> Table:
    titles = {
        name + suffix: each.title + suffix.replace(" ", ", ")
        for name, each in report.definitions.items()
        for suffix in ("", " debiased")
    }
    return Table(
        title,
        {name: titles[name] for name in titles if any(name in each.scores for each in columns)},
        columns,
    )


def _with_debiased(scores: Mapping[str, Estimate]) -> dict[str, Estimate]:
    return {**scores} | {
        f"{name} debiased": found
        for name, score in scores.items()
        if (found := getattr(score, "debiased", None))
    }

"""Fills the templates in."""

import functools
import math
from typing import Any

import jinja2

from fastgm.report.comparison import ComparisonData
from fastgm.report.model import ModelReport
from fastgm.report.whole import ReportData
from fastgm.tables import cell
from fastgm.views import summary
from fastgm.views.numbers import estimate_text, value_and_error
from fastgm.views.page.curves import history_curves, step_curves
from fastgm.views.page.histograms import column_histogram, distance_histogram
from fastgm.views.page.intervals import charts_of
from fastgm.views.page.pictures import picture_url
from fastgm.views.text import comparison_headline, comparison_rows

# These bound the size of the page, whatever the data.
MOST_PLOTTED_MODELS, MOST_PICTURED_MODELS, MOST_CLASSES, LONGEST_NAME = 24, 8, 10, 60


def report_html(report: ReportData, *, whole_page: bool, real_rows: bool = False) -> str:
    """A document, or one element to put in somebody else's. `real_rows` lets it show a table's real rows."""
    plotted, pictured = (_spread(report, count) for count in (MOST_PLOTTED_MODELS, MOST_PICTURED_MODELS))
    scores = summary.score_table(report)
    shown = {model.name for model in plotted}
    with_holdout = scores._replace(
        title="Beside the holdout, which copies nothing",
        columns=[each for each in scores.columns if each.is_real or each.name in shown],
    )
    tables = [*summary.matched_tables(report, plotted), with_holdout]
    return _render(
        "report.html",
        f"fastgm report: {report.real.name}" if whole_page else None,
        report=report,
        names=summary.short_names(report.names, LONGEST_NAME),
        real_data=summary.real_data_text(report),
        groups=summary.finding_groups(report),
        table=scores,
        many=len(report.models) > summary.FEW_MODELS,
        curves=step_curves(report),
        charts=[(table.title, charts) for table in tables if (charts := charts_of(_filled(table)))],
        plotted=plotted,
        pictured=pictured,
        distances=[(model, bins) for model in pictured if (bins := distance_histogram(model))],
        real_rows=real_rows,
    )


def comparison_html(comparison: ComparisonData, *, whole_page: bool) -> str:
    curves, left_out = history_curves(comparison)
    return _render(
        "comparison.html",
        "fastgm comparison" if whole_page else None,
        comparison=comparison,
        headline=comparison_headline(comparison),
        rows=comparison_rows(comparison),
        curves=curves,
        left_out=left_out,
    )


def _filled(table: summary.Table) -> summary.Table:
    return table._replace(
        rows={
            name: title
            for name, title in table.rows.items()
            if any(name in each.scores for each in table.columns)
        }
    )


def _spread(report: ReportData, count: int) -> list[ModelReport]:
    """At most this many models, evenly from the first to the last."""
    last = len(report.models) - 1
    return [
        report.models[place] for place in sorted({round(step * last / (count - 1)) for step in range(count)})
    ]


def _render(body: str, title: str | None, **content: Any) -> str:
    return (
        _templates()
        .get_template("page.html" if title else "frame.html")
        .render(body=body, title=title, **content)
    )


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "printable": cell,
        "short": _short,
        "number": _number,
        "count": "{:,}".format,
        "estimate": estimate_text,
        "parts": value_and_error,
        "picture": picture_url,
        "shares": column_histogram,
    }
    templates.globals |= {"NO_FINDINGS": summary.NO_FINDINGS, "MOST_CLASSES": MOST_CLASSES}
    return templates


def _short(value: Any, longest: int = LONGEST_NAME) -> str:
    return summary.shortened(cell(value), longest)


def _number(value: Any, digits: int = 3) -> str:
    if not isinstance(value, int | float):
        return cell(value)
    plain = math.isfinite(value) and 10**digits <= abs(value) < 1e7
    return f"{value:,.0f}" if plain else f"{value:.{digits}g}"

"""Fills the templates in."""

import functools
import math
from typing import TYPE_CHECKING, Any

import jinja2

import fastgm as gm
from fastgm.tables import cell
from fastgm.views.page.histograms import distance_histogram
from fastgm.views.page.intervals import score_charts

if TYPE_CHECKING:
    from fastgm.report.whole import ReportData

# These bound the size of the page, whatever the data.
MOST_PLOTTED_MODELS, MOST_COPIES, MOST_COPIES_OF_A_MODEL, MOST_CLASSES, LONGEST_NAME = 24, 72, 6, 10, 80


def report_html(report: "ReportData", *, whole_page: bool) -> str:
    """A document, or one element to put in somebody else's."""
    models, notes = report.models[:MOST_PLOTTED_MODELS], list(report.notes)
    if len(models) < len(report.models):
        notes.append(f"Only the first {len(models)} models are plotted. The table of scores has them all.")
    checked = [model for model in models if hasattr(model.details.get("memorization"), "nearest_distance")]
    template = _templates().get_template("page.html" if whole_page else "report.html")
    return template.render(
        report=report,
        models=models,
        notes=notes,
        charts=score_charts(report, models),
        maps=[],
        histograms=[distance_histogram(model) for model in checked],
        copies=[],
        scores=report.definitions,
        most_classes=MOST_CLASSES,
        version=gm.__version__,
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
    templates.filters |= {"printable": cell, "short": _short, "number": _number, "count": "{:,}".format}
    return templates


def _short(name: Any) -> str:
    """A name or label. Paths differ mostly at their ends, so a long one loses its middle."""
    text, quarter = cell(name), LONGEST_NAME // 4
    return text if len(text) <= LONGEST_NAME else f"{text[:quarter]}…{text[-3 * quarter :]}"


def _number(value: float, digits: int = 4) -> str:
    plain = math.isfinite(value) and 10**digits <= abs(value) < 1e7
    return (f"{value:,.0f}" if plain else f"{value:.{digits}g}").replace("-", "−")

"""Fills the templates in."""

import functools
import math
from typing import TYPE_CHECKING, Any

import jinja2

import fastgm as gm
from fastgm.errors import InputError
from fastgm.evaluation.page.copies import likeliest_copies
from fastgm.evaluation.page.histograms import distance_histogram
from fastgm.evaluation.page.intervals import score_charts
from fastgm.evaluation.page.witness import witness_maps
from fastgm.evaluation.scores import SCORES
from fastgm.tables import cell

if TYPE_CHECKING:
    from fastgm.evaluation.report import Report

# These bound the size of the page, whatever the data.
MOST_PLOTTED_MODELS, MOST_COPIES, MOST_COPIES_OF_A_MODEL, MOST_CLASSES, LONGEST_NAME = 24, 72, 6, 10, 80


def report_html(report: "Report", *, whole_page: bool) -> str:
    """A document, or one element to put in somebody else's."""
    models, notes = report.models[:MOST_PLOTTED_MODELS], list(report.notes)
    if len(models) < len(report.models):
        notes.append(f"Only the first {len(models)} models are plotted. The table of scores has them all.")
    checked = [model for model in models if "memorization" in model.details]
    count = min(MOST_COPIES // len(models), MOST_COPIES_OF_A_MODEL)
    try:
        for summary in (report.real, *(model.generated for model in models)):
            summary.require_unchanged()
        maps, copies = witness_maps(report.real, models), likeliest_copies(report.real, checked, count)
    except InputError as error:
        # The scores still stand when the samples have since been moved or overwritten.
        maps, copies = [], []
        notes.append(f"The views of the samples are left out: {error}.")
    template = _templates().get_template("page.html" if whole_page else "report.html")
    return template.render(
        report=report,
        models=models,
        notes=notes,
        charts=score_charts(report, models),
        maps=maps,
        histograms=[distance_histogram(model) for model in checked],
        copies=copies,
        scores=SCORES,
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

"""A report's scores for spreadsheets and for Markdown documents."""

import csv
import io
import re
from typing import Any

from fastgm.report.whole import ReportData
from fastgm.tables import cell
from fastgm.views.numbers import estimate_text
from fastgm.views.summary import score_table


def report_csv(report: ReportData) -> str:
    """The records, at full precision."""
    records = report.to_records()
    writer = csv.writer(file := io.StringIO(), lineterminator="\n")
    writer.writerows([*map(list, records[:1]), *(map(_inert, record.values()) for record in records)])
    return file.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return re.sub(r"^(?=\s*[=+\-@])", "'", cell(value)) if isinstance(value, str) else value


def report_markdown(report: ReportData) -> str:
    """A row for each model, with the best scores in bold."""
    table = score_table(report)
    kinds = {
        model.name: ""
        if model.findings is None
        else ", ".join(dict.fromkeys(each.kind for each in model.findings)) or "none"
        for model in report.models
    }
    lines = [
        ["Model", "Findings", *map(_escaped, table.rows.values())],
        ["---", "---", *["---:"] * len(table.rows)],
    ]
    for column in table.columns:
        texts = {name: estimate_text(score) for name, score in column.scores.items()}
        scores = [f"**{texts[name]}**" if name in column.best else texts.get(name, "") for name in table.rows]
        lines.append([_escaped(column.name), kinds.get(column.name, ""), *scores])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _escaped(text: str) -> str:
    # An underscore inside a word starts no emphasis.
    return re.sub(r"[\\`*\[\]<>|&~!$:@]|(?<![^\W_])_|_(?![^\W_])", lambda found: f"\\{found[0]}", cell(text))

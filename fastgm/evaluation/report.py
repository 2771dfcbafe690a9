"""The report that users hold: the plain data, with its views and files."""

import json
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from fastgm.data.writing import PAGE, REPORT, FileKind, Output, starts_with
from fastgm.report.stored import read_json
from fastgm.report.whole import ReportData
from fastgm.views.exports import report_csv, report_markdown
from fastgm.views.text import report_text

LOG = FileKind("a run log", starts_with(b'{"logged_at"'))
CSV = FileKind("a table of scores", starts_with(b"model,step,score,"))
MARKDOWN = FileKind("a table of scores", starts_with(b"| Model | Findings |"))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Report(ReportData):
    """What `evaluate` returns: `report[model][score]`, or `report[score]` if there is one model.

    It is plain data and holds no set's rows. Printing it gives the findings and tables.

    Attributes
    ----------
    models : list of ModelReport
        Each model's findings and scores.
    real, holdout : SetSummary
        Names, sizes and fingerprints.
    recipe : dict
        How the items became features.
    metrics : list of str
        The scores' names; `definitions` says how to read each.
    notes : list of str
        What was left out, and why.

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> real, good = np.random.default_rng(0).normal(size=(2, 300, 4))
    >>> report = gm.evaluate(real, {"shifted": good + 1, "good": good})
    >>> report.ranking("frechet")
    ['good', 'shifted']
    """

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read the JSON that this or any earlier version saved."""
        return cls.from_dict(read_json(path), str(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the JSON that `load` and `compare` read."""
        self._output(path, REPORT).write(self.to_json())

    def log(self, path: str | os.PathLike[str]) -> None:
        """Add the report, with the time, as one line of a history that `compare` reads."""
        self._output(path, LOG).append(self.log_line())

    def log_line(self) -> str:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        return json.dumps({"logged_at": now} | self.to_dict(), allow_nan=False) + "\n"

    def to_html(self, path: str | os.PathLike[str] | None = None, *, real_rows: bool = False) -> str | None:
        """A self-contained page, written to `path` or else returned. A table's real rows show if asked."""
        from fastgm.views.page.render import report_html

        return self._written(report_html(self, whole_page=True, real_rows=real_rows), path, PAGE)

    def to_csv(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """`to_records` as CSV, written to `path` or else returned."""
        return self._written(report_csv(self), path, CSV)

    def to_markdown(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """A table with a row for each model, written to `path` or else returned."""
        return self._written(report_markdown(self), path, MARKDOWN)

    def _repr_html_(self) -> str:
        from fastgm.views.page.render import report_html

        return report_html(self, whole_page=False)

    def __repr__(self) -> str:
        return report_text(self)

    def _written(self, text: str, path: str | os.PathLike[str] | None, kind: FileKind) -> str | None:
        if path is None:
            return text
        self._output(path, kind).write(text)
        return None

    def _output(self, path: str | os.PathLike[str], kind: FileKind) -> Output:
        return Output(path, kind, inputs=[self.real.name, self.holdout and self.holdout.name, *self.names])

"""`compare`: reports, files and logs as one history."""

import os
from dataclasses import dataclass
from typing import Any

from fastgm.data.readers.paths import is_path
from fastgm.data.writing import PAGE, Output
from fastgm.errors import InputError
from fastgm.evaluation.report import Report
from fastgm.report.comparison import ComparisonData, Entry
from fastgm.report.steps import without_numbers
from fastgm.report.stored import read_log
from fastgm.views.text import comparison_text


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(ComparisonData):
    """What `compare` returns.

    Attributes
    ----------
    changes : list of Change
        Every score that the last two reports share. `moved` and `worse` pick from them.
    unmatched : list of str
        Models and scores that only one of them has.

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> report = gm.evaluate(*np.random.default_rng(0).normal(size=(2, 100, 4)))
    >>> gm.compare(report, report).worse
    []
    """

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """A page of the changes and a plot of every report's scores, written to `path` or else returned."""
        from fastgm.views.page.render import comparison_html

        page = comparison_html(self, whole_page=True)
        if path is None:
            return page
        Output(path, PAGE).write(page)
        return None

    def __repr__(self) -> str:
        return comparison_text(self)


def compare(old: Any, new: Any = None, *later: Any) -> Comparison:
    """Which scores got better or worse, by tests that are paired on the shared real set.

    A score has moved if its difference exceeds a margin that gives all the scores together a 5% chance
    of a false alarm. Models are paired by name, unless each report has just one.

    Parameters
    ----------
    old, new, *later : Report, dict or path
        A report, its `to_dict()`, its JSON file, or a `.jsonl` log of runs. Of more than two reports,
        the last is tested against the one before, and the rest are their history. In a log, which jobs
        may share, that is the latest earlier run whose models have the same or like names.

    Returns
    -------
    Comparison

    Raises
    ------
    InputError
        If the two differ in their real data, features, or settings that define a score, or by over
        10% in a size that a score depends on.

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> real, generated = np.random.default_rng(0).normal(size=(2, 300, 4))
    >>> old, new = (gm.evaluate(real, generated + shift, metrics="kid") for shift in (0, 1))
    >>> [change.score for change in gm.compare(old, new).worse]
    ['kid']
    """
    history: list[Entry] = []
    notes: list[str] = []
    given = [old, *([] if new is None else [new]), *later]
    for number, each in enumerate(given):
        name = (
            str(each)
            if is_path(each)
            else ("old", "new")[number]
            if len(given) == 2
            else f"report {number + 1}"
        )
        is_log = is_path(each) and name.lower().endswith(".jsonl")
        if is_log:
            runs, unfinished = read_log(each)
            for place, run in enumerate(runs, 1):
                report = Report.from_dict(run, f"run {place} of {name}")
                history.append(Entry(f"run {place}, {run.get('logged_at', name)}", report))
            notes += [f"Line {line} of {name} was never finished, and is left out." for line in unfinished]
        elif isinstance(each, Report):
            history.append(Entry(name, each))
        else:
            history.append(Entry(name, Report.load(each) if is_path(each) else Report.from_dict(each, name)))
    if len(history) == 1 and is_log:
        # A pipeline's first run must not fail for want of an earlier one.
        notes.append(f"{name} holds one run, so there is nothing to compare it with yet.")
        return Comparison(
            old="", new=history[0].name, changes=[], unmatched=[], notes=notes, _history=history
        )
    if len(history) < 2:
        raise InputError(f"a comparison needs two reports, but {name} holds {len(history)}")
    return Comparison.of(_predecessor(history) if is_log and len(given) == 1 else history[-2], history, notes)


def _predecessor(history: list[Entry]) -> Entry:
    *earlier, last = history
    for key in (str, without_numbers):
        for entry in reversed(earlier):
            if {*map(key, entry.report.names)} & {*map(key, last.report.names)}:
                return entry
    return earlier[-1]

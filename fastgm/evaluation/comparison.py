"""`compare`: reports, files and logs as one history."""

from dataclasses import dataclass
from typing import Any

from fastgm.data.readers.paths import is_path
from fastgm.errors import InputError
from fastgm.evaluation.report import Report
from fastgm.report.comparison import ComparisonData, Entry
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
        the last two are tested, and the rest are their history.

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
        if is_path(each) and name.lower().endswith(".jsonl"):
            runs, unfinished = read_log(each)
            for place, run in enumerate(runs, 1):
                report = Report.from_dict(run, f"run {place} of {name}")
                history.append(Entry(f"run {place}, {run.get('logged_at', name)}", report))
            notes += [f"Line {line} of {name} was never finished, and is left out." for line in unfinished]
        elif isinstance(each, Report):
            history.append(Entry(name, each))
        else:
            history.append(Entry(name, Report.load(each) if is_path(each) else Report.from_dict(each, name)))
    if len(history) < 2:
        raise InputError(f"a comparison needs two reports, but {name} holds {len(history)}")
    return Comparison.of(history, notes)

"""What a report says of a model beyond its scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastgm.report.part import Part

# The gravest first, as a model's findings are listed.
KINDS = ("copies", "repeats", "condition", "missing", "narrow", "unrealistic", "column", "differs")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Finding(Part):
    """One thing that is wrong with a model. It holds no real row and no real text.

    Attributes
    ----------
    kind : str
        "copies", "repeats", "condition", "missing", "narrow", "unrealistic", "column" or "differs".
    subject : label, column name, column number or None
        The class or column that it is about.
    text : str
        A sentence with the size of the fault and the evidence for it.
    size : float or None
        From 0 to 1: the share of the samples, of the real data or of its spread that is affected.
    pvalue : float or None
        Of the test behind it, allowing for the number of classes or columns tested.
    histogram : dict or None
        For a column: the counts "real" and "generated", with either "edges" or "labels".

    Examples
    --------
    >>> from fastgm.report.diagnosis import Finding
    >>> print(Finding(kind="missing", subject=3, text="Class 3 gets no samples.", size=0.1))
    Class 3 gets no samples.
    """

    kind: str
    subject: Any = None
    text: str
    size: float | None = None
    pvalue: float | None = None
    histogram: Mapping[str, Any] | None = None

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ClassCoverage(Part):
    """The scores of one class of the real data.

    Attributes
    ----------
    label, size
        The class, and its number of real rows.
    recall, coverage : float
        The means over those rows.
    expected_coverage : float
        What any class gets from a perfect model with this many rows.
    under_covered : bool
        Whether the class gets significantly too few samples.
    sample_ratio : float or None
        The samples that fall in the class, over those that real data would put there.
    requested : int or None
        With `generated_labels`: the samples that were generated for this class.
    precision, density : float or None
        The means over those samples.
    accuracy, expected_accuracy : float or None
        The share of them whose nearest real row is of this class, and that share for real rows.
    """

    label: Any
    size: int
    recall: float
    coverage: float
    expected_coverage: float
    under_covered: bool
    sample_ratio: float | None = None
    requested: int | None = None
    precision: float | None = None
    density: float | None = None
    accuracy: float | None = None
    expected_accuracy: float | None = None


class Example(NamedTuple):
    """One item to show. Plain rows of numbers have only their place."""

    # Where the user finds it, in words, and its number in the user's whole set.
    place: str
    row: int
    label: Any = None
    # uint8 (y, x, RGB), at most 128 pixels a side.
    picture: np.ndarray | None = None
    # At most 300 characters, unescaped.
    text: str | None = None
    # A table's row as text, by column.
    cells: Mapping[str, str] | None = None
    # The cells are a real row's, or nearly so: show them only when asked.
    is_private: bool = False


class Copy(NamedTuple):
    sample: Example
    source: Example
    # Their distance, over that between unrelated neighbours. 0 for an exact copy.
    ratio: float
    # Whether it counts as a copy, or is only among the nearest.
    is_copy: bool
    # Such as "mirrored, moved by 2 pixels"; empty if it is neither.
    change: str = ""


class Examples(NamedTuple):
    """At most eight of each, the most telling first. They are there with or without a finding."""

    # Samples far from real data, real items far from samples, and samples near a training item.
    unrealistic: Sequence[Example] = ()
    missed: Sequence[Example] = ()
    copies: Sequence[Copy] = ()
    # One of each of the most repeated samples, with its count. Only beside a "repeats" finding.
    repeated: Sequence[tuple[Example, int]] = ()
    # Random items of each set, to compare the others with.
    real: Sequence[Example] = ()
    generated: Sequence[Example] = ()

"""What a report says of a model beyond its scores."""

from dataclasses import dataclass
from typing import Any

from fastgm.report.part import Part


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Finding(Part):
    kind: str
    subject: Any = None
    text: str


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ClassCoverage(Part):
    label: Any
    size: int
    recall: float
    coverage: float
    # What any class gets from a perfect model with this many rows.
    expected_coverage: float
    under_covered: bool

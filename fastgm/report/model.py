"""One model's part of a report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from fastgm.report.diagnosis import ClassCoverage, Finding
from fastgm.report.pairing import Basis
from fastgm.report.part import Part, loaded_scores
from fastgm.results import Estimate


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SetSummary(Part):
    """Stored moments have no `size`."""

    name: str
    size: int | None
    features: int
    fingerprint: str

    @property
    def identity(self) -> str:
        return f"{self.size} × {self.features} with fingerprint {self.fingerprint}"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Matched(Part):
    """`size` generated rows, and `size` real ones, each scored against the same `size` other real rows."""

    size: int
    scores: Mapping[str, Estimate]
    baseline: Mapping[str, Estimate]

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        return cls(
            size=content["size"], **{name: loaded_scores(content[name]) for name in ("scores", "baseline")}
        )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ModelReport(Part):
    """One generated set: `model[score]` is an `Estimate`.

    Attributes
    ----------
    generated : SetSummary
        Its name, size and fingerprint.
    findings : list of Finding or None
        What is wrong with it, in words. None if that was not looked for.
    scores : dict of Estimate
        On all rows, unless a time budget allowed fewer; each one's settings give its sizes.
    matched, against_holdout : Matched or None
        Beside real data at equal sizes, against other real rows and against the holdout.
    classes : list of ClassCoverage
        With labels; the least covered first.
    details : dict
        The whole results of "prdc" and "memorization". Per-row arrays are not saved.

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> real, generated = np.random.default_rng(0).normal(size=(2, 100, 4))
    >>> list(gm.evaluate(real, generated, metrics="kid,recall").models[0])
    ['kid', 'recall']
    """

    generated: SetSummary
    findings: Sequence[Finding] | None
    scores: Mapping[str, Estimate]
    matched: Matched | None
    against_holdout: Matched | None
    classes: Sequence[ClassCoverage]
    details: Mapping[str, Any]
    bases: Mapping[str, Basis]
    # Pictures and texts of a few rows, for the page. Neither the JSON nor a pickle holds them.
    _examples: Any = None

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        findings = content["findings"]
        return cls(
            generated=SetSummary.from_dict(content["generated"]),
            findings=None if findings is None else [Finding.from_dict(each) for each in findings],
            scores=loaded_scores(content["scores"]),
            matched=Matched.from_dict(content["matched"]) if content["matched"] else None,
            against_holdout=Matched.from_dict(held) if (held := content["against_holdout"]) else None,
            classes=[ClassCoverage.from_dict(each) for each in content["classes"]],
            details=dict(content["details"]),
            bases={name: Basis.from_dict(each) for name, each in content["bases"].items()},
        )

    @property
    def name(self) -> str:
        return self.generated.name

    def __getitem__(self, name: str) -> Any:
        """A score, or one of `details`."""
        results = {**self.details, **self.scores}
        if name not in results:
            raise KeyError(f"{name!r} is not among {', '.join(results)}")
        return results[name]

    def __contains__(self, name: object) -> bool:
        return name in self.scores or name in self.details

    def __iter__(self) -> Iterator[str]:
        return iter(self.scores)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_examples": None}

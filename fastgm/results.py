"""What a metric returns."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, NamedTuple, SupportsFloat

import numpy as np

from fastgm.errors import InputError


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result:
    """Numbers, and the settings that produced them."""

    settings: Mapping[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """The fields as strict JSON. Arrays, which grow with the input, and private fields are left out."""
        fields = {item.name: getattr(self, item.name) for item in dataclasses.fields(self)}
        fields["settings"] = fields.pop("settings")
        return {
            name: jsonable(value)
            for name, value in fields.items()
            if not isinstance(value, np.ndarray) and not name.startswith("_")
        }

    def __repr__(self) -> str:
        numbers = [f"{name}={value:.6g}" for name, value in vars(self).items() if isinstance(value, float)]
        return f"{type(self).__name__}({', '.join(numbers)})"


def squares(values: np.ndarray) -> float:
    """Without BLAS, whose last bits depend on its threads."""
    return float(np.einsum("i,i->", values, values))


class Influence(NamedTuple):
    """How much each row moves a score, to first order. Each array sums to about 0.

    For two models a and b that share a real set, the variance of the difference of their scores is
    Σ (a.real - b.real)² + a.own_variance + b.own_variance.
    """

    real: np.ndarray
    generated: np.ndarray
    # The part of the variance that `real` does not carry. To first order it is Σ generated².
    own_variance: float

    @property
    def stderr(self) -> float:
        return math.sqrt(squares(self.real) + self.own_variance)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Estimate(Result):
    """One number, with its standard error where it has one.

    It works in `float()`, formats like a float, and orders by its value.

    Attributes
    ----------
    name : str
        What was estimated.
    value : float
        The estimate.
    stderr : float or None
        Its standard error over fresh draws of the samples.
    settings : mapping
        The options and sizes that produced it.

    Examples
    --------
    >>> import fastgm as gm
    >>> estimate = gm.Estimate(name="KID", value=0.05, stderr=0.01)
    >>> estimate < 0.1, [round(end, 3) for end in estimate.confidence_interval()]
    (True, [0.03, 0.07])
    """

    name: str
    value: float
    stderr: float | None = None
    _influence: Influence | None = None

    def confidence_interval(self, level: float = 0.95) -> tuple[float, float]:
        """The normal interval around the value."""
        if self.stderr is None:
            raise InputError(f"{self.name} has no standard error, so it has no confidence interval")
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, not {level!r}")
        half_width = NormalDist().inv_cdf((1 + level) / 2) * self.stderr
        return self.value - half_width, self.value + half_width

    def __float__(self) -> float:
        return self.value

    def __lt__(self, other: SupportsFloat) -> bool:
        return self.value < float(other)

    def __le__(self, other: SupportsFloat) -> bool:
        return self.value <= float(other)

    def __gt__(self, other: SupportsFloat) -> bool:
        return self.value > float(other)

    def __ge__(self, other: SupportsFloat) -> bool:
        return self.value >= float(other)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else repr(self)

    def __repr__(self) -> str:
        error = "" if self.stderr is None else f" ± {self.stderr:.2g}"
        settings = ", ".join(f"{name}={value}" for name, value in self.settings.items())
        relation = "≥" if self.settings.get("bound") == "lower" else "="
        return f"{self.name} {relation} {self.value:.6g}{error}" + (f"  ({settings})" if settings else "")


def mean_and_stderr(terms: np.ndarray) -> tuple[float, float | None]:
    """The mean of independent terms. A single term, or an infinite mean, has no standard error."""
    with np.errstate(over="ignore"):
        mean = float(np.mean(terms))
    if math.isinf(mean):
        mean = float(np.sum(terms / len(terms)))
    if len(terms) < 2 or not math.isfinite(mean):
        return mean, None
    # Scaled first, so that squaring huge or tiny deviations stays in range.
    deviations = terms - mean
    largest = float(np.abs(deviations).max()) or 1.0
    return mean, largest * float(np.std(deviations / largest, ddof=1)) / math.sqrt(len(terms))


def jsonable(value: Any) -> Any:
    """`value` in plain Python types. Strict JSON has no infinity or NaN, so those become text."""
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if isinstance(value, np.ndarray | np.generic):
        return jsonable(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value

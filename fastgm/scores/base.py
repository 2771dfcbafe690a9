"""What a metric must say of itself to take part in `evaluate`. It imports little, so `--help` is instant."""

from __future__ import annotations

import dataclasses
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, dataclass_transform

from fastgm.errors import InputError
from fastgm.results import Estimate, jsonable

if TYPE_CHECKING:
    from fastgm.scores.sets import ScoredSet

LOWER, HIGHER = -math.inf, math.inf


class Unavailable(InputError):
    """A metric cannot be had for a set. A default one is then left out, with a note."""


@dataclass(frozen=True)
class Score:
    """How to read one number of a report.

    Parameters
    ----------
    title, reading : str
        Its name for people, and one sentence on what it shows.
    best : float
        `LOWER`, `HIGHER`, or the value that a perfect model gets.
    sized_by : tuple of str
        The sizes that change its expected value, of "n_real" and "n_generated".
    needs_holdout : bool
        Whether it exists only with a holdout.

    Examples
    --------
    >>> from fastgm.scores import HIGHER, Score
    >>> Score("Recall", "Low if modes are dropped.", HIGHER).badness(0.9)
    -0.9
    """

    title: str
    reading: str
    best: float = LOWER
    sized_by: tuple[str, ...] = ("n_real", "n_generated")
    needs_holdout: bool = False

    def badness(self, value: float) -> float:
        """A number that is lower for a better model. A score that is NaN is the worst."""
        if math.isnan(value):
            return math.inf
        return abs(value - self.best) if math.isfinite(self.best) else value if self.best < 0 else -value

    def to_dict(self) -> dict[str, Any]:
        return jsonable(vars(self))


class Option(NamedTuple):
    help: str
    # From the command line's text. None for an option that several flags make up.
    parse: Callable[[str], Any] | None
    # Whether scores with different values of it cannot be compared.
    defining: bool
    # From its JSON in a saved reference.
    restore: Callable[[Any], Any]
    # A reference's value is not used once the option of this name is overridden.
    goes_with: str | None


def option(
    default: Any,
    help: str,
    *,
    parse: Callable[[str], Any] | None = None,
    defining: bool = True,
    restore: Callable[[Any], Any] = lambda value: value,
    goes_with: str | None = None,
) -> Any:
    """Declare a field of a `Metric` as a keyword of `evaluate` and a flag of its command.

    Parameters
    ----------
    default : object
        An immutable value. If it is an int, float or str, that type also parses the flag.
    help : str
        The flag's help.
    parse : callable, optional
        From the flag's text to a value.
    defining : bool
        Whether reports that differ in it cannot be compared.
    restore : callable
        From the value's JSON, in a saved reference, back to a value.
    goes_with : str, optional
        Another option, whose override also discards a saved value of this one.

    Examples
    --------
    >>> from fastgm.scores import option
    >>> option(5, "neighbours in a ball").default
    5
    """
    parse = parse or (type(default) if type(default) in (int, float, str) else None)
    return field(default=default, metadata={"option": Option(help, parse, defining, restore, goes_with)})


class Outcome(NamedTuple):
    """What a metric found for one model."""

    scores: Mapping[str, Estimate]
    # The whole result, which the report gives under the metric's name. It must hold no rows.
    details: Any = None
    # The holdout's own scores, as if it were a model.
    of_holdout: Mapping[str, Estimate] = {}


class Cost(NamedTuple):
    """In multiply-adds. Only their growth matters: trials on the user's rows give the speed."""

    real: float
    per_model: float


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
@dataclass(frozen=True, kw_only=True)
class Metric(ABC):
    """One computation, which gives one or more scores. Subclasses become frozen dataclasses.

    A subclass sets `name` and `scores`, declares each option as a field with `option`, and defines
    `compute`. Passing it to `register` adds it to `evaluate`, references, reports and the commands.

    Examples
    --------
    >>> import fastgm as gm
    >>> from fastgm.scores import Metric, Outcome, Score, option
    >>> class MeanGap(Metric):
    ...     name, scores = "gap", {"gap": Score("Mean gap", "Between the means of one column.")}
    ...     column: int = option(0, "the column to compare")
    ...
    ...     def compute(self, real, generated):
    ...         x, y = (each.rows.read(0, len(each))[:, self.column] for each in (real, generated))
    ...         return Outcome({"gap": gm.Estimate(name="gap", value=abs(x.mean() - y.mean()))})
    >>> list(MeanGap.options())
    ['column']
    """

    # Asks for all of its scores.
    name: ClassVar[str]
    scores: ClassVar[Mapping[str, Score]]
    # Raise it when the scores change, so that saved baselines are computed again.
    version: ClassVar[int] = 1
    # The scores that are given unless others are asked for: under "any", a kind of items, or an encoder.
    defaults: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    # Whether stored moments can stand in for rows.
    takes_moments: ClassVar[bool] = False
    # Whether it measures against the training rows themselves. It then always meets all of them,
    # is added whenever there is a holdout, and has that as its baseline.
    uses_holdout: ClassVar[bool] = False

    wanted: tuple[str, ...] = ()
    seed: int = 0
    # False where only the scores are kept, as in a baseline.
    detailed: bool = True

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:  # noqa: B027
        """Refuse bad options."""

    @abstractmethod
    def compute(self, real: ScoredSet, generated: ScoredSet) -> Outcome:
        """At least the `wanted` scores. Estimates that carry their influence can be paired."""

    @property
    def fewest_rows(self) -> int:
        return 2

    def check(self, scored: ScoredSet) -> None:
        """Refuse a set now, before any long work."""
        if self.takes_moments and scored.items.moments:
            return
        if not len(scored):
            raise Unavailable(f"{scored.name} holds only moments, which serve the Fréchet distance alone")
        if len(scored) < self.fewest_rows:
            raise InputError(
                f"evaluate needs at least {self.fewest_rows} rows, but {scored.name} has {len(scored)}"
            )

    def fitted(self, real: ScoredSet, holdout: ScoredSet | None) -> Self:
        """With what it takes from the real set filled in, so that all models and the baseline share that."""
        return self

    def prepare(self, real: ScoredSet) -> None:  # noqa: B027
        """Do the work on the real set alone, which `real.rows.work` keeps."""

    def cost(self, n: int, m: int, width: int) -> Cost:
        """For n real and m generated rows. By default, of all the pairs within and between the sets."""
        return Cost(pairs(n, n, width) / 2, pairs(m, m, width) / 2 + pairs(n, m, width))

    @classmethod
    def options(cls) -> dict[str, Option]:
        return {item.name: item.metadata["option"] for item in dataclasses.fields(cls) if item.metadata}

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.options()}

    def estimates_in(self, result: Any) -> dict[str, Estimate]:
        """From a result that has an attribute for each score, which is None if it could not be given."""
        ready, errors = getattr(result, "estimates", {}), getattr(result, "stderrs", {})
        return {
            name: ready.get(name)
            or Estimate(name=name, value=value, stderr=errors.get(name), settings=result.settings)
            for name in self.scores
            if (value := getattr(result, name)) is not None
        }

    def identity(self) -> str:
        """Text that is equal just when the scores would be."""
        parts = self.name, self.version, sorted(self.wanted), self.seed, self.settings()
        return json.dumps(jsonable(parts), sort_keys=True, default=repr)

    @classmethod
    def basis(cls, score: str, settings: Mapping[str, Any]) -> tuple[dict[str, Any], tuple[str, ...]]:
        """The settings that two estimates must share to be compared, and the sizes that matter."""
        defining = {name: settings.get(name) for name, each in cls.options().items() if each.defining}
        return defining, cls.scores[score].sized_by


def pairs(n: int, m: int, width: int) -> float:
    """The cost of one pass over the pairs of n and m rows."""
    from fastgm.engine.pairs.plan import work

    return work(n, m, width)


def moments(count: int, width: int) -> float:
    """The cost of a covariance. Factorising it takes about as long as multiplying four of its size."""
    return width * min(count, width) * (count + 4.0 * min(count, width))

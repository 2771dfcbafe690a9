"""Influences of scores that are built on nearest neighbours, where first order alone is not enough."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.results import Estimate, Influence, Result, squares


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Scores(Result):
    """Several scores, which are also attributes."""

    estimates: dict[str, Estimate]

    @property
    def stderrs(self) -> dict[str, float | None]:
        """The standard errors, over fresh draws of both sets, by name."""
        return {name: estimate.stderr for name, estimate in self.estimates.items()}

    def to_dict(self) -> dict[str, Any]:
        fields = super().to_dict()
        del fields["estimates"]
        return fields | {"stderrs": self.stderrs, "settings": fields.pop("settings")}


def terms_of_mean(values: np.ndarray) -> np.ndarray:
    """Each row's influence on the mean of `values`."""
    return (values - values.mean()) / math.sqrt(len(values) * max(len(values) - 1, 1))


def signal_of(effects: np.ndarray, noise: float) -> float:
    """The sum of squares of centred effects, less the `noise` that the other set's draw puts into it."""
    return max(squares(effects - effects.mean()) - noise, 0.0)


def scaled_influence(
    effects: np.ndarray, noise: float, real_variance: float, generated: np.ndarray
) -> Influence:
    """For a mean over generated rows, whose influences are `generated`, and the real rows' `effects` on it.

    The effects are scaled so that what two like models share of them is `real_variance`.
    """
    effects = effects - effects.mean()
    signal, total = signal_of(effects, noise), real_variance + squares(generated)
    if not signal:
        return Influence(np.zeros(len(effects)), generated, total)
    return influence_within(total, effects * math.sqrt(real_variance / signal), generated)


def influence_within(variance: float, real: np.ndarray, generated: np.ndarray) -> Influence:
    """With this variance in all, even where noise in `real` would exceed it."""
    carried = squares(real)
    if carried > variance:
        return Influence(real * math.sqrt(variance / carried), generated, 0.0)
    return Influence(real, generated, variance - carried)


def estimate_of(name: str, value: float, influence: Influence, settings: Mapping[str, Any]) -> Estimate:
    """A single generated row gives no error."""
    if len(influence.generated) < 2:
        return Estimate(name=name, value=value, settings=settings)
    stderr = math.sqrt(squares(influence.real) + influence.own_variance)
    return Estimate(name=name, value=value, stderr=stderr, _influence=influence, settings=settings)

"""The kernels that users choose between."""

import dataclasses
import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastgm import formulas
from fastgm.errors import InputError, positive_number, whole_number

LOG2_E = math.log2(math.e)
NARROWEST = 1.5e-154
# Each degree costs every pair a multiplication, and a base of 2 overflows float64 soon after this.
HIGHEST_DEGREE = 1000


@dataclass(frozen=True)
class Kernel(ABC):
    # Whether the formula takes squared distances, or dot products.
    uses_distances: ClassVar[bool] = True
    # A kink at distance 0 magnifies rounding errors between near copies.
    has_kink: ClassVar[bool] = False

    @property
    def stays_precise_when_wide(self) -> bool:
        """Whether `formulas.evaluate_minus` keeps the digits of values that are all nearly equal."""
        return True

    @abstractmethod
    def formula(self, unit: float = 1.0) -> formulas.Formula:
        """The compiled form, for rows that have been multiplied by `unit`."""

    def to_dict(self) -> dict[str, Any]:
        fields = {name: list(v) if isinstance(v, tuple) else v for name, v in vars(self).items()}
        return {"name": type(self).__name__, **fields}


@dataclass(frozen=True)
class BandwidthKernel(Kernel):
    """`sigma` is a number, a list of them (the kernels are summed), or "median"."""

    sigma: float | Sequence[float] | str = "median"

    def __post_init__(self) -> None:
        object.__setattr__(self, "sigma", checked_sigma(self.sigma, "median"))

    def with_sigma(self, sigma: float) -> "BandwidthKernel":
        return dataclasses.replace(self, sigma=sigma)

    def _inverse_sigmas(self, unit: float, power: int) -> np.ndarray:
        with np.errstate(over="ignore", divide="ignore"):
            return (np.array(self.sigma, float, ndmin=1) * unit) ** -float(power)


class Gaussian(BandwidthKernel):
    """exp(-r² / (2 sigma²))."""

    def formula(self, unit: float = 1.0) -> formulas.Formula:
        return formulas.GaussianFormula(-LOG2_E / 2 * self._inverse_sigmas(unit, 2))


class Laplace(BandwidthKernel):
    """exp(-r / sigma), with r the Euclidean distance."""

    has_kink = True

    def formula(self, unit: float = 1.0) -> formulas.Formula:
        return formulas.LaplaceFormula(-LOG2_E * self._inverse_sigmas(unit, 1))


class InverseMultiquadric(BandwidthKernel):
    """(1 + r² / sigma²)^(-1/2)."""

    def formula(self, unit: float = 1.0) -> formulas.Formula:
        return formulas.InverseMultiquadricFormula(self._inverse_sigmas(unit, 2))


@dataclass(frozen=True)
class Energy(Kernel):
    """-r, which makes MMD² the energy distance."""

    has_kink = True

    def formula(self, unit: float = 1.0) -> formulas.Formula:
        return formulas.EnergyFormula(np.array([-1 / unit]))


@dataclass(frozen=True)
class Polynomial(Kernel):
    """(gamma x·y + coef0)^degree. `gamma=None` is one over the number of features."""

    degree: int = 3
    gamma: float | None = None
    coef0: float = 1
    uses_distances = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "degree", whole_number("degree", self.degree))
        if self.degree > HIGHEST_DEGREE:
            raise InputError(f"degree must be at most {HIGHEST_DEGREE}, not {self.degree}")
        if self.gamma is not None:
            object.__setattr__(self, "gamma", positive_number("gamma", self.gamma))
        if not isinstance(self.coef0, numbers.Real) or not math.isfinite(self.coef0):
            raise InputError(f"coef0 must be a finite number, not {self.coef0!r}")
        object.__setattr__(self, "coef0", float(self.coef0))

    @property
    def stays_precise_when_wide(self) -> bool:
        return self.coef0 == 1

    def formula(self, unit: float = 1.0) -> formulas.Formula:
        assert self.gamma is not None, "resolve the kernel first"
        return formulas.PolynomialFormula(np.array([self.gamma / unit / unit]), self.coef0, self.degree)


def checked_sigma(sigma: Any, rule: str) -> float | tuple[float, ...] | str:
    """A bandwidth, a tuple of them, or the name of the rule that chooses one."""
    if isinstance(sigma, str):
        if sigma != rule:
            raise InputError(f"sigma must be a positive number, a list of them or {rule!r}, not {sigma!r}")
        return sigma
    given = np.asarray(sigma, object).tolist()
    if not isinstance(given, list):
        return _checked_width(given)
    if not given:
        raise InputError("sigma is an empty list")
    return tuple(map(_checked_width, given))


def _checked_width(sigma: object) -> float:
    if (width := positive_number("sigma", sigma)) < NARROWEST:
        raise InputError(f"sigma={width:g} is so small that its square underflows float64; rescale the data")
    return width

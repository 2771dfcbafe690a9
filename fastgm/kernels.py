"""The kernels. Each owns its formula, its error bound, its identity (its repr) and its command-line name."""

import dataclasses
import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from fastgm import formulas
from fastgm.data import Samples, matching_rows
from fastgm.data.sampling import sample_indices
from fastgm.errors import InputError, positive_number, whole_number

LOG2_E = math.log2(math.e)
NARROWEST = 1.5e-154
# Each degree costs every pair a multiplication, and a base of 2 overflows float64 soon after this.
HIGHEST_DEGREE = 1000
# Below this, the terms of a sum may have underflowed float32.
SMALLEST_MEAN_TERM = 1e-30
MEDIAN_ROWS, MOST_CALLED_PAIRS = 1000, 2**27
# A user's function is examined at these shares of the longest distance, in cells of consecutive steps.
EXAMINED_CELLS, STEPS_PER_CELL, NEAREST_SHARE = 64, 512, 2.0**-20
# Of its range. A smooth function changes by about a tenth of this in one step.
LARGEST_STEP = 0.005


@dataclass(frozen=True)
class Kernel(ABC):
    """A function k(x, y) of two rows. This is the base class, for annotations.

    Calling one gives its matrix, for small inputs.
    A kernel that states no `finest_scale` and no `relative_error` is computed in float64.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.Energy()([0, 1], [3, 5]).tolist()
    [[-3.0, -5.0], [-2.0, -4.0]]
    """

    command_name: ClassVar[str]
    # Whether the formula takes squared distances, or dot products.
    uses_distances: ClassVar[bool] = True
    # A kink at distance 0 magnifies rounding errors between near copies.
    has_kink: ClassVar[bool] = False

    @abstractmethod
    def formula(self, unit: float = 1.0) -> formulas.Formula:
        """The compiled form, for rows that have been multiplied by `unit`."""

    def __call__(self, x: Samples, y: Samples = None) -> np.ndarray:
        """k(x_i, y_j) in float64, for up to 2**27 pairs. By default y is x. A median is that of x."""
        from scipy.spatial.distance import cdist, pdist

        sides = matching_rows(x=x) * 2 if y is None else matching_rows(x=x, y=y)
        if (pairs := len(sides[0]) * len(sides[1])) > MOST_CALLED_PAIRS:
            raise InputError(f"a matrix of {pairs:,} kernel values is too large; use kernel_sum or mmd2")
        left, right = (rows.read_float64(0, len(rows)) for rows in sides)

        def median() -> float:
            distances = pdist(left[sample_indices(len(left), MEDIAN_ROWS)])
            return float(np.median(distances[distances > 0])) if distances.any() else 0.0

        measured = (
            cdist(left, right, "sqeuclidean") if self.uses_distances else np.einsum("id,jd->ij", left, right)
        )
        return formulas.kernel_values(self.resolved(left.shape[1], median).formula(), measured).sum(axis=0)

    def resolved(self, width: int, median: Callable[[], float]) -> Self:
        """With what it leaves to the data filled in, from the rows' width or their median distance."""
        return self

    def finest_scale(self, reach: float) -> float:
        """The shortest distance over which it changes much, for rows up to `reach` apart."""
        return 0.0

    def relative_error(self, means: np.ndarray, rounding: Any) -> np.ndarray | None:
        """Of sums whose terms have these mean magnitudes, [bandwidth, column, query], under a `Rounding`."""
        return None

    @property
    def stays_precise_when_wide(self) -> bool:
        """Whether `formulas.evaluate_minus` keeps the digits of values that are all nearly equal."""
        return True

    @property
    def is_positive_definite(self) -> bool:
        """Whether it is known to be so, at least conditionally, which makes a biased MMD² a squared norm."""
        return True

    def to_dict(self) -> dict[str, Any]:
        """The class's name and the parameters, as JSON."""
        fields = {name: list(v) if isinstance(v, tuple) else v for name, v in vars(self).items()}
        return {"name": type(self).__name__, **fields}


@dataclass(frozen=True)
class BandwidthKernel(Kernel):
    """A kernel of the distance over `sigma`. Its error is bounded where it equals its terms' mean."""

    sigma: float | Sequence[float] | str = "median"

    def __post_init__(self) -> None:
        object.__setattr__(self, "sigma", checked_sigma(self.sigma, "median"))

    def resolved(self, width: int, median: Callable[[], float]) -> Self:
        return dataclasses.replace(self, sigma=median() or 1.0) if self.sigma == "median" else self

    def finest_scale(self, reach: float) -> float:
        return float(np.array(self.sigma, float).min())

    def _inverse_sigmas(self, unit: float, power: int) -> np.ndarray:
        with np.errstate(over="ignore", divide="ignore"):
            return (np.array(self.sigma, float, ndmin=1) * unit) ** -float(power)


class Gaussian(BandwidthKernel):
    """exp(-r² / (2 sigma²)), with r the Euclidean distance.

    Parameters
    ----------
    sigma : float, sequence of float or "median"
        The bandwidth. The kernels of a list are summed. "median" is the median positive distance
        among up to 1,000 rows of the first set.

    Examples
    --------
    >>> import fastgm as gm
    >>> round(gm.mmd2([0, 0], [2, 2], kernel=gm.Gaussian(2)).value, 4)
    0.7869
    """

    command_name = "gaussian"

    def formula(self, unit: float = 1.0) -> formulas.Formula:
        return formulas.GaussianFormula(-LOG2_E / 2 * self._inverse_sigmas(unit, 2))

    def relative_error(self, means: np.ndarray, rounding: Any) -> np.ndarray:
        rates = self._inverse_sigmas(rounding.packing.unit, 2)[:, None, None] / 2
        return rates * rounding.of_squared_distance(_nats_below_one(means) / rates)


class Laplace(BandwidthKernel):
    """exp(-r / sigma), with r the Euclidean distance.

    Parameters
    ----------
    sigma : float, sequence of float or "median"
        As for `Gaussian`.

    Examples
    --------
    >>> import fastgm as gm
    >>> round(gm.mmd2([0, 0], [2, 2], kernel=gm.Laplace(2)).value, 4)
    1.2642
    """

    command_name, has_kink = "laplace", True

    def formula(self, unit: float = 1.0) -> formulas.Formula:
        return formulas.LaplaceFormula(-LOG2_E * self._inverse_sigmas(unit, 1))

    def relative_error(self, means: np.ndarray, rounding: Any) -> np.ndarray:
        rates = self._inverse_sigmas(rounding.packing.unit, 1)[:, None, None]
        distance = np.maximum(_nats_below_one(means), math.log(2)) / rates
        return rates * rounding.of_squared_distance(distance**2) / (2 * distance)


class InverseMultiquadric(BandwidthKernel):
    """(1 + r² / sigma²)^(-1/2), with r the Euclidean distance.

    Parameters
    ----------
    sigma : float, sequence of float or "median"
        As for `Gaussian`.

    Examples
    --------
    >>> import fastgm as gm
    >>> round(gm.mmd2([0, 0], [4, 4], kernel=gm.InverseMultiquadric(3)).value, 4)
    0.8
    """

    command_name = "imq"

    def formula(self, unit: float = 1.0) -> formulas.Formula:
        return formulas.InverseMultiquadricFormula(self._inverse_sigmas(unit, 2))

    def relative_error(self, means: np.ndarray, rounding: Any) -> np.ndarray:
        # Most sensitive at r = sigma, but the error at r = 0 is magnified twice as much.
        rates = self._inverse_sigmas(rounding.packing.unit, 2)[:, None, None]
        return rates / 4 * (rounding.of_squared_distance(1 / rates) + rounding.of_squared_distance(0 * rates))


@dataclass(frozen=True)
class Energy(Kernel):
    """-r, with r the Euclidean distance. It makes MMD² the energy distance.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.mmd2([0, 0], [3, 3], kernel=gm.Energy()).value
    6.0
    """

    command_name, has_kink = "energy", True

    def formula(self, unit: float = 1.0) -> formulas.Formula:
        return formulas.EnergyFormula(np.array([-1 / unit]))

    def finest_scale(self, reach: float) -> float:
        return math.inf

    def relative_error(self, means: np.ndarray, rounding: Any) -> np.ndarray:
        squared = (means * rounding.packing.unit) ** 2
        return rounding.of_squared_distance(squared) / (2 * squared)


@dataclass(frozen=True)
class Polynomial(Kernel):
    """(gamma x·y + coef0)^degree. The defaults give KID's kernel.

    Parameters
    ----------
    degree : int
        From 1 to 1,000.
    gamma : float, optional
        By default one over the number of features.
    coef0 : float
        Any finite number.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.mmd2([0, 0], [1, 1], kernel=gm.Polynomial()).value
    7.0
    """

    degree: int = 3
    gamma: float | None = None
    coef0: float = 1
    command_name, uses_distances = "polynomial", False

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

    @property
    def is_positive_definite(self) -> bool:
        return self.coef0 >= 0

    def formula(self, unit: float = 1.0) -> formulas.Formula:
        assert self.gamma is not None, "resolve the kernel first"
        return formulas.PolynomialFormula(np.array([self.gamma / unit / unit]), self.coef0, self.degree)

    def resolved(self, width: int, median: Callable[[], float]) -> Self:
        return dataclasses.replace(self, gamma=self.gamma or 1 / width)

    def finest_scale(self, reach: float) -> float:
        return math.inf

    def relative_error(self, means: np.ndarray, rounding: Any) -> np.ndarray:
        (scale,) = self.formula(rounding.packing.unit).scales
        return self.degree * scale * rounding.of_dot_product() / means ** (1 / self.degree)


@dataclass(frozen=True, init=False)
class RadialKernel(Kernel):
    """f(r²) for your own f, with r the Euclidean distance. It is compiled into the sweep.

    Its accuracy promises are those of the built-in kernels: a function with jumps gets float64 distances.
    Its identity is a hash of the compiled code, so no stored work outlives an edit.

    Parameters
    ----------
    function : callable
        From a squared distance to a float, finite at 0, in Python that Numba compiles. The variables that
        it refers to are read now. It runs on whole vectors if it keeps to arithmetic, powers, abs, min, max,
        and exp, log and sqrt from math or NumPy.

    Examples
    --------
    >>> import fastgm as gm
    >>> cauchy = gm.RadialKernel(lambda squared: 1 / (1 + squared))
    >>> gm.mmd2([0, 0], [1, 1], kernel=cauchy).value
    1.0
    """

    digest: str
    _address: int = dataclasses.field(repr=False, compare=False)
    has_kink = True

    def __init__(self, function: Callable[[float], float]) -> None:
        from fastgm.simd.user_functions import Address

        address = Address.of(function)
        vars(self).update(digest=address.digest, _address=address)
        if not math.isfinite(at_zero := self._at(np.zeros(1))[0]):
            raise InputError(f"function must be finite at distance 0, but gives {at_zero}")

    @property
    def is_positive_definite(self) -> bool:
        return False

    def formula(self, unit: float = 1.0) -> formulas.Formula:
        return formulas.RadialFormula(np.array([1 / unit / unit]), self._address)

    @np.errstate(all="ignore")
    def finest_scale(self, reach: float) -> float:
        distances = _examined_distances(reach)
        values = self._at(distances)
        steps, span = np.abs(np.diff(values)), np.ptp(values)
        return float(span / (steps / np.diff(distances)).max()) if steps.max() < LARGEST_STEP * span else 0.0

    def relative_error(self, means: np.ndarray, rounding: Any) -> np.ndarray | None:
        """If no term moves by more than s times its size plus the mean's, their sum moves by 2 s at most."""
        unit, reach = rounding.packing.unit, float(rounding.lengths.max()) + rounding.longest_row
        if not self.finest_scale(reach / unit):
            return None
        distances = _examined_distances(reach)
        values, cells = self._at(distances / unit), (EXAMINED_CELLS, STEPS_PER_CELL)
        slopes = np.abs(np.diff(values) / np.diff(distances**2))
        # A slope counts with the error at its own distance, which is far smaller near 0.
        steepest = (slopes * distances[1:]).reshape(cells).max(axis=1) / distances[
            STEPS_PER_CELL::STEPS_PER_CELL
        ]
        smallest, worst = np.abs(values[1:]).reshape(cells).min(axis=1), np.zeros_like(means)
        for slope, size, end in zip(
            steepest, smallest, distances[STEPS_PER_CELL::STEPS_PER_CELL], strict=True
        ):
            worst = np.maximum(worst, slope * rounding.of_squared_distance(end**2) / (size + means))
        return 2 * worst

    def to_dict(self) -> dict[str, Any]:
        return {"name": type(self).__name__, "digest": self.digest}

    def _at(self, distances: np.ndarray) -> np.ndarray:
        return formulas.kernel_values(self.formula(), distances**2)[0]


def _examined_distances(reach: float) -> np.ndarray:
    return reach * np.append(0, np.geomspace(NEAREST_SHARE, 1, EXAMINED_CELLS * STEPS_PER_CELL))


BY_COMMAND_NAME = {
    kind.command_name: kind for kind in (Gaussian, Laplace, InverseMultiquadric, Polynomial, Energy)
}


def _nats_below_one(means: np.ndarray) -> np.ndarray:
    return np.maximum(-np.log(np.maximum(means, SMALLEST_MEAN_TERM)), 0)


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

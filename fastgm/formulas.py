"""The kernels' formulas as compiled code sees them. `kernels` has the classes that users see."""

from typing import NamedTuple

import numpy as np

from fastgm.jit import compiled, implements
from fastgm.simd.calls import apply_minus
from fastgm.simd.exponential import exp2, exp2_minus
from fastgm.simd.processor import WIDTH
from fastgm.simd.strips import Strip, load, maximum, minimum, square_root, store

# A kernel whose typical value is this close to 1 is wide: float32 would round away its curvature.
WIDE = 0.03


class GaussianFormula(NamedTuple):
    scales: np.ndarray


class LaplaceFormula(NamedTuple):
    scales: np.ndarray


class InverseMultiquadricFormula(NamedTuple):
    scales: np.ndarray


class EnergyFormula(NamedTuple):
    scales: np.ndarray


class PolynomialFormula(NamedTuple):
    scales: np.ndarray
    coef0: float
    degree: int


class RadialFormula(NamedTuple):
    scales: np.ndarray
    address: int


# `scales` has one entry for each bandwidth.
Formula = (
    GaussianFormula
    | LaplaceFormula
    | InverseMultiquadricFormula
    | EnergyFormula
    | PolynomialFormula
    | RadialFormula
)


def evaluate(formula: Formula, scale: float, pairs: Strip) -> Strip:
    """Kernel values from squared distances, or from dot products for the polynomial."""


@implements(evaluate, GaussianFormula)
def _gaussian(formula: Formula, scale: float, pairs: Strip) -> Strip:
    return exp2(pairs * scale)


@implements(evaluate, LaplaceFormula)
def _laplace(formula: Formula, scale: float, pairs: Strip) -> Strip:
    # Rounding can leave duplicates slightly negative.
    return exp2(square_root(maximum(pairs, 0.0)) * scale)


@implements(evaluate, InverseMultiquadricFormula)
def _inverse_multiquadric(formula: Formula, scale: float, pairs: Strip) -> Strip:
    return 1.0 / square_root(maximum(pairs, 0.0) * scale + 1.0)


@implements(evaluate, EnergyFormula)
def _energy(formula: Formula, scale: float, pairs: Strip) -> Strip:
    return square_root(maximum(pairs, 0.0)) * scale


@implements(evaluate, PolynomialFormula)
def _polynomial(formula: PolynomialFormula, scale: float, pairs: Strip) -> Strip:
    base = pairs * scale + formula.coef0
    value = base
    for _ in range(formula.degree - 1):
        value = value * base
    return value


@implements(evaluate, RadialFormula)
def _radial(formula: RadialFormula, scale: float, pairs: Strip) -> Strip:
    return apply_minus(formula.address, maximum(pairs, 0.0), scale, 0.0)


def evaluate_minus(formula: Formula, scale: float, pairs: Strip, offset: float) -> Strip:
    """Kernel values minus a typical one, without rounding a value near 1 on the way.

    Such rounding is no noise: it depends on the distance, so it does not cancel between unlike sets.
    """


@implements(evaluate_minus)
def _plain_difference(formula: Formula, scale: float, pairs: Strip, offset: float) -> Strip:
    return evaluate(formula, scale, pairs) - offset


@implements(evaluate_minus, GaussianFormula)
def _gaussian_minus(formula: Formula, scale: float, pairs: Strip, offset: float) -> Strip:
    # One instruction more, which only wide kernels need.
    return exp2(pairs * scale) - offset if offset < 1 - WIDE else exp2_minus(pairs * scale, offset)


@implements(evaluate_minus, LaplaceFormula)
def _laplace_minus(formula: Formula, scale: float, pairs: Strip, offset: float) -> Strip:
    return exp2_minus(square_root(maximum(pairs, 0.0)) * scale, offset)


@implements(evaluate_minus, InverseMultiquadricFormula)
def _inverse_multiquadric_minus(formula: Formula, scale: float, pairs: Strip, offset: float) -> Strip:
    if offset < 1 - WIDE:
        return evaluate(formula, scale, pairs) - offset
    # The cap, where the kernel is 0 to every digit, avoids dividing infinities.
    small = minimum(maximum(pairs, 0.0) * scale, 1e36)
    return (1 - offset) - small / (small + 1.0 + square_root(small + 1.0))


@implements(evaluate_minus, PolynomialFormula)
def _polynomial_minus(formula: PolynomialFormula, scale: float, pairs: Strip, offset: float) -> Strip:
    if formula.coef0 != 1 or abs(offset - 1) > WIDE:
        return evaluate(formula, scale, pairs) - offset
    excess = small = pairs * scale
    base = small + 1.0
    for _ in range(formula.degree - 1):
        excess = excess * base + small
    return excess + (1 - offset)


@implements(evaluate_minus, RadialFormula)
def _radial_minus(formula: RadialFormula, scale: float, pairs: Strip, offset: float) -> Strip:
    return apply_minus(formula.address, maximum(pairs, 0.0), scale, offset)


@compiled
def _evaluate_all(formula: Formula, pairs: np.ndarray, values: np.ndarray) -> None:
    for bandwidth in range(len(values)):
        scale = formula.scales[bandwidth]
        for start in range(0, len(pairs), WIDTH):
            store(values, (bandwidth, start), evaluate(formula, scale, load(pairs, start)))


def kernel_values(formula: Formula, pairs: np.ndarray) -> np.ndarray:
    """`evaluate` for Python callers, in the precision of `pairs`. The first axis is the bandwidth."""
    padded = pairs.ravel()
    if pairs.size % WIDTH:
        padded = np.concatenate([padded, np.zeros(-pairs.size % WIDTH, pairs.dtype)])
    values = np.empty((len(formula.scales), len(padded)), pairs.dtype)
    _evaluate_all(formula, padded, values)
    return values[:, : pairs.size].reshape(len(values), *pairs.shape)

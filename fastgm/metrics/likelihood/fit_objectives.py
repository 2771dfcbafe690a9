"""How far an isotropic Gaussian, given by its mean and standard deviation, is from a target."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from fastgm.errors import InputError

LogDensity = Callable[[np.ndarray], np.ndarray]


def normal_nodes(count: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """At least `count` evenly spread standard normal points, with exactly the right mean and covariance."""
    uniform = qmc.Sobol(width, rng=rng).random_base2(math.ceil(math.log2(max(count / 2, 4 * width))))
    half = ndtri(uniform + 2.0**-31)  # Sobol points are multiples of 2^-30, zero included.
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    return np.concatenate([half, -half])


@dataclass(frozen=True)
class DensityObjective:
    """Reverse KL or JSD, as an average of a function of r = p / q over fixed nodes of the model q."""

    name: str
    log_density: LogDensity
    nodes: np.ndarray

    def __call__(self, mean: np.ndarray, std: float) -> float:
        squared_lengths = np.einsum("ij,ij->i", self.nodes, self.nodes)
        log_model = -squared_lengths / 2 - len(mean) * math.log(std * math.sqrt(2 * math.pi))
        log_ratios = self.log_density(mean + std * self.nodes) - log_model
        if self.name == "reverse_kl":
            if np.isinf(log_ratios).any():
                raise InputError("log_density is -inf in places, so every Gaussian's reverse KL is infinite")
            return -float(log_ratios.mean())
        # JSD = ln 2 - E_q[log(1 + r) + r log(1 + 1/r)] / 2. Past e^±40 the last term is 0 or 1.
        ratios = np.exp(np.clip(log_ratios, -40, 40))
        terms = np.logaddexp(0, log_ratios) + ratios * np.log1p(1 / ratios)
        return max(math.log(2) - float(terms.mean()) / 2, 0.0)


@dataclass(frozen=True)
class MmdObjective:
    """MMD² for a sum of Gaussian kernels, in closed form, less the target's own constant term."""

    points: np.ndarray
    weights: np.ndarray
    sigmas: np.ndarray

    def __call__(self, mean: np.ndarray, std: float) -> float:
        centred = self.points - mean
        squared_distances = np.einsum("ij,ij->i", centred, centred)
        total = 0.0
        for variance in self.sigmas**2:
            widened = variance + std**2
            cross = np.einsum("i,i", self.weights, np.exp(squared_distances / (-2 * widened)))
            total += (variance / (widened + std**2)) ** (len(mean) / 2)
            total -= 2 * (variance / widened) ** (len(mean) / 2) * cross
        return float(total)


def pair_distances(points: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Distances between about `count` pairs of different rows, drawn by weight with a fixed seed."""
    first, second = np.random.default_rng(0).choice(len(points), (2, count), p=weights)
    squared_distances = sum(np.square(column[first] - column[second]) for column in points.T)
    return np.sqrt(squared_distances)[first != second]

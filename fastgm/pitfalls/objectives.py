"""A model that is too simple lands where its objective sends it (the paper's Figure 1)."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import fastgm as gm
from fastgm.engine.tasks.blas import serial_blas
from fastgm.metrics.likelihood.mixture_density import Mixture
from fastgm.pitfalls.finding import Finding, Table
from fastgm.pitfalls.inputs import Dataset

OBJECTIVES = {"KL": "kl", "MMD": "mmd", "JSD": "js", "reverse KL": "reverse_kl"}
# The paper's kernel is a sum of exp(-r² / s²), without the factor 2.
SIGMAS = (np.array([0.5, 1, 2, 4, 8]) / math.sqrt(2)).tolist()
# Each component's weight, mean x, mean y and variance.
FIGURE_1 = np.array(
    [
        [0.012371, 0.544589, 0.152968, 0.519675],
        [0.050346, 0.833625, -0.376394, 0.383305],
        [0.008340, -1.632824, -0.118218, 0.490698],
        [0.020835, 0.035542, -1.627746, 0.398411],
        [0.013829, 3.748765, 0.892393, 0.344950],
        [0.000032, -3.735046, -0.958362, 0.808858],
        [0.281100, -0.352294, -1.661755, 0.270346],
        [0.226878, -0.146345, 3.159219, 0.252802],
        [0.163848, -1.329794, -0.851082, 0.355403],
        [0.222423, -0.205070, -0.719925, 0.310307],
    ]
)
MOST_SCORED = 2000


@dataclass(frozen=True)
class Target:
    """A mixture of Gaussians in the plane, with a standard deviation for each component and axis."""

    weights: np.ndarray
    means: np.ndarray
    stds: np.ndarray

    # BLAS's threads would only wait for each other, over the optimiser's tiny matrices.
    @serial_blas()
    def fit(self, objective: str) -> Any:
        heights = self.weights / (2 * math.pi * self.stds.prod(axis=1))
        density = Mixture(self.means, np.eye(2) / self.stds[:, None], np.log(heights))
        return gm.fit_gaussian_to_density(
            density.log_density, [(-8, 8)] * 2, objective=objective, sigma=SIGMAS
        )

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.choice(len(self.weights), count, p=self.weights / self.weights.sum())
        return rng.normal(self.means[chosen], self.stds[chosen])


TARGETS = {
    "several modes": Target(FIGURE_1[:, 0], FIGURE_1[:, 1:3], np.sqrt(FIGURE_1[:, [3, 3]])),
    "one elongated mode": Target(np.ones(1), np.zeros((1, 2)), np.array([[2, 0.4]])),
    "an isotropic Gaussian": Target(np.ones(1), np.zeros((1, 2)), np.ones((1, 2))),
}


def run(data: Dataset | None, quick: bool, rng: np.random.Generator) -> Finding:
    if data is None:
        points = {name: target.draw(500 if quick else MOST_SCORED, rng) for name, target in TARGETS.items()}
        fitters: dict[str, Any] = {name: target.fit for name, target in TARGETS.items()}
    else:
        name, plane = "the first two principal components", _principal_plane(data.flat()[0])
        points = {name: rng.permutation(plane)[:MOST_SCORED]}
        fitters = {name: lambda objective: gm.fit_gaussian(plane, objective=objective)}
    tables = {
        name: {label: _scored(fit(objective), points[name], rng) for label, objective in OBJECTIVES.items()}
        for name, fit in fitters.items()
    }
    return Finding(
        title="The objective decides the fit",
        tables=tables,
        advice="Train and score with the objective that your application needs, and report precision and "
        "recall to show which way the model errs.",
        _draw=functools.partial(_draw, tables, points),
    )


def _principal_plane(rows: np.ndarray) -> np.ndarray:
    if rows.shape[1] < 2:
        raise gm.InputError("the objectives experiment needs data with at least two features")
    if rows.shape[1] == 2:
        return rows.astype(np.float64)
    mean, covariance = gm.Moments(rows).compute()
    return (rows - mean) @ np.linalg.eigh(covariance).eigenvectors[:, [-1, -2]]


def _scored(fit: Any, points: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    scores = gm.prdc(points, rng.normal(fit.mean, fit.std, points.shape))
    x, y = fit.mean.tolist()
    return {
        "mean x": x,
        "mean y": y,
        "std": fit.std,
        "minimum": fit.value,
        "precision": scores.precision,
        "recall": scores.recall,
    }


def _draw(tables: dict[str, Table], points: dict[str, np.ndarray], figure: Any) -> None:
    circle = np.exp(np.linspace(0, 2j * math.pi, 200))
    panels = figure.subplots(1, len(tables), squeeze=False)[0]
    for panel, (name, table) in zip(panels, tables.items(), strict=True):
        panel.plot(*points[name].T, ".", color="0.7", markersize=2)
        for (label, fit), style in zip(table.items(), ("-", "-", "--", ":"), strict=True):
            ring = 2 * fit["std"] * circle
            panel.plot(fit["mean x"] + ring.real, fit["mean y"] + ring.imag, style, label=label)
        panel.set(title=name, aspect="equal", adjustable="datalim")
    figure.legend(*panels[0].get_legend_handles_labels(), title="fit, at 2 std", loc="outside right center")

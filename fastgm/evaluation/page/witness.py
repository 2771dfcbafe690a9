"""Samples of the rows on the real data's first two principal axes, coloured by the MMD witness."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.data.sample_sets import SampleSet
from fastgm.data.sampling import sample
from fastgm.engine.pairs.passes import pair_matrix
from fastgm.engine.pairs.survey import choose_frame
from fastgm.engine.shuffle import Fetched
from fastgm.engine.sums.weighted import weighted_sums
from fastgm.kernels import Kernel
from fastgm.metrics.mmd.bandwidth import resolve_kernel
from fastgm.metrics.mmd.witness import mmd_witness_rows
from fastgm.tiles.formats import FLOAT64
from fastgm.tiles.packing import Packing

if TYPE_CHECKING:
    from fastgm.evaluation.report import ModelReport, SetSummary

MOST_ROWS, LEAST_ROWS, MOST_ENTRIES = 800, 32, 2**24
WIDTH, HEIGHT, MARGIN = 400, 300, 10
# In standard errors: where grey ends, and the least witness that can have full colour.
GREY_ERRORS, FULL_ERRORS = 3, 7
SHADES, SIGN_DRAWS = 3, 32


class WitnessMap(NamedTuple):
    model: str
    # For each point: x, y, and a shade from -SHADES (too many generated rows) to SHADES (too few).
    real: list[list[int]]
    generated: list[list[int]]
    # The size of the witness at full colour.
    full: float
    # The share of the real sample's variance that the two axes hold.
    variance_shown: float


class PrincipalPlane:
    """Found from distances alone (classical scaling), so that wide rows are never held in float64."""

    def __init__(self, rows: Rows) -> None:
        from scipy.linalg import eigh

        self.rows, self.packing = rows, Packing(FLOAT64, choose_frame(rows))
        squared = pair_matrix(self.packing, rows, rows)
        self.unit = float(squared.max()) or 1.0
        squared = squared / self.unit
        self.means = squared.mean(axis=0)
        products = self._products(squared)
        values, vectors = (part[..., :-3:-1] for part in eigh(products))
        # Rows on a line have no second axis, only rounding errors.
        self.axes = vectors / np.sqrt(np.where(values > 1e-10, values, np.inf))
        self.points = products @ self.axes
        self.variance_shown = float(values.sum() / products.trace()) if values[0] > 0 else 1.0

    def _products(self, squared: np.ndarray) -> np.ndarray:
        centred = self.means - squared
        return (centred - centred.mean(axis=1, keepdims=True)) / 2

    def project(self, rows: Rows) -> np.ndarray:
        return self._products(pair_matrix(self.packing, self.rows, rows) / self.unit) @ self.axes


def witness_maps(real: "SetSummary", models: Sequence["ModelReport"]) -> list[WitnessMap]:
    sets = [(model, rows) for model in models if (rows := model.generated.rows) and len(rows) > 1]
    if real.rows is None or len(real.rows) < 2 or not sets:
        return []
    size = min(max(MOST_ENTRIES // real.features, LEAST_ROWS), MOST_ROWS)
    # Read once, since image files would be decoded again for every pass.
    few = SampleSet(Fetched(sample(real.rows, size)))
    plane = PrincipalPlane(few)
    spreads: dict[Kernel, float] = {}
    maps = []
    for model, rows in sets:
        # Another seed, lest a model that repeats the real rows in order be sampled at the same ones.
        generated = Fetched(sample(rows, size, seed=1))
        scored = model.scores["mmd"].settings["kernel"] if "mmd" in model.scores else None
        kernel = resolve_kernel(scored, few, generated)
        if kernel not in spreads:
            spreads[kernel] = _kernel_spread(few, kernel)
        found = mmd_witness_rows(few, generated, kernel=kernel)
        error = spreads[kernel] * np.sqrt(1 / len(few) + 1 / len(generated))
        shades, full = _shades(np.concatenate([found.at_x, found.at_y]), error)
        places = _fitted(np.concatenate([plane.points, plane.project(generated)]))
        points = np.column_stack([places, shades]).astype(int).tolist()
        maps.append(
            WitnessMap(model.name, points[: len(few)], points[len(few) :], full, plane.variance_shown)
        )
    return maps


def _kernel_spread(rows: Rows, kernel: Kernel) -> float:
    """The typical standard deviation of k(t, x) over x, from sums with random signs."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (SIGN_DRAWS, len(rows)))
    sums = weighted_sums(rows, rows, kernel, signs - signs.mean(axis=1, keepdims=True))
    return float(np.hypot.reduce(sums.ravel()) / np.sqrt(sums.size * len(rows)))


def _shades(witness: np.ndarray, error: float) -> tuple[np.ndarray, float]:
    """Scaled by the sampling error as well, or a perfect model would be as colourful as a bad one."""
    sizes, grey = np.abs(witness), GREY_ERRORS * error
    full = max(float(np.quantile(sizes, 0.98)), FULL_ERRORS * error) or 1.0
    return np.sign(witness) * np.ceil(SHADES * ((sizes - grey) / (full - grey)).clip(0, 1)), full


def _fitted(points: np.ndarray) -> np.ndarray:
    """In the picture's own units. The farthest few are drawn at its edge."""
    low, high = np.quantile(points, [0.002, 0.998], axis=0, method="nearest")
    shares = np.divide(points - low, high - low, out=np.full_like(points, 0.5), where=high > low)
    return np.rint(MARGIN + shares.clip(0, 1) * (np.array([WIDTH, HEIGHT]) - 2 * MARGIN))

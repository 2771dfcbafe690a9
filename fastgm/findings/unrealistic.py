"""Samples that lie where real data does not."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastgm.data import Rows
from fastgm.data.work import Work
from fastgm.engine.tasks.blas import serial_blas
from fastgm.engine.tasks.products import matrix_product
from fastgm.engine.tasks.runner import in_blocks
from fastgm.findings.evidence import LEVEL, Counts, adjusted, p_text, percent, strongest
from fastgm.findings.survey import Sample, Survey, ratio_of
from fastgm.metrics.blocks import block_rows
from fastgm.report.diagnosis import Finding
from fastgm.tiles.centring import centred_block

# Samples are counted beyond all but these shares of the real rows.
TAILS = np.array([0.0, 0.002, 0.01, 0.05, 0.15])
# Dropping modes crowds the tails of the others, but seldom by this factor.
LEAST_FACTOR = 3
WIDEST_WHITENED, ROWS_PER_FEATURE = 1024, 4
# Of the mean variance. It keeps rounding in a constant direction from looking like a fault.
RIDGE = 1e-3


class Outliers(NamedTuple):
    finding: Finding | None
    # Of each sample: whether it is beyond the limit of the finding, and how unrealistic it is.
    flags: np.ndarray
    scores: np.ndarray


class Whitening(NamedTuple):
    mean: np.ndarray
    unit: np.ndarray
    matrix: np.ndarray
    # Of each row, from the fit to the others.
    distances: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        def whitened(span: slice) -> np.ndarray:
            centred = values[span] - self.mean
            centred /= self.unit
            return centred.clip(-1e12, 1e12, out=centred).astype(np.float32) @ self.matrix

        return np.concatenate(
            in_blocks(whitened, len(values), block_rows(2 * len(self.mean)), label="whitening")
        )

    def squared_distances(self, values: np.ndarray) -> np.ndarray:
        whitened = self.apply(values)
        return np.einsum("ij,ij->i", whitened, whitened, dtype=np.float64)


@dataclass(frozen=True)
class Whiten(Work[Whitening]):
    """For the Mahalanobis distance, which sees a sample leave the directions that real rows keep to."""

    name, version, result = "findings: whitening", 1, Whitening

    @serial_blas()
    def compute(self, rows: Rows) -> Whitening:
        values, count = rows.read(0, len(rows)), len(rows)
        origin, offset, centred = centred_block(values)
        mean, unit = origin + offset, np.array(max(centred.max(), -centred.min()) or 1.0)
        centred /= unit
        covariance = matrix_product(centred.T, centred) / count
        covariance[np.diag_indices(len(mean))] += RIDGE * (np.trace(covariance) / len(mean) or 1.0)
        matrix = linalg.lapack.dtrtri(np.linalg.cholesky(covariance).T)[0].astype(np.float32)
        fitted = Whitening(mean, unit, matrix, np.empty(0))
        # Leaving a row out of the mean and covariance, by the Sherman-Morrison formula.
        inside = fitted.squared_distances(values)
        return fitted._replace(distances=np.sqrt(count * inside / np.maximum(count - 1 - inside, 1e-3)))


def whitening_of(real: Sample) -> Whitening | None:
    has_enough_rows = real.rows.width <= min(WIDEST_WHITENED, len(real) / ROWS_PER_FEATURE)
    return real.rows.work(Whiten()) if has_enough_rows else None


def find_unrealistic(survey: Survey) -> Outliers:
    measures = _measures(survey)
    limits = [np.quantile(real, 1 - TAILS, method="higher")[:, None] * (1 + 1e-6) for real, _ in measures]
    flags = [
        np.concatenate([measure[side] > limit for measure, limit in zip(measures, limits, strict=True)])
        for side in (0, 1)
    ]
    counts = Counts.of(*flags)
    pvalues = adjusted(counts.pvalue_of_excess())
    best = strongest(counts, (pvalues < LEVEL) & (counts.ratio >= LEAST_FACTOR))
    if best is None:
        return Outliers(None, np.zeros(len(survey.generated), bool), measures[0][1])
    counts, pvalue = counts.at(best), float(pvalues[best])
    text = (
        f"{percent(counts.generated_share)} of the samples lie farther from the real data than "
        + (f"all but {percent(counts.real_share)} of its own rows" if counts.real else "any of its own rows")
        + f" ({p_text(pvalue)})."
    )
    finding = Finding(kind="unrealistic", text=text, size=float(counts.excess), pvalue=pvalue)
    return Outliers(finding, flags[1][best], measures[best // len(TAILS)][1])


def _measures(survey: Survey) -> list[tuple[np.ndarray, np.ndarray]]:
    """Distances from the real data, each for the real rows and for the samples."""
    real, sides = survey.real, (survey.real.own, survey.to_real)
    plain = sides[0].distances[:, 0], sides[1].distances[:, 0]
    spacing = np.maximum(real.own.spacing, np.median(real.own.spacing) / 10)
    local = [ratio_of(each.distances[:, 0], spacing[each.indices[:, 0]]) for each in sides]
    measures = [plain, (local[0], local[1])]
    if whitening := whitening_of(real):
        measures.append((whitening.distances, np.sqrt(whitening.squared_distances(survey.generated.values))))
    return measures

"""The Vendi score: the effective number of distinct samples."""

import math
import operator

import numpy as np
from scipy.special import entr

from fastgm.data import Rows, Samples, as_rows
from fastgm.engine.tasks.blas import serial_blas
from fastgm.engine.tasks.products import matrix_product
from fastgm.engine.unit_rows import UnitRows
from fastgm.metrics.blocks import fold_products, product_block_rows, row_blocks
from fastgm.metrics.moments.covariance import require_matrix_memory
from fastgm.results import Estimate


def vendi_score(samples: Samples) -> Estimate:
    """The Vendi score: exp(-Σ l log l) over the eigenvalues l of K / n, for cosine similarities K.

    It runs from 1, for parallel rows, to min(n, d), for orthogonal ones. It needs no real data and
    so cannot tell diversity from noise.

    Parameters
    ----------
    samples : samples
        No row may be zero.

    Returns
    -------
    Estimate
        The effective number of distinct rows, with no standard error.

    Examples
    --------
    >>> import fastgm as gm
    >>> round(gm.vendi_score([[1, 0], [2, 0], [0, 1], [0, 3]]).value, 9)
    2.0
    """
    rows = UnitRows(as_rows(samples, "samples"))
    require_matrix_memory(len(rows), rows.width, rows.name)
    # U U.T and U.T U share their non-zero eigenvalues, so the smaller serves.
    if len(rows) <= rows.width:
        unit = rows.read(0, len(rows))
        products = matrix_product(unit, unit.T)
    else:
        blocks = row_blocks(rows, product_block_rows(rows.width))
        zero = np.zeros((rows.width, rows.width))
        products = fold_products(_feature_products, operator.iadd, zero, rows, blocks, label="Vendi score")
    with serial_blas():
        eigenvalues = np.maximum(np.linalg.eigvalsh(products), 0)
    entropy = float(entr(eigenvalues / eigenvalues.sum()).sum())
    return Estimate(name="Vendi score", value=math.exp(entropy), settings={"n": len(rows)})


def _feature_products(rows: Rows, start: int, stop: int) -> np.ndarray:
    unit = rows.read(start, stop)
    return unit.T @ unit

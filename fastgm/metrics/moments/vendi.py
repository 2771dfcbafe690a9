"""The Vendi score: the effective number of distinct samples."""

import math
import operator

import numpy as np
from scipy.special import entr

from fastgm.data import Rows, Samples, as_rows
from fastgm.errors import InputError
from fastgm.metrics.blocks import fold_products, product_block_rows, row_blocks
from fastgm.metrics.moments.covariance import require_matrix_memory
from fastgm.results import Estimate


def vendi_score(samples: Samples) -> Estimate:
    """exp(-sum l log l) over the eigenvalues l of K / n, where K holds the rows' cosine similarities.

    It runs from 1, for parallel rows, to min(n, d), for orthogonal ones. It needs no real data and
    so cannot tell diversity from noise.
    """
    rows = as_rows(samples, "samples")
    require_matrix_memory(len(rows), rows.width, rows.name)
    # U U.T and U.T U share their non-zero eigenvalues, so the smaller serves.
    if len(rows) <= rows.width:
        unit = _unit_rows(rows, 0, len(rows))
        products = unit @ unit.T
    else:
        blocks = row_blocks(rows, product_block_rows(rows.width))
        zero = np.zeros((rows.width, rows.width))
        products = fold_products(_feature_products, operator.iadd, zero, rows, blocks, label="Vendi score")
    eigenvalues = np.maximum(np.linalg.eigvalsh(products), 0)
    entropy = float(entr(eigenvalues / eigenvalues.sum()).sum())
    return Estimate(name="Vendi score", value=math.exp(entropy), settings={"n": len(rows)})


def _feature_products(rows: Rows, start: int, stop: int) -> np.ndarray:
    unit = _unit_rows(rows, start, stop)
    return unit.T @ unit


def _unit_rows(rows: Rows, start: int, stop: int) -> np.ndarray:
    block = rows.read_float64(start, stop)
    largest = np.abs(block).max(axis=1)
    if not largest.all():
        raise InputError(
            f"{rows.locate(start + int(largest.argmin()))} is zero, so it has no cosine similarity"
        )
    block /= largest[:, None]  # So that the squares of tiny rows do not underflow.
    block /= np.sqrt(np.einsum("ij,ij->i", block, block))[:, None]
    return block

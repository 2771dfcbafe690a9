"""MAUVE's cells: principal components of the unit rows, then k-means with very many centres."""

import functools
import operator

import numpy as np
from scipy.linalg import eigh_tridiagonal, lapack

from fastgm.data import ArrayRows, Rows
from fastgm.data.batches import BatchSpool
from fastgm.data.sampling import sample
from fastgm.engine.pairs.survey import choose_frame
from fastgm.engine.tasks.blas import serial_blas
from fastgm.engine.tasks.runner import run_tasks
from fastgm.engine.unit_rows import UnitRows
from fastgm.metrics.blocks import fold_products, row_blocks
from fastgm.metrics.k_means import cell_of, k_means, random_starts
from fastgm.metrics.moments.covariance import require_matrix_memory
from fastgm.tiles.frame import Frame
from fastgm.tiles.framing import framed_block

KEPT_VARIANCE = 0.9
# Blocks grow with a large set, between these sizes, so that it has not too many tasks to merge.
BLOCK_ENTRIES, WANTED_BLOCKS, LAPACK_BLOCK = (2**18, 2**20), 128, 64
# Later steps move too few rows to show beside the noise of the random starts.
MOST_STEPS, SETTLED_SHARE = 30, 0.025
# As in FAISS, k-means is fitted on a sample where cells are much larger than usual.
FITTED_ROWS_PER_CELL = 256


def principal_rows(pooled: Rows) -> Rows:
    """The unit rows on the fewest principal components that hold 90% of their variance, in float32."""
    unit, spool = UnitRows(pooled), BatchSpool(pooled.name)
    mean, components = _principal_components(unit)

    def reduced(block: tuple[int, int]) -> np.ndarray:
        rows = unit.read(*block)
        rows -= mean
        # Rounded after the product, so that copies of a row stay equal wherever they lie in a block.
        return (rows @ components).astype(np.float32)

    blocks = row_blocks(unit, max(_block_rows(unit), 256))
    run_tasks(
        reduced,
        blocks,
        lambda _, rows: spool.add(rows),
        label="principal components",
        total=len(blocks),
        task_bytes=16 * blocks[0][1] * unit.width,
    )
    return spool.rows()


def many_cells(rows: Rows, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's cell, of at most `count`."""
    few = sample(rows, FITTED_ROWS_PER_CELL * count)
    centres, cells = k_means(few, random_starts(few, count, rng), MOST_STEPS, settled_share=SETTLED_SHARE)
    return cells if few is rows else cell_of(rows, ArrayRows("the cells' centres", centres))


@serial_blas()
def _principal_components(unit: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and the kept directions as columns. float32 is ample for choosing cells."""
    require_matrix_memory(len(unit), unit.width, unit.name)
    frame = choose_frame(unit)
    # C C.T and C.T C, of the centred rows C, share their non-zero eigenvalues, so the smaller serves.
    if is_wide := len(unit) <= unit.width:
        centred = framed_block(unit.read(0, len(unit)), frame, np.float32)
        offset = centred.mean(axis=0, dtype=np.float64)
        centred -= offset
        products = centred @ centred.T
    else:
        sums = fold_products(
            functools.partial(_sums_and_products, frame),
            operator.iadd,
            np.zeros((unit.width + 1, unit.width)),
            unit,
            row_blocks(unit, max(unit.width, min(_block_rows(unit), 4096))),
            label="covariance",
        )
        offset = sums[0] / len(unit)
        products = sums[1:].astype(np.float32)
        products -= np.outer(sums[0].astype(np.float32), offset.astype(np.float32))
    mean = frame.centre[: unit.width] + offset / frame.unit
    variances, vectors = _leading_axes(products)
    if not variances.any():
        return mean, np.zeros((unit.width, 1))
    vectors = centred.T @ vectors / np.sqrt(variances) if is_wide else vectors
    return mean, vectors.astype(np.float64) * frame.unit


def _block_rows(rows: Rows) -> int:
    return int(np.clip(len(rows) * rows.width // WANTED_BLOCKS, *BLOCK_ENTRIES)) // rows.width


def _leading_axes(products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kept eigenvalues and their vectors. The steps are `eigh`'s, with the last for those alone."""
    if len(products) == 1:
        return products[0].clip(0), np.ones_like(products)
    workspace = LAPACK_BLOCK * (len(products) + 2 * LAPACK_BLOCK)
    reflectors, *bands, scales, _ = lapack.ssytrd(products.T, lower=True, lwork=workspace, overwrite_a=True)
    variances, vectors = eigh_tridiagonal(*bands, check_finite=False)
    totals = np.cumsum(variances[::-1].clip(0))
    kept = slice(-1 - int(np.searchsorted(totals, KEPT_VARIANCE * totals[-1])), None)
    vectors[1:, kept] = lapack.sormqr("L", "N", reflectors[1:, :-1], scales, vectors[1:, kept], workspace)[0]
    return variances[kept].clip(0), vectors[:, kept]


def _sums_and_products(frame: Frame, unit: Rows, start: int, stop: int) -> np.ndarray:
    block = framed_block(unit.read(start, stop), frame, np.float32)
    return np.vstack([block.sum(axis=0), block.T @ block])

"""Leaves surplus copies out of a search. No screen can separate them, and only the first k can be chosen."""

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.pairs.survey import SURVEY_BLOCK_ENTRIES
from fastgm.tiles.exact import exact_pairs


def first_copies(rows: Rows, k: int) -> np.ndarray:
    """The ascending indices of the rows that have fewer than k copies before them."""
    spans = list(blocks(len(rows), max(SURVEY_BLOCK_ENTRIES // rows.width, 1)))
    direction = np.random.default_rng(0).standard_normal((1, rows.width))
    projections = np.empty(len(rows))
    for span in spans:
        own = np.arange(span.stop - span.start)
        block = rows.read(span.start, span.stop)
        projections[span] = exact_pairs(block, direction, own, np.zeros_like(own), distances=False)
    _, firsts, groups = np.unique(projections, return_index=True, return_inverse=True)
    # Equal projections only suggest a copy.
    is_copy = np.empty(len(rows), bool)
    for span in spans:
        originals, positions = np.unique(firsts[groups[span]], return_inverse=True)
        is_copy[span] = (rows.read(span.start, span.stop) == rows.take(originals)[positions]).all(axis=1)
    copies = np.flatnonzero(is_copy)
    copies = copies[np.argsort(groups[copies], kind="stable")]
    surplus = copies[k:][groups[copies[k:]] == groups[copies[:-k]]]
    return np.delete(np.arange(len(rows)), surplus)

"""Exact search for the largest dot products."""

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample
from fastgm.engine.pairs.passes import pair_matrix, run_pass
from fastgm.engine.pairs.pilot import PILOT_LANES, PILOT_ROWS, TOLERABLE_WASTE
from fastgm.engine.pairs.survey import choose_frame, is_small
from fastgm.engine.search.nearest import in_ascending_order, require_room, without_self
from fastgm.engine.search.short_sides import (
    MOST_SCANNED_QUERIES,
    from_shortlists,
    packed_lengths,
    scan_rows,
    suits_shortlist,
)
from fastgm.reductions.heap import Heaps, empty_heaps
from fastgm.reductions.largest_products import LargestProducts
from fastgm.tiles.formats import FLOAT64, SCREEN_FORMATS
from fastgm.tiles.half_panel import for_few_lanes
from fastgm.tiles.packing import Packing


def find_largest_products(queries: Rows, data: Rows | None, k: int) -> Heaps:
    """Negated dot products and indices, ascending. With no `data`, among the other queries."""
    if data is None:
        return without_self(find_largest_products(queries, queries, k + 1))
    require_room(len(queries), k)
    if len(queries) <= MOST_SCANNED_QUERIES:
        frame = choose_frame(data, centred=False)
        return in_ascending_order(scan_rows(queries, data, k, frame, distances=False))
    packing = choose_product_packing(queries, data, k)
    if suits_shortlist(data, k):
        return from_shortlists(queries, data, k, packing)
    return sweep_products(for_few_lanes(packing), queries, data, packed_lengths(data, packing), k)


def sweep_products(packing: Packing, queries: Rows, data: Rows, data_lengths: np.ndarray, k: int) -> Heaps:
    found = empty_heaps(len(queries), k)
    reduction = LargestProducts(packing, found, packed_lengths(queries, packing), data_lengths)
    run_pass(reduction, queries, data, label="inner products", lane_bytes=32 * k, is_exact=True)
    return in_ascending_order(found)


def choose_product_packing(queries: Rows, data: Rows, k: int) -> Packing:
    """The fastest format that rules out nearly all the pairs below each query's k-th largest product."""
    exact = Packing(FLOAT64, choose_frame(data, centred=False), distances=False)
    if is_small(len(queries), len(data), data.width):
        return exact
    lanes, rows = (
        sample(queries, PILOT_LANES, seed=1),
        sample(data, min(PILOT_ROWS, 2**20 // data.width + 64)),
    )
    products, place = pair_matrix(exact, lanes, rows), min(k * len(rows) // len(data) + 1, len(rows))
    floors = np.partition(products, -place, axis=0)[-place]
    lane_lengths, row_lengths = packed_lengths(lanes, exact), packed_lengths(rows, exact)
    for format in SCREEN_FORMATS[:-1]:
        packing = Packing(format, exact.frame, distances=False)
        lane_errors, row_errors = (
            packing.rows(side).errors[: len(side)] / np.float64(packing.unit) for side in (lanes, rows)
        )
        with np.errstate(over="ignore", invalid="ignore"):
            most = products + np.outer(row_lengths, lane_errors) + np.outer(row_errors, lane_lengths)
        if np.mean(~(most < floors)) - np.mean(products >= floors) < TOLERABLE_WASTE:
            return packing
    return exact

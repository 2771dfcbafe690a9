"""Exact search for the largest dot products."""

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample
from fastgm.engine.pairs.passes import pair_matrix, run_pass
from fastgm.engine.pairs.pilot import PILOT_LANES, PILOT_ROWS, TOLERABLE_WASTE
from fastgm.engine.pairs.survey import choose_frame, is_small
from fastgm.engine.search.nearest import (
    completed,
    in_ascending_order,
    require_room,
    sample_for_guess,
    without_self,
)
from fastgm.engine.search.short_sides import (
    MOST_SCANNED_QUERIES,
    from_shortlists,
    packed_lengths,
    quick_packing,
    scan_rows,
    suits_shortlist,
)
from fastgm.reductions.heap import Heaps, empty_heaps
from fastgm.reductions.largest_products import LargestProducts
from fastgm.tiles.formats import FLOAT64, SCREEN_FORMATS
from fastgm.tiles.half_panel import for_few_lanes
from fastgm.tiles.packing import Packing

# The sweep measures every pair that might be among the best so far, so a larger k starts from a guess.
MOST_PLAIN_K = 16


def find_largest_products(queries: Rows, data: Rows | None, k: int) -> Heaps:
    """Negated dot products and indices, ascending. With no `data`, among the other queries."""
    if data is None:
        return without_self(find_largest_products(queries, queries, k + 1))
    require_room(len(queries), k)
    if len(queries) <= MOST_SCANNED_QUERIES:
        return in_ascending_order(scan_rows(queries, data, k, distances=False))
    if is_listed := suits_shortlist(queries, data, k):
        packing = quick_packing(queries, data, distances=False)
        if found := from_shortlists(queries, data, k, packing, on_trial=True):
            return found
    packing = choose_product_packing(queries, data, k)
    if is_listed and (found := from_shortlists(queries, data, k, packing)):
        return found
    packing, lengths = for_few_lanes(packing), packed_lengths(data, packing)
    if k <= MOST_PLAIN_K or len(data) <= 16 * k:
        return sweep_products(packing, queries, data, lengths, k)
    guesses = find_largest_products(queries, *sample_for_guess(data, k)).values[:, -1:]
    found = sweep_products(packing, queries, data, lengths, k, guesses)
    return completed(found, queries, lambda few: sweep_products(packing, few, data, lengths, k))


def sweep_products(
    packing: Packing,
    queries: Rows,
    data: Rows,
    data_lengths: np.ndarray,
    k: int,
    guesses: np.ndarray | float = np.inf,
) -> Heaps:
    """A query passes over the rows whose negated products are above its guess."""
    found = empty_heaps(len(queries), k, guesses)
    reduction = LargestProducts(packing, found, packed_lengths(queries, packing), data_lengths)
    run_pass(reduction, queries, data, label="inner products", lane_bytes=32 * k, is_exact=True)
    return in_ascending_order(found)


def choose_product_packing(queries: Rows, data: Rows, k: int, *, is_reused: bool = False) -> Packing:
    """The fastest format that rules out nearly all the pairs below each query's k-th largest product."""
    exact = Packing(FLOAT64, choose_frame(data, centred=False), distances=False)
    if not is_reused and is_small(len(queries), len(data), data.width):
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

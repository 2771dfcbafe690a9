"""Searches with few queries, or with few rows, for distances and for products alike."""

import functools

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample
from fastgm.engine.pairs.passes import Block
from fastgm.engine.pairs.pilot import TOLERABLE_WASTE
from fastgm.engine.pairs.plan import blocks, plan_pass, work
from fastgm.engine.pairs.survey import SURVEY_BLOCK_ENTRIES, choose_frame, is_small, lengths_of
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.runner import run_tasks
from fastgm.reductions.base import length
from fastgm.reductions.heap import Heaps, empty_heaps, merge_heaps
from fastgm.reductions.scan import scan
from fastgm.reductions.shortlist import choose_best
from fastgm.tiles.formats import FLOAT64, SCREEN_FORMATS
from fastgm.tiles.frame import SHORTEST_DISTANCE, Frame
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Pairs

# For this few queries, packing a row and filling a tile with it cost more than its products in float32.
MOST_SCANNED_QUERIES = 24 if SCREEN_FORMATS[0].is_coarse else 12
# The third-level cache holds a panel's values for this many rows, and this many bytes of the rows.
MOST_LISTED_ROWS, MOST_LISTED_BYTES = 2**15, 2**23
# What a task holds for each row.
BYTES_PER_ROW = 512
# Ranking a shortlist takes time in the square of its length.
MOST_LISTED_K = 128
# More rows than this in doubt for each query suggest copies, which another route drops.
MOST_WASTE = 24
# Among this few rows, coarse bytes save so little over int16 that they can afford only half the doubt.
FEW_FOR_COARSE_BYTES = 512
# Multiply-adds that take about as long as a pilot.
SHORT_WORK = 2e9
# In a search this many times smaller than a small one, float64 ends before the rows could be rounded.
TINY = 10


def scan_rows(queries: Rows, data: Rows, k: int, *, distances: bool = True, limit: float = np.inf) -> Heaps:
    """Heaps of squared distances, or of negated products, that are at most `limit`."""
    frame = quick_frame(queries, data, centred=distances)
    lengths_of(queries, frame)
    found = empty_heaps(len(queries), k, limit)
    size = max(8 * SURVEY_BLOCK_ENTRIES // (max(data.width, 128) * max(data.dtype.itemsize, 2)), 1)
    run_tasks(
        functools.partial(_scan_block, queries.read(0, len(queries)), k, frame, distances),
        # A task starts from the k-th values merged so far. That saves work and cannot change the result.
        ((Block.of(data, span), found.values[:, :1].copy()) for span in blocks(len(data), size)),
        lambda _, heaps: merge_heaps(found, 0, heaps),
        label="neighbours",
        total=-(-len(data) // size),
        task_bytes=(len(data) > size) * size * data.width * data.dtype.itemsize,
        uses_blas=False,
    )
    return found


def _scan_block(
    queries: np.ndarray, k: int, frame: Frame, distances: bool, task: tuple[Block, np.ndarray]
) -> Heaps:
    (block, limits), count = task, len(task[0].rows)
    found = empty_heaps(len(queries), min(k, count), limits)
    if not scan(queries, block.rows.read(0, count), block.span.start, frame, found, distances=distances):
        lengths_of(block.rows, frame)
    return found


def quick_packing(queries: Rows, data: Rows, *, distances: bool = True) -> Packing:
    """With no pilot, for a search that would be over before one was: the fastest format, on trust."""
    format = FLOAT64 if is_small(len(queries), TINY * len(data), data.width) else SCREEN_FORMATS[0]
    return Packing(format, quick_frame(queries, data, centred=distances), distances)


def quick_frame(queries: Rows, data: Rows, *, centred: bool = True) -> Frame:
    """A screen hardly suffers from a rough centre, and a short one would notice the time for a good one."""
    return choose_frame(sample(data, 5) if is_short(queries, data) else data, centred=centred)


def is_short(queries: Rows, data: Rows) -> bool:
    return work(len(queries), len(data), data.width) < SHORT_WORK


def suits_shortlist(queries: Rows, data: Rows, k: int) -> bool:
    """Its tasks write straight into the result, so cannot be sent to a cluster or saved."""
    current, size = settings.current(), len(data) * data.width * data.dtype.itemsize
    if len(data) > MOST_LISTED_ROWS or k > MOST_LISTED_K or not current.is_plain:
        return False
    fits_cache = size <= MOST_LISTED_BYTES or is_short(queries, data)
    return fits_cache and size + BYTES_PER_ROW * len(data) <= current.memory_budget // 2


def from_shortlists(
    queries: Rows, data: Rows, k: int, packing: Packing, *, on_trial: bool = False
) -> Heaps | None:
    """Squared distances, or negated products, in ascending order.

    A format that is `on_trial` gives None if it leaves many pairs in doubt.
    """
    waste = k + 6 + min(TOLERABLE_WASTE * len(data), MOST_WASTE)
    # A search for one neighbour measures few of the rows that it lists.
    if packing.format.is_coarse and len(data) <= FEW_FOR_COARSE_BYTES and k > 1:
        waste /= 2
    most_listed = k + waste if on_trial else len(data)
    rows, row_lengths = packing.rows(data), None if packing.distances else packed_lengths(data, packing)
    found = Heaps(np.empty((len(queries), k)), np.empty((len(queries), k), np.int64))

    def task(span: slice) -> bool:
        block = queries.section(span.start, span.stop)
        lengths = None if row_lengths is None else [packed_lengths(block, packing), row_lengths]
        own = Heaps(found.values[span], found.indices[span])
        return choose_best(packing.lanes(block), rows, packing, lengths, own, most_listed)

    def ends(_: slice, is_done: bool) -> bool:
        outcomes.append(is_done)
        return not is_done

    outcomes: list[bool] = []
    size = plan_pass(len(queries), len(data), data.width, packing.format, Pairs.ALL).lanes_per_task
    # A block as stored, and twice as packed.
    lane_bytes = data.width * (queries.dtype.itemsize + 2 * packing.format.dtype.itemsize) + 32
    run_tasks(
        task,
        blocks(len(queries), size),
        ends,
        label="neighbours",
        total=len(queries),
        amount=length,
        task_bytes=(len(queries) > size) * (size * lane_bytes + BYTES_PER_ROW * len(data)),
        uses_blas=False,
    )
    return found if all(outcomes) else None


def packed_lengths(rows: Rows, packing: Packing) -> np.ndarray:
    """Upper bounds, which allow for squares that underflow. Refuses a bad row."""
    floor = 1e4 * SHORTEST_DISTANCE
    return (lengths_of(rows, packing.frame) + floor) * (packing.unit / packing.frame.unit) + floor

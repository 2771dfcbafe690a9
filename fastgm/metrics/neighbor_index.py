"""Exact nearest neighbours in rows that are searched again and again."""

from typing import Any

import numpy as np

from fastgm.data import ArrayRows, Rows, Samples, as_rows, matching_rows
from fastgm.engine.pairs.block_cache import PackedRows
from fastgm.engine.pairs.passes import pack_ahead
from fastgm.engine.pairs.pilot import Pilot
from fastgm.engine.pairs.plan import MOST_LANES, blocks, plan_pass
from fastgm.engine.pairs.survey import choose_frame, lengths_of
from fastgm.engine.search.nearest import Search, sweep_nearest
from fastgm.engine.tasks.settings import require_memory
from fastgm.errors import InputError, one_of
from fastgm.metrics.neighbors.nearest import METRICS, Neighbors, as_neighbors, checked_k, compared
from fastgm.tiles.sweep import Pairs

# The screen is chosen for this many neighbours of queries like the data. It is exact for any others.
TYPICAL_K = 10


class NeighborIndex:
    """Packs `data` once; `query` then gives what `nearest_neighbors` would, from any thread.

    The index holds its own copy of the rows in memory, so later changes to `data` do not reach it.

    metric: "euclidean", or "cosine" for 1 - cos(angle).
    """

    def __init__(self, data: Samples, *, metric: str = "euclidean") -> None:
        self._metric = one_of("metric", metric, METRICS)
        rows = compared(as_rows(data, "data"), metric)
        size = len(rows) * rows.width * (rows.dtype.itemsize + 1)
        require_memory(size, f"an index of {rows.name}", "nearest_neighbors reads it block by block")
        own = _copied(rows)
        try:
            self._rows = _packed(own)
        except InputError:
            # Again from the source, for a message with the user's own file and row.
            lengths_of(rows, choose_frame(rows))
            raise

    @property
    def metric(self) -> str:
        return self._metric

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"NeighborIndex({len(self):,} rows of {self._rows.width:,}, metric={self.metric!r})"

    def query(self, queries: Samples, *, k: int = 1) -> Neighbors:
        """Each query's k nearest rows, exactly. Equal distances go to the lower index."""
        _, lanes = matching_rows(data=self._rows, queries=queries)
        k = checked_k(k, self._rows, within=False)
        require_memory(16 * len(lanes) * k, f"{k:,} neighbours of {len(lanes):,} rows", "ask for fewer")
        search = Search(compared(lanes, self.metric), self._rows, k, skip_copies=False)
        return as_neighbors(sweep_nearest(search, self._rows.packing), self.metric)

    def __getstate__(self) -> dict[str, Any]:
        # Without the packed blocks, whose format depends on the processor.
        rows = self._rows
        return {"metric": self.metric, "name": rows.name, "array": rows.array, "columns": rows.columns}

    def __setstate__(self, state: dict[str, Any]) -> None:
        rows = ArrayRows(state["name"], state["array"])
        rows.columns = state["columns"]
        self._metric, self._rows = state["metric"], _packed(rows)


def _packed(rows: ArrayRows) -> PackedRows:
    pilot = Pilot.of(rows, rows, choose_frame(rows))
    packing = pilot.coarsest_screen(pilot.kth_smallest(TYPICAL_K / len(rows)))
    # The blocks that would suit very many queries, whatever the number that come.
    plan = plan_pass(2**10 * MOST_LANES, len(rows), rows.width, packing.format, Pairs.ALL)
    pack_ahead(packed := PackedRows(rows, packing, plan.rows_per_task))
    return packed


def _copied(rows: Rows) -> ArrayRows:
    """The rows in an array of their own, filled a block at a time."""
    array = np.empty((len(rows), rows.width), rows.dtype)
    for span in blocks(len(rows), max(2**20 // rows.width, 1)):
        array[span] = rows.read(span.start, span.stop)
    copy = ArrayRows(rows.name, array.reshape(rows.shape))
    copy.columns = rows.columns
    return copy

"""Exact nearest neighbours in rows that are searched again and again."""

from typing import Any

import numpy as np

from fastgm.data import ArrayRows, Samples, as_rows, matching_rows
from fastgm.engine.pairs.packed_rows import PackedRows, copied
from fastgm.engine.pairs.passes import run_pass
from fastgm.engine.pairs.pilot import Pilot
from fastgm.engine.pairs.survey import choose_frame, lengths_of
from fastgm.engine.search.nearest import in_ascending_order
from fastgm.engine.tasks.settings import require_memory
from fastgm.engine.unit_rows import UnitRows
from fastgm.errors import InputError, one_of
from fastgm.metrics.neighbors.nearest import METRICS, Neighbors, checked_k
from fastgm.reductions.heap import empty_heaps
from fastgm.reductions.nearest import Nearest

# The screen is chosen for this many neighbours of queries like the data. It is exact for any others.
TYPICAL_K = 10


class NeighborIndex:
    """Packs `data` once; `query` then gives what `nearest_neighbors` would, from any thread.

    The index holds its own copy of the rows in memory, so later changes to `data` do not reach it.

    metric: "euclidean", or "cosine" for 1 - cos(angle).
    """

    def __init__(self, data: Samples, *, metric: str = "euclidean") -> None:
        self._metric = one_of("metric", metric, METRICS)
        rows = as_rows(data, "data")
        rows = UnitRows(rows) if metric == "cosine" else rows
        size = len(rows) * rows.width * (rows.dtype.itemsize + 1)
        require_memory(size, f"an index of {rows.name}", "nearest_neighbors reads it block by block")
        own = copied(rows)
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
        cosine = self.metric == "cosine"
        found = empty_heaps(len(lanes), k)
        reduction = Nearest(self._rows.packing, found)
        lanes = UnitRows(lanes) if cosine else lanes
        run_pass(reduction, lanes, self._rows, label="neighbours", lane_bytes=32 * k)
        squared, indices = in_ascending_order(found)
        return Neighbors(
            np.divide(squared, 2, out=squared) if cosine else np.sqrt(squared, out=squared), indices
        )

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
    return PackedRows(rows, pilot.coarsest_screen(pilot.kth_smallest(TYPICAL_K / len(rows))))

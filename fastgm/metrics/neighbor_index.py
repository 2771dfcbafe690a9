"""Exact nearest neighbours in rows that are searched again and again."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastgm.data import ArrayRows, Rows, Samples, as_rows, matching_rows
from fastgm.engine.pairs.block_cache import PackedRows
from fastgm.engine.pairs.passes import pack_ahead
from fastgm.engine.pairs.plan import MOST_LANES, blocks, plan_pass
from fastgm.engine.pairs.survey import choose_frame, lengths_of
from fastgm.engine.search.nearest import (
    FEW_ROWS,
    MOST_PLAIN_K,
    Search,
    find_nearest,
    require_room,
    sweep_nearest,
)
from fastgm.engine.search.products import choose_product_packing, find_largest_products, sweep_products
from fastgm.engine.search.pruning import is_long
from fastgm.engine.search.short_sides import (
    packed_lengths,
)
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.settings import require_memory
from fastgm.errors import InputError, one_of
from fastgm.metrics.neighbors.nearest import METRICS, Neighbors, as_neighbors, checked_k, compared
from fastgm.tiles.half_panel import for_few_lanes
from fastgm.tiles.sweep import Pairs

# The screen is chosen for this many neighbours of queries like the data. It is exact for any others.
TYPICAL_K = 10
# For this many, packing the rows again costs little, and a search that prepares them afresh may be pruned.
MANY_QUERIES = 2**13
# With few rows or a large k, a batch of this many queries is quicker as a plain search, though that packs
# the rows again.
BATCH_QUERIES = 256


class NeighborIndex:
    """Packs `data` once; `query` then gives what `nearest_neighbors` would, from any thread.

    The index holds its own copy of the rows in memory, so later changes to `data` do not reach it.
    It pickles as those rows, and is packed again when loaded.

    Parameters
    ----------
    data : array-like, path or list of paths
        The rows to search.
    metric : {"euclidean", "cosine", "inner_product"}
        As for `nearest_neighbors`.

    Examples
    --------
    >>> import fastgm as gm
    >>> index = gm.NeighborIndex([[0, 0], [3, 4], [6, 8]])
    >>> index.query([[3, 3]], k=2).indices.tolist()
    [[1, 0]]
    """

    def __init__(self, data: Samples, *, metric: str = "euclidean") -> None:
        self._metric = one_of("metric", metric, METRICS)
        rows = compared(as_rows(data, "data"), metric)
        size = len(rows) * rows.width * (rows.dtype.itemsize + 1)
        require_memory(size, f"an index of {rows.name}", "nearest_neighbors reads it block by block")
        own = _copied(rows)
        try:
            self._pack(own)
        except InputError:
            # Again from the source, for a message with the user's own file and row.
            lengths_of(rows, choose_frame(rows))
            raise

    @property
    def metric(self) -> str:
        """The name of the metric."""
        return self._metric

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"NeighborIndex({len(self):,} rows of {self._rows.width:,}, metric={self.metric!r})"

    def query(self, queries: Samples, *, k: int = 1) -> Neighbors:
        """Each query's k nearest rows, exactly. Equal distances go to the lower index.

        Parameters
        ----------
        queries : array-like, path or list of paths
            The rows to search from.
        k : int
            The number of neighbours, up to the number of rows.

        Returns
        -------
        Neighbors
            `distances` and `indices`, both of shape (queries, k).

        Examples
        --------
        >>> import fastgm as gm
        >>> gm.NeighborIndex([[1, 0], [3, 4]], metric="inner_product").query([[2, 1]]).distances.tolist()
        [[10.0]]
        """
        rows = self._rows
        lanes = compared(matching_rows(data=rows, queries=queries)[1], self.metric)
        require_room(len(lanes), k := checked_k(k, rows, within=False))
        is_products = self.metric == "inner_product"
        gains = k > MOST_PLAIN_K or len(rows) <= FEW_ROWS
        if (gains and len(lanes) >= BATCH_QUERIES) or (
            not is_products and len(lanes) >= MANY_QUERIES and is_long(lanes, rows)
        ):
            with settings.using(replace(settings.current(), client=None, checkpoint=None)):
                found = (
                    find_largest_products(lanes, rows.source, k)
                    if is_products
                    else find_nearest(lanes, rows.source, k, standalone=True)
                )
        elif is_products:
            found = sweep_products(rows.packing, lanes, rows, self._lengths, k)
        else:
            found = sweep_nearest(Search(lanes, rows, k), rows.packing)
        return as_neighbors(found, self.metric)

    def _pack(self, rows: ArrayRows) -> None:
        if self.metric == "inner_product":
            packing = choose_product_packing(rows, rows, TYPICAL_K, is_reused=True)
            self._lengths = packed_lengths(rows, packing)
        else:
            packing = Search(rows, rows, TYPICAL_K).packing
        # The blocks that would suit very many queries, whatever the number that come.
        plan = plan_pass(2**10 * MOST_LANES, len(rows), rows.width, packing.format, Pairs.ALL)
        self._rows = PackedRows(rows, for_few_lanes(packing), plan.rows_per_task)
        pack_ahead(self._rows)

    def __getstate__(self) -> dict[str, Any]:
        # Without the packed blocks, whose format depends on the processor.
        rows = self._rows
        return {"metric": self.metric, "name": rows.name, "array": rows.array, "columns": rows.columns}

    def __setstate__(self, state: dict[str, Any]) -> None:
        rows = ArrayRows(state["name"], state["array"])
        rows.columns = state["columns"]
        self._metric = state["metric"]
        self._pack(rows)


def _copied(rows: Rows) -> ArrayRows:
    """The rows in an array of their own, filled a block at a time."""
    array = np.empty((len(rows), rows.width), rows.dtype)
    for span in blocks(len(rows), max(2**20 // rows.width, 1)):
        array[span] = rows.read(span.start, span.stop)
    copy = ArrayRows(rows.name, array.reshape(rows.shape))
    copy.columns = rows.columns
    return copy

"""The searches of one divergence from samples, each made once."""

import numpy as np

from fastgm.data import Rows
from fastgm.engine.search import find_nearest


class Searches:
    """Each finds at least `least_k` neighbours, so that a later step need not search again for more."""

    def __init__(self, least_k: int) -> None:
        self.least_k = least_k
        self._found: dict[tuple[Rows, Rows | None], tuple[np.ndarray, np.ndarray]] = {}

    def nearest(self, queries: Rows, data: Rows | None, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Squared distances and indices, among the other queries or among `data` less a query's copies."""
        found = self._found.get((queries, data))
        if found is None or found[0].shape[1] < k:
            depth = max(k, min(self.least_k, len(data or queries) - 1))
            found = find_nearest(queries, data, depth, skip_copies=data is not None)
            self._found[queries, data] = found
        return found[0][:, :k], found[1][:, :k]

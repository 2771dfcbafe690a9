"""Each query window's nearest window of the data, and whether it is near enough to be a copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.data import Rows, Samples, matching_rows
from fastgm.engine.search import find_nearest
from fastgm.engine.survey import choose_frame, lengths_of
from fastgm.metrics.blocks import row_blocks
from fastgm.metrics.images.windows import Grid, Layout, WindowRows
from fastgm.results import Result

COPY_RATIO = 0.4
SPACING_NEIGHBOR = 10
# An image that is in the data many times, slightly altered, has close neighbours but keeps its contrast.
CONTRAST_SHARE = 0.5


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ImageMatches(Result):
    """One entry of each array per query. `copy_share` is the mean of `is_copy`."""

    copy_share: float
    is_copy: np.ndarray
    indices: np.ndarray
    distances: np.ndarray

    def arrays(self) -> dict[str, np.ndarray]:
        """Every per-query field by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


def checked_images(
    queries: Samples, data: Samples, shape: Sequence[int] | None, channels: str | None
) -> tuple[Rows, Rows, Layout]:
    queries, data = matching_rows(queries=queries, data=data)
    layout = Layout.of([queries, data], shape, channels)
    # Whole images, so that a bad pixel is reported at its own column, even where no window covers it.
    for rows in (queries, data):
        lengths_of(rows, choose_frame(rows))
    return queries, data, layout


def match_windows(
    queries: Rows, query_grid: Grid, data: Rows, data_grid: Grid
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each query window: the nearest data window's number, its distance, and that over its spacing."""
    candidates = WindowRows(data, data_grid)
    squared, nearest = find_nearest(WindowRows(queries, query_grid), candidates, 1)
    distances = np.sqrt(squared[:, 0])
    matched, place = np.unique(nearest[:, 0], return_inverse=True)
    spacing = _spacing(candidates.select(matched), WindowRows(data, query_grid), data_grid.layout.channels)
    with np.errstate(divide="ignore"):
        ratios = np.divide(distances, spacing[place], out=np.zeros_like(distances), where=distances > 0)
    return nearest[:, 0], distances, ratios


def search_settings(queries: Rows, data: Rows, **options: Any) -> dict[str, Any]:
    return {**options, "n_queries": len(queries), "n_data": len(data)}


def _spacing(windows: Rows, others: Rows, channels: int) -> np.ndarray:
    """How far from each window an unrelated one can be expected."""
    squared = find_nearest(windows, others, min(SPACING_NEIGHBOR, len(others)), skip_copies=True).values
    spacing = np.sqrt(np.max(squared, axis=1, where=np.isfinite(squared), initial=0))
    for start, stop in row_blocks(windows):
        pixels = windows.read_float64(start, stop).reshape(stop - start, -1, channels)
        contrast = np.linalg.norm(pixels - pixels.mean(axis=1, keepdims=True), axis=(1, 2))
        spacing[start:stop] = np.maximum(spacing[start:stop], CONTRAST_SHARE * contrast)
    return spacing

"""What the searches among images share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.data import Rows, Samples, matching_rows
from fastgm.data.sampling import sample_indices
from fastgm.engine.pairs.survey import choose_frame, lengths_of
from fastgm.errors import InputError
from fastgm.metrics.blocks import row_blocks
from fastgm.metrics.images.windows import ImageLayout
from fastgm.results import Result

# Among this many images, bytes reach beyond the first value, and rescaled pixels stay below the second.
SCALE_IMAGES, LEAST_BYTES_REACH, MOST_UNITS_REACH = 16, 100, 4


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ImageMatches(Result):
    """What a search among images found. Each array has one entry for each query.

    Attributes
    ----------
    copy_share : float
        The mean of `is_copy`.
    is_copy, indices, distances : ndarray
        Whether the query is a copy, and of which image of the data, at what distance.

    Examples
    --------
    >>> import numpy as np
    >>> import fastgm as gm
    >>> data = np.random.default_rng(0).random((20, 12, 12))
    >>> gm.image_neighbors(data[[7]], data).is_copy.tolist()
    [True]
    """

    copy_share: float
    is_copy: np.ndarray
    indices: np.ndarray
    distances: np.ndarray

    def arrays(self) -> dict[str, np.ndarray]:
        """Every per-query field by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


def checked_images(
    queries: Samples, data: Samples, shape: Sequence[int] | None, channels: str | None
) -> tuple[Rows, Rows, ImageLayout]:
    queries, data = matching_rows(queries=queries, data=data)
    layout = ImageLayout.of([queries, data], shape, channels)
    # Whole images, so that a bad pixel is reported at its own column, even where no window covers it.
    for rows in (queries, data):
        lengths_of(rows, choose_frame(rows))
    _require_one_scale(queries, data)
    return queries, data, layout


def _require_one_scale(queries: Rows, data: Rows) -> None:
    """Bytes, pixels in [0, 1] and centred pixels never match each other, so every copy would be missed."""
    samples = [rows.take(sample_indices(len(rows), SCALE_IMAGES)) for rows in (queries, data)]
    for first, second in (samples, samples[::-1]):
        top = float(second.max())
        # Whole numbers this small may be dark bytes.
        is_shrunk = top > LEAST_BYTES_REACH and first.max() < MOST_UNITS_REACH and np.any(first % 1)
        is_centred = top > 0 and second.min() >= 0 and np.mean(first < -top / 4) > 1 / 4
        if is_shrunk or is_centred:
            ours, theirs = (f"{float(each.min()):.3g} to {float(each.max()):.3g}" for each in samples)
            raise InputError(
                f"the pixels of {queries.name} run from {ours}, but those of {data.name} from {theirs}; "
                "put both sets on one scale"
            )


def search_settings(queries: Rows, data: Rows, **options: Any) -> dict[str, Any]:
    return {**options, "n_queries": len(queries), "n_data": len(data)}


def contrasts(windows: Rows) -> np.ndarray:
    """Each window's distance from a blank one of its mean colour."""
    found = np.empty(len(windows))
    for start, stop in row_blocks(windows):
        pixels = windows.read_float64(start, stop).reshape(stop - start, -1, windows.shape[-1])
        found[start:stop] = np.linalg.norm(pixels - pixels.mean(axis=1, keepdims=True), axis=(1, 2))
    return found

"""Nearest images, exactly, over shifts and flips."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastgm.data import Rows, Samples
from fastgm.engine.search import find_nearest
from fastgm.errors import InputError, positive_number, whole_number
from fastgm.metrics.images.common import ImageMatches, checked_images, contrasts, search_settings
from fastgm.metrics.images.windows import Grid, WindowRows

SPACING_NEIGHBOR = 10
# An image that is in the data many times, slightly altered, has close neighbours but keeps its contrast.
CONTRAST_SHARE = 0.5


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ImageNeighbors(ImageMatches):
    """A query resembles `data[indices]`, mirrored if `flipped`, then moved by `shifts` as (down, right)."""

    shifts: np.ndarray
    flipped: np.ndarray
    ratios: np.ndarray


def image_neighbors(
    queries: Samples,
    data: Samples,
    *,
    max_shift: int = 4,
    flips: bool = True,
    threshold: float = 0.4,
    shape: Sequence[int] | None = None,
    channels: str | None = None,
) -> ImageNeighbors:
    """Each query's nearest image of `data`, exactly, over every shift and left-right flip of that image.

    The distance is Euclidean, over the query without a border of `max_shift` pixels. Whatever a
    shift brought in at the edge therefore plays no part. Equal distances go to the lower index.

    Parameters
    ----------
    queries, data : samples
        Images of one size.
    max_shift : int
        In pixels, along each axis.
    flips : bool
        Whether to search mirror images too.
    threshold : float
        A query is a copy if its distance is at most this share of the match's spacing, which is the
        match's own distance to its tenth neighbour in `data`, and at least half its contrast.
    shape : tuple of int, optional
        Of one image, such as (28, 28), for flat rows.
    channels : {"first", "last"}, optional
        By default, whichever of those axes has at most 4 entries.

    Returns
    -------
    ImageNeighbors
        For each query `indices`, `distances`, `shifts`, `flipped`, `ratios` and `is_copy`.

    Examples
    --------
    >>> import numpy as np
    >>> import fastgm as gm
    >>> data = np.random.default_rng(0).random((20, 12, 12))
    >>> found = gm.image_neighbors(np.roll(data[[7]], 2, axis=2), data, max_shift=2)
    >>> found.indices.tolist(), found.shifts.tolist(), found.copy_share
    ([7], [[0, 2]], 1.0)
    """
    margin, threshold = (
        whole_number("max_shift", max_shift, at_least=0),
        positive_number("threshold", threshold),
    )
    queries, data, layout = checked_images(queries, data, shape, channels)
    height, width = layout.height - 2 * margin, layout.width - 2 * margin
    if min(height, width) < 1:
        raise InputError(
            f"max_shift={margin} leaves nothing of the {layout.height} x {layout.width} images of {data.name}"
        )
    # The smallest shift comes first, and so wins a tie.
    corners = sorted(range(2 * margin + 1), key=lambda corner: abs(corner - margin))
    variants = Grid(layout, height, width, corners, corners, bool(flips))
    interior = Grid(layout, height, width, [margin], [margin])
    candidates = WindowRows(data, variants)
    squared, nearest = find_nearest(WindowRows(queries, interior), candidates, 1)
    distances = np.sqrt(squared[:, 0])
    indices, flip, top, left = variants.decode(nearest[:, 0])
    matches, place = np.unique(nearest[:, 0], return_inverse=True)
    spacing = _spacing(candidates.select(matches), WindowRows(data, interior))
    with np.errstate(divide="ignore"):
        ratios = np.divide(distances, spacing[place], out=np.zeros_like(distances), where=distances > 0)
    is_copy = ratios <= threshold
    return ImageNeighbors(
        copy_share=float(is_copy.mean()),
        is_copy=is_copy,
        indices=indices,
        distances=distances,
        shifts=margin - np.stack([top, left], axis=1),
        flipped=flip == 1,
        ratios=ratios,
        settings=search_settings(queries, data, max_shift=margin, flips=bool(flips), threshold=threshold),
    )


def _spacing(windows: Rows, others: Rows) -> np.ndarray:
    """How far from each window an unrelated one can be expected."""
    squared = find_nearest(windows, others, min(SPACING_NEIGHBOR, len(others)), skip_copies=True).values
    farthest = np.sqrt(np.max(squared, axis=1, where=np.isfinite(squared), initial=0))
    return np.maximum(farthest, CONTRAST_SHARE * contrasts(windows))

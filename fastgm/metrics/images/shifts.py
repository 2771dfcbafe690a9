"""Nearest images, exactly, over shifts and flips."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastgm.data import Samples
from fastgm.errors import InputError, positive_number, whole_number
from fastgm.metrics.images.matching import (
    COPY_RATIO,
    ImageMatches,
    checked_images,
    match_windows,
    search_settings,
)
from fastgm.metrics.images.windows import Grid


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
    threshold: float = COPY_RATIO,
    shape: Sequence[int] | None = None,
    channels: str | None = None,
) -> ImageNeighbors:
    """Each query's nearest image of `data`, exactly, over every shift and left-right flip of that image.

    The distance is Euclidean, over the query without a border of `max_shift` pixels. Whatever a
    shift brought in at the edge therefore plays no part. Equal distances go to the lower index.

    threshold: a query is a copy if its distance is at most this share of the match's spacing, which
        is the match's own distance to its tenth neighbour in `data`, and at least half its contrast.
    shape: of one image, such as (28, 28), for flat rows.
    channels: "first" or "last". By default, whichever of those axes has at most 4 entries.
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
    windows, distances, ratios = match_windows(queries, interior, data, variants)
    indices, flip, top, left = variants.decode(windows)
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

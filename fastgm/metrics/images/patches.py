"""A distance from an image to all that can be assembled from pieces of the data."""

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

# Low enough for a collage whose seams cut through most patches.
LEAST_COPIED_SHARE = 0.25


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PatchNeighbors(ImageMatches):
    """`indices` is the image that supplies most patches. The `patch_` arrays are [query, down, across].

    A patch's match has its (top, left) at `patch_corners` of `data[patch_indices]`, after mirroring that
    image if `patch_flipped`.
    """

    copied_shares: np.ndarray
    patch_indices: np.ndarray
    patch_corners: np.ndarray
    patch_flipped: np.ndarray
    patch_distances: np.ndarray
    patch_ratios: np.ndarray


def patch_neighbors(
    queries: Samples,
    data: Samples,
    *,
    patch_size: int = 8,
    stride: int = 1,
    flips: bool = True,
    threshold: float = COPY_RATIO,
    shape: Sequence[int] | None = None,
    channels: str | None = None,
) -> PatchNeighbors:
    """Cut each query into squares, and find each one's nearest square anywhere in `data`, exactly.

    The distance is sqrt(Σ r²) over a query's patches: the Euclidean distance to the best collage.
    Where `patch_size` does not divide a side, the last patch overlaps the one before it.

    stride: search only every so many positions of the data, which is stride² times less work.
    threshold, shape, channels: as for `image_neighbors`. The threshold judges each patch, and a query
        is a copy if at least a quarter of its patches are. Patches of one colour do not count.
    """
    size, stride = whole_number("patch_size", patch_size, at_least=2), whole_number("stride", stride)
    threshold = positive_number("threshold", threshold)
    queries, data, layout = checked_images(queries, data, shape, channels)
    if size > min(layout.height, layout.width):
        raise InputError(
            f"patch_size={size} exceeds the {layout.height} x {layout.width} images of {data.name}"
        )

    def grid(step: int, flips: bool) -> Grid:
        tops, lefts = ([*range(0, side - size, step), side - size] for side in (layout.height, layout.width))
        return Grid(layout, size, size, tops, lefts, flips)

    tiles, everywhere = grid(size, False), grid(stride, bool(flips))
    windows, distances, ratios = (
        found.reshape(len(queries), *tiles.shape[1:])
        for found in match_windows(queries, tiles, data, everywhere)
    )
    images, flip, top, left = everywhere.decode(windows)
    copied_shares = (ratios <= threshold).mean(axis=(1, 2))
    is_copy = copied_shares >= LEAST_COPIED_SHARE
    return PatchNeighbors(
        copy_share=float(is_copy.mean()),
        is_copy=is_copy,
        indices=np.array([_most_common(sources) for sources in images]),
        distances=np.linalg.norm(distances, axis=(1, 2)),
        copied_shares=copied_shares,
        patch_indices=images,
        patch_corners=np.stack([top, left], axis=-1),
        patch_flipped=flip == 1,
        patch_distances=distances,
        patch_ratios=ratios,
        settings=search_settings(
            queries, data, patch_size=size, stride=stride, flips=bool(flips), threshold=threshold
        ),
    )


def _most_common(values: np.ndarray) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])

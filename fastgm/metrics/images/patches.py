"""A distance from an image to all that can be assembled from pieces of the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastgm.data import Samples
from fastgm.engine.search import find_nearest
from fastgm.errors import InputError, positive_number, whole_number
from fastgm.metrics.images.common import ImageMatches, checked_images, contrasts, search_settings
from fastgm.metrics.images.windows import Grid, WindowRows

RIVAL = 10
# A patch with under this share of its image's mean contrast can match by chance.
FAINT = 0.25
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
    patch_copied: np.ndarray


def patch_neighbors(
    queries: Samples,
    data: Samples,
    *,
    patch_size: int = 8,
    stride: int = 1,
    flips: bool = True,
    threshold: float = 0.5,
    shape: Sequence[int] | None = None,
    channels: str | None = None,
) -> PatchNeighbors:
    """Cut each query into squares, and find each one's nearest square anywhere in `data`, exactly.

    The distance is sqrt(Σ r²) over a query's patches: the Euclidean distance to the best collage.
    Where `patch_size` does not divide a side, the last patch overlaps the one before it.

    Parameters
    ----------
    queries, data : samples
        Images of one size.
    patch_size : int
        A square's side, in pixels.
    stride : int
        Search only every so many positions of the data, which is stride² times less work.
    threshold : float
        A patch is copied if its nearest match is within this share of the distance to its tenth, or if
        two patches beside it continue the same piece of the same image. Nearly blank patches never
        count. A query is a copy if a quarter of its patches are.
    flips, shape, channels
        As for `image_neighbors`.

    Returns
    -------
    PatchNeighbors
        For each query `is_copy` and `copied_shares`, and for each patch its source.

    Examples
    --------
    >>> import numpy as np
    >>> import fastgm as gm
    >>> data = np.random.default_rng(0).random((20, 8, 8))
    >>> collage = np.vstack([data[3, :4], data[9, 4:]])
    >>> gm.patch_neighbors(collage[None], data, patch_size=4).patch_indices.tolist()
    [[[3, 3], [9, 9]]]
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
    patches, candidates = WindowRows(queries, tiles), WindowRows(data, everywhere)
    squared, nearest = find_nearest(patches, candidates, min(RIVAL, len(candidates)))
    by_patch = (len(queries), *tiles.shape[1:])
    distances, rivals = (np.sqrt(squared[:, rank]).reshape(by_patch) for rank in (0, -1))
    # A patch with many exact matches, such as a blank one, is commonplace.
    ratios = np.divide(distances, rivals, out=np.ones(by_patch), where=rivals > 0)
    images, flip, top, left = everywhere.decode(nearest[:, 0].reshape(by_patch))
    sources = np.stack(
        [images, flip, top - np.array(tiles.tops)[:, None], left - np.array(tiles.lefts)], axis=-1
    )
    contrast = contrasts(patches).reshape(by_patch)
    detailed = contrast > FAINT * contrast.mean(axis=(1, 2), keepdims=True)
    copied = detailed & ((ratios <= threshold) | _continued(sources))
    copied_shares = copied.mean(axis=(1, 2))
    is_copy = copied_shares >= LEAST_COPIED_SHARE
    return PatchNeighbors(
        copy_share=float(is_copy.mean()),
        is_copy=is_copy,
        indices=np.array([_most_common(of_query) for of_query in images]),
        distances=np.linalg.norm(distances, axis=(1, 2)),
        copied_shares=copied_shares,
        patch_indices=images,
        patch_corners=np.stack([top, left], axis=-1),
        patch_flipped=flip == 1,
        patch_distances=distances,
        patch_ratios=ratios,
        patch_copied=copied,
        settings=search_settings(
            queries, data, patch_size=size, stride=stride, flips=bool(flips), threshold=threshold
        ),
    )


def _continued(sources: np.ndarray) -> np.ndarray:
    """Whether two adjacent patches have the same image, flip and offset. Duplicates cannot hide that."""
    count = np.zeros(sources.shape[:3], int)
    for axis in (1, 2):
        same = ~np.diff(sources, axis=axis).any(axis=-1)
        count += np.insert(same, 0, False, axis)
        count += np.insert(same, same.shape[axis], False, axis)
    return count >= 2


def _most_common(values: np.ndarray) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])

"""Rows as thumbnails, when they are images."""

import base64
import io
import math
from collections.abc import Sequence

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample_indices

SHORTEST_SIDE, LARGEST_LOSSLESS_SIDE, THUMBNAIL_SIDE = 8, 64, 128
SAMPLED_ROWS, LEAST_CORRELATION = 64, 0.5


def image_shape(sets: Sequence[Rows]) -> tuple[int, ...] | None:
    """The shape of a row as an image, or None. Flat rows count if, as squares, their neighbours agree."""
    for rows in sets:
        if len(rows.shape) > 2:
            return rows.shape[1:] if _is_image(rows.shape[1:]) else None
    rows = sets[0]
    grey, colour = math.isqrt(rows.width), math.isqrt(rows.width // 3)
    squares = [(grey, grey), (colour, colour, 3), (3, colour, colour)]
    shapes = [shape for shape in squares if math.prod(shape) == rows.width and _is_image(shape)]
    if not shapes:
        return None
    block = rows.take(sample_indices(len(rows), SAMPLED_ROWS)).astype(np.float64)
    block -= block.mean(axis=0)
    block /= np.abs(block).max() or 1.0
    correlation, shape = max((_smoothness(_as_images(block, shape)), shape) for shape in shapes)
    return shape if correlation > LEAST_CORRELATION else None


def _as_images(block: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """As [image, y, x, channel]."""
    images = block.reshape(len(block), *shape)
    if len(shape) == 2:
        return images[..., np.newaxis]
    return np.moveaxis(images, 1, -1) if shape[0] < shape[-1] and shape[0] <= 4 else images


def _is_image(shape: tuple[int, ...]) -> bool:
    *sides, channels = _as_images(np.empty((0, math.prod(shape))), shape).shape[1:]
    return len(sides) == 2 and min(sides) >= SHORTEST_SIDE and channels in (1, 3, 4)


def _smoothness(images: np.ndarray) -> float:
    """The correlation between adjacent pixels, down or across, whichever is less."""
    down, across = images[:, 1:] * images[:, :-1], images[:, :, 1:] * images[:, :, :-1]
    return float(min(down.mean(), across.mean()) / (np.square(images).mean() or 1.0))


def thumbnails(block: np.ndarray, shape: tuple[int, ...], black: float, white: float) -> list[str]:
    """A data URL for each row."""
    from PIL import Image

    urls = []
    for image in _as_images(block, shape):
        shares = (image[..., :3].astype(np.float64).clip(black, white) - black) / (white - black or 1.0)
        picture = Image.fromarray(np.rint(255 * shares).astype(np.uint8).squeeze())
        kind = "png" if max(picture.size) <= LARGEST_LOSSLESS_SIDE else "jpeg"
        picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        picture.save(file := io.BytesIO(), kind, quality=85)
        urls.append(f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}")
    return urls

"""Rows of numbers seen as images: their shape, their scale of values, and their size."""

import math

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample_indices

SHORTEST_SIDE = 8
SAMPLED_ROWS, LEAST_CORRELATION = 64, 0.5
USUAL_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))


def image_shape(rows: Rows) -> tuple[int, ...] | None:
    """The shape of a row as an image, or None. Flat rows count if, as squares, their neighbours agree."""
    if len(rows.shape) > 2:
        return rows.shape[1:] if is_image(rows.shape[1:]) else None
    grey, colour = math.isqrt(rows.width), math.isqrt(rows.width // 3)
    squares = [(grey, grey), (colour, colour, 3), (3, colour, colour)]
    shapes = [shape for shape in squares if math.prod(shape) == rows.width and is_image(shape)]
    if not shapes:
        return None
    block = _sample(rows)
    block -= block.mean(axis=0)
    block /= np.abs(block).max() or 1.0
    correlation, shape = max((_smoothness(as_images(block, shape)), shape) for shape in shapes)
    return shape if correlation > LEAST_CORRELATION else None


def as_images(block: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """As (image, y, x, channel)."""
    images = block.reshape(len(block), *shape)
    if len(shape) == 2:
        return images[..., np.newaxis]
    return np.moveaxis(images, 1, -1) if shape[0] < shape[-1] and shape[0] <= 4 else images


def is_image(shape: tuple[int, ...]) -> bool:
    if len(shape) not in (2, 3):
        return False
    *sides, channels = as_images(np.empty((0, math.prod(shape))), shape).shape[1:]
    return min(sides) >= SHORTEST_SIDE and channels in (1, 3, 4)


def value_range(rows: Rows) -> tuple[float, float]:
    """Black and white, for showing the rows: a usual range if a sample spans most of one."""
    if rows.dtype == np.uint8 and _sample(rows).max() > 16:
        return 0.0, 255.0
    block = _sample(rows)
    low, high = float(block.min()), float(block.max())
    for black, white in USUAL_RANGES:
        if black <= low and high <= white and high - low > (white - black) / 2:
            return black, white
    return low, high


def as_bytes(images: np.ndarray, black: float, white: float) -> np.ndarray:
    """uint8 RGB from grey, RGB or RGBA, channels last."""
    images = images[..., :3]
    if images.dtype != np.uint8 or (black, white) != (0, 255):
        shares = (np.nan_to_num(images.astype(np.float64)).clip(black, white) - black) / (white - black or 1)
        images = np.rint(255 * shares).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(images, (*images.shape[:3], 3)))


def resized(images: np.ndarray, size: tuple[int, int] | None) -> np.ndarray:
    """uint8 RGB images at a height and width."""
    from PIL import Image

    if size is None or images.shape[1:3] == tuple(size):
        return images
    scaled = [Image.fromarray(image).resize(size[::-1], Image.Resampling.BICUBIC) for image in images]
    return np.array(scaled, np.uint8).reshape(len(images), *size, 3)


def _sample(rows: Rows) -> np.ndarray:
    block = rows.take(sample_indices(len(rows), SAMPLED_ROWS)).astype(np.float64)
    return np.nan_to_num(block, posinf=0, neginf=0)


def _smoothness(images: np.ndarray) -> float:
    """The correlation between adjacent pixels, down or across, whichever is less."""
    down, across = images[:, 1:] * images[:, :-1], images[:, :, 1:] * images[:, :, :-1]
    return float(min(down.mean(), across.mean()) / (np.square(images).mean() or 1.0))

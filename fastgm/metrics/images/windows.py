"""Rectangular parts of images as rows, cut on demand."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastgm.data import Rows
from fastgm.errors import InputError, one_of, whole_number

MOST_GUESSED_CHANNELS = 4


@dataclass(frozen=True)
class ImageLayout:
    """How a flat row holds an image."""

    height: int
    width: int
    channels: int
    channels_first: bool

    @classmethod
    def of(cls, sets: Sequence[Rows], shape: Sequence[int] | None, channels: str | None) -> ImageLayout:
        rows = max(sets, key=lambda rows: len(rows.shape))
        if shape is None:
            shape = rows.shape[1:]
        elif not np.iterable(shape) or math.prod(whole_number("shape", size) for size in shape) != rows.width:
            raise InputError(f"shape={shape!r} does not hold the {rows.width} features of {rows.name}")
        if len(shape) not in (2, 3):
            raise InputError(
                f"{rows.name} has samples of shape {tuple(shape)}, not images; give a shape such as (28, 28)"
            )
        if channels is not None:
            one_of("channels", channels, ("first", "last"))
        if len(shape) == 2:
            return cls(shape[0], shape[1], 1, False)
        if channels is None and (shape[0] <= MOST_GUESSED_CHANNELS) == (shape[2] <= MOST_GUESSED_CHANNELS):
            raise InputError(
                f"{rows.name} has images of shape {tuple(shape)}; say whether channels is 'first' or 'last'"
            )
        if channels == "first" or (channels is None and shape[0] <= MOST_GUESSED_CHANNELS):
            return cls(shape[1], shape[2], shape[0], True)
        return cls(shape[0], shape[1], shape[2], False)

    def unflatten(self, block: np.ndarray) -> np.ndarray:
        """As [image, y, x, channel]."""
        if self.channels_first:
            return block.reshape(-1, self.channels, self.height, self.width).transpose(0, 2, 3, 1)
        return block.reshape(-1, self.height, self.width, self.channels)


@dataclass(frozen=True)
class Grid:
    """Windows of one size at every top and left, in an image and, with `flips`, in its mirror image."""

    layout: ImageLayout
    height: int
    width: int
    tops: Sequence[int]
    lefts: Sequence[int]
    flips: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1 + self.flips, len(self.tops), len(self.lefts)

    def __len__(self) -> int:
        return math.prod(self.shape)

    def decode(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The image, flip (0 or 1), top and left of each numbered window."""
        image, place = np.divmod(windows, len(self))
        flip, top, left = np.unravel_index(place, self.shape)
        return image, flip, np.asarray(self.tops)[top], np.asarray(self.lefts)[left]


class WindowRows(Rows):
    """Every window of the first image, then of the second, and so on. Channels come last."""

    def __init__(self, images: Rows, grid: Grid) -> None:
        shape = (len(images) * len(grid), grid.height, grid.width, grid.layout.channels)
        super().__init__(images.name, shape, images.dtype)
        self.images, self.grid = images, grid

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.take(np.arange(start, stop))

    def take(self, indices: np.ndarray) -> np.ndarray:
        grid, channels = self.grid, self.grid.layout.channels
        image, flip, top, left = grid.decode(indices)
        needed, place = np.unique(image, return_inverse=True)
        pixels = grid.layout.unflatten(self.images.take(needed))
        versions = np.stack([pixels, pixels[:, :, ::-1]]) if grid.flips else pixels[None]
        # With x and the channel as one axis, each line of a window is copied in one piece.
        lines = versions.reshape(*versions.shape[:3], grid.layout.width * channels)
        windows = sliding_window_view(lines, (grid.height, grid.width * channels), axis=(2, 3))
        block = windows[flip, place, top, left * channels]
        return np.ascontiguousarray(block).reshape(len(indices), self.width)

    def locate(self, row: int) -> str:
        return self.images.locate(row // len(self.grid))

    def detach_range(self, start: int, stop: int) -> Rows:
        return self.detach_indices(np.arange(start, stop))

    def detach_indices(self, indices: np.ndarray) -> Rows:
        image, window = np.divmod(indices, len(self.grid))
        needed, place = np.unique(image, return_inverse=True)
        return WindowRows(self.images.detach_indices(needed), self.grid).select(
            place * len(self.grid) + window
        )

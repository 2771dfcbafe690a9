"""Image files, through Pillow: one sample each, as (height, width) or (height, width, 3)."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fastgm.data.readers.decoded import DecodedRows
from fastgm.data.reading import reading
from fastgm.data.rows import Rows
from fastgm.errors import InputError

# Some of Pillow's other decoders run outside programs.
IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "BMP")
DEEP_MODES = ("I", "I;16")
GREY_MODES = ("1", "L", "LA")


class ImageRows(DecodedRows):
    def __init__(self, name: str, paths: list[Path], mode: str, size: tuple[int, int]) -> None:
        self.paths, self.mode, self.size = paths, mode, size
        shape = (len(paths), size[1], size[0], *([3] if mode == "RGB" else []))
        dtype = np.dtype(np.uint16 if mode == "I" else np.uint8)
        super().__init__(name, shape, dtype, partial(_decode, paths, mode, size), 1)

    def locate(self, row: int) -> str:
        return str(self.paths[row])

    def detach_range(self, start: int, stop: int) -> Rows:
        return ImageRows(self.name, self.paths[start:stop], self.mode, self.size)

    def detach_indices(self, indices: np.ndarray) -> Rows:
        return ImageRows(self.name, [self.paths[index] for index in indices], self.mode, self.size)


def open_images(name: str, paths: list[Path]) -> Rows:
    paths = [path.absolute() for path in paths]
    with _open(paths[0]) as image:
        size, deep = image.size, image.mode in DEEP_MODES
    return ImageRows(name, paths, "I" if deep else "L" if all(map(_is_grey, paths)) else "RGB", size)


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    from PIL import Image

    with (
        reading(str(path)),
        Image.open(path, formats=IMAGE_FORMATS) as image,
    ):
        yield image


def _is_grey(path: Path) -> bool:
    with _open(path) as image:
        return image.mode in GREY_MODES


def _decode(
    paths: list[Path], mode: str, size: tuple[int, int], spans: list[tuple[int, int]]
) -> Generator[np.ndarray]:
    for path in (path for start, stop in spans for path in paths[start:stop]):
        with _open(path) as image:
            if image.size != size:
                raise InputError(
                    f"{path} is {image.width} x {image.height} but the first image is {size[0]} x {size[1]}; "
                    "resize them to one size"
                )
            if (image.mode in DEEP_MODES) != (mode == "I"):
                raise InputError(f"{path} has a different bit depth from the first image")
            pixels = np.asarray(image.convert(mode))
        yield pixels[np.newaxis]

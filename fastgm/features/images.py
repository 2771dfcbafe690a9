"""Images as users hold them: files, archives, arrays of bytes and Pillow images."""

import math
import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from fastgm.data import Rows
from fastgm.data.readers.image_files import ImageFile, as_displayed
from fastgm.data.readers.image_sets import find_images, folder_labels
from fastgm.data.readers.paths import is_path
from fastgm.data.reading import reading
from fastgm.errors import InputError
from fastgm.features.contents import ContentItems, in_parts
from fastgm.features.pixels import as_images, is_image

# Decoding a smaller image is mostly Python, and threads would only hand the GIL back and forth.
FEWEST_PIXELS_FOR_THREADS = 96 * 96
PIXELS_PER_TASK, MOST_IMAGES_PER_TASK = 1 << 21, 64


class ImageItems(ContentItems):
    kind = "images"

    @property
    def picture_size(self) -> tuple[int, int]:
        return self.load(0).size[::-1]

    def decoding(self) -> tuple[int, AbstractContextManager]:
        """How many images a task should decode, and what it should hold meanwhile, going by the first."""
        pixels = math.prod(self.picture_size)
        turn = threading.Lock() if pixels < FEWEST_PIXELS_FOR_THREADS else nullcontext()
        return min(math.ceil(PIXELS_PER_TASK / pixels), MOST_IMAGES_PER_TASK), turn

    def _for_each(self, function: Callable[[int], object], numbers: np.ndarray, label: str) -> None:
        def run(some: np.ndarray) -> None:
            with turn:
                for number in some.tolist():
                    function(number)

        if len(numbers):
            step, turn = self.decoding()
            in_parts(run, numbers, f"{label} {self.name}", step)

    def pictures(self, rows: np.ndarray, size: tuple[int, int] | None = None) -> np.ndarray:
        from PIL import Image

        height, width = size or self.picture_size
        pictures = np.empty((len(rows), height, width, 3), np.uint8)

        def fill(position: int) -> None:
            image = self.load(rows[position])
            pictures[position] = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))

        self._for_each(fill, np.arange(len(rows)), "reading")
        return pictures


class ImageFiles(ImageItems):
    def __init__(self, name: str, files: list[ImageFile]) -> None:
        super().__init__(name, len(files))
        self.files = files
        self._is_checked = np.zeros(len(files), bool)

    def _content(self, index: int) -> bytes:
        return self.files[index].content()

    def _decode(self, index: int, content: bytes) -> Any:
        with self.files[index].opened(content) as image:
            return as_displayed(image, self._place(index))

    def _place(self, index: int) -> str:
        return str(self.files[index])

    def check(self, rows: np.ndarray) -> None:
        # Only decoding finds a file that was cut short.
        self._for_each(self.load, rows[~self._is_checked[self.indices[rows]]], "checking")
        self._is_checked[self.indices[rows]] = True


class ImagesInMemory(ImageItems):
    """Their content is the size and the RGB pixels, so one image has one key in any container."""

    HEADER_BYTES = 16

    @abstractmethod
    def _image(self, index: int) -> Any:
        """A Pillow image of any mode."""

    def _content(self, index: int) -> bytes:
        image = as_displayed(self._image(index), self._place(index))
        return np.array(image.size, "<u8").tobytes() + image.tobytes()

    def _decode(self, index: int, content: bytes) -> Any:
        from PIL import Image

        width, height = np.frombuffer(content, "<u8", 2).tolist()
        return Image.frombytes("RGB", (width, height), content[self.HEADER_BYTES :])


class ImageArray(ImagesInMemory):
    """Rows of bytes, each shaped as an image."""

    def __init__(self, name: str, rows: Rows) -> None:
        super().__init__(name, len(rows))
        self.rows = rows

    def _content(self, index: int) -> bytes:
        [image] = as_images(self.rows.read(index, index + 1), self.rows.shape[1:])
        if image.shape[2] != 3:
            return super()._content(index)
        return np.array(image.shape[1::-1], "<u8").tobytes() + image.tobytes()

    def _image(self, index: int) -> Any:
        return _from_array(self.rows.read(index, index + 1).reshape(self.rows.shape[1:]))

    def _place(self, index: int) -> str:
        return self.rows.locate(index)

    def pictures(self, rows: np.ndarray, size: tuple[int, int] | None = None) -> np.ndarray:
        _, height, width, channels = as_images(self.rows.read(0, 1), self.rows.shape[1:]).shape
        if channels == 4 or tuple(size or (height, width)) != (height, width):
            return super().pictures(rows, size)
        images = as_images(self.rows.take(self.indices[rows]), self.rows.shape[1:])
        return np.array(np.broadcast_to(images, (len(rows), height, width, 3)), order="C")


class ImageObjects(ImagesInMemory):
    """Pillow images, or arrays of bytes of several sizes."""

    def __init__(self, name: str, images: Sequence[Any]) -> None:
        super().__init__(name, len(images))
        self.images = list(images)
        for index, image in enumerate(self.images):
            if not is_pillow_image(image) and not _is_image_array(image):
                raise InputError(f"{self._place(index)} is a {type(image).__name__}, not an image")
            if is_pillow_image(image):
                with reading(self._place(index)):
                    image.load()  # Here, because two threads must not load one image.

    def _image(self, index: int) -> Any:
        image = self.images[index]
        return image if is_pillow_image(image) else _from_array(image)

    def _place(self, index: int) -> str:
        return f"image {index} of {self.name}"


def open_loose_images(source: Any, name: str) -> ImageItems | None:
    """Image files or a list of images. None for anything else, arrays included."""
    if is_image_list(source):
        return ImageObjects(name, source)
    if not (files := find_images(source)):
        return None
    items = ImageFiles(str(source) if is_path(source) else name, files)
    if is_path(source):
        items.labels = folder_labels(files)
        if items.labels is None and len({len(file.path.parts) for file in files}) > 1:
            items.notes = (f"{items.name} has images beside its subfolders. All are used, without classes.",)
    return items


def is_image_list(source: Any) -> bool:
    """Whether this is a list of images that no one array could hold."""
    if not isinstance(source, Sequence) or not len(source):
        return False
    if is_pillow_image(source[0]):
        return True
    # Matrices of one width are more likely batches of rows.
    return all(map(_is_image_array, source)) and len({image.shape[image.ndim == 2 :] for image in source}) > 1


def is_pillow_image(value: Any) -> bool:
    return hasattr(value, "getexif")


def holds_image_bytes(rows: Rows) -> bool:
    return rows.dtype == np.uint8 and is_image(rows.shape[1:])


def _is_image_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and is_image(value.shape)


def _from_array(pixels: np.ndarray) -> Any:
    from PIL import Image

    [image] = as_images(pixels[np.newaxis], pixels.shape)
    return Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image)

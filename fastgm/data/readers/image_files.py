"""Image files, through Pillow: one sample each, upright, as (height, width) or with 3 or 4 channels."""

import io
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from stat import S_ISREG
from typing import Any, NamedTuple

import numpy as np

from fastgm.data.readers.archives import Archive
from fastgm.data.readers.decoded import DecodedRows
from fastgm.data.reading import reading
from fastgm.data.rows import Rows
from fastgm.errors import InputError

# Some of Pillow's other decoders run outside programs.
IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF")
DEEP_MODES = ("I", "I;16", "I;16B")
GREY_MODES = ("1", "L", "LA")
MAX_FILE_BYTES = 1 << 28


class ImageFile(NamedTuple):
    """A file, or the member of an archive with this name and number."""

    path: Path
    archive: Archive | None = None
    number: int = 0

    def __str__(self) -> str:
        return f"{self.path} in {self.archive.path}" if self.archive else str(self.path)

    def content(self) -> bytes:
        with reading(str(self)):
            if self.archive:
                content = self.archive.read(self.number, MAX_FILE_BYTES)
            else:
                size = min(self._regular_size(), MAX_FILE_BYTES)
                # Unbuffered, because each further system call hands the GIL to another thread.
                with self.path.open("rb", buffering=0) as file:
                    content = b""
                    while len(content) < size and (more := file.read(size - len(content))):
                        content += more
        if len(content) == MAX_FILE_BYTES:
            raise InputError(f"{self} is above the limit of {MAX_FILE_BYTES >> 20} MiB for an image")
        return content

    def _regular_size(self) -> int:
        if not S_ISREG((status := self.path.stat()).st_mode):  # Opening a pipe would wait for ever.
            raise InputError(f"{self} is not a regular file")
        return status.st_size

    @contextmanager
    def opened(self, content: bytes | None = None) -> Iterator[Any]:
        """A Pillow image, not yet decoded. Errors inside the block name the file."""
        from PIL import Image, UnidentifiedImageError

        with reading(str(self)), io.BytesIO(self.content() if content is None else content) as file:
            try:
                image = Image.open(file, formats=IMAGE_FORMATS)
            except UnidentifiedImageError:
                raise InputError(f"cannot read {self}: it is none of {', '.join(IMAGE_FORMATS)}") from None
            # A camera's MPO is one photograph, followed by its previews or depth maps.
            if getattr(image, "is_animated", False) and image.format != "MPO":
                raise InputError(f"{self} holds several frames; save each as an image of its own")
            yield image


class ImageRows(DecodedRows):
    """`mode` is the Pillow mode that holds every image of the set, and `size` is (width, height)."""

    def __init__(self, name: str, files: list[ImageFile], mode: str, size: tuple[int, int]) -> None:
        self.files, self.mode, self.size = files, mode, size
        shape = (len(files), size[1], size[0], *([len(mode)] if len(mode) > 1 else []))
        dtype = np.dtype(np.uint16 if mode == "I" else np.uint8)
        super().__init__(name, shape, dtype, partial(_decode, files, mode, size), 1)

    def locate(self, row: int) -> str:
        return str(self.files[row])

    def detach_range(self, start: int, stop: int) -> Rows:
        return ImageRows(self.name, self.files[start:stop], self.mode, self.size)

    def detach_indices(self, indices: np.ndarray) -> Rows:
        return ImageRows(self.name, [self.files[index] for index in indices], self.mode, self.size)


def open_images(name: str, images: Sequence[Path | ImageFile]) -> Rows:
    """The stored values, in the fewest channels that lose none of them."""
    files = [each if isinstance(each, ImageFile) else ImageFile(each.absolute()) for each in images]
    with files[0].opened() as image:
        size, mode = upright(image).size, "I" if image.mode in DEEP_MODES else "L"
    for file in files if mode == "L" else []:
        with file.opened() as image:
            if is_transparent(image):
                return ImageRows(name, files, "RGBA", size)
            if mode == "L" and not _is_grey(image):
                mode = "RGB"
            # Most sets need no more than this look at one header.
            if mode == "RGB" and not image.has_transparency_data:
                break
    return ImageRows(name, files, mode, size)


def upright(image: Any) -> Any:
    """Turned as its EXIF orientation says, which is how every viewer shows it."""
    from PIL import ExifTags, ImageOps

    image.load()  # A TIFF turns itself while loading.
    has_metadata = image.info or image.format != "PNG"  # Asking for none costs a tenth of a small image.
    is_turned = has_metadata and image.getexif().get(ExifTags.Base.Orientation, 1) != 1
    return ImageOps.exif_transpose(image) if is_turned else image


def is_transparent(image: Any) -> bool:
    """Whether any pixel is less than opaque."""
    return image.has_transparency_data and image.convert("RGBA").getchannel("A").getextrema()[0] < 255


def as_displayed(image: Any, name: str) -> Any:
    """8-bit RGB as a viewer shows it: upright, and over white where it is transparent."""
    from PIL import Image

    image = upright(image)
    if image.mode in (*DEEP_MODES, "F"):
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() >> 16:
            raise InputError(
                f"{name} has 32-bit pixels, which have no set black and white; save it in 8 bits"
            )
        # Pillow would clip them at 255.
        image = Image.fromarray((values >> 8).astype(np.uint8))
    if is_transparent(image):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return _converted(image, "RGB")


def _converted(image: Any, mode: str) -> Any:
    # Pillow warns when a palette with transparency goes straight to a mode without.
    image = image.convert("RGBA") if "transparency" in image.info else image
    return image if image.mode == mode else image.convert(mode)


def _is_grey(image: Any) -> bool:
    # WebP and palettes have no grey mode, so their pixels must tell.
    if image.format != "WEBP" and image.mode != "P":
        return image.mode in GREY_MODES
    pixels = np.asarray(_converted(image, "RGB"))
    return bool((pixels == pixels[..., :1]).all())


def _require_exact(file: ImageFile, image: Any, mode: str) -> None:
    """Refuse an image, not yet decoded, whose values `mode` would not hold."""
    # The decoder's arguments name the stored layout. Pillow keeps only the high bytes of "RGB;16B".
    layouts = [str(tile[3]) for tile in image.tile] if image.format in ("PNG", "TIFF") else []
    if image.mode not in DEEP_MODES and (image.mode == "F" or any(";16" in each for each in layouts)):
        raise InputError(
            f"{file} has floating-point or 16-bit colour pixels, which Pillow cannot read exactly; "
            "save the images as a .npy array"
        )
    if (image.mode in DEEP_MODES) != (mode == "I"):
        raise InputError(f"{file} has a different bit depth from the first image")


def _decode(
    files: list[ImageFile], mode: str, size: tuple[int, int], spans: list[tuple[int, int]]
) -> Generator[np.ndarray]:
    for file in (file for start, stop in spans for file in files[start:stop]):
        with file.opened() as stored:
            _require_exact(file, stored, mode)
            image = upright(stored)
            if image.size != size:
                raise InputError(
                    f"{file} is {image.width} x {image.height} but the first image is {size[0]} x {size[1]}; "
                    "resize them to one size"
                )
            if mode == "RGB" and is_transparent(image):
                raise InputError(f"{file} is transparent but earlier images have no alpha; save all alike")
            pixels = np.asarray(image if mode == "I" else _converted(image, mode))
            if mode == "I" and max(-int(pixels.min()), int(pixels.max())) > 1 << 24:
                raise InputError(f"{file} has pixels above 24 bits; save the images as a .npy array")
        yield pixels[np.newaxis]

"""Samples that are rows of numbers already, and the encoder that leaves them so."""

import functools
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

import numpy as np

from fastgm.data import Rows, as_rows
from fastgm.data.readers.image_files import ImageRows, as_displayed
from fastgm.data.readers.image_sets import folder_labels, has_nested_images, holds_images
from fastgm.data.readers.objects import to_array
from fastgm.data.readers.paths import is_path
from fastgm.errors import InputError
from fastgm.features.base import Encoder, EncoderState, Items, Kind, Recipe
from fastgm.features.catalogue import encoders_of_width
from fastgm.features.encoded_rows import EncodedRows
from fastgm.features.feature_files import read_record, require_same_recipe
from fastgm.features.images import is_image_list, is_pillow_image
from fastgm.features.pixels import as_bytes, as_images, image_shape, resized, value_range
from fastgm.features.streams import rereadable
from fastgm.features.texts import holds_texts
from fastgm.metrics.moments.accumulator import MeanAndCovariance
from fastgm.metrics.moments.frechet import ready_moments, refuse_images_beside_moments


class RowItems(Items):
    """Rows, stored moments, or both."""

    kind: Kind = "rows"
    # How the rows were made, if their file says.
    recipe: Recipe | None = None

    def __init__(self, name: str, rows: Rows | None, moments: MeanAndCovariance | None = None) -> None:
        self.name, self._rows, self.moments = name, rows, moments

    @classmethod
    def open(cls, source: Any, name: str, widths: Iterable[int] = ()) -> RowItems:
        """`widths` are those of the other sets, which tell a list of batches from a list of samples."""
        # A search for stored moments would list and sort a whole folder of images.
        moments, rows = None if holds_images(source) else ready_moments(source, name), None
        if moments is None:
            rows = as_rows(source, name, widths=widths)
        elif is_path(source):
            with suppress(InputError):  # It holds nothing else.
                rows = as_rows(source, name)
        items = cls(str(source) if is_path(source) else name, rows, moments)
        if isinstance(rows, ImageRows):
            is_tree = is_path(source) and has_nested_images(source)
            items.labels = folder_labels(rows.files) if is_tree else None
        elif isinstance(rows, EncodedRows):
            items.recipe = rows.recipe
        elif record := read_record(source):
            items.recipe = record.recipe
            items.labels = np.array(record.labels) if len(record.labels or ()) == len(items) > 0 else None
        return items

    @property
    def width(self) -> int:
        return len(self.moments.mean) if self._rows is None and self.moments else self.rows.width

    @property
    def rows(self) -> Rows:
        if self._rows is None:
            raise InputError(f"{self.name} holds only moments, which serve the Fréchet distance alone")
        return self._rows

    def __len__(self) -> int:
        return 0 if self._rows is None else len(self._rows)

    def locate(self, row: int) -> str:
        return self.rows.locate(row)

    def select(self, rows: np.ndarray) -> Self:
        chosen = type(self)(self.name, self.rows.select(rows), self.moments)
        chosen.recipe = self.recipe
        chosen.labels, chosen.notes = None if self.labels is None else self.labels[rows], self.notes
        return chosen

    @functools.cached_property
    def _image_shape(self) -> tuple[int, ...] | None:
        return None if self._rows is None else image_shape(self._rows)

    @functools.cached_property
    def _value_range(self) -> tuple[float, float]:
        return value_range(self.rows)

    @property
    def picture_size(self) -> tuple[int, int] | None:
        if self._image_shape is None:
            return None
        _, height, width, _ = as_images(self.rows.read(0, 1), self._image_shape).shape
        return height, width

    def pictures(self, rows: np.ndarray, size: tuple[int, int] | None = None) -> np.ndarray | None:
        if self._image_shape is None:
            return None
        images = as_images(self.rows.take(np.asarray(rows)), self._image_shape)
        return resized(as_bytes(images, *self._value_range), size)


class RawEncoder(Encoder):
    """With `recipe`, the rows are features that were made elsewhere, by an encoder that is not at hand."""

    name, kind = "raw", "rows"

    def __init__(self, recipe: Recipe | None = None) -> None:
        self._recipe = recipe
        # The first recipe that any set declares, with who declared it, and the first set's width.
        self._declared = None if recipe is None else (recipe, "the real set holds")
        self._widths: list[int] = []

    @property
    def recipe(self) -> Recipe:
        return self._recipe or {"name": self.name}

    def state(self) -> EncoderState:
        return EncoderState({"name": self.name, "recipe": self._recipe}, {})

    def open(self, source: Any, name: str) -> RowItems:
        source, first = rereadable(source, name), self._widths[0] if self._widths else None
        if holds_texts(source) and (first or not is_path(source)):
            raise InputError(f"{name} holds texts, not numbers{encoders_of_width(first or 0, 'texts')}")
        if is_image_list(source) and is_pillow_image(source[0]):
            # NumPy alone would take a palette's indices for pixels.
            are_plain = {image.mode for image in source} in ({"L"}, {"RGB"}, {"RGBA"}, {"I;16"}, {"F"})
            images = source if are_plain else [as_displayed(image, name) for image in source]
            source = to_array([np.asarray(image) for image in images], name)
        if not holds_images(source):
            refuse_images_beside_moments(source)
        items = RowItems.open(source, name, self._widths)
        self._widths = self._widths or [items.width]
        if (
            first
            and first != items.width
            and (advice := encoders_of_width(first, "images"))
            and items.picture_size
        ):
            raise InputError(f"{items.name} holds images, but the real set has {first:,} features{advice}")
        if items.recipe and items.recipe["name"] != self.name:
            self._declared = self._declared or (items.recipe, f"{items.name} holds")
            require_same_recipe(items.recipe, items.name, *self._declared)
        return items

    def encode(self, items: RowItems) -> Rows:
        return items.rows

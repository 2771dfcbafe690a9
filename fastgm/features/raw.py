"""Samples that are rows of numbers already, and the encoder that leaves them so."""

import functools
from contextlib import suppress
from typing import Any

import numpy as np

from fastgm.data import Rows, as_rows
from fastgm.data.readers.paths import is_path
from fastgm.errors import InputError
from fastgm.features.base import Encoder, Items, Recipe
from fastgm.features.pixels import as_bytes, as_images, image_shape, resized, value_range
from fastgm.metrics.moments.accumulator import MeanAndCovariance
from fastgm.metrics.moments.frechet import ready_moments


class RowItems(Items):
    """Rows, stored moments, or both."""

    kind = "rows"

    def __init__(self, name: str, rows: Rows | None, moments: MeanAndCovariance | None = None) -> None:
        self.name, self._rows, self.moments = name, rows, moments

    @classmethod
    def open(cls, source: Any, name: str) -> "RowItems":
        moments, rows = ready_moments(source, name), None
        if moments is None:
            rows = as_rows(source, name)
        elif is_path(source):
            with suppress(InputError):  # It holds nothing else.
                rows = as_rows(source, name)
        return cls(str(source) if is_path(source) else name, rows, moments)

    @property
    def rows(self) -> Rows:
        if self._rows is None:
            raise InputError(f"{self.name} holds only moments, which serve the Fréchet distance alone")
        return self._rows

    def __len__(self) -> int:
        return 0 if self._rows is None else len(self._rows)

    def locate(self, row: int) -> str:
        return self.rows.locate(row)

    def select(self, rows: np.ndarray) -> "RowItems":
        chosen = RowItems(self.name, self.rows.select(rows), self.moments)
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
    name = "raw"

    @property
    def recipe(self) -> Recipe:
        return {"name": self.name}

    def open(self, source: Any, name: str) -> RowItems:
        return RowItems.open(source, name)

    def encode(self, items: RowItems) -> Rows:
        return items.rows

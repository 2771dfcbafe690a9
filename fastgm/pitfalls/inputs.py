"""The data that an experiment runs on: the user's own, or generated."""

import math
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastgm.data import Rows, Samples, as_labels, as_rows, matching_rows
from fastgm.data.readers.paths import is_path
from fastgm.data.reading import reading
from fastgm.engine.pairs.survey import choose_frame, lengths_of
from fastgm.engine.tasks.settings import require_memory
from fastgm.errors import InputError
from fastgm.metrics.images.windows import ImageLayout

LEAST_ROWS = 120


@dataclass(frozen=True)
class Dataset:
    """Arrays in their own shape and type. `labels` are of the training rows, then of the test rows."""

    name: str
    train: np.ndarray
    test: np.ndarray
    labels: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def is_8_bit(self) -> bool:
        sets = self.train, self.test
        return all(rows.min() >= 0 and rows.max() <= 255 and (rows == np.floor(rows)).all() for rows in sets)

    def flat(self) -> tuple[np.ndarray, np.ndarray]:
        return self.train.reshape(len(self.train), -1), self.test.reshape(len(self.test), -1)

    def images(self, least_side: int) -> tuple[np.ndarray, np.ndarray]:
        """As [image, y, x, channel]. Flat rows of a square length are grey images."""
        rows = as_rows(self.train, self.name)
        side = math.isqrt(rows.width)
        if len(rows.shape) <= 2 and side**2 != rows.width:
            raise InputError(
                f"this experiment needs images, but {self.name} has rows of {rows.width} features"
            )
        layout = ImageLayout.of([rows], (side, side) if len(rows.shape) <= 2 else None, None)
        if min(layout.height, layout.width) < least_side:
            raise InputError(
                f"this experiment needs images of {least_side} pixels a side; {self.name} has fewer"
            )
        return layout.unflatten(self.train), layout.unflatten(self.test)


def load(data: Samples, test: Samples, rng: np.random.Generator) -> Dataset:
    """Without test rows, in the file or beside it, a random sixth of the rows is held out."""
    keys = _npz_keys(data) if test is None else set()
    if test is None and not {"train", "test"} <= keys:
        rows = as_rows(data, "data")
        rows.require(LEAST_ROWS, "an experiment")
        shuffled = _in_memory(rows)[rng.permutation(len(rows))]
        return Dataset(rows.name, shuffled[len(rows) // 6 :], shuffled[: len(rows) // 6])
    sets = matching_rows(data=f"{data}:train" if keys else data, test=f"{data}:test" if keys else test)
    sets[0].require(LEAST_ROWS * 5 // 6, "an experiment")
    sets[1].require(LEAST_ROWS // 6, "an experiment")
    labels = None
    if {"train_labels", "test_labels"} <= keys:
        labels = as_labels(f"{data}:train_labels", sets[0]), as_labels(f"{data}:test_labels", sets[1])
    return Dataset(sets[0].name, _in_memory(sets[0]), _in_memory(sets[1]), labels)


def _npz_keys(data: Samples) -> set[str]:
    if not (is_path(data) and Path(data).suffix.lower() == ".npz" and Path(data).is_file()):
        return set()
    with reading(str(data)), zipfile.ZipFile(data) as archive:
        return {name.removesuffix(".npy") for name in archive.namelist()}


def _in_memory(rows: Rows) -> np.ndarray:
    require_memory(32 * len(rows) * rows.width, f"an experiment on {rows.name}", "pass fewer rows")
    lengths_of(rows, choose_frame(rows))  # Refuses a bad row.
    block = rows.read(0, len(rows))
    if (block == block[0]).all():
        raise InputError(f"all rows of {rows.name} are equal")
    return block.reshape(rows.shape)


def textures(count: int, rng: np.random.Generator) -> Dataset:
    """32 x 32 colour images with a falling spectrum and correlated channels, as photographs have."""
    frequencies = np.hypot(np.fft.fftfreq(32)[:, None], np.fft.rfftfreq(32))
    noise = rng.normal(size=(count, 1, 32, 32)) + 0.2 * rng.normal(size=(count, 3, 32, 32))
    fields = np.fft.irfft2(np.fft.rfft2(noise) / (frequencies + 1 / 32) ** 1.5)
    images = (128 + 45 * fields / fields.std()).clip(0, 255).astype(np.uint8).transpose(0, 2, 3, 1)
    return Dataset("generated images", images[count // 6 :], images[: count // 6])


def clusters(count: int, rng: np.random.Generator) -> Dataset:
    """Ten overlapping classes in 64 dimensions, each spread mostly along eight directions of its own."""
    means, directions = rng.normal(0, 0.3, (10, 64)), rng.normal(0, 0.3, (10, 8, 64))
    labels = rng.integers(10, size=count)
    rows = means[labels] + rng.normal(0, 0.5, (count, 64))
    for label, spread in enumerate(directions):
        rows[labels == label] += rng.normal(size=(np.sum(labels == label), 8)) @ spread
    cut = count // 6
    return Dataset("generated clusters", rows[cut:], rows[:cut], (labels[cut:], labels[:cut]))

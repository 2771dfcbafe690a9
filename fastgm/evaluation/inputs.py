"""The sets that `evaluate` is given: opened, named and checked against each other."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgm.data import Rows, as_rows
from fastgm.data.fingerprints import sampled_fingerprint
from fastgm.data.matching import matched
from fastgm.data.readers.paths import is_path
from fastgm.errors import InputError
from fastgm.evaluation.report import SetSummary
from fastgm.metrics.moments.accumulator import MeanAndCovariance
from fastgm.metrics.moments.frechet import ready_moments

# Bytes reach about 90 times as far as standardised pixels, and 255 times as far as those in [0, 1].
SCALE_RATIO = 50
SCALE_ROWS = 16


@dataclass(frozen=True)
class Input:
    """Rows, stored moments, or both."""

    name: str
    source: Any
    rows: Rows | None
    moments: MeanAndCovariance | None

    @classmethod
    def open(cls, source: Any, name: str) -> "Input":
        moments, rows = ready_moments(source, name), None
        if moments is None:
            rows = as_rows(source, name)
        elif is_path(source):
            with suppress(InputError):  # It holds nothing else.
                rows = as_rows(source, name)
        return cls(str(source) if is_path(source) else name, source, rows, moments)

    @property
    def layout(self) -> Rows:
        """Rows, or no rows of the right width."""
        return self.moments._layout if self.rows is None and self.moments else self.samples

    @property
    def samples(self) -> Rows:
        if self.rows is None:
            raise InputError(f"{self.name} holds only moments, which serve the Fréchet distance alone")
        return self.rows

    @property
    def count(self) -> int | None:
        return self.moments.count if self.moments and self.rows is None else len(self.samples)

    def summary(self) -> SetSummary:
        if self.moments and self.rows is None:
            rows, digest = None, sampled_fingerprint(self.moments.mean)
        else:
            rows = self.samples.section(0, len(self.samples))
            digest = sampled_fingerprint(rows)
        return SetSummary(
            name=self.name,
            size=self.count,
            features=self.layout.width,
            fingerprint=digest,
            _rows=rows,
        )


def open_models(generated: Any, width: int) -> list[Input]:
    """One set, a dict of named sets, or a list of arrays that are too large to be one row each."""
    if isinstance(generated, list | tuple) and generated and all(_is_set(item, width) for item in generated):
        generated = {f"generated {number}": item for number, item in enumerate(generated, 1)}
    if not isinstance(generated, Mapping):
        return [Input.open(generated, "generated")]
    if not generated or len(set(map(str, generated))) < len(generated):
        raise InputError("generated must hold at least one set, each with a name of its own")
    return [replace(Input.open(source, str(name)), name=str(name)) for name, source in generated.items()]


def _is_set(item: Any, width: int) -> bool:
    shape: tuple[int, ...] = getattr(item, "shape", ())
    return len(shape) > 0 and shape[0] > 1 and math.prod(shape[1:]) == width


def aligned(inputs: list[Input]) -> list[Input]:
    """The same sets, once they are known to have the same features in the same order."""
    layouts = matched([each.layout for each in inputs])
    return [
        each if each.rows is None else replace(each, rows=layout)
        for each, layout in zip(inputs, layouts, strict=True)
    ]


def scale_notes(real: Input, others: list[Input]) -> Iterator[str]:
    """A note for each set that seems to be rescaled pixels beside bytes, or the reverse."""
    for other in others:
        if real.rows and other.rows and (real.rows.dtype == np.uint8) != (other.rows.dtype == np.uint8):
            first, second = (
                float(np.abs(rows.read(0, min(len(rows), SCALE_ROWS))).max())
                for rows in (real.rows, other.rows)
            )
            if max(first, second) > SCALE_RATIO * min(first, second):
                yield (
                    f"The first rows of {real.name} reach {first:.3g}, and those of {other.name} "
                    f"{second:.3g}. The scores mean nothing unless both sets are on one scale."
                )

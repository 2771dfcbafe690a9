"""The sets that an evaluation is given: named, opened and described."""

import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from fastgm.data import as_labels, as_rows
from fastgm.data.batches import is_array_list
from fastgm.data.fingerprints import sampled_fingerprint
from fastgm.data.labels import is_found
from fastgm.data.readers.objects import is_table
from fastgm.data.readers.paths import is_path, is_paths
from fastgm.data.reference_files import open_reference
from fastgm.errors import InputError
from fastgm.features.base import Encoder, EncoderState, Items
from fastgm.features.choose import choose_encoder, fits_state, rereadable, restore_encoder
from fastgm.features.raw import RowItems
from fastgm.report.model import SetSummary
from fastgm.scores.sets import ScoredSet

# Bytes reach about 90 times as far as standardised pixels, and 255 times as far as those in [0, 1].
SCALE_RATIO = 50
SCALE_ROWS = 16


def open_real(source: Any, features: Any, labels: Any, **choices: Any) -> tuple[ScoredSet, Mapping[str, Any]]:
    """The real set with its encoder, and the options that it brings if it is a reference."""
    name = name_of(source, "real")
    if not (opened := open_reference(source)):
        source = rereadable(source, name)
        return open_set(source, name, choose_encoder(source, features, **choices), labels), {}
    made, rows = opened[0].made, opened[1]
    if choices.pop("columns") is not None or not fits_state(features, made.encoder):
        raise InputError(
            f"the reference {name} has {made.encoder['name']} features; make another for other ones"
        )
    encoder = restore_encoder(EncoderState(made.encoder, made.encoder_arrays), features=features, **choices)
    # Features outlast the files that they came from, but pictures and columns need those.
    items = (
        encoder.open(made.samples, name)
        if made.is_encoded and made.samples is not None
        else RowItems(name, rows)
    )
    if items.kind == "rows":
        items.fingerprint = made.items_fingerprint
    elif items.fingerprint != made.items_fingerprint or len(items) != len(rows):
        raise InputError(f"the samples of the reference {name} have changed; make the reference again")
    reopen = _Reopener(source, name, encoder)
    if made.samples is None and encoder.kind == "table" and isinstance(labels, str) and not is_found(labels):
        raise InputError(
            f"no file matches {labels!r}, and the reference {name} was saved from a table in memory, "
            "so it keeps no columns; pass the column's values as labels"
        )
    labels = None if labels is None else as_labels(labels, rows, made.samples)
    return replace(open_set(items, name, encoder, labels, encoded=rows), reopen=reopen), made.options


def fitting(real: Any, generated: Any) -> Any:
    """A list of equal arrays as batches or as samples, whichever fits the rows of a generated array."""
    shape = getattr(generated, "shape", None)
    if not shape or not is_array_list(real) or is_table(real[0]):
        return real
    first, *others = {tuple(getattr(each, "shape", ())) for each in real}
    fits = first and not others and tuple(shape[1:]) in (first, first[1:])
    return as_rows(real, "real", widths=[math.prod(shape[1:])]) if fits else real


def open_set(source: Any, name: str, encoder: Encoder, labels: Any = None, **known: Any) -> ScoredSet:
    """`known` are further fields of the set."""
    items = source if isinstance(source, Items) else _open_items(source, name, encoder)
    labels = items.labels if labels is None else as_labels(labels, items, source)  # type: ignore[arg-type]
    return ScoredSet(name, items, encoder, _Reopener(source, name, encoder), labels, **known)


def _open_items(source: Any, name: str, encoder: Encoder) -> Items:
    """An encoded reference stands for its samples or, if those are gone, for its features."""
    if not (opened := open_reference(source)) or not (made := opened[0].made).is_encoded:
        return encoder.open(source, name)
    if made.samples is not None:
        return encoder.open(made.samples, name)
    state = EncoderState(made.encoder, made.encoder_arrays)
    if encoder.recipe != (made.encoder.get("recipe") or restore_encoder(state).recipe):
        raise InputError(
            f"the reference {name} holds only {made.encoder['name']} features, which were not made as "
            "the real set's are; pass its samples instead"
        )
    return RowItems(name, opened[1])


class _Reopener:
    """Opens a source again, without keeping one in memory alive."""

    def __init__(self, source: Any, name: str, encoder: Encoder) -> None:
        self.name, self.encoder = name, encoder
        self.paths = source if is_paths(source) else None
        self.held: Callable[[], Any] | None = None
        if not isinstance(source, Iterator | Items):
            with suppress(TypeError):
                self.held = weakref.ref(source)

    def __call__(self) -> Items:
        source = self.paths or (self.held and self.held())
        if source is None:
            raise InputError(
                f"{self.name} is no longer in memory, and a report keeps no rows; hold on to the array"
            )
        return _open_items(source, self.name, self.encoder)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"held": None}


def name_of(source: Any, argument: str) -> str:
    return str(source) if is_path(source) else argument


def summary_of(scored: ScoredSet) -> SetSummary:
    fingerprint = scored.items.fingerprint
    if fingerprint is None:
        moments = None if len(scored) else scored.items.moments
        fingerprint = sampled_fingerprint(moments.mean if moments else scored.rows)
    return SetSummary(name=scored.name, size=scored.size, features=scored.width, fingerprint=fingerprint)


def scale_notes(real: ScoredSet, other: ScoredSet) -> Iterator[str]:
    """A note if one set seems to be rescaled pixels, and the other bytes."""
    if real and other and (real.layout.dtype == np.uint8) != (other.layout.dtype == np.uint8):
        first, second = (
            float(np.abs(each.rows.read(0, min(len(each), SCALE_ROWS))).max()) for each in (real, other)
        )
        if max(first, second) > SCALE_RATIO * min(first, second):
            yield (
                f"The first rows of {real.name} reach {first:.3g}, and those of {other.name} "
                f"{second:.3g}. The scores mean nothing unless both sets are on one scale."
            )

"""From the `features` argument and the real set to an encoder."""

import itertools
from collections.abc import Iterator
from typing import Any

from fastgm.data import as_rows
from fastgm.errors import one_of
from fastgm.features.base import Encoder, EncoderState
from fastgm.features.raw import RawEncoder


def choose_encoder(
    real: Any, features: Any = "auto", *, device: str | None = None, weights: Any = None, columns: Any = None
) -> Encoder:
    """The encoder that `features` names, fitted on `real`, which has been through `rereadable`."""
    one_of("features", features, ("auto", "raw"))
    return RawEncoder()


def restore_encoder(state: EncoderState, *, device: str | None = None, weights: Any = None) -> Encoder:
    """The encoder that gave `state`."""
    one_of("features", state.settings["name"], ("raw",))
    return RawEncoder()


def rereadable(source: Any, name: str) -> Any:
    """`source`, or if it is an iterator or a data loader, what one reading of it gives."""
    if not isinstance(source, Iterator) and not hasattr(source, "collate_fn"):
        return source
    batches = iter(source)
    first = list(itertools.islice(batches, 1))
    return as_rows(itertools.chain(first, batches), name)

"""The two types of the features stage: what the user holds, and what turns that into rows."""

from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.metrics.moments.accumulator import MeanAndCovariance

# "rows" are features already; "arrays" are numbers that a function has still to encode.
type Kind = Literal["rows", "arrays", "images", "texts", "table"]
# JSON values, equal just when two sets of features can be compared. None of them is the user's data.
type Recipe = dict[str, Any]


class Items(ABC):
    """One set of samples, listed but not yet encoded."""

    kind: Kind
    name: str
    # One for each item, if the source names classes, as subfolders do.
    labels: np.ndarray | None = None
    # Sentences for the report, on how the source was read.
    notes: tuple[str, ...] = ()
    # Stored moments of this set's features, which the Fréchet distance uses in place of the rows'.
    moments: MeanAndCovariance | None = None
    # A hash of the items in order, such as the images' files. None where the encoded rows identify the set.
    fingerprint: str | None = None

    @abstractmethod
    def __len__(self) -> int:
        """The number of samples: 0 if the source holds only moments."""

    @abstractmethod
    def locate(self, row: int) -> str:
        """Where the user can find an item."""

    @abstractmethod
    def select(self, rows: np.ndarray) -> Items:
        """Some of the items, in the given order, with their labels. They can still be located."""

    @property
    def picture_size(self) -> tuple[int, int] | None:
        """The height and width of the first item, or None unless the items are images."""
        return None

    def pictures(self, rows: np.ndarray, size: tuple[int, int] | None = None) -> np.ndarray | None:
        """uint8 (row, y, x, RGB), resized to `size` or else `picture_size`. None unless they are images."""
        return None

    def texts(self, rows: np.ndarray) -> list[str] | None:
        """The items as the user wrote them, unescaped. None unless they are texts."""
        return None


class EncoderState(NamedTuple):
    """What `restore_encoder` needs. Unlike a recipe it may hold user data, such as a table's categories."""

    settings: dict[str, Any]  # JSON values. "name" is the encoder's.
    arrays: dict[str, np.ndarray]


class Encoder(ABC):
    """One way from items to rows, which every set of an evaluation goes through."""

    name: str
    # What it is for, even where a set comes as features.
    kind: Kind
    # Sentences for the report, on what was decided from the real set.
    notes: tuple[str, ...] = ()

    @property
    @abstractmethod
    def recipe(self) -> Recipe:
        """It always has a "name"."""

    @abstractmethod
    def open(self, source: Any, name: str) -> Items:
        """Read `source` once at most, and refuse what cannot be encoded. `name` is the argument's."""

    def check(self, items: Any) -> None:  # noqa: B027
        """Name any unreadable file now. Call it on every set before encoding the first."""

    @abstractmethod
    def encode(self, items: Any) -> Rows:
        """A row for each of the `Items` that `open` gave, or of a selection. Rows locate their items."""

    def seconds(self, items: Any) -> float:
        """Roughly how long `encode` would take now."""
        return 0.0

    def logits(self, features: Rows) -> Rows | None:
        """Class logits for encoded rows, if the network has a classifier: the Inception Score's input."""
        return None

    def state(self) -> EncoderState:
        return EncoderState({"name": self.name}, {})

"""How one column's cells become features. Two real rows differ by about 1.4 in each column."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import xxhash

from fastgm.metrics.columns.result import ColumnType

KNOTS = 64
MOST_INDICATORS = 32
# Of a column with more categories than that, these many of the commonest keep an indicator.
COMMON_INDICATORS = 16
HASH_FEATURES = 16


@dataclass
class Field:
    """A column, fitted on the real rows. Its attributes are JSON values."""

    name: str
    kind: str
    date_format: str
    has_missing: bool = False
    # Numbers and dates: quantiles with the share of values below each, a median and a spread.
    knots: list[float] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)
    centre: float = 0.0
    spread: float = 1.0
    # Categories and booleans: every real category by its code, and the codes that have an indicator.
    categories: list[str] = field(default_factory=list)
    indicated: list[int] = field(default_factory=list)

    @property
    def is_categorical(self) -> bool:
        return self.kind in ("category", "boolean")

    @property
    def is_hashed(self) -> bool:
        return len(self.indicated) < len(self.categories)

    @property
    def width(self) -> int:
        values = len(self.indicated) + HASH_FEATURES * self.is_hashed if self.is_categorical else 1
        return values + self.has_missing

    def column_type(self, categories: Sequence[str]) -> ColumnType:
        return ColumnType(self.name, self.kind, categories, len(self.categories))

    def spelled(self, cell: float, categories: Sequence[str]) -> str:
        if np.isnan(cell):
            return ""
        if self.kind == "date":
            return str(np.datetime64(round(cell), "s")).removesuffix("T00:00:00")
        return categories[int(cell)] if self.is_categorical else f"{cell:.10g}"

    def fit_scale(self, sample: np.ndarray) -> None:
        values = np.sort(sample[~np.isnan(sample)])
        values = values if len(values) else np.zeros(1)
        knots = np.unique(values[np.arange(KNOTS + 1) * (len(values) - 1) // KNOTS])
        ranks = np.searchsorted(values, knots) + np.searchsorted(values, knots, side="right")
        self.knots, self.shares = knots.tolist(), (ranks / (2 * len(values))).tolist()
        self.centre = float(values[len(values) // 2])
        # The median deviation, of the values that deviate at all: many columns are mostly one value.
        deviations = np.abs(values[values != self.centre] - self.centre)
        self.spread = 1.48 * float(np.median(deviations)) if len(deviations) else abs(self.centre) or 1.0

    def fit_categories(self, categories: list[str], counts: np.ndarray) -> None:
        least = np.sort(counts)[-MOST_INDICATORS:].min(initial=counts.sum())
        common = np.flatnonzero(counts >= least).tolist()
        ranked = sorted(common, key=lambda code: (-counts[code], categories[code]))
        self.categories = categories
        self.indicated = ranked if len(categories) <= MOST_INDICATORS else ranked[:COMMON_INDICATORS]

    def encode(self, cells: np.ndarray, categories: Sequence[str], out: np.ndarray) -> np.ndarray:
        """Fill `out`. Returns which cells have no feature: real rows have none such."""
        if not self.is_categorical:
            missing = np.isnan(cells)
            out[:, 0], out[:, 1:] = np.where(missing, 0, self._scaled(cells)), missing[:, None]
            return missing & (not self.has_missing)
        # A missing value gets the code after the last.
        codes, places = np.arange(len(categories) + 1), np.fmin(cells, len(categories)).astype(np.intp)
        if len(categories) > MOST_INDICATORS:
            codes, places = np.unique(places, return_inverse=True)
        features, count = np.zeros((len(codes), self.width), out.dtype), len(self.indicated)
        features[:, :count] = codes[:, None] == self.indicated
        features[:, self.width - self.has_missing :] = codes[:, None] == len(categories)
        unexpected = features.sum(axis=1) == 0
        if self.is_hashed:
            rare = unexpected & (codes < len(categories))
            features[rare, count : count + HASH_FEATURES] = _hashed(
                [categories[i] for i in codes[rare].tolist()]
            )
            unexpected &= ~rare
        out[:] = features.take(places, axis=0)
        return unexpected.take(places)

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        """Ranks even out a skewed column. The asinh keeps gaps, and grows slowly past the real range."""
        rank = np.sqrt(12) * (np.interp(values, self.knots, self.shares) - 0.5)
        return (rank + np.arcsinh((values - self.centre) / max(self.spread, 1e-150))) / 2


def _hashed(names: list[str]) -> np.ndarray:
    """Nearly orthogonal vectors of about unit length, which differ for different names."""
    digests = b"".join(xxhash.xxh3_128_digest(name.encode(errors="replace")) for name in names)
    uniform = np.frombuffer(digests, np.uint8).reshape(-1, HASH_FEATURES) / 255 - 0.5
    return uniform * np.sqrt(12 / HASH_FEATURES)

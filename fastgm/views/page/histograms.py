"""How far generated and holdout rows lie from their nearest training rows."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from fastgm.report.model import ModelReport

BINS, SHOWN_QUANTILE = 40, 0.995


class Histogram(NamedTuple):
    model: str
    low: float
    high: float
    # The share of the rows in each bin. The last bin also holds all that lie beyond it.
    generated: list[float]
    holdout: list[float]


def distance_histogram(model: "ModelReport") -> Histogram:
    found = model.details["memorization"]
    sets = [each.nearest_distance for each in (found, found.holdout) if each is not None]
    low = min(float(distances.min()) for distances in sets)
    # One far outlier must not squeeze everything else into a single bin.
    high = max(float(np.quantile(distances, SHOWN_QUANTILE, method="lower")) for distances in sets)
    if high == low:
        high = 2 * low or 1.0
    shares = [
        np.histogram((distances.clip(max=high) - low) / (high - low), BINS, (0, 1))[0] / len(distances)
        for distances in sets
    ]
    return Histogram(model.name, low, high, shares[0].tolist(), shares[1].tolist() if shares[1:] else [])

"""Two distributions in shared bins: of a faulty column, or of distances to the nearest training row."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastgm.report.model import ModelReport

BINS, SHOWN_QUANTILE = 40, 0.995


class Histogram(NamedTuple):
    # The share of each set's rows in each bin.
    generated: list[float]
    real: list[float]
    # The bins' edges, or else their names.
    edges: Sequence[Any]
    labels: Sequence[Any]


def column_histogram(counts: Mapping[str, Any]) -> Histogram:
    generated, real = (
        [count / (sum(counts[side]) or 1) for count in counts[side]] for side in ("generated", "real")
    )
    return Histogram(generated, real, counts.get("edges") or (), counts.get("labels") or ())


def distance_histogram(model: ModelReport) -> Histogram | None:
    """Beside the holdout's, and with all that lie beyond in the last bin. A loaded report has none."""
    found = next((each for each in model.details.values() if hasattr(each, "nearest_distance")), None)
    if found is None or found.holdout is None:
        return None
    sets = [found.nearest_distance, found.holdout.nearest_distance]
    low = min(float(distances.min()) for distances in sets)
    # One far outlier must not squeeze everything else into a single bin.
    high = max(float(np.quantile(distances, SHOWN_QUANTILE, method="lower")) for distances in sets)
    if high == low:
        high = 2 * low or 1.0
    generated, holdout = (
        np.histogram((distances.clip(max=high) - low) / (high - low), BINS, (0, 1))[0] / len(distances)
        for distances in sets
    )
    return Histogram(generated.tolist(), holdout.tolist(), np.linspace(low, high, BINS + 1).tolist(), ())

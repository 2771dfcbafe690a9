"""Training rows in a holdout, which would make copies look normal."""

import numpy as np
from scipy.special import bdtrc

from fastgm.data import Rows
from fastgm.data.fingerprints import fingerprint_of
from fastgm.data.sampling import sample
from fastgm.engine.search import find_nearest
from fastgm.errors import InputError

# A row this much nearer to one training row than to the next is that row, perhaps in another dtype.
SAME_ROW = 0.01
SAMPLED_ROWS, CHANCE = 4000, 1e-6
MOST_LEFT_OUT = 0.1


def leaked_rows(train: Rows, holdout: Rows, distance_ratio: np.ndarray) -> np.ndarray:
    """Which holdout rows to leave out. Refuses a holdout that has too many for that.

    Fresh rows repeat training rows as often as those repeat each other, so only an excess is a leak.
    """
    shared, none = distance_ratio < SAME_ROW, np.zeros(len(holdout), bool)
    if not shared.any():
        return none
    # The nearest is the row itself. Three copies or more count however near the next is.
    squared = find_nearest(sample(train, SAMPLED_ROWS), train, min(3, len(train))).values
    repeated = squared[:, 1] <= SAME_ROW**2 * squared[:, -1]
    share, natural = float(shared.mean()), float(repeated.mean())
    total = len(shared) + len(repeated)
    is_leak = bdtrc(shared.sum() - 1, shared.sum() + repeated.sum(), len(shared) / total) < CHANCE
    if (is_leak and share > natural + MOST_LEFT_OUT) or (share == 1 and _is_same(train, holdout)):
        raise InputError(
            f"{share:.0%} of the rows of {holdout.name} are in {train.name}, so copies would look normal; "
            "the holdout must be real rows that the model never saw"
        )
    # Where most shared rows are natural repeats, leaving them out would do the greater harm.
    return shared if is_leak and share > 2 * natural else none


def _is_same(train: Rows, holdout: Rows) -> bool:
    """Fresh rows that all repeat training rows would still come in another order, unless all are equal."""
    if fingerprint_of(train) != fingerprint_of(holdout):
        return False
    return bool(find_nearest(train, train.section(0, 1), 1).values.any())

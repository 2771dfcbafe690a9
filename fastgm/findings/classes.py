"""Which classes of the real data a model under-covers."""

import numpy as np

from fastgm.metrics.fidelity.prdc import PRDC
from fastgm.report.diagnosis import ClassCoverage

STANDARD_ERRORS = 3


def class_coverage(scores: PRDC, labels: np.ndarray) -> list[ClassCoverage]:
    """The least covered class first."""
    n, m, k = (scores.settings[name] for name in ("n_real", "n_generated", "k"))
    # For one distribution, a ball is empty when the k nearest of all the other rows happen to be real.
    ranks = np.arange(k)
    expected = 1 - float(np.prod((n - 1 - ranks) / (n - 1 + m - ranks)))
    names, class_of, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    recall, coverage = (
        np.bincount(class_of, flags) / sizes for flags in (scores.is_recalled, scores.is_covered)
    )
    # A generated row lies in k balls on average, so that many real rows share their luck.
    errors = np.sqrt(k * expected * (1 - expected) / sizes)
    return [
        ClassCoverage(
            label=names[index].item(),
            size=int(sizes[index]),
            recall=float(recall[index]),
            coverage=float(coverage[index]),
            expected_coverage=expected,
            under_covered=bool(coverage[index] < expected - STANDARD_ERRORS * errors[index]),
        )
        for index in np.argsort(coverage, kind="stable")
    ]

"""Built-in data, and models of it that each have one known fault."""

import numpy as np

from fastgm.evaluation.evaluator import evaluate
from fastgm.evaluation.report import Report

ROWS, FEATURES, CLASSES, KEPT_CLASSES = 2000, 16, 10, 6
NOISE, COPY_NOISE, TRUNCATION = 0.8, 0.05, 0.7
FAULTS = {
    "faithful": "draws from the true distribution, so it scores as real data does",
    "mode-dropping": "never draws classes 6 to 9: recall and coverage fall, precision does not",
    "noisy": "adds noise to true draws: precision and density fall, recall does not",
    "memorising": "repeats training rows, slightly blurred: only the memorisation scores object",
    "truncated": "keeps close to the class centres: precision and density rise, though it is worse",
    "collapsed": "draws the same 50 samples again and again",
}


def demo_report() -> Report:
    """The data is a mixture of Gaussians, one for each class."""
    rng = np.random.default_rng(0)
    centres = 2 * rng.normal(size=(CLASSES, FEATURES))

    def draw(labels: np.ndarray, spread: float = 1) -> np.ndarray:
        return centres[labels] + spread * rng.normal(size=(ROWS, FEATURES))

    labels = rng.integers(CLASSES, size=(4, ROWS))
    train, holdout, faithful, noisy = map(draw, labels)
    models = {
        "faithful": faithful,
        "mode-dropping": draw(rng.integers(KEPT_CLASSES, size=ROWS)),
        "noisy": rng.normal(noisy, NOISE),
        "memorising": rng.normal(rng.choice(train, ROWS), COPY_NOISE),
        "truncated": draw(rng.integers(CLASSES, size=ROWS), TRUNCATION),
        "collapsed": rng.choice(faithful[:50], ROWS),
    }
    return evaluate(train, models, holdout=holdout, labels=labels[0])

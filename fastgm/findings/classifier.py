"""Each row's probability of each class, from a linear fit and the vote of its nearest real rows.

Where classes overlap, the mean probability shows a thinned class far sooner than a count of votes does.
"""

import numpy as np
from scipy import special

from fastgm.engine.tasks.products import matrix_product
from fastgm.findings.survey import Survey
from fastgm.findings.unrealistic import whitening_of

FITTED_ENTRIES, STEPS, PENALTY = 20_000, 12, 1e-4


def class_probabilities(survey: Survey, classes: np.ndarray) -> list[np.ndarray]:
    """[row, class] of the real rows, each by a fit that leaves it out, and of the samples."""
    indicators = np.eye(classes.max() + 1, dtype=np.float32)[classes]
    shares = indicators.mean(axis=0)
    # Of each set, as [clue, row, class].
    clues = []
    for near in (survey.real.own.indices, survey.to_real.indices):
        votes = sum(indicators[each] for each in near.T) / near.shape[1]
        clues.append([votes, indicators[near[:, 0]], np.broadcast_to(np.log(shares), votes.shape)])
    if whitening := whitening_of(survey.real):
        real, generated = (whitening.apply(each.values) for each in (survey.real, survey.generated))
        weights = matrix_product(real.T, indicators - shares) / len(real)
        leverage = np.minimum((1 + np.square(real).sum(axis=1, keepdims=True)) / len(real), 0.99)
        clues[0].append((matrix_product(real, weights) + shares - leverage * indicators) / (1 - leverage))
        clues[1].append(matrix_product(generated, weights) + shares)
        for each in clues:
            each[-1] = each[-1].clip(-1, 2)
    stacked, step = [np.array(each) for each in clues], max(indicators.size // FITTED_ENTRIES, 1)
    trust = _fit(stacked[0][:, ::step].astype(np.float64), indicators[::step])
    return [special.softmax(np.einsum("k,kij->ij", trust, each), axis=1) for each in stacked]


def _fit(clues: np.ndarray, indicators: np.ndarray) -> np.ndarray:
    """One weight for each clue, by Newton's method on the log loss."""
    weights, penalty = np.zeros(len(clues)), PENALTY * len(indicators) + 0.1
    for _ in range(STEPS):
        chances = special.softmax(np.einsum("k,kij->ij", weights, clues), axis=1)
        centred = (clues - (clues * chances).sum(axis=2, keepdims=True)).reshape(len(clues), -1)
        curvature = (centred * chances.ravel()) @ centred.T + penalty * np.eye(len(clues))
        step = np.linalg.solve(curvature, centred @ indicators.ravel() - penalty * weights)
        # A full step overshoots while most probabilities are still far off.
        weights += step / max(np.abs(step).max() / 1.5, 1)
    return weights

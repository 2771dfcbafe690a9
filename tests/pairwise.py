"""Every metric that runs on pairwise passes, as a function of two sets that gives an array."""

import numpy as np

import fastgm as gm


def _estimate(result):
    return np.array([result.value, result.stderr])


def _prdc(x, y):
    result = gm.prdc(x, y)
    return np.array([result.precision, result.recall, result.density, result.coverage])


METRICS = {
    "mmd2": lambda x, y: _estimate(gm.mmd2(x, y)),
    "kid": lambda x, y: _estimate(gm.kid(x, y)),
    "mmd_witness": lambda x, y: gm.mmd_witness(x, y, y),
    "kernel_sum": lambda x, y: gm.kernel_sum(x, y, gm.Gaussian(), weights=np.arange(y.shape[0])),
    "neighbors": lambda x, y: np.array(gm.nearest_neighbors(x, y, k=3)),
    "neighbors within": lambda x, y: np.array(gm.nearest_neighbors(y, k=3, metric="cosine")),
    "parzen narrow": lambda x, y: gm.parzen(y, x, sigma=0.05).per_sample,
    "parzen chosen": lambda x, y: gm.parzen(y, x, sigma=[1, 3]).per_sample,
    "parzen mixed": lambda x, y: np.array([*gm.parzen(y, x, sigma=[0.002, 3]).candidates.values()]),
    "mmd_test": lambda x, y: gm.mmd_test(x, y, kernel=gm.Gaussian(), n_resamples=19).null_distribution,
    "prdc": _prdc,
    "memorization": lambda x, y: gm.memorization(x, y).nearest_distance,
    "kl_divergence": lambda x, y: np.array([gm.kl_divergence(x, y).value]),
}

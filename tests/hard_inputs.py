"""Kinds of data that break pairwise code. Each maps (rng, rows, width) to an array."""

import numpy as np


def normal(rng, n, d):
    return rng.normal(size=(n, d))


def far_tight_clusters(rng, n, d):
    centres = np.random.default_rng(1).normal(size=(3, d)) * 1e6
    return centres[rng.integers(3, size=n)] + normal(rng, n, d) * 1e-3


def rare_distant_cluster(rng, n, d):
    rows = normal(rng, n, d)
    rows[rng.choice(n, n // 100 + 2, replace=False)] += 1e4
    return rows


def outlier(size):
    def make(rng, n, d):
        rows = normal(rng, n, d)
        rows[rng.integers(n)] *= size
        return rows

    return make


def few_distinct_rows(rng, n, d):
    return np.random.default_rng(1).normal(size=(4, d))[rng.choice(4, n, p=rng.dirichlet([5] * 4))]


def near_copies(rng, n, d):
    return np.random.default_rng(1).normal(size=(n, d)) + normal(rng, n, d) * 1e-7


HARD_INPUTS = {
    "normal": normal,
    "float32 offset": lambda *a: (normal(*a) + 1000).astype(np.float32),
    "float64 offset": lambda *a: normal(*a) + 1e8,
    "tiny": lambda *a: normal(*a) * 1e-140,
    "huge": lambda *a: normal(*a) * 1e140,
    "far tight clusters": far_tight_clusters,
    "rare distant cluster": rare_distant_cluster,
    "outlier": outlier(1e6),
    "outlier beyond float32": outlier(1e60),
    "one large column": lambda rng, n, d: normal(rng, n, d) * np.r_[1e5, np.ones(d - 1)],
    "constant column": lambda rng, n, d: normal(rng, n, d) * np.r_[np.ones(d - 1), 0],
    "heavy tails": lambda rng, n, d: rng.standard_cauchy((n, d)),
    "integer grid": lambda rng, n, d: rng.integers(3, size=(n, d)) * (np.arange(d) < 4),
    "coin flips": lambda rng, n, d: rng.random((n, d)) < 0.5,
    "few distinct rows": few_distinct_rows,
    "near copies": near_copies,
    "sorted": lambda rng, n, d: normal(rng, n, d) + np.linspace(0, 50, n)[:, None],
    "pixels": lambda rng, n, d: rng.integers(256, size=(n, d), dtype=np.uint8),
    "float16": lambda *a: (normal(*a) * 300).astype(np.float16),
}


def hard_pair(name, n, m, width, seed=0):
    rng = np.random.default_rng(seed)
    return HARD_INPUTS[name](rng, n, width), HARD_INPUTS[name](rng, m, width)


def _even_parity(rng, n, d):
    flips = rng.integers(2, size=(n, d))
    flips[:, 0] = flips[:, 1:].sum(axis=1) % 2
    return flips


# Pairs of distributions with equal means, which a wide kernel tells apart by its curvature alone.
UNLIKE_INPUTS = {
    "low rank": (normal, lambda rng, n, d: normal(rng, n, 2) @ normal(rng, 2, d)),
    "narrower": (normal, lambda *a: normal(*a) / 3),
    "parity": (lambda rng, n, d: rng.integers(2, size=(n, d)), _even_parity),
    "two points": (normal, lambda rng, n, d: rng.choice([-1.0, 1.0], (n, 1)) * np.ones(d)),
}


def unlike_pair(name, n, m, width, seed=0):
    rng = np.random.default_rng(seed)
    return tuple(make(rng, count, width) for make, count in zip(UNLIKE_INPUTS[name], (n, m), strict=True))

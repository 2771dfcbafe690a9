"""Searches that are pruned, that use the tree, or that were once cliffs."""

from functools import partial

import numpy as np

import fastgm as gm

from .jobs import rows, warmed_up


def embeddings(count, width, seed):
    """Variance that falls with rank, as a network's features have. It prunes better than most of those."""
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0]
    return rows(count, width, seed) @ (turn / np.arange(1, width + 1)[:, None] ** 0.7).astype(np.float32)


def on_embeddings(name, count, width, **options):
    return lambda: partial(getattr(gm, name), *(embeddings(count, width, seed) for seed in (1, 2)), **options)


def on_noise(name, n, m, width, **options):
    return lambda: partial(getattr(gm, name), rows(n, width), rows(m, width, 1), **options)


def collapsed(name, spread):
    return lambda: partial(getattr(gm, name), rows(10_000, 128), rows(10_000, 128, 1) * np.float32(spread))


def inner_products():
    try:
        gm.nearest_neighbors([1.0], [1.0], metric="inner_product")
    except gm.InputError:
        raise NotImplementedError from None
    return on_noise("nearest_neighbors", 10_000, 50_000, 128, k=10, metric="inner_product")()


def radius():
    if not hasattr(gm, "neighbors_within"):
        raise NotImplementedError
    return on_embeddings("neighbors_within", 40_000, 384, radius=1.2)()


JOBS = {
    "pruned neighbors": on_embeddings("nearest_neighbors", 40_000, 384, k=10),
    "pruned prdc": on_embeddings("prdc", 40_000, 384),
    "pruned parzen": on_embeddings("parzen", 40_000, 384, sigma=0.05),
    "nothing to prune": on_noise("nearest_neighbors", 30_000, 30_000, 384, k=10),
    "radius": radius,
    "inner product": inner_products,
    "three dimensions": on_noise("nearest_neighbors", 300_000, 300_000, 3, k=5),
    "kl in three dimensions": on_noise("kl_divergence", 100_000, 100_000, 3),
    "constant prdc": collapsed("prdc", 0),
    "shrunken prdc": collapsed("prdc", 0.3),
    "constant nn_accuracy": collapsed("nn_accuracy", 0),
    "many queries": on_noise("nearest_neighbors", 500_000, 300, 96),
    "many queries, ten neighbors": on_noise("nearest_neighbors", 500_000, 300, 96, k=10),
    "eight queries": on_noise("nearest_neighbors", 8, 200_000, 512, k=10),
    "cosine": on_noise("nearest_neighbors", 200, 100_000, 384, k=10, metric="cosine"),
    "wide parzen": on_noise("parzen", 10_000, 10_000, 512, sigma=5.0),
    "few queries": on_noise("nearest_neighbors", 20, 200_000, 512, k=10),
}


class Searches:
    param_names = ("job",)
    params = (list(JOBS),)
    timeout = 600
    number, rounds, repeat, warmup_time = 1, 1, (2, 5, 10.0), 0

    def setup(self, job):
        self.call = warmed_up(JOBS[job])

    def time_call(self, job):
        self.call()

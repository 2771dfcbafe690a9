"""One table of jobs, for every public function. Each entry makes its inputs and returns the call to time."""

import os
from functools import partial

import numpy as np

import fastgm as gm

SCALE = float(os.environ.get("FASTGM_BENCHMARK_SCALE", "1"))


def scaled(count):
    return max(int(count * SCALE), min(count, 120))


def rows(count, width, seed=0):
    return np.random.default_rng(seed).standard_normal((scaled(count), width), np.float32)


def two(n, width, m=None):
    return rows(n, width), rows(m or n, width, seed=1) + np.float32(0.05)


def on(name, n, width, m=None, **options):
    """`gm.<name>` on two sets. The name is looked up late, so that a commit without it can skip."""
    return lambda: partial(getattr(gm, name), *two(n, width, m), **options)


def images(count, seed):
    return (rows(count, 3072, seed).reshape(-1, 32, 32, 3) * 40 + 128).clip(0, 255).astype(np.uint8)


def streamed(accumulator, *sets):
    for batch in zip(*(np.array_split(each, 50) for each in sets), strict=True):
        accumulator.update(*batch)
    return accumulator.compute()


def stream(make, sides, count, width):
    def prepare():
        make()
        sets = two(count, width)[:sides]
        return lambda: streamed(make(), *sets)

    return prepare


def with_reference():
    real, generated = two(5000, 256)
    return partial(gm.evaluate, gm.Reference(real), generated)


def two_reports():
    real, generated = two(300, 8)
    return partial(gm.compare, gm.evaluate(real, generated), gm.evaluate(real, generated + 1))


def log_normal(points):
    return -0.5 * (points**2).sum(axis=1) - points.shape[1] * 0.9189385332


def log_densities(count):
    return [-(rows(1_000_000, 1, seed)[:, 0].astype(float) ** 2) for seed in range(count)]


def probabilities():
    return [weights / weights.sum() for weights in np.exp(log_densities(2))]


def fitted(name):
    import fastgm.sklearn

    queries, data = two(3000, 64, 20_000)
    estimator = getattr(fastgm.sklearn, name)().fit(data)
    return partial(getattr(estimator, "score_samples", None) or estimator.transform, queries)


# The pairwise engine: between them these run every micro-kernel and reduction.
QUICK = {
    "neighbors d=64": on("nearest_neighbors", 10_000, 64, 50_000, k=10),
    "neighbors d=768": on("nearest_neighbors", 3000, 768, 20_000, k=10),
    "mmd d=16": on("mmd2", 20_000, 16),
    "mmd d=768": on("mmd2", 6000, 768),
    "mmd linear": on("mmd2", 500_000, 64, estimator="linear"),
    "parzen narrow": on("parzen", 8000, 512, sigma=0.5),
    "parzen wide": on("parzen", 8000, 128, sigma=2.0),
    "prdc": on("prdc", 8000, 256),
}

OTHERS = {
    "neighbors d=3": on("nearest_neighbors", 50_000, 3, 200_000, k=10),
    "neighbors k=500": on("nearest_neighbors", 1000, 128, 50_000, k=scaled(500)),
    "neighbors one query": on("nearest_neighbors", 1, 128, 500_000, k=10),
    "neighbors cosine": on("nearest_neighbors", 5000, 256, 20_000, k=10, metric="cosine"),
    "neighbors among themselves": lambda: partial(gm.nearest_neighbors, rows(20_000, 128), k=10),
    "neighbors small": on("nearest_neighbors", 100, 64, k=5),
    "NeighborIndex": lambda: partial(gm.NeighborIndex(rows(100_000, 128)).query, rows(100, 128, 1), k=10),
    "mmd small": on("mmd2", 100, 64),
    "mmd block": on("mmd2", 100_000, 64, estimator="block"),
    "mmd anytime": on("mmd2", 200_000, 64, estimator="anytime", rtol=0.05),
    "mmd_test": on("mmd_test", 5000, 64, kernel=gm.Gaussian()),
    "mmd_test, many bandwidths": on("mmd_test", 2000, 64),
    "mmd_test, in blocks": on("mmd_test", 20_000, 64, kernel=gm.Gaussian(), estimator="block"),
    "mmd_witness": lambda: partial(gm.mmd_witness, *two(20_000, 64), rows(5000, 64, 2)),
    "mmd_witness_rows": on("mmd_witness_rows", 8000, 64),
    "kid": on("kid", 3000, 2048),
    "cmmd": on("cmmd", 4000, 768),
    "energy_distance": on("energy_distance", 8000, 128),
    "kernel_sum": on("kernel_sum", 10_000, 128, 20_000),
    "parzen narrow and wide": on("parzen", 4000, 512, sigma=[0.3, 1.0, 4.0]),
    "parzen auto": on("parzen", 4000, 64),
    "frechet_distance": on("frechet_distance", 10_000, 1024),
    "vendi_score": lambda: partial(gm.vendi_score, rows(20_000, 512)),
    "inception_score": lambda: partial(gm.inception_score, rows(20_000, 1000)),
    "compute_prdc": on("compute_prdc", 5000, 128, nearest_k=5),
    "nn_accuracy": on("nn_accuracy", 10_000, 128),
    "memorization": lambda: partial(gm.memorization, *two(20_000, 128, 5000), holdout=rows(5000, 128, 2)),
    "image_neighbors": lambda: partial(gm.image_neighbors, images(120, 0), images(1000, 1)),
    "patch_neighbors": lambda: partial(gm.patch_neighbors, images(120, 0), images(200, 1)),
    "evaluate": on("evaluate", 5000, 256),
    "Reference": with_reference,
    "compare": two_reports,
    "Report.to_html": lambda: gm.evaluate(*two(5000, 64)).to_html,
    **{name: on(name, 50_000, 4) for name in ("kl_divergence", "reverse_kl_divergence")},
    **{name: on(name, 50_000, 4) for name in ("js_divergence", "js_distance")},
    **{
        f"{name}_from_probabilities": lambda name=name: partial(
            getattr(gm, f"{name}_from_probabilities"), *probabilities()
        )
        for name in ("kl", "reverse_kl", "js", "js_distance")
    },
    **{
        f"{name}_from_log_densities": lambda name=name, count=count: partial(
            getattr(gm, f"{name}_from_log_densities"), *log_densities(count)
        )
        for name, count in {"kl": 2, "reverse_kl": 2, "js": 4, "js_distance": 4}.items()
    },
    "fit_gaussian": lambda: partial(gm.fit_gaussian, rows(5000, 2), objective="mmd"),
    "fit_gaussian_to_density": lambda: partial(gm.fit_gaussian_to_density, log_normal, [(-6, 6)] * 2),
    "dequantize": lambda: partial(gm.dequantize, images(3000, 0)),
    "reduce_bit_depth": lambda: partial(gm.reduce_bit_depth, images(3000, 0), bits=5),
    "bits_per_dimension": lambda: partial(gm.bits_per_dimension, log_densities(1)[0], dimensions=3072),
    "discrete_log_likelihood": lambda: partial(
        gm.discrete_log_likelihood, log_normal, images(3000, 0).reshape(-1, 3072)
    ),
    "compare_log_likelihoods": lambda: partial(gm.compare_log_likelihoods, *log_densities(2)),
    "mixture_log_likelihood": lambda: partial(gm.mixture_log_likelihood, log_densities(3)),
    "LinearMMD": stream(lambda: gm.LinearMMD(kernel=gm.Gaussian(11)), 2, 500_000, 64),
    "BlockMMD": stream(lambda: gm.BlockMMD(kernel=gm.Gaussian(11)), 2, 30_000, 64),
    "Moments": stream(lambda: gm.Moments(), 1, 100_000, 256),
    "NeighborAccumulator": stream(lambda: gm.NeighborAccumulator(rows(2000, 64, 2), k=10), 1, 200_000, 64),
    "ParzenAccumulator": stream(lambda: gm.ParzenAccumulator(rows(2000, 64, 2), sigma=0.3), 1, 200_000, 64),
    "sklearn.KernelDensity": partial(fitted, "KernelDensity"),
    "sklearn.KNeighborsTransformer": partial(fitted, "KNeighborsTransformer"),
    "pitfalls": lambda: partial(gm.pitfalls.run, "discrete"),
}


def warmed_up(prepare):
    """The call, after one run that compiles it or loads it from the cache."""
    try:
        call = prepare()
    except (AttributeError, ModuleNotFoundError) as missing:
        # An older commit must skip what it lacks, or `asv continuous` prints no table.
        if os.environ.get("ASV_COMMIT") and "fastgm" in str(missing):
            raise NotImplementedError from missing
        raise
    call()
    return call

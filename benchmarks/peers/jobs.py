"""Each job: fastgm's call, its peers' calls, and how closely their answers must agree."""

import contextlib
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import faiss
import numpy as np
import prdc
import scipy.linalg
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KernelDensity, NearestNeighbors

import fastgm as gm
from benchmarks.peers import blocked
from benchmarks.peers.inputs import pair

PRDC = ("precision", "recall", "density", "coverage")


@dataclass
class Contest:
    ours: Callable
    peers: dict[str, Callable]
    rtol: float = 1e-3
    atol: float = 0.0


def blocked_peers(function, *arguments, sizes=(512, 2048, 4096)):
    return {
        f"{library.__name__}, blocks of {size}": partial(function, library, size, *arguments)
        for library in (blocked.NumPy, blocked.PyTorch)
        for size in sizes
    }


def median_distance(rows):
    return float(np.median(pdist(rows[:: max(len(rows) // 300, 1)].astype(float))))


def neighbours(kind, n, m, width, k=10):
    """With n = 0, among the rows themselves."""
    queries, data = pair(kind, n or 1, m, width)
    asked, extra = (queries, 0) if n else (data, 1)

    def with_faiss():
        squared = faiss.knn(np.asarray(asked, np.float32), np.asarray(data, np.float32), k + extra)[0]
        return np.sqrt(np.maximum(squared[:, -1], 0))

    def with_sklearn():
        return (
            NearestNeighbors(n_neighbors=k + extra, algorithm="brute").fit(data).kneighbors(asked)[0][:, -1]
        )

    def with_cdist():
        parts = np.array_split(asked, len(asked) // 256 + 1)
        return np.concatenate(
            [np.partition(cdist(part, data), k + extra - 1)[:, k + extra - 1] for part in parts]
        )

    # A scan of so many pairs cannot rival a tree in so few dimensions, and would take minutes.
    suits_scan = width > 4 or len(asked) * len(data) < 1e10
    peers = {"FAISS": with_faiss} if suits_scan else {}
    # It trails FAISS on the smaller jobs, and would add minutes to the larger.
    if suits_scan and len(asked) * data.size < 5e11:
        peers["scikit-learn"] = with_sklearn
    if width <= 16:
        peers["SciPy KDTree"] = lambda: KDTree(data).query(asked, [k + extra], workers=-1)[0][:, 0]
    if kind == "far clusters":
        peers["SciPy cdist"] = with_cdist
    atol = 0.02 if kind == "duplicates" else 1e-2 * (width <= 4) * (kind != "far clusters")
    return Contest(lambda: gm.nearest_neighbors(asked, data if n else None, k=k)[0][:, -1], peers, atol=atol)


def mmd(kind, n, width, kernel_class=gm.Gaussian):
    x, y = pair(kind, n, n, width)
    kernel = (
        kernel_class() if kernel_class in (gm.Polynomial, gm.Energy) else kernel_class(median_distance(x))
    )
    error = gm.mmd2(x, y, kernel=kernel).stderr
    return Contest(
        lambda: gm.mmd2(x, y, kernel=kernel).value, blocked_peers(blocked.mmd2, x, y, kernel), atol=error
    )


def linear_mmd(n, width):
    x, y = pair("normal", n, n, width)
    sigma = median_distance(x)
    ours = partial(gm.mmd2, x, y, kernel=gm.Gaussian(sigma), estimator="linear")
    peers = {
        f"NumPy, blocks of {size}": partial(blocked.linear_mmd2, x, y, sigma, size) for size in (2048, 16384)
    }
    return Contest(lambda: ours().value, peers, atol=6 * ours().stderr)


def permutation_test(n, width):
    x, y = pair("normal", n, n, width)
    kernel = gm.Gaussian(median_distance(x))
    peers = {"NumPy": partial(blocked.permutation_test, x, y, kernel, 999)}
    return Contest(lambda: gm.mmd_test(x, y, kernel=kernel).statistic, peers, atol=1e-6)


def kernel_sum(kind, n, m, width):
    queries, data = pair(kind, n, m, width)
    kernel = gm.Gaussian(median_distance(data))
    return Contest(
        partial(gm.kernel_sum, queries, data, kernel),
        blocked_peers(blocked.kernel_sum, queries, data, kernel),
    )


def parzen(kind, n, width, sigmas):
    test, samples = pair(kind, n, n, width)

    def ours():
        if len(sigmas) == 1:
            return gm.parzen(samples, test, sigma=sigmas[0]).value
        return list(gm.parzen(samples, test[:1], sigma=sigmas, validation=test).candidates.values())

    return Contest(ours, blocked_peers(blocked.parzen, samples, test, sigmas))


def prdc_package(real, generated):
    with contextlib.redirect_stdout(io.StringIO()):
        scores = prdc.compute_prdc(real, generated, 5)
    return [scores[name] for name in PRDC]


def frechet_by_sqrtm(real, generated):
    first, second = np.cov(real, rowvar=False), np.cov(generated, rowvar=False)
    gap = real.mean(0, dtype=float) - generated.mean(0, dtype=float)
    return gap @ gap + np.trace(first + second) - 2 * np.trace(scipy.linalg.sqrtm(first @ second)).real


def precision_recall(kind, n, width):
    real, generated = pair(kind, n, n, width)

    def ours():
        result = gm.prdc(real, generated)
        return [getattr(result, name) for name in PRDC]

    return Contest(ours, {"prdc": partial(prdc_package, real, generated)}, atol=2e-3)


def frechet(kind, n, width):
    sets = pair(kind, n, n, width)
    return Contest(
        lambda: gm.frechet_distance(*sets).value, {"np.cov, sqrtm": partial(frechet_by_sqrtm, *sets)}
    )


def evaluate(kind, n, width):
    sets = pair(kind, n, n, width)

    def ours():
        report = gm.evaluate(*sets)
        return [report[name].value for name in ("mmd", "kid", "frechet", *PRDC)]

    def one_after_another():
        kernels = gm.Gaussian(median_distance(sets[0])), gm.Polynomial()
        both = [blocked.mmd2(blocked.NumPy, 1024, *sets, kernel) for kernel in kernels]
        return [*both, frechet_by_sqrtm(*sets), *prdc_package(*sets)]

    return Contest(ours, {"NumPy, sqrtm, prdc": one_after_another}, atol=2e-3)


def small(job):
    x, y = pair("normal", 100, 100, 64)

    def sklearn_mmd():
        within = sum(rbf_kernel(rows, gamma=0.5 / 11**2).sum() - 100 for rows in (x, y)) / 9900
        return within - 2 * rbf_kernel(x, y, gamma=0.5 / 11**2).mean()

    ours, peer = {
        "neighbours": (
            lambda: gm.nearest_neighbors(x, y, k=5).distances,
            lambda: NearestNeighbors(n_neighbors=5).fit(y).kneighbors(x)[0],
        ),
        "MMD": (lambda: gm.mmd2(x, y, kernel=gm.Gaussian(11)).value, sklearn_mmd),
        "Parzen": (
            lambda: gm.parzen(y, x, sigma=2).per_sample,
            lambda: KernelDensity(bandwidth=2).fit(y).score_samples(x),
        ),
    }[job]
    with_faiss = {"FAISS": lambda: np.sqrt(faiss.knn(x, y, 5)[0])} if job == "neighbours" else {}
    return Contest(ours, {"scikit-learn": peer} | with_faiss, atol=1e-6)


def all_jobs():
    """Name -> a function that builds the contest."""
    jobs = {}
    searches = [
        *(("normal", 10_000, 50_000, width) for width in (64, 768)),
        ("DINOv2", 10_000, 50_000, 384),
        ("MNIST", 10_000, 60_000, 784),
        ("DINOv2", 0, 50_000, 384),
        ("normal", 10_000, 100_000, 3),
        ("normal", 0, 300_000, 3, 5),
        ("duplicates", 5000, 50_000, 128),
        ("normal", 1, 1_000_000, 128),
        *(("normal", count, 400_000, 512) for count in (8, 20, 50)),
        *(("normal", 500_000, 300, 96, k) for k in (1, 5, 10)),
        *(("normal", 1_000_000, 100, 128, k) for k in (1, 5, 10)),
        ("DINOv2", 5000, 50_000, 384, 1000),
    ]
    for kind, n, m, width, *k in searches:
        shape = f"{n:,} in {m:,}" if n else f"{m:,} among themselves"
        name = f"Neighbours, {kind}, {shape}, d={width}, k={k[0] if k else 10}"
        jobs[name] = partial(neighbours, kind, n, m, width, *k)
    for kind, width in (("normal", 16), ("DINOv2", 384)):
        jobs[f"MMD, {kind}, 20,000 a side, d={width}"] = partial(mmd, kind, 20_000, width)
    ten_sigmas = np.geomspace(0.1, 1, 10).tolist()
    jobs |= {
        "KID, embeddings, 10,000 a side, d=2048": partial(mmd, "embeddings", 10_000, 2048, gm.Polynomial),
        "Linear MMD, normal, 1,000,000 a side, d=64": partial(linear_mmd, 1_000_000, 64),
        "Permutation test, normal, 10,000 a side, d=64": partial(permutation_test, 10_000, 64),
        "Kernel sums, DINOv2, 10,000 x 50,000, d=384": partial(kernel_sum, "DINOv2", 10_000, 50_000, 384),
        "Parzen, MNIST, 10,000 x 10,000, sigma 0.2": partial(parzen, "MNIST", 10_000, 784, [0.2]),
        "Parzen, MNIST, 10,000 x 10,000, sigma 1": partial(parzen, "MNIST", 10_000, 784, [1.0]),
        "Parzen, MNIST, 10,000 x 10,000, sigma 2": partial(parzen, "MNIST", 10_000, 784, [2.0]),
        "Parzen, DINOv2, 10,000 x 10,000, sigma 8": partial(parzen, "DINOv2", 10_000, 384, [8.0]),
        "Parzen, MNIST, 10,000 x 10,000, ten sigmas, 0.1 to 1": partial(
            parzen, "MNIST", 10_000, 784, ten_sigmas
        ),
        "Parzen, normal, 30,000 x 30,000, d=8, sigma 0.5": partial(parzen, "normal", 30_000, 8, [0.5]),
        "PRDC, embeddings, 10,000 a side, d=2048": partial(precision_recall, "embeddings", 10_000, 2048),
        "Fréchet, embeddings, 10,000 a side, d=2048": partial(frechet, "embeddings", 10_000, 2048),
        "Evaluate, embeddings, 10,000 a side, d=2048": partial(evaluate, "embeddings", 10_000, 2048),
    }
    return jobs | {
        f"Small, {job}, 100 rows, d=64": partial(small, job) for job in ("neighbours", "MMD", "Parzen")
    }

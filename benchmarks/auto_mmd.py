"""The auto estimator against the full pass: `python -m benchmarks.auto_mmd speed|accuracy X.npy Y.npy ROWS`.

The files hold features from one distribution, in random order.
"""

import argparse
import time

import numpy as np

import fastgm as gm

KERNELS = {"MMD": gm.Gaussian(), "KID": gm.Polynomial()}
# The full pass is timed on this many rows a side, and scaled by its pairs.
TIMED_ROWS = 30_000


def without_a_tenth(y):
    """A clearly different set: no rows from one end of the first principal axis."""
    few = y[:2000].astype(np.float32)
    axis = np.linalg.svd(few - few.mean(axis=0), full_matrices=False)[2][0]
    places = np.concatenate([part.astype(np.float32) @ axis for part in np.array_split(y, 100)])
    return y[places < np.quantile(places, 0.9)]


def seconds_of(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def speed(x, y):
    gm.mmd2(x[:TIMED_ROWS], y[:TIMED_ROWS], estimator="auto")
    for name, kernel in KERNELS.items():
        gm.mmd2(x[:2000], y[:2000], kernel=kernel)
        per_pair = (
            seconds_of(gm.mmd2, x[:TIMED_ROWS], y[:TIMED_ROWS], kernel=kernel)[1] / (2 * TIMED_ROWS) ** 2
        )
        for case, other in (("equal", y), ("unlike", without_a_tenth(y))):
            found, seconds = seconds_of(gm.mmd2, x, other, kernel=kernel, estimator="auto")
            ratio, share = per_pair * (len(x) + len(other)) ** 2 / seconds, found.settings["share_of_pairs"]
            print(f"| {name} | {case} | {seconds:.1f} s | {share:.2%} | {ratio:.0f}x |", flush=True)


def accuracy(x, y, seeds=10):
    rng = np.random.default_rng(0)
    x, y = x.astype(np.float32), y.astype(np.float32)
    centre = x.mean(axis=0)

    def stretched(rows, factors):
        return centre + (rows - centre) * factors[:, None].astype(np.float32)

    cases = {
        "equal": lambda: (x, y),
        "unlike": lambda: (x, without_a_tenth(y)),
        "sorted": lambda: (x[np.argsort(x[:, 0])], y[np.argsort(-y[:, 1])]),
        "heavy tails": lambda: [stretched(z, np.sqrt(10 / rng.chisquare(10, len(z)))) for z in (x, y)],
        "far outliers": lambda: [stretched(z, np.where(rng.random(len(z)) < 3e-4, 1e3, 1)) for z in (x, y)],
        "10% copies": lambda: (x, np.concatenate([x[::10], y])),
        "unequal sizes": lambda: (np.concatenate([x, y[1000:]]), y[:1000]),
    }
    for case, make in cases.items():
        first, second = make()
        cells = []
        for kernel in KERNELS.values():
            full = gm.mmd2(first, second, kernel=kernel)
            found = [
                gm.mmd2(first, second, kernel=kernel, estimator="auto", rng=seed) for seed in range(seeds)
            ]
            off = np.array([(each.value - full.value) / full.stderr for each in found])
            share, error = found[0].settings["share_of_pairs"], found[0].stderr / full.stderr
            cells.append(
                f"{np.sqrt(np.mean(off**2)):.3f} ({np.abs(off).max():.2f}) | {error:.2f} | {share:.0%}"
            )
        print("|", " | ".join([case, *cells]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["speed", "accuracy"])
    parser.add_argument("files", nargs=2)
    parser.add_argument("rows", type=int)
    given = parser.parse_args()
    sets = [np.array(np.load(file, mmap_mode="r")[: given.rows]) for file in given.files]
    {"speed": speed, "accuracy": accuracy}[given.job](*sets)

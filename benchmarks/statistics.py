"""Seeded simulations of the MMD's error bars and tests: `python -m benchmarks.statistics [SECTION ...]`.

The MNIST rows of the power table need `FASTGM_TEST_DATA`.
"""

import argparse
import math
import os
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.stats import rankdata

import fastgm as gm
from fastgm.engine import shuffle
from fastgm.metrics.mmd import anytime

ESTIMATORS = ("unbiased", "linear", "block", "anytime")
LEVEL = 0.05


def mixture(rng, centres, rows, *, by_class):
    """Unit normals round equally likely centres."""
    classes = rng.integers(len(centres), size=rows)
    return centres[np.sort(classes) if by_class else classes] + rng.normal(size=(rows, centres.shape[1]))


def mixture_mmd(x_centres, y_centres, sigma):
    """The closed form of MMD² between two such mixtures, for a Gaussian kernel."""

    def mean_kernel(left, right):
        squared = ((left[:, None] - right) ** 2).sum(axis=2)
        variance = sigma**2 + 2
        return (sigma**2 / variance) ** (left.shape[1] / 2) * np.exp(-squared / (2 * variance)).mean()

    within = mean_kernel(x_centres, x_centres) + mean_kernel(y_centres, y_centres)
    return within - 2 * mean_kernel(x_centres, y_centres)


def coverage(estimator, trials, *, shift, width=8, classes=4, sizes=(400, 300), by_class=False):
    """The share of 95% intervals that hold the truth, and their mean error over the values' spread."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(classes, width))
    moved, sigma = centres + shift / math.sqrt(width), math.sqrt(2 * width)
    truth = mixture_mmd(centres, moved, sigma)
    found = []
    # Small parts and a loose tolerance, so that the anytime estimator stops early on few rows.
    options = {"rtol": 0.3} if estimator == "anytime" else {}
    with mock.patch.object(anytime, "MOST_PART_ROWS", min(sizes) // 4):
        for _ in range(trials):
            x, y = (
                mixture(rng, c, n, by_class=by_class) for c, n in zip((centres, moved), sizes, strict=True)
            )
            found.append(gm.mmd2(x, y, kernel=gm.Gaussian(sigma), estimator=estimator, rng=rng, **options))
    covered = [low <= truth <= high for low, high in (each.confidence_interval() for each in found)]
    return np.mean(covered), np.mean([each.stderr for each in found]) / np.std([each.value for each in found])


def coverage_in_runs(estimator, trials, *, shift, classes=4):
    """The path for data larger than memory, scaled down: sorted rows, read in runs over many windows."""
    if estimator == "linear":
        return coverage(estimator, trials, shift=shift, classes=classes, sizes=(40_000,) * 2, by_class=True)
    with mock.patch.multiple(
        shuffle, MOST_SHUFFLED_ENTRIES=0, MOST_WINDOW_ROWS=1024, FEWEST_LAYERED_WINDOWS=24
    ):
        return coverage(estimator, trials, shift=shift, classes=classes, sizes=(6000, 6000), by_class=True)


def null_samples(rng, kind):
    if kind == "coin flips":
        return rng.integers(2, size=(2, 30, 2))
    if kind == "duplicates":
        return rng.normal(size=(5, 3))[rng.integers(5, size=(2, 30))]
    return rng.normal(size=(40, 3)), rng.normal(size=(12 if kind == "unequal sizes" else 40, 3))


TESTS = {
    "fused": {},
    "median": {"kernel": gm.Gaussian()},
    "block": {"estimator": "block", "block_size": 10},
}


def rejection_rate(kind, trials, **options):
    rng = np.random.default_rng(0)
    tests = (gm.mmd_test(*null_samples(rng, kind), n_resamples=99, rng=rng, **options) for _ in range(trials))
    return np.mean([test.pvalue <= LEVEL for test in tests])


def mean_shift(rng):
    return rng.normal(size=(200, 10)), rng.normal(size=(200, 10)) + 0.11


def variance_change(rng):
    return rng.normal(size=(200, 10)), rng.normal(size=(200, 10)) * 1.1


def fine_scale(rng):
    """A 3 x 3 grid of blobs, round in one set and slanted in the other."""
    x, y = rng.normal(size=(2, 300, 2))
    y[:, 1] = 0.8 * y[:, 0] + 0.6 * y[:, 1]
    return x + 10 * rng.integers(3, size=x.shape), y + 10 * rng.integers(3, size=y.shape)


def dropped_digit(folder):
    with np.load(Path(folder, "mnist.npz")) as mnist:
        images, kept = mnist["train"], np.flatnonzero(mnist["train_labels"] != 8)
    return lambda rng: (images[rng.integers(len(images), size=700)], images[rng.choice(kept, 700)])


def smallest_p_test(test):
    """MMDAgg's rule on the same permutations: the smallest p-value of any bandwidth, itself permuted."""
    smallest = rankdata(-np.column_stack([test.per_sigma, test.per_sigma_null]), "max", axis=1).min(axis=0)
    return np.mean(smallest <= smallest[0])


def power(draw, trials):
    """For each test, the share of trials in which it rejects; and the processor time of one test."""
    rng, rejections, seconds = np.random.default_rng(0), Counter(), Counter()
    for _ in range(trials):
        x, y = draw(rng)
        for name in ("median", "fused"):
            start = time.process_time()
            test = gm.mmd_test(x, y, n_resamples=199, rng=rng, **TESTS[name])
            seconds[name] += (time.process_time() - start) / trials
            rejections[name] += test.pvalue <= LEVEL
        rejections["smallest p"] += int(smallest_p_test(test) <= LEVEL)
    return {name: count / trials for name, count in rejections.items()}, seconds


def table(header, rows):
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)


def cell(found):
    return f"{found[0]:.1%} ({found[1]:.2f})"


SIGNALS = {"equal": 0, "weak": 0.4, "strong": 1.5}


def coverage_tables(scale):
    trials = round(1000 * scale)
    table(
        ["Signal", "Rows", *ESTIMATORS],
        (
            [
                name,
                order,
                *(cell(coverage(e, trials, shift=shift, by_class=order == "sorted")) for e in ESTIMATORS),
            ]
            for name, shift in SIGNALS.items()
            for order in ("shuffled", "sorted")
        ),
    )
    shifts = (0, 0.1, 0.2, 0.3, 0.5, 1)
    table(
        ["Features", *(f"shift {shift}" for shift in shifts)],
        (
            [
                str(width),
                *(cell(coverage("unbiased", trials, shift=s, width=width, classes=1)) for s in shifts),
            ]
            for width in (1, 4, 32)
        ),
    )


def runs_table(scale):
    table(
        ["Signal", "linear", "block"],
        (
            [
                name,
                *(
                    cell(coverage_in_runs(e, round(300 * scale), shift=SIGNALS[name]))
                    for e in ("linear", "block")
                ),
            ]
            for name in ("equal", "strong")
        ),
    )


def level_table(scale):
    table(
        ["Null", *TESTS],
        (
            [kind, *(f"{rejection_rate(kind, round(2000 * scale), **test):.2%}" for test in TESTS.values())]
            for kind in ("normal", "unequal sizes", "coin flips", "duplicates")
        ),
    )


def power_table(scale):
    draws = {"mean shift": mean_shift, "variance change": variance_change, "fine scale": fine_scale}
    if folder := os.environ.get("FASTGM_TEST_DATA"):
        draws["dropped MNIST digit"] = dropped_digit(folder)
    found = ((name, *power(draw, round(200 * scale))) for name, draw in draws.items())
    table(
        ["Difference", "median", "fused", "smallest p", "Time, fused over median"],
        (
            [name, *(f"{rate:.0%}" for rate in rates.values()), f"{seconds['fused'] / seconds['median']:.1f}"]
            for name, rates, seconds in found
        ),
    )


SECTIONS = {"coverage": coverage_tables, "runs": runs_table, "level": level_table, "power": power_table}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of trials")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section named {unknown.pop()}")
    with gm.config(threads=1):
        for name in arguments.sections or SECTIONS:
            SECTIONS[name](arguments.scale)


if __name__ == "__main__":
    main()

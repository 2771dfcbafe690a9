"""Seeded simulations of error bars and tests: `python -m benchmarks.statistics [SECTION ...]`.

The errors and debiased tables, and the MNIST rows of the power table, need `FASTGM_TEST_DATA`.
"""

import argparse
import math
import os
import time
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.stats import rankdata

import fastgm as gm
from fastgm.data import as_rows
from fastgm.data.sample_sets import SampleSet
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


def estimates_of(real, generated):
    frechet = gm.frechet_distance(real, generated)
    return gm.prdc(real, generated).estimates | {
        "frechet": frechet,
        "nn_accuracy": gm.nn_accuracy(real, generated),
        "authenticity": gm.memorization(real, generated).estimates["authenticity"],
    }


def paired_stderr(first, second):
    a, b = first._influence, second._influence
    return math.sqrt(np.square(a.real - b.real).sum() + a.own_variance + b.own_variance)


def error_ratios(draw_real, draw_generated, sizes, trials):
    """For each score, its mean error over its spread, and the same for the difference of two models.

    The two models are of one distribution, so they share all that they can, and pairing matters most.
    """
    rng, found = np.random.default_rng(0), defaultdict(list)
    for _ in range(trials):
        real = SampleSet(as_rows(draw_real(rng, sizes[0]), "real"))
        first, second = (
            estimates_of(real, SampleSet(as_rows(draw_generated(rng, sizes[1]), "generated")))
            for _ in range(2)
        )
        for name, a in first.items():
            b = second[name]
            found[name].append([a.value, b.value, a.stderr, b.stderr, paired_stderr(a, b)])
    return {
        name: (
            rows[:, 2:4].mean() / rows[:, :2].std(ddof=1),
            rows[:, 4].mean() / np.diff(rows[:, :2]).std(ddof=1),
        )
        for name, rows in ((name, np.array(rows)) for name, rows in found.items())
        if rows[:, :2].std()
    }


def rows_of(pool):
    return lambda rng, count: pool[rng.integers(len(pool), size=count)]


def real_populations(folder):
    """Pairs of finite populations, and the sizes drawn from them. The features are cut down for speed."""
    with np.load(Path(folder, "cifar10_dinov2.npz")) as cifar, np.load(Path(folder, "mnist.npz")) as mnist:
        dino, labels = cifar["train"][:, :128].astype(np.float32), cifar["train_labels"]
        digits = mnist["train"].reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4), dtype=np.float32).reshape(-1, 196)
    noise = np.random.default_rng(0).normal(0, 30, digits.shape).astype(np.float32)
    return {
        "DINOv2, equal": (dino, dino, (400, 400)),
        "DINOv2, half of the classes": (dino, dino[labels < 5], (800, 200)),
        "DINOv2, shrunk to 0.9": (dino, 0.9 * dino + 0.1 * dino.mean(axis=0), (400, 300)),
        "DINOv2, 18% duplicates": (dino[:2000], dino[:2000], (400, 400)),
        "MNIST, with noise": (digits, digits + noise, (300, 600)),
    }


def errors_table(scale):
    if not (folder := os.environ.get("FASTGM_TEST_DATA")):
        return
    names = ["precision", "recall", "density", "coverage", "frechet", "nn_accuracy", "authenticity"]
    found = (
        (case, sizes, error_ratios(rows_of(real), rows_of(generated), sizes, round(200 * scale)))
        for case, (real, generated, sizes) in real_populations(folder).items()
    )
    table(
        ["Model", "Rows", *names],
        (
            [
                case,
                f"{n}, {m}",
                *("{:.2f} / {:.2f}".format(*ratios[name]) if name in ratios else "" for name in names),
            ]
            for case, (n, m), ratios in found
        ),
    )


def debiased_row(real, generated, size, trials):
    rng, truth = np.random.default_rng(0), gm.frechet_distance(gm.Moments(real), gm.Moments(generated)).value
    found = [
        gm.frechet_distance(rows_of(real)(rng, size), rows_of(generated)(rng, size)) for _ in range(trials)
    ]
    cells = [
        str(size),
        f"{truth:.3g}" if truth > 1e-6 else "0",
        f"{np.mean([each.value for each in found]):.3g}",
    ]
    if not (given := [each.debiased for each in found if each.debiased is not None]):
        return [*cells, "withheld", "", "0%"]
    values = [each.value for each in given]
    covered = np.mean([low <= truth <= high for low, high in (each.confidence_interval() for each in given)])
    return [
        *cells,
        f"{np.mean(values):.3g} ± {np.std(values):.2g}",
        f"{covered:.0%}",
        f"{len(given) / trials:.0%}",
    ]


def debiased_table(scale):
    if not (folder := os.environ.get("FASTGM_TEST_DATA")):
        return
    cases = {case: pair for case, (*pair, _) in real_populations(folder).items() if "duplicates" not in case}
    table(
        ["Model", "Rows a side", "Population", "value", "debiased", "Intervals that hold it", "Given"],
        (
            [case, *debiased_row(*pair, size, round(100 * scale))]
            for case, pair in cases.items()
            for size in (250, 2000)
        ),
    )


SECTIONS = {
    "coverage": coverage_tables,
    "runs": runs_table,
    "level": level_table,
    "power": power_table,
    "errors": errors_table,
    "debiased": debiased_table,
}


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

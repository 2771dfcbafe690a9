"""Bias of the sample divergences against dimension and overlap: python -m benchmarks.divergence_bias

P and Q are unit Gaussians whose means lie `gap` apart, so the true values do not depend on the dimension.
"""

import argparse
import math

import numpy as np
from scipy.stats import norm

import fastgm as gm

# (dimensions, gap)
CASES = [(1, 1), (2, 1), (5, 1), (10, 1), (20, 1), (50, 1), (200, 1), (2, 0), (2, 2), (2, 4), (2, 8), (20, 4)]


def true_js(gap: float) -> float:
    return float(norm.expect(lambda x: math.log(2) - np.logaddexp(0, gap * x - gap**2 / 2)))


def estimates(dimensions: int, gap: float, rows: int, seed: int) -> tuple[gm.Estimate, gm.Estimate]:
    p, q = np.random.default_rng(seed).normal(size=(2, rows, dimensions))
    q[:, 0] += gap
    return gm.kl_divergence(p, q), gm.js_divergence(p, q)


def summary(runs: tuple[gm.Estimate, ...]) -> str:
    values, bounds = [run.value for run in runs], sum("bound" in run.settings for run in runs)
    return f"{'≥ ' * (2 * bounds > len(runs))}{np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000, help="of each set")
    parser.add_argument("--repeats", type=int, default=10)
    arguments = parser.parse_args()
    print("| d | Gap | True KL | Estimate | True JSD | Estimate |\n|---|---|---|---|---|---|")
    for dimensions, gap in CASES:
        runs = [estimates(dimensions, gap, arguments.rows, seed) for seed in range(arguments.repeats)]
        kl, js = map(summary, zip(*runs, strict=True))
        print(f"| {dimensions} | {gap} | {gap**2 / 2:g} | {kl} | {true_js(gap):.3f} | {js} |", flush=True)


if __name__ == "__main__":
    main()

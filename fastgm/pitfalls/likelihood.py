"""Likelihood, the look of samples and use in an application are three separate things."""

import functools
import math
from dataclasses import dataclass

import numpy as np

import fastgm as gm
from fastgm.pitfalls.charts import bars
from fastgm.pitfalls.finding import Finding, Table
from fastgm.pitfalls.inputs import Dataset, clusters
from fastgm.pitfalls.models import centroids_of, log_normal

GOOD_SHARE = 0.01
# As shares of the data's standard deviation.
NOISE_STD, LOOKUP_STD, RIDGE_STD = 2, 0.05, 0.3
COLUMNS = "log-likelihood", "precision of samples", "classifier accuracy"


@dataclass(frozen=True)
class Gaussian:
    mean: np.ndarray
    axes: np.ndarray
    stds: np.ndarray

    @classmethod
    def fitted(cls, rows: np.ndarray, ridge: float) -> Gaussian:
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(rows.T, bias=True)))
        return cls(rows.mean(axis=0), axes, np.sqrt(np.maximum(variances, ridge**2)))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return log_normal((points - self.mean) @ self.axes, self.stds)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.mean + rng.normal(0, self.stds, (count, len(self.mean))) @ self.axes.T


def run(data: Dataset | None, quick: bool, rng: np.random.Generator) -> Finding:
    data = data or clusters(3000 if quick else 30_000, rng)
    train, test = (
        gm.dequantize(rows, rng=rng) if data.is_8_bit else rows.astype(float) for rows in data.flat()
    )
    train_labels, test_labels = data.labels or _cells_as_labels(train, test, rng)
    classes, counts = np.unique(train_labels, return_counts=True)
    priors, mean, std = counts / counts.sum(), train.mean(axis=0), math.sqrt(train.var(axis=0).mean())

    def scores(likelihood: gm.Estimate, samples: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
        values = likelihood.value, gm.prdc(test, samples).precision, float(np.mean(predicted == test_labels))
        return dict(zip(COLUMNS, values, strict=True))

    gaussians = [Gaussian.fitted(train[train_labels == label], RIDGE_STD * std) for label in classes]
    by_class = np.array([gaussian.log_density(test) for gaussian in gaussians])
    good = gm.mixture_log_likelihood(list(by_class), weights=priors)
    sizes = rng.multinomial(len(test), priors)
    samples = np.vstack([gaussian.draw(size, rng) for gaussian, size in zip(gaussians, sizes, strict=True)])
    log_joint = by_class + np.log(priors)[:, None]

    noise = log_normal(test - mean, np.full(len(mean), NOISE_STD * std))
    weights = [GOOD_SHARE, 1 - GOOD_SHARE]
    noisy = gm.mixture_log_likelihood([good.per_sample, noise], weights=weights)
    is_good = rng.random((len(test), 1)) < GOOD_SHARE
    noisy_samples = np.where(is_good, samples, rng.normal(mean, NOISE_STD * std, samples.shape))
    noisy_joint = np.logaddexp(log_joint + math.log(weights[0]), noise + np.log(weights[1] * priors)[:, None])

    lookup = gm.parzen(train, test, sigma=LOOKUP_STD * std)
    lookup_samples = rng.normal(train[rng.integers(len(train), size=len(test))], lookup.sigma)
    # With Gaussians this narrow, the nearest training row decides the posterior.
    lookup_labels = train_labels[gm.nearest_neighbors(test, train).indices[:, 0]]

    table: Table = {
        "a Gaussian per class": scores(good, samples, classes[log_joint.argmax(axis=0)]),
        "the same, 99% noise": scores(noisy, noisy_samples, classes[noisy_joint.argmax(axis=0)]),
        "the same, blind to labels": scores(good, samples, classes[priors.argmax()]),
        "a lookup table": scores(lookup, lookup_samples, lookup_labels),
    }
    loss = {"measured": gm.compare_log_likelihoods(good.per_sample, noisy.per_sample).value}
    return Finding(
        title="Likelihood, samples and usefulness are independent",
        tables={"model": table, "nats lost": {"to 99% noise": {**loss, "at most": -math.log(GOOD_SHARE)}}},
        advice="Measure likelihood, sample quality and the application separately: none implies another.",
        settings={"labels": "given" if data.labels else "ten k-means cells"},
        _draw=functools.partial(bars, table, COLUMNS),
    )


def _cells_as_labels(train: np.ndarray, test: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    centroids = centroids_of(train, 10, rng)
    return [gm.nearest_neighbors(rows, centroids).indices[:, 0] for rows in (train, test)]

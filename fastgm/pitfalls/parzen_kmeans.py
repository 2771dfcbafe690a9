"""Parzen estimates rank k-means centroids above real data (the paper's Table 1)."""

import functools

import numpy as np

import fastgm as gm
from fastgm.pitfalls.charts import bars
from fastgm.pitfalls.finding import Finding, Table
from fastgm.pitfalls.inputs import Dataset, clusters
from fastgm.pitfalls.models import centroids_of

MOST_SAMPLES, MOST_VALIDATION_ROWS = 10_000, 1000


def run(data: Dataset | None, quick: bool, rng: np.random.Generator) -> Finding:
    data = data or clusters(3000 if quick else 36_000, rng)
    train, test = (
        np.divide(rows, 255 if data.is_8_bit else 1, dtype=np.result_type(rows, np.float32))
        for rows in data.flat()
    )
    count = min(len(train) // 6, MOST_SAMPLES)
    # Shuffled, because files are often sorted by class.
    validation, train = np.split(rng.permutation(train), [min(count, MOST_VALIDATION_ROWS)])
    models = {
        "real samples": train[:count],
        "k-means centroids": rng.choice(centroids_of(train, count, rng), count),
    }
    table: Table = {}
    for name, samples in models.items():
        estimate, scores = gm.parzen(samples, test, validation=validation), gm.prdc(test, samples)
        table[name] = {
            "Parzen, nats": estimate.value,
            "standard error": estimate.stderr or 0.0,
            "sigma": estimate.sigma,
            "MMD²": gm.mmd2(test, samples).value,
            "Fréchet distance": gm.frechet_distance(test, samples).value,
            "precision": scores.precision,
            "recall": scores.recall,
        }
    return Finding(
        title="Parzen prefers k-means to the truth",
        tables={"model": table},
        advice="Rank models by MMD, the Fréchet distance or precision with recall, not by Parzen estimates.",
        settings={"n_samples": count, "n_test": len(test)},
        _draw=functools.partial(bars, table, ["Parzen, nats", "MMD²", "Fréchet distance", "recall"]),
    )

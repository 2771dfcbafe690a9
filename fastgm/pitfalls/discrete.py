"""On integers, a density's likelihood has no upper bound. Dequantising gives it one."""

import functools
import math

import numpy as np

import fastgm as gm
from fastgm.metrics.blocks import block_rows
from fastgm.pitfalls.charts import lines
from fastgm.pitfalls.finding import Finding, Table
from fastgm.pitfalls.inputs import Dataset, textures

WIDTHS = (1, 0.3, 0.1, 1e-2, 1e-3, 1e-4, 1e-6)
ON_INTEGERS, DEQUANTISED, DISCRETE = "on the integers", "dequantised", "the discrete model"


def run(data: Dataset | None, quick: bool, rng: np.random.Generator) -> Finding:
    data = data or textures(120 if quick else 1200, rng)
    if not data.is_8_bit:
        raise gm.InputError(f"the discrete experiment needs whole numbers from 0 to 255, unlike {data.name}")
    train, test = (rows.astype(np.uint8) for rows in data.flat())
    counts = np.bincount(train.ravel(), minlength=256) + 1
    log_masses, dimensions = np.log(counts / counts.sum()), test.shape[1]
    batches = np.array_split(test, -(-len(test) // block_rows(dimensions)))
    table: Table = {}
    for width in WIDTHS:
        model = functools.partial(_log_density, log_masses, width)
        table[f"{width:g}"] = {
            ON_INTEGERS: float(sum(model(batch).sum() for batch in batches)) / test.size,
            DEQUANTISED: gm.discrete_log_likelihood(model, test, interval=(0, 256), rng=rng).value
            / dimensions,
            DISCRETE: float(log_masses[test].mean()),
        }
    return Finding(
        title="Spikes on the integers buy any likelihood",
        tables={"log-likelihood in nats per dimension, by spike width": table},
        advice="Dequantise integer data before scoring a density, as discrete_log_likelihood does.",
        _draw=functools.partial(
            lines,
            table,
            [ON_INTEGERS, DEQUANTISED],
            level=DISCRETE,
            xscale="log",
            xlim=(2 * WIDTHS[0], WIDTHS[-1] / 2),
            xlabel="spike width",
            ylabel="log-likelihood, nats per dimension",
        ),
    )


def _log_density(log_masses: np.ndarray, width: float, points: np.ndarray) -> np.ndarray:
    """Independent pixels. Half of a level's mass fills its cell [x, x + 1), and half only [x, x + width)."""
    levels = points.astype(np.intp)
    heights = np.where(points - levels < width, math.log((1 + 1 / width) / 2), math.log(1 / 2))
    return (log_masses[levels] + heights).sum(axis=1)

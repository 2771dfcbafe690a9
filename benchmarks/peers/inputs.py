"""The data that jobs are timed on. Real sets come from the folder named by FASTGM_TEST_DATA."""

import os
from pathlib import Path

import numpy as np


class MissingData(Exception):
    pass


def real(file):
    if "FASTGM_TEST_DATA" not in os.environ:
        raise MissingData(f"needs {file} in FASTGM_TEST_DATA")
    return np.load(Path(os.environ["FASTGM_TEST_DATA"], file))


def generate(kind, count, width, rng):
    rows = rng.standard_normal((count, width), np.float32)
    shared = np.random.default_rng(0)
    if kind == "embeddings":
        # Classes, a decaying spectrum and no negative values, like a network's pooled features.
        latent = (
            rng.standard_normal((count, 256))
            + shared.standard_normal((100, 256))[rng.integers(100, size=count)]
        )
        mixing = shared.standard_normal((256, width)) / np.arange(1, 257)[:, None] ** 0.5
        return np.maximum(latent.astype(np.float32) @ mixing.astype(np.float32) + rows, 0)
    if kind == "duplicates":
        return shared.standard_normal((20, width), np.float32)[rng.integers(20, size=count)]
    if kind == "far clusters":
        return 1e6 * shared.standard_normal((4, width))[rng.integers(4, size=count)] + 1e-3 * rows
    if kind == "pixels":
        return np.clip(40 * generate("embeddings", count, width, rng), 0, 255).astype(np.uint8)
    if kind == "sorted":
        rows += np.linspace(0, 30, count, dtype=np.float32)[:, None]
    if kind == "outliers":
        rows[rng.integers(count, size=5)] *= 1e6
    return rows.astype(kind) if kind.startswith("float") else rows


def pair(kind, n, m, width):
    if kind in ("MNIST", "DINOv2"):
        arrays = real("mnist.npz" if kind == "MNIST" else "cifar10_dinov2.npz")
        first = arrays["test"][:n] if n <= 10_000 else arrays["train"][::-1][:n].copy()
        sets = first, arrays["train"][:m]
        return tuple(rows / np.float32(255) for rows in sets) if kind == "MNIST" else sets
    rng = np.random.default_rng(1)
    return generate(kind, n, width, rng), generate(kind, m, width, rng)

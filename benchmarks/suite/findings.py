"""The findings, beside a score that takes almost no time."""

import importlib.util
from pathlib import Path

import numpy as np

import fastgm as gm

from .jobs import SCALE

OPTIONS = {"metrics": "mmd", "estimator": "linear", "baseline": False}


class Findings:
    timeout = 300
    number, warmup_time, rounds, repeat = 1, 0, 1, (5, 5, 30.0)

    def setup(self):
        if not (Path(importlib.util.find_spec("fastgm").origin).parent / "findings" / "causes.py").is_file():
            raise NotImplementedError
        rng, count = np.random.default_rng(0), max(300, int(50_000 * SCALE))
        codes = 2 * rng.normal(size=(10, 32))[rng.integers(10, size=(2, count))] + rng.normal(
            size=(2, count, 32)
        )
        self.rows = (codes @ rng.normal(size=(32, 384)) + rng.normal(size=(2, count, 384))).astype(np.float32)
        self.images = rng.integers(256, size=(2, max(100, count // 10), 32, 32), dtype=np.uint8)
        self.time_embeddings()
        self.time_images()

    def time_embeddings(self):
        gm.evaluate(*self.rows, **OPTIONS)

    def time_images(self):
        gm.evaluate(*self.images, features="raw", **OPTIONS)

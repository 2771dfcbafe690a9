"""Whole evaluations, on rows whose variance lies on few axes, as that of image features does."""

from functools import partial

import numpy as np

import fastgm as gm

from .functions import _Jobs
from .jobs import rows


def features(count, width, seed):
    return rows(count, width, seed) / np.arange(1, width + 1, dtype=np.float32)


def evaluate(count, width):
    return lambda: partial(gm.evaluate, features(count, width, 0), features(count, width, 1))


def evaluator(count, models=1, **options):
    def prepare():
        scorer, real = gm.Evaluator, features(count, 384, 0)
        generated = {f"step_{seed}": features(count, 384, seed + 1) for seed in range(models)}
        return lambda: scorer(real, **options).score(generated)

    return prepare


JOBS = {
    "100,000 x 384": evaluate(100_000, 384),
    "10,000 x 2048": evaluate(10_000, 2048),
    "without findings": evaluator(100_000, findings=False),
    "ten checkpoints": evaluator(5000, models=10),
    "a budget of 10 s": evaluator(300_000, time_budget=10),
}


class Evaluations(_Jobs):
    jobs, params = JOBS, (list(JOBS),)
    repeat = (3, 3, 60.0)

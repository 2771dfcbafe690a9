import numpy as np
import pytest

import fastgm as gm

QUICK = {"metrics": "mmd", "estimator": "linear", "baseline": False}


def diagnosed(real, generated, **options):
    return gm.evaluate(real, generated, **QUICK | options).models[0]


def kinds(model):
    """Apart from "differs", which goes with any fault that is large enough."""
    return {each.kind for each in model.findings} - {"differs"}


def subjects(model, kind):
    return {each.subject for each in model.findings if each.kind == kind}


@pytest.fixture
def draw(rng):
    """Rows and labels from eight classes with correlated features."""
    centres, mixing = 2 * rng.normal(size=(8, 12)), np.eye(12) + 0.2 * rng.normal(size=(12, 12))

    def rows(count, classes=range(8)):
        labels = rng.choice(classes, count)
        return centres[labels] + rng.normal(size=(count, 12)) @ mixing, labels

    return rows

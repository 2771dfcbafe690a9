import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

os.environ["FASTGM_CACHE_DIR"] = "off"
# A mirror's setup may ask for years, which overflows in httpcore2, the model hub's client.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 86400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"

# No deadline: the first example may compile.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("FASTGM_TEST_DATA")
    if not folder:
        pytest.skip("FASTGM_TEST_DATA is not set")
    return Path(folder)


def arrays_in(path):
    with np.load(path) as archive:
        return dict(archive)


@pytest.fixture(scope="session")
def mnist(real_data):
    return arrays_in(real_data / "mnist.npz")


@pytest.fixture(scope="session")
def dinov2(real_data):
    return arrays_in(real_data / "cifar10_dinov2.npz")


@pytest.fixture(scope="session")
def cifar_images(real_data):
    return arrays_in(real_data / "cifar10_images.npz")


@pytest.fixture
def tiny_tasks(monkeypatch):
    """Small inputs take the paths of large ones: fast formats, many tasks, threads."""
    from fastgm.engine.pairs import passes, plan, survey

    monkeypatch.setattr(survey, "SMALL_WORK", 0)
    monkeypatch.setattr("fastgm.engine.search.short_sides.MOST_LISTED_ROWS", 0)
    monkeypatch.setattr("fastgm.engine.search.short_sides.SHORT_WORK", 0)
    monkeypatch.setattr(passes, "LEAST_TASK_WORK", 0)
    monkeypatch.setattr(plan, "MOST_LANES", 64)
    monkeypatch.setattr(plan, "MOST_ROWS", 96)
    monkeypatch.setattr("fastgm.metrics.mmd.relabel.BLOCK_COLUMNS", 64)


@pytest.fixture
def fast_formats(monkeypatch):
    """Small inputs are offered the formats of large ones."""
    from fastgm.engine.pairs import survey

    monkeypatch.setattr(survey, "SMALL_WORK", 0)
    monkeypatch.setattr("fastgm.engine.search.short_sides.MOST_LISTED_ROWS", 0)
    monkeypatch.setattr("fastgm.engine.search.short_sides.SHORT_WORK", 0)

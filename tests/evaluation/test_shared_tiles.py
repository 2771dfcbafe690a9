import numpy as np
import pytest

import fastgm as gm
from fastgm.reductions.shared_moments import SharedMoments


def kid_by_definition(x, y):
    def mean(a, b, within):
        values = (a @ b.T / a.shape[1] + 1) ** 3
        return values[~np.eye(len(a), dtype=bool)].mean() if within else values.mean()

    return mean(x, x, True) + mean(y, y, True) - 2 * mean(x, y, False)


@pytest.fixture
def shared_tasks(monkeypatch):
    seen, merge = [], SharedMoments.merge
    monkeypatch.setattr(SharedMoments, "merge", lambda *arguments: seen.append(merge(*arguments)))
    return seen


@pytest.mark.parametrize("shift", [0, 0.1])
@pytest.mark.parametrize(
    "case", ["plain", "rectified", "offset", "far", "tiny", "huge", "outlier", "clusters", "repeats"]
)
def test_kid_keeps_its_promise_and_mmd_its_bits(rng, shared_tasks, case, shift):
    rows = rng.normal(size=(2000, 128))
    rows[1103:] += shift
    rows = {
        "plain": rows,
        "rectified": np.maximum(rows, 0),
        "offset": rows + 3,
        "far": rows + 1000,
        "tiny": rows * 1e-3,
        "huge": rows * 1e6,
        "outlier": rows * np.r_[np.ones(1999), 1e3][:, None],
        "clusters": rows * 1e-2 + 5 * rng.integers(2, size=(2000, 1)),
        "repeats": rows[rng.integers(7, size=2000)],
    }[case]
    x, y = rows[:1103], rows[1103:]
    report, alone, truth = (
        gm.evaluate(x, y, metrics="mmd,kid", baseline=False),
        gm.kid(x, y),
        kid_by_definition(x, y),
    )
    assert abs(report["kid"].value - truth) <= max(1e-5 * abs(truth), 0.01 * alone.stderr)
    assert report["kid"].stderr == pytest.approx(alone.stderr, rel=0.01)
    assert report["mmd"].value == gm.mmd2(x, y).value
    assert shared_tasks or case not in ("plain", "rectified")


def test_reference_holds_the_shared_work(rng, shared_tasks):
    real, generated = rng.normal(size=(2, 1200, 128))
    reference = gm.Reference(real)
    stored = set(reference.store.entries)
    assert gm.evaluate(reference, generated).to_dict() == gm.evaluate(real, generated).to_dict()
    assert gm.kid(reference, generated).value == gm.kid(real, generated).value
    assert shared_tasks and set(reference.store.entries) == stored

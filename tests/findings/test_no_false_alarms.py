import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import fastgm as gm

from .conftest import diagnosed, kinds


def pooled(rows, rng, n):
    return np.split(rng.permutation(rows), [n])


def with_own_duplicates(rows):
    return np.concatenate([rows, rows[:100]])


FRESH = {
    "tiny": lambda rng: (rng.normal(size=(12, 3)), rng.normal(size=(9, 3))),
    "one feature": lambda rng: rng.exponential(size=(2, 400, 1)),
    "few samples": lambda rng: (rng.normal(size=(1000, 8)), rng.normal(size=(40, 8))),
    "few real rows": lambda rng: (rng.normal(size=(40, 8)), rng.normal(size=(1000, 8))),
    "wide": lambda rng: rng.normal(size=(2, 60, 500)),
    "coin flips": lambda rng: rng.integers(2, size=(2, 400, 10)),
    "heavy tails": lambda rng: rng.standard_cauchy((2, 400, 4)),
    "sorted": lambda rng: [each[each[:, 0].argsort()] for each in rng.normal(size=(2, 400, 2))],
    "shared duplicates": lambda rng: pooled(rng.normal(size=(400, 8)).repeat(2, axis=0), rng, 500),
    "own duplicates": lambda rng: map(with_own_duplicates, rng.normal(size=(2, 400, 8))),
    "point mass": lambda rng: rng.normal(size=(2, 400, 4)) * (rng.random((2, 400, 1)) < 0.7),
}


def test_fresh_real_data_seldom_gets_a_finding():
    runs = [(name, seed) for name in FRESH for seed in range(6)]
    alarms = [run for run in runs if diagnosed(*FRESH[run[0]](np.random.default_rng(run[1]))).findings]
    assert len(alarms) <= 0.05 * len(runs), alarms


@pytest.mark.parametrize("factor", [0.9, 0.5, 0.1])
@pytest.mark.parametrize("width", [2, 64])
def test_truncation_is_narrow_and_never_copying(rng, factor, width):
    real, holdout, unseen = rng.normal(size=(3, 2000, width))
    found = kinds(diagnosed(real, factor * unseen, holdout=holdout))
    assert "narrow" in found and "copies" not in found


def test_noise_on_discrete_values_is_not_copying(rng):
    real, unseen = rng.integers(4, size=(2, 1000, 4))
    assert "copies" not in kinds(diagnosed(real, unseen + 0.01 * rng.normal(size=unseen.shape)))


@given(
    st.integers(1, 4).flatmap(
        lambda width: st.tuples(
            *[arrays(np.int8, st.tuples(st.integers(2, 40), st.just(width)), elements=st.integers(-2, 2))] * 2
        )
    ),
    st.sampled_from([1e-100, 1.0, 1e100]),
    st.integers(0, 5),
)
@pytest.mark.filterwarnings("error")
def test_whatever_the_scores_accept_is_diagnosed(sets, scale, classes):
    real, generated = (scale * each for each in sets)
    labels = (
        {"labels": np.arange(len(real)) % classes, "generated_labels": np.arange(len(generated)) % 3}
        if classes
        else {}
    )
    report = gm.evaluate(real, generated, metrics="energy", baseline=False, **labels)
    assert all(0 <= each.size <= 1 and 0 <= each.pvalue < 0.05 for each in report.findings)
    assert gm.Report.from_dict(report.to_dict()).to_json() == report.to_json()

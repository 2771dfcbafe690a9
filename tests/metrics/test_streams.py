import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

import fastgm as gm
from fastgm.metrics.neighbors import streams

CUTS = st.lists(st.integers(1, 96), min_size=1, max_size=12, unique=True).map(sorted)


@pytest.fixture(autouse=True)
def tiny_buffer(monkeypatch):
    monkeypatch.setattr(streams, "BUFFER_ROWS", 11)


def fed_in_halves(make, batches):
    first, second = make(), make()
    for place, batch in enumerate(batches):
        (first if place < len(batches) // 2 else second).update(batch)
    return first.merge(pickle.loads(pickle.dumps(second)))


@given(st.integers(0, 999), CUTS, st.integers(1, 30), st.sampled_from(["euclidean", "cosine"]))
def test_neighbors_equal_one_search_despite_ties(seed, cuts, k, metric):
    queries, data = np.split(np.random.default_rng(seed).integers(1, 4, (110, 3)), [13])
    streamed = fed_in_halves(
        lambda: gm.NeighborAccumulator(queries, k=k, metric=metric), np.split(data, cuts)
    )
    np.testing.assert_array_equal(streamed.compute(), gm.nearest_neighbors(queries, data, k=k, metric=metric))


@given(st.integers(0, 999), CUTS)
def test_parzen_equals_the_formula(seed, cuts):
    test, samples = np.split(np.random.default_rng(seed).normal(size=(110, 3)), [13])
    sigmas = [0.01, 0.5, 3]
    results = fed_in_halves(
        lambda: gm.ParzenAccumulator(test, sigma=sigmas), np.split(samples, cuts)
    ).compute()
    for sigma, result in zip(sigmas, results, strict=True):
        sums = logsumexp(-cdist(test, samples, "sqeuclidean") / (2 * sigma**2), axis=1)
        expected = sums - np.log(97 * (2 * np.pi * sigma**2) ** 1.5)
        np.testing.assert_allclose(result.per_sample, expected, rtol=1e-9, atol=1e-4)


def test_parzen_reports_what_the_function_does(rng):
    test, samples = rng.normal(size=(2, 50, 4))
    streamed = gm.ParzenAccumulator(test, sigma=0.7).update(samples).compute()
    assert streamed.to_dict() == gm.parzen(samples, test, sigma=0.7).to_dict()


def test_reused_buffers_and_results_change_nothing(rng):
    queries, data = rng.normal(size=(2, 20, 4))
    buffer = queries.copy()
    accumulator = gm.NeighborAccumulator(buffer, k=2)
    for batch in np.split(data, 5):
        buffer[:4] = batch
        accumulator.update(buffer[:4])
    accumulator.compute().indices[:] = -1
    np.testing.assert_array_equal(accumulator.compute(), gm.nearest_neighbors(queries, data, k=2))


def test_merging_with_itself_doubles_the_stream(rng):
    queries, data = rng.normal(size=(2, 20, 4))
    accumulator = gm.NeighborAccumulator(queries, k=3).update(data[:15]).update(data[15:])
    expected = gm.nearest_neighbors(queries, np.vstack([data, data]), k=3)
    np.testing.assert_array_equal(accumulator.merge(accumulator).compute(), expected)


def test_the_stream_is_not_kept(rng):
    accumulator = gm.ParzenAccumulator(rng.normal(size=(5, 4)), sigma=1)
    for _ in range(200):
        accumulator.update(rng.normal(size=(5, 4)))
    assert len(pickle.dumps(accumulator)) < 3000


@pytest.mark.parametrize("size", [5, 20])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "has NaN"), (0, "is zero")])
def test_a_refused_batch_changes_nothing(rng, size, value, cause):
    queries, data, bad = rng.normal(size=(3, size, 4))
    bad[3] = value
    accumulator = gm.NeighborAccumulator(queries, metric="cosine").update(data[:2])
    with pytest.raises(gm.InputError, match=f"row 3 of batch {cause}"):
        accumulator.update(bad)
    expected = gm.nearest_neighbors(queries, data, metric="cosine")
    np.testing.assert_array_equal(accumulator.update(data[2:]).compute(), expected)


def test_bad_input(rng):
    test = rng.normal(size=(5, 4))
    accumulator = gm.ParzenAccumulator(test, sigma=1)
    for call, message in [
        (accumulator.compute, "no samples"),
        (lambda: accumulator.update(test[:, :3]), "4 features but batch has 3"),
        (lambda: accumulator.merge(gm.ParzenAccumulator(test, sigma=2)), "same options"),
        (lambda: accumulator.merge(gm.ParzenAccumulator(test + 1, sigma=1)), "different rows"),
        (lambda: gm.ParzenAccumulator(test, sigma="auto"), "for a stream"),
        (gm.NeighborAccumulator(test, k=6).update(test).compute, "k=6 exceeds the 5 rows"),
    ]:
        with pytest.raises(gm.InputError, match=message):
            call()


ACCUMULATORS = {
    "moments": (lambda fixed: gm.Moments(), lambda found: found.covariance),
    "neighbours": (lambda fixed: gm.NeighborAccumulator(fixed, k=20, metric="cosine"), np.array),
    "parzen": (lambda fixed: gm.ParzenAccumulator(fixed, sigma=[1, 2]), lambda found: found[1].per_sample),
}


@pytest.mark.parametrize("kind", ACCUMULATORS)
@pytest.mark.parametrize("cut", [0, 3, 14, 31])
def test_saved_state_resets_and_empty_batches(rng, tmp_path, monkeypatch, kind, cut):
    monkeypatch.setattr("fastgm.metrics.blocks.MOST_ROWS", 13)
    (make, numbers), (fixed, data) = ACCUMULATORS[kind], rng.normal(size=(2, 40, 4))
    first = (
        make(fixed)
        .update(fixed)
        .reset()
        .update([])
        .update(data[: cut - 2 if cut else 0])
        .update(data[max(cut - 2, 0) : cut])
    )
    state = first.state_dict()
    assert all(array.dtype.kind in "uif" for array in state.values())
    np.savez(tmp_path / "state.npz", **state)
    with np.load(tmp_path / "state.npz") as saved:
        second = make(fixed).update(fixed).load_state_dict(saved)
    assert second.count == cut
    expected = numbers(first.update(data[cut:]).compute())
    np.testing.assert_array_equal(numbers(second.update(data[cut:]).compute()), expected)
    np.testing.assert_allclose(numbers(make(fixed).update(data).compute()), expected, atol=1e-4)


def test_a_foreign_or_broken_state_is_refused_and_changes_nothing(rng):
    fixed, data = rng.normal(size=(2, 20, 4))
    accumulator = gm.NeighborAccumulator(fixed).update(data)
    state = accumulator.state_dict()
    for other in (gm.NeighborAccumulator(fixed, k=2), gm.NeighborAccumulator(data), gm.Moments()):
        with pytest.raises(gm.InputError, match="with these arguments"):
            other.load_state_dict(state)
    for broken in ({}, None, state | {"total_0": np.zeros(3)}):
        with pytest.raises(gm.InputError, match="not the whole state_dict"):
            accumulator.load_state_dict(broken)
    np.testing.assert_array_equal(accumulator.compute(), gm.nearest_neighbors(fixed, data))

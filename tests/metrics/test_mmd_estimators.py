"""The block and anytime estimators, and the accumulators."""

import functools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastgm as gm
from fastgm.data import ArrayRows
from fastgm.engine import shuffle
from fastgm.metrics.mmd import anytime, streams
from tests import naive
from tests.hard_inputs import HARD_INPUTS, hard_pair
from tests.promises import median_distance

KERNELS = [gm.Gaussian([1, 3]), gm.Laplace(2), gm.Polynomial(), gm.Energy()]


class CountedRows(ArrayRows):
    def __init__(self, array):
        super().__init__("rows", array)
        self.fetched = []

    def read(self, start, stop):
        return self.take(np.arange(start, stop))

    def take(self, indices):
        self.fetched.append(indices)
        return super().take(indices)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(anytime, "MOST_PART_ROWS", 50)


@pytest.fixture
def read_in_runs(monkeypatch):
    monkeypatch.setattr(shuffle, "MOST_SHUFFLED_ENTRIES", 0)


def two_sorted_classes(rng, n):
    return rng.normal(size=(n, 2)) + 4 * (np.arange(n) < rng.binomial(n, 0.5))[:, None]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("size", [2, 7, 67])
def test_block_is_the_mean_of_the_blocks(kernel, size, rng):
    x, y = rng.normal(size=(307, 3)), rng.normal(0.5, size=(283, 3))
    terms = [naive.mmd2(x[i : i + size], y[i : i + size], kernel)[0] for i in range(0, 284 - size, size)]
    found = gm.mmd2(x, y, kernel=kernel, estimator="block", block_size=size, shuffle=False)
    assert found.value == pytest.approx(np.mean(terms), rel=1e-10)
    assert found.stderr == pytest.approx(np.std(terms, ddof=1) / np.sqrt(len(terms)), rel=1e-10)
    assert found.settings["rows_used"] == len(terms) * size


def test_few_blocks_give_students_interval(rng):
    x, y = rng.normal(size=(2, 30, 2))
    found = gm.mmd2(x, y, estimator="block", block_size=10)
    assert found.confidence_interval()[1] == pytest.approx(found.value + 4.302653 * found.stderr)
    assert gm.mmd2(x, y, estimator="block", block_size=30).stderr is None


@pytest.mark.parametrize("estimator", ["linear", "block", "anytime"])
def test_sorted_rows_above_one_window(estimator, rng):
    x, y = two_sorted_classes(rng, 100_003), two_sorted_classes(rng, 90_001)
    found = gm.mmd2(x, y, estimator=estimator)
    assert abs(found.value) < 3 * found.stderr < 0.02


def test_blocks_read_in_runs_are_unbiased(read_in_runs, monkeypatch, rng):
    # Every run is a cluster of its own, so all of x's own term lies in pairs that no layer holds.
    monkeypatch.setattr(shuffle, "RUN_ENTRIES", 8)
    x, y = np.arange(8 * 48 * 5) // 8, -1 - np.arange(8 * 48 * 5)
    found = gm.mmd2(x, y, kernel=gm.Gaussian(0.01), estimator="block", block_size=5)
    assert found.value == pytest.approx(7 / (len(x) - 1))


@pytest.mark.parametrize("estimator", ["linear", "block"])
def test_large_data_is_read_once_in_runs(estimator, read_in_runs, rng):
    x, y = (CountedRows(two_sorted_classes(rng, 100_000)) for _ in range(2))
    found = gm.mmd2(x, y, kernel=gm.Gaussian(3), estimator=estimator)
    assert abs(found.value) < 3 * found.stderr
    for side in (x, y):
        indices = np.concatenate(side.fetched)
        assert len(np.unique(indices)) == len(indices) == found.settings["rows_used"] > 98_000
        assert np.count_nonzero(np.diff(indices) != 1) < len(indices) / 5


@given(st.integers(1, 9), st.integers(1, 9))
def test_the_schedule_has_every_tile_once(x_parts, y_parts):
    steps = list(anytime.schedule(x_parts, y_parts))
    tiles = [frozenset(tile) for step, _ in steps for tile in step]
    assert len(set(tiles)) == len(tiles) == (x_parts + y_parts) * (x_parts + y_parts + 1) // 2
    assert steps[0][1] and steps[-1][1]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("n", "m"), [(199, 200), (101, 307), (251, 23)])
def test_anytime_finishes_at_the_unbiased_value(kernel, n, m, small_parts, rng):
    x, y = rng.normal(size=(n, 3)), rng.normal(0.5, size=(m, 3))
    found, full = gm.mmd2(x, y, kernel=kernel, estimator="anytime", rtol=0), gm.mmd2(x, y, kernel=kernel)
    assert found.value == pytest.approx(naive.mmd2(x, y, kernel)[0], rel=1e-10)
    assert found.per_sigma == pytest.approx(full.per_sigma, rel=1e-10)
    assert found.stderr == pytest.approx(full.stderr, rel=0.05)
    assert (found.settings["share_of_pairs"], found.settings["stopped_by"]) == (1, "finished")


@pytest.mark.parametrize("name", HARD_INPUTS)
def test_hard_inputs(name, monkeypatch):
    monkeypatch.setattr(anytime, "MOST_PART_ROWS", 300)
    x, y = hard_pair(name, 901, 800, 24)
    for kernel in (gm.Gaussian(median_distance(x)), gm.Energy()):
        value, size = naive.mmd2(x, y, kernel)
        allowed = max(1e-5 * abs(value), 0.01 * gm.mmd2(x, y, kernel=kernel).stderr, 1e-12 * size)
        assert abs(gm.mmd2(x, y, kernel=kernel, estimator="anytime", rtol=0).value - value) <= allowed
        assert abs(gm.mmd_test(x, y, kernel=kernel, n_resamples=63).statistic - value) <= allowed


def test_anytime_stops_early_and_reads_little(rng):
    x, y = CountedRows(rng.normal(size=(200_000, 2))), rng.normal(0.5, size=(200_000, 2))
    for options, reached in [
        ({}, lambda found: found.stderr <= 0.05 * found.value),
        ({"rtol": 0.03}, lambda found: found.stderr <= 0.03 * found.value),
        ({"atol": 1.5e-3}, lambda found: found.stderr <= 1.5e-3),
        ({"time_budget": 0}, lambda found: found.settings["stopped_by"] == "time budget"),
    ]:
        x.fetched.clear()
        found = gm.mmd2(x, y, kernel=gm.Gaussian(1), estimator="anytime", **options)
        assert reached(found) and found.settings["share_of_pairs"] < 0.005
        assert abs(found.value - 2 / 3 * (1 - np.exp(-0.5 / 6))) < 3 * found.stderr
        assert sum(map(len, x.fetched)) < 100_000


@pytest.mark.parametrize(("n", "spread"), [(200_000, 1), (200, 1), (200_000, 0)])
def test_anytime_stops_by_itself_on_equal_distributions(n, spread, rng):
    found = gm.mmd2(rng.normal(0, spread, n), rng.normal(0, spread, 200_000), estimator="anytime")
    assert abs(found.value) <= 3 * found.stderr and found.settings["share_of_pairs"] < 0.05


@pytest.mark.parametrize("estimator", ["block", "anytime"])
def test_threads_change_nothing(estimator, rng):
    x, y = rng.normal(size=(40_000, 3)), rng.normal(0.3, size=(35_000, 3))
    found = []
    for threads in (1, 3):
        with gm.config(threads=threads):
            found.append(gm.mmd2(x, y, estimator=estimator).to_dict())
    assert found[0] == found[1]


@pytest.mark.parametrize(
    "options", [{"estimator": "block"}, {"estimator": "block", "block_size": 300}, {"estimator": "anytime"}]
)
def test_a_bad_row_is_named(options, rng):
    x, y = rng.normal(size=(2, 900, 3))
    y[457, 1] = np.nan
    with pytest.raises(gm.InputError, match="row 457 of y has NaN"):
        gm.mmd2(x, y, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rtol": 0.1}, "rtol applies to the anytime"),
        ({"block_size": 4}, "block_size applies to the block"),
        ({"estimator": "block", "block_size": 1}, "block_size must"),
        ({"estimator": "block", "block_size": 11}, "exceeds the 10 rows"),
        ({"estimator": "anytime", "atol": np.nan}, "atol must"),
        ({"estimator": "anytime", "shuffle": False}, "always shuffles"),
        ({"estimator": "linear", "rng": -1}, "rng must"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(gm.InputError, match=message):
        gm.mmd2(np.arange(10), np.arange(12), **options)


STREAMS = [(gm.LinearMMD, "linear", {}), (gm.BlockMMD, "block", {"block_size": 7})]


@pytest.mark.parametrize(("stream", "estimator", "options"), STREAMS)
@given(seed=st.integers(0, 99), batches=st.integers(1, 9))
def test_streams_ignore_batch_sizes(stream, estimator, options, seed, batches):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2301, 2)), rng.normal(0.3, size=(2203, 2))
    cuts = [np.sort(rng.choice(np.arange(1, len(side)), batches - 1, replace=False)) for side in (x, y)]
    total = stream(**options)
    for x_batch, y_batch in zip(np.split(x.copy(), cuts[0]), np.split(y.copy(), cuts[1]), strict=True):
        total.update(x_batch, y_batch)
        x_batch[:] = y_batch[:] = np.nan
        if min(total.n_x, total.n_y) >= 7:
            total.compute()
        total = pickle.loads(pickle.dumps(total))
    kernel = gm.mmd2(x[:1000], y[:2]).kernel
    expected = gm.mmd2(x, y, kernel=kernel, estimator=estimator, shuffle=False, **options)
    found = total.compute()
    assert (found.value, found.stderr) == pytest.approx((expected.value, expected.stderr), rel=1e-10)
    assert found.settings["rows_used"] == expected.settings["rows_used"]


@pytest.mark.parametrize(("stream", "estimator", "options"), STREAMS)
def test_merged_streams(stream, estimator, options, rng):
    x, y = rng.normal(size=(2, 2800, 2))
    first, second, empty = (stream(kernel=gm.Gaussian(1), **options) for _ in range(3))
    first.update(x[:1400], y[:1400]), second.update(x[1400:], y[1400:])
    before = second.compute().value
    found = empty.merge(first).merge(second).compute()
    expected = gm.mmd2(x, y, kernel=gm.Gaussian(1), estimator=estimator, shuffle=False, **options)
    assert (found.value, found.stderr) == pytest.approx((expected.value, expected.stderr), rel=1e-10)
    assert second.compute().value == before


@pytest.mark.parametrize("stream", [gm.LinearMMD, gm.BlockMMD])
def test_a_stream_uses_every_row_when_one_side_runs_ahead(stream, rng):
    x, y = rng.integers(256, size=(2, 12_000, 3072), dtype=np.uint8)
    total, cuts = stream(kernel=gm.Gaussian(5000)), range(500, 12_000, 500)
    for x_batch, y_batch in zip(
        [*np.split(x[:-24], cuts), *x[-24:, None]], [*y[:24, None], *np.split(y[24:], cuts)], strict=True
    ):
        total.update(x_batch, y_batch)
    found, expected = total.compute(), stream(kernel=gm.Gaussian(5000)).update(x, y).compute()
    assert found.settings["rows_used"] == 12_000 and found.value == pytest.approx(
        expected.value, abs=0.01 * found.stderr
    )


def test_a_stream_refuses_rows_that_cannot_wait(monkeypatch, rng):
    monkeypatch.setattr(streams, "machine_memory", lambda: 40_000)
    total = gm.LinearMMD().update(rng.normal(size=1000), rng.normal(size=100))
    with pytest.raises(gm.InputError, match="1,800 rows of x would be waiting"):
        total.update(rng.normal(size=1000), rng.normal(size=100))
    assert total.compute().settings["n_x"] == 1000


ORDERS = {
    "by class": lambda rows, labels: np.argsort(labels),
    "in turns": lambda rows, labels: np.argsort(labels, kind="stable").reshape(10, -1).T.ravel(),
    "by length": lambda rows, labels: np.argsort((rows**2).sum(axis=1)),
    "by one feature": lambda rows, labels: np.argsort(rows[:, 0]),
    "a class to a batch": lambda rows, labels: (
        np.argsort(labels).reshape(-1, 50)[np.arange(120) * 49 % 120].ravel()
    ),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("stream", "estimator", "options"), STREAMS)
def test_ordered_rows_are_refused(stream, estimator, options, order, rng):
    labels = rng.permutation(6000) % 10
    x, y = rng.normal(size=(2, 6000, 16)) + rng.normal(size=(10, 16))[labels]
    y = y[ORDERS[order](y, labels)]
    with pytest.raises(gm.InputError, match="rows of y are not in random order"):
        gm.mmd2(x, y, estimator=estimator, shuffle=False, **options)
    with pytest.raises(gm.InputError, match="rows of y are not in random order"):
        stream(**options).update(x[:3500], y[:3500]).merge(stream(**options).update(x[:1], y[:1])).update(
            x[3500:], y[3500:]
        ).compute()


@given(st.sampled_from(sorted(set(HARD_INPUTS) - {"sorted"})), st.integers(4, 3000), st.integers(1, 40))
def test_rows_in_random_order_are_not_refused(name, count, width):
    x, y = hard_pair(name, count, count, width, seed=count)
    assert gm.mmd2(x, y, estimator="linear", shuffle=False).settings["rows_used"] == count // 2 * 2


@pytest.mark.parametrize("kernel", [gm.Gaussian(0.1), gm.Laplace(1e-3), gm.Gaussian([1, 2])])
def test_a_kernel_that_is_always_zero_is_refused(kernel, rng):
    x, y = rng.normal(size=(2, 300, 50)) * 100
    estimators = ("unbiased", "biased", "auto", "linear", "block", "anytime")
    for call in [
        *(functools.partial(gm.mmd2, x, y, kernel=kernel, estimator=name) for name in estimators),
        lambda: gm.mmd_test(x, y, kernel=kernel),
        lambda: gm.mmd_witness_rows(x, y, kernel=kernel),
        gm.LinearMMD(kernel=kernel).update(x, y).compute,
    ]:
        with pytest.raises(gm.InputError, match=r"median distance is 9\d\d"):
            call()


def test_streams_refuse_what_does_not_fit(rng):
    x, y = rng.normal(size=(2, 1000, 2))
    total = gm.LinearMMD().update(x, y)
    for call, message in [
        (gm.BlockMMD().compute, "needs at least 100 rows"),
        (lambda: total.update(x[:, :1], y[:, :1]), "features"),
        (lambda: total.update(x[:2], [[0, 0], [0, np.inf]]), "row 1 of y_batch"),
        (lambda: total.merge(gm.LinearMMD().update(y, x)), "fixed sigma"),
        (lambda: total.merge(gm.BlockMMD()), "another LinearMMD"),
    ]:
        with pytest.raises(gm.InputError, match=message):
            call()
    assert total.compute().settings["n_x"] == 1000


@pytest.mark.parametrize("kernel", [None, gm.Polynomial(), gm.Laplace([1, 2])])
@pytest.mark.parametrize("cut", [0, 300, 1500])
@pytest.mark.parametrize(("stream", "estimator", "options"), STREAMS)
def test_streams_reset_skip_empty_batches_and_save_as_arrays(
    stream, estimator, options, cut, kernel, tmp_path, rng
):
    x, y = rng.normal(size=(2, 2100, 2))
    total = stream(kernel=kernel, **options).update(9 * y, x).reset().update(x[:cut], y[: cut * 3 // 4])
    np.savez(tmp_path / "state.npz", **total.update([], x[:0]).state_dict())
    with np.load(tmp_path / "state.npz") as state:
        loaded = stream(kernel=kernel, **options).load_state_dict(state)
        with pytest.raises(gm.InputError, match="with these arguments"):
            stream(kernel=gm.Energy(), **options).load_state_dict(state)
    found = loaded.update(x[cut:], []).update([], y[cut * 3 // 4 :]).compute()
    expected = stream(kernel=kernel, **options).update(x, y).compute()
    assert found.value == pytest.approx(expected.value, rel=1e-10) and found.settings == expected.settings

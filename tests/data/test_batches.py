import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastgm as gm
from fastgm.data import as_rows, batches, matching_rows
from fastgm.data.batches import BatchSpool, is_list_of_sets
from tests.data.checks import assert_refused, assert_rows, everything

X = np.random.default_rng(0).normal(size=(320, 16))
WRAPPERS = {
    "bare": lambda x: x,
    "labelled": lambda x: (x, np.zeros(len(x), int)),
    "index first": lambda x: [np.arange(len(x)), x, ["name"] * len(x)],
    "alone": lambda x: [x],
    "dict": lambda x: {"label": np.zeros((len(x), 1)), "features": x},
}


@given(st.lists(st.integers(0, 320), max_size=8), st.sampled_from(list(WRAPPERS)), st.integers(1, 30_000))
def test_any_cut_into_batches_gives_the_same_rows(cuts, wrapper, segment_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "SEGMENT_BYTES", segment_bytes)
        rows = as_rows(map(WRAPPERS[wrapper], np.split(X, sorted(cuts))), "x")
    assert assert_rows(rows, X).locate(300) == "row 300 of x"


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_list_of_batches_is_joined_where_that_is_certain(wrapper):
    assert_rows([WRAPPERS[wrapper](part) for part in np.split(X, [128, 256])], X)
    for other in (X, iter([X]), np.split(X, 10)):
        assert_rows(matching_rows(x=[WRAPPERS[wrapper](part) for part in np.split(X, 5)], y=other)[0], X)


def test_equal_arrays_follow_the_other_set_or_are_refused():
    parts = np.split(X, 5)
    assert matching_rows(x=parts, y=np.stack(parts))[0].shape == (5, 64, 16)
    with pytest.raises(gm.InputError, match="320 rows of 16 in all, or 5 samples of 1,024"):
        gm.mmd2(parts, parts)
    assert gm.kid(parts, X + 1).value == gm.kid(X, X + 1).value


@pytest.mark.parametrize("shape", [(8, 8, 3), (3, 8, 8), (8, 8)])
def test_a_list_of_images_is_samples(rng, shape):
    images = rng.integers(255, size=(5, *shape), dtype=np.uint8)
    assert_rows(list(images), images)
    assert_rows([(image, 7) for image in images], images)


def test_items_that_could_be_single_samples_are_refused():
    assert_refused(iter(X), r"shape \(16,\), each of which could be one sample or a batch")
    assert_refused(iter(X.tolist()), "could be one sample")
    assert_refused(iter(np.zeros((4, 8, 8, 3))), "could be one sample")
    assert_refused([np.zeros((8, 8, 3)), np.zeros((9, 8, 3))], "ragged")
    assert_refused(iter([(X, -X)]), "any of the entries 0, 1")
    assert_refused(iter([X, X[:, :3]]), "batch 0 of x has 16 features but batch 1 of x has 3")
    assert_refused(iter([]), "only once")
    assert everything(iter([1.0, 2])).tolist() == [[1], [2]]


def test_data_loaders():
    data = pytest.importorskip("torch.utils.data")
    x = pytest.importorskip("torch").tensor(X)
    for dataset in (x, data.TensorDataset(x), data.TensorDataset(x, x[:, 0].long())):
        assert_rows(data.DataLoader(dataset, batch_size=64), X)
    assert_rows(data.DataLoader(x[:, 0], batch_size=64), X[:, 0])
    assert_refused(data.DataLoader(X.tolist(), batch_size=16), "rows or columns")


def test_batches_of_tables_and_of_paths(tmp_path):
    frame = pytest.importorskip("pandas").DataFrame(X[:, :2], columns=["a", "b"])
    assert assert_rows([frame[:160], frame[160:][["b", "a"]]], X[:, :2]).columns == ("a", "b")
    np.save(tmp_path / "0.npy", X)
    assert_rows(Path(tmp_path).glob("*.npy"), X)


def test_a_spool_copies_goes_on_after_reading_and_stays_small(monkeypatch):
    monkeypatch.setattr(batches, "SEGMENT_BYTES", 2**18)
    spool, buffer = BatchSpool("x"), np.empty((100, 64), np.float32)
    tracemalloc.start()
    for number in range(400):
        buffer[:] = number
        spool.add(buffer)
        if number == 7:
            early = spool.rows()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * buffer.nbytes / 5
    assert len(early) == 800
    np.testing.assert_array_equal(everything(spool.rows())[:, 0], np.arange(400).repeat(100))


def test_models_are_told_from_batches():
    assert is_list_of_sets([X, X[:300]], "generated", 320, 16)
    assert not is_list_of_sets(list(X), "generated", 320, 16)
    for parts, real_count in [
        ([X[:100]] * 5, 150),
        (np.split(X, 5), 100),
        (np.split(X, 2), 320),
        (np.split(X, [150, 300]), 200),
    ]:
        with pytest.raises(gm.InputError, match=r"one model's batches or \d models"):
            is_list_of_sets(parts, "generated", real_count, 16)

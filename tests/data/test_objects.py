import pickle

import numpy as np
import pytest

from fastgm.data import as_labels, as_rows, matching_rows
from fastgm.errors import InputError
from tests.data.checks import assert_refused, assert_rows


@pytest.fixture(params=["pandas.DataFrame", "polars.DataFrame", "pyarrow.table"])
def table(request):
    module, maker = request.param.split(".")
    return getattr(pytest.importorskip(module), maker)


def test_tables_are_matched_by_name(table):
    a, b = [0.5, 1.5, 3.0], [True, False, True]
    _, y = matching_rows(x=table({"a": a, "b": b}), y=table({"b": b, "a": a}))
    assert_rows(y, np.column_stack([a, b]))
    with pytest.raises(InputError, match="only x has 'b' and only y has 'c'"):
        matching_rows(x=table({"a": a, "b": b}), y=table({"a": a, "c": b}))


def test_a_list_column_is_the_sample(table):
    embeddings = [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]
    frame = table({"id": [1, 2, 3], "tags": [["a"], ["b"], ["a"]], "kind": list("aba"), "emb": embeddings})
    rows = assert_rows(frame, embeddings)
    assert_rows(frame["emb"], embeddings)
    assert as_labels(frame["kind"], rows).tolist() == ["a", "b", "a"]


def test_bad_tables(table):
    assert_refused(table({"id": [5, 9], "a": [0.5, 1.0]}), "'id' of x looks like an id")
    assert_refused(table({"a": [0.5, 1.0], "b": ["u", "v"]}), "column 'b'")
    assert_refused(table({"emb": [[0.5], [1.0, 2.0]]}), "ragged: row 1")
    with pytest.raises(InputError, match="row 1 of x has NaN"):
        as_rows(table({"a": [1, None]}), "x").read_float64(0, 2)


def test_torch_tensors(rng):
    torch = pytest.importorskip("torch")
    x = torch.tensor(rng.normal(size=(9, 4)), requires_grad=True)
    assert np.shares_memory(assert_rows(x, x.tolist()).read(0, 9), x.detach().numpy())
    assert_rows(x.bfloat16(), x.bfloat16().tolist())
    assert_rows(list(x), x.tolist())
    assert_refused(x.to_sparse(), "sparse")
    assert_refused(x.to("meta"), "meta")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_arrays(rng, dtype):
    x = pytest.importorskip("jax.numpy").asarray(rng.normal(size=(9, 4)), dtype)
    assert_rows(x, x.tolist())


def test_dask_sections_hold_only_their_chunks(rng):
    x = rng.normal(size=(2000, 16))
    array = pytest.importorskip("dask.array").from_array(x, chunks=(100, 8))
    assert len(pickle.dumps(assert_rows(array + 1, x + 1).section(100, 200))) < x.nbytes / 10
    assert_rows(array[array[:, 0] > 0], x[x[:, 0] > 0])


class Counting:
    """The least that an array needs: a shape and slices."""

    chunks = (10, 3)

    def __init__(self, array):
        self.array, self.shape, self.served = array, array.shape, 0

    def __getitem__(self, rows):
        self.served += len(self.array[rows])
        return self.array[rows]


def test_scattered_takes_do_not_decode_again_and_again(rng):
    x = rng.normal(size=(1000, 3))
    assert_rows(Counting(x), x)
    source = Counting(x)
    rows = as_rows(source, "x")
    rows.read(500, 520)
    assert source.served <= 21
    for _ in range(20):
        indices = rng.integers(1000, size=200)
        np.testing.assert_array_equal(rows.take(indices), x[indices])
    assert source.served <= 2500


def test_nested_lists_and_arrow_tensors(table, rng):
    x = rng.normal(size=(5, 2, 3))
    assert assert_rows(table({"emb": x.tolist()}), x).shape == x.shape
    arrow = pytest.importorskip("pyarrow")
    tensors = arrow.FixedShapeTensorArray.from_numpy_ndarray(x.transpose(0, 2, 1))
    for source in (tensors, arrow.table({"emb": tensors}), arrow.chunked_array([tensors])):
        assert_rows(source, x.transpose(0, 2, 1))

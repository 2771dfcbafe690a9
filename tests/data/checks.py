import pickle

import numpy as np
import psutil
import pytest

from fastgm.data import as_rows
from fastgm.errors import InputError


def everything(source):
    rows = as_rows(source, "x")
    return rows.read(0, len(rows))


def shipped(rows):
    return pickle.loads(pickle.dumps(rows))


def open_under(folder):
    return [file.path for file in psutil.Process().open_files() if file.path.startswith(str(folder))]


def assert_rows(source, expected):
    """Every way of fetching rows gives `expected`, in blocks that compiled code can read."""
    rows = as_rows(source, "x")
    flat = np.asarray(expected, np.float64).reshape(len(expected), -1)
    count = len(flat)
    assert (len(rows), rows.width) == flat.shape
    indices = np.random.default_rng(0).integers(count, size=7)
    section = shipped(rows.section(1, count))
    selection = shipped(rows.select(indices).section(2, 6))
    for block, wanted in [
        (rows.take(indices), flat[indices]),
        (rows.read(1, count), flat[1:]),
        (rows.read(0, count), flat),
        (rows.take(np.sort(indices)), flat[np.sort(indices)]),
        (rows.read(1, 1), flat[:0]),
        (rows.take(indices[:0]), flat[:0]),
        (section.read(0, count - 1), flat[1:]),
        (shipped(section.section(1, count - 1)).read(0, count - 2), flat[2:]),
        (selection.read(0, 4), flat[indices[2:6]]),
    ]:
        assert block.dtype == rows.dtype
        assert block.flags.c_contiguous and block.flags.aligned
        np.testing.assert_array_equal(block.astype(np.float64), wanted, strict=True)
    assert section.locate(0) == rows.locate(1)
    assert selection.locate(1) == rows.locate(indices[3])
    return rows


def assert_refused(source, message):
    with pytest.raises(InputError, match=message) as caught:
        everything(source)
    assert "\n" not in str(caught.value)
    return caught

"""The recipes of docs/embedding.md for libraries that the test extra does not install."""

import re
from pathlib import Path

import numpy as np
import pytest

import fastgm as gm
from tests import naive

PAGE = (Path(__file__).parents[1] / "docs/embedding.md").read_text("utf-8")
LABELS = np.arange(300) % 3
ROWS = (np.random.default_rng(0).normal(size=(300, 16)) + 12 * np.eye(16)[LABELS]).astype(np.float32)


def run_recipe(module):
    pytest.importorskip(module, exc_type=ImportError)
    blocks = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    [code] = [code for code in blocks if re.search(rf"^(import|from) {module}\b", code, re.MULTILINE)]
    names = {"gm": gm, "np": np, "real": ROWS}
    exec(code, names)
    return names


def test_umap():
    points = run_recipe("umap")["points"]
    assert (LABELS[naive.neighbors(points, None, 1)[1][:, 0]] == LABELS).all()


def test_scanpy():
    names = run_recipe("scanpy")
    cells = names["cells"]
    theirs = names["scanpy"].pp.neighbors(
        cells, n_neighbors=15, use_rep="X", transformer="sklearn", copy=True
    )
    ours, expected = (each.obsp["connectivities"].toarray() for each in (cells, theirs))
    np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_torchmetrics():
    assert run_recipe("torchmetrics")["scores"].keys() == {"val/frechet", "val/kid"}

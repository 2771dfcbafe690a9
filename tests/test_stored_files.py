"""What each release stored still opens, whole. The files in `stored/` are never written again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fastgm as gm
from fastgm.engine.pairs import passes
from fastgm.tiles.formats import SUM_FORMATS

VERSION_1 = Path(__file__).with_name("stored") / "version_1"


@pytest.fixture
def own_passes(monkeypatch):
    """The sizes of the sets that were swept against themselves."""
    sizes, sweep = [], passes.sweep

    def recording(lanes, rows, state, packing, pairs, *rest):
        sizes.extend([rows.start + rows.size] * (pairs == passes.Pairs.UNORDERED))
        return sweep(lanes, rows, state, packing, pairs, *rest)

    monkeypatch.setattr(passes, "sweep", recording)
    return sizes


def holds(new, old):
    """Whether every entry of the old JSON is in the new."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], item) for key, item in old.items())
    return (
        len(new) == len(old) and all(map(holds, new, old, strict=True))
        if isinstance(old, list)
        else new == old
    )


@pytest.mark.parametrize("name", ["report.json", "default_report.json"])
def test_version_1_report_opens_whole(name, tmp_path):
    report, old = gm.Report.load(VERSION_1 / name), json.loads((VERSION_1 / name).read_text("utf-8"))
    assert holds(report.to_dict(), old | {"format_version": 2})
    assert report.models[0]["frechet"].mean_term == old["models"][0]["scores"]["frechet"]["mean_term"]
    assert report.models[0].name in repr(report) and "Coverage" in report.to_html()
    report.save(tmp_path / "again.json")
    assert gm.Report.load(tmp_path / "again.json").to_dict() == report.to_dict()


def test_version_1_report_compares_with_a_new_one():
    generated = np.load(VERSION_1 / "generated.npy")
    same, worse = (gm.evaluate(VERSION_1 / "shards", rows) for rows in (generated, generated // 2 + 64))
    changes = gm.compare(VERSION_1 / "default_report.json", same).changes
    assert [change.verdict for change in changes] == ["within noise"] * 7
    assert "recall" in [change.score for change in gm.compare(VERSION_1 / "default_report.json", worse).worse]


@pytest.mark.parametrize("saved_again", [False, True])
def test_version_1_reference_with_rows_in_files_is_used(tmp_path, own_passes, saved_again):
    folder = shutil.copytree(VERSION_1, tmp_path / "moved")
    path, generated = folder / "rows_in_files.npz", np.load(folder / "generated.npy")
    if saved_again:
        gm.Reference.load(path).save(path)
    options = {"metrics": "default,energy,nn_accuracy", "findings": False}
    found = gm.evaluate(path, generated, **options)
    # The frame of a stored sum is the same on any processor, but its number format is not.
    stored_format = "int16" in [each.name for each in SUM_FORMATS]
    assert 1400 not in own_passes or not stored_format
    own_passes.clear()
    assert found.scalars() == pytest.approx(
        gm.evaluate(folder / "shards", generated, **options).scalars(), rel=1e-4
    )
    assert 1400 in own_passes


def test_version_1_reference_with_rows_inside_keeps_its_options(own_passes):
    path = VERSION_1 / "rows_inside.npz"
    with np.load(path) as saved:
        real = saved["rows"]
    generated = real[:201] + np.eye(6)[np.arange(201) % 6] / 2
    found = gm.evaluate(path, generated, findings=False)
    assert 300 not in own_passes and found.recipe == {"name": "raw"}
    expected = gm.evaluate(real, generated, k=3, kernel=gm.Laplace(2.0), findings=False)
    assert found.scalars() == pytest.approx(expected.scalars(), rel=1e-9)
    assert gm.evaluate(path, generated, k=4)["recall"].settings["k"] == 4

import errno
import os
import stat
from pathlib import Path

import numpy as np
import pytest

import fastgm as gm
from fastgm.cli import main
from fastgm.data import as_rows
from fastgm.data.file_guard import one_run, reserving
from fastgm.data.writing import ARRAY, PAGE, REFERENCE, REPORT, Output


@pytest.fixture(autouse=True)
def shards(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    Path("shards/deep").mkdir(parents=True)
    for name in ("shards/0.npy", "shards/1.npy", "shards/deep/2.npy", "other.npy"):
        np.save(name, rng.normal(size=(20, 3)))
    Path("link.npy").symlink_to("shards/0.npy")
    Path("linked").symlink_to("shards")
    os.link("shards/1.npy", "hard.npy")


@pytest.mark.parametrize(
    ("source", "path", "cause"),
    [
        ("shards", "shards/0.npy", "also an input, through shards"),
        ("shards/:key", "linked/0.npy", "also an input"),
        ("linked/*.npy", "link.npy", "also an input"),
        ("link.npy", "shards/deep/../0.npy", "also an input"),
        (["other.npy", "shards"], "hard.npy", "also an input"),
        ("shards", "shards/new.csv", "among the shards"),
        ("shards/*.npy", "linked/new.npy", "among the shards"),
        ("sh*/**/*.npy", "shards/deep/new.npy", "among the shards"),
    ],
)
def test_an_output_never_touches_an_input(source, path, cause):
    with pytest.raises(gm.InputError, match=cause):
        Output(path, ARRAY, inputs=[source])


@pytest.mark.parametrize(
    ("source", "path"),
    [("shards", "shards/r.json"), ("shards", "shards/deep/new.npy"), ("shards/*.npy", "shards/new.npz")],
)
def test_an_output_may_lie_beside_inputs_that_ignore_it(source, path):
    Output(path, ARRAY, inputs=[source, None, np.zeros(3)]).write(b"new")
    assert Path(path).read_bytes() == b"new"


def test_a_run_knows_its_inputs_in_either_order():
    gm.Reference("shards", metrics="frechet", baseline=False, findings=False).save("reference.npz")
    with one_run(), pytest.raises(gm.InputError, match="also an input"):
        as_rows("reference.npz", "real")
        Output("hard.npy", ARRAY)
    with one_run(), pytest.raises(gm.InputError, match="also an input"):
        Output("hard.npy", ARRAY)
        as_rows("reference.npz", "real")


def test_a_reserved_folder_is_no_input():
    with reserving("checkpoint shards", Path("shards/pass.npz")):
        assert len(as_rows("shards/*.npy", "x")) == 40
        with pytest.raises(gm.InputError, match="checkpoint shards would lie among"):
            as_rows("linked", "x")


@pytest.mark.parametrize("kind", [REFERENCE, REPORT, PAGE])
def test_only_a_file_of_the_same_kind_is_replaced(kind):
    np.savez("samples.npz", np.zeros((3, 3)))
    for path in ("other.npy", "samples.npz"):
        with pytest.raises(gm.InputError, match=f"{path} exists and is not"):
            Output(path, kind)
    Path("empty").touch()
    Output("empty", kind).write("text")


def test_a_forgotten_name_loses_no_samples(capsys):
    np.savez("a.npz", np.eye(3))
    before = Path("a.npz").read_bytes()
    assert main(["neighbors", "-o", "a.npz", "other.npy"]) == 2
    assert Path("a.npz").read_bytes() == before
    assert "a.npz exists" in capsys.readouterr().err


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode(mode):
    Path("r.json").write_text("{}")
    Path("r.json").chmod(mode)
    Output("r.json", REPORT).write("[]")
    assert (stat.S_IMODE(Path("r.json").stat().st_mode), Path("r.json").read_text()) == (mode, "[]")


def test_a_failure_names_the_file_and_leaves_the_old_one():
    Path("r.json").write_text("old")
    before = sorted(Path().iterdir())
    output = Output("r.json", REPORT)
    with pytest.raises(gm.InputError, match=r"^cannot write r\.json: No space$"), output.writing() as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space")
    assert (Path("r.json").read_text(), sorted(Path().iterdir())) == ("old", before)

import errno
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import fastgm as gm
from fastgm.cli import main
from fastgm.engine.pairs import passes, plan
from fastgm.engine.tasks import checkpoint
from tests.pairwise import METRICS


class Killed(BaseException):
    pass


class Merges:
    """Counts the tasks merged in checkpointed passes, and can end the run between two saves."""

    count, fatal = 0, None


@pytest.fixture
def merges(tiny_tasks, monkeypatch):
    monkeypatch.setattr(passes, "MOST_PILOT_ROWS", 200)
    monkeypatch.setattr(checkpoint, "SAVE_SECONDS", np.inf)
    merges, note, lock = Merges(), checkpoint.Checkpoint.note_merged, threading.Lock()

    def counting(self, amount):
        # Passes run side by side, so each saves every merge but the run's last.
        with lock:
            if merges.count == merges.fatal:
                raise Killed
            merges.count += 1
            note(self, amount)
            if merges.fatal and merges.count < merges.fatal:
                self.save()

    monkeypatch.setattr(checkpoint.Checkpoint, "note_merged", counting)
    return merges


@pytest.fixture
def pair(rng):
    return rng.normal(size=(211, 24)), rng.normal(size=(307, 24))


@pytest.mark.parametrize("name", METRICS)
def test_resumes_with_the_same_bits_and_redoes_only_what_was_not_saved(merges, pair, tmp_path, name):
    metric = METRICS[name]
    expected = metric(*pair)
    with gm.config(checkpoint=tmp_path / "whole"):
        np.testing.assert_array_equal(metric(*pair), expected)
    tasks, merges.count = merges.count, 0
    assert tasks > 8
    merges.fatal = 2 * tasks // 3
    with gm.config(checkpoint=tmp_path / "broken"):
        with pytest.raises(Killed):
            metric(*pair)
        merges.fatal = None
        with gm.config(threads=3, memory="16MB"):
            np.testing.assert_array_equal(metric(*pair), expected)
        assert merges.count <= tasks + 1
        merges.count = 0
        np.testing.assert_array_equal(metric(*pair), expected)
        assert merges.count == 0


def test_changed_data_settings_or_plan_are_not_resumed(merges, pair, tmp_path, monkeypatch):
    x, y = pair
    path = tmp_path / "y.npy"

    def check(sigma=2.0, **options):
        np.save(path, y)
        expected, merges.count = gm.kernel_sum(x, y, gm.Gaussian(sigma), **options), 0
        with gm.config(checkpoint=tmp_path / "saved"):
            np.testing.assert_array_equal(gm.kernel_sum(x, path, gm.Gaussian(sigma), **options), expected)
        return merges.count

    assert check()
    assert not check()
    y[101, 5] = np.nextafter(y[101, 5], 9)
    assert check()
    x[[3, 4]] = x[[4, 3]]
    assert check()
    assert check(sigma=2.0000001)
    assert check(weights=np.arange(len(y)))
    with gm.config(precision="float64"):
        assert check(sigma=2.0000001) or check(sigma=30.0)
    monkeypatch.setattr(plan, "MOST_ROWS", 48)
    assert check()


def test_resumes_any_tasks_whose_totals_are_arrays(merges, tmp_path):
    def run(inputs):
        sums = np.zeros(2)
        with gm.config(checkpoint=tmp_path):
            checkpoint.run_resumable(
                lambda task: inputs * task,
                lambda skipped: range(skipped, 10),
                lambda _, found: np.copyto(sums, sums + found),
                totals=sums,
                inputs=inputs,
                label="",
                total=10,
            )
        return sums.tolist()

    merges.fatal = 6
    with pytest.raises(Killed):
        run(np.array([1, 2]))
    merges.fatal = None
    assert (run(np.array([1, 2])), merges.count) == ([45, 90], 11)
    assert run(np.array([1, 3])) == [45, 135]


def test_totals_that_it_cannot_save_are_refused(tmp_path):
    totals = {"count": 0}
    saved = checkpoint.Checkpoint(tmp_path, totals, ())
    totals["count"] += 1
    with pytest.raises(TypeError, match="count changes during a pass"):
        saved.save()


@pytest.mark.parametrize("damage", ["truncated", "flipped", "pickled", "newer"])
def test_a_damaged_file_is_named(merges, pair, tmp_path, damage):
    with gm.config(checkpoint=tmp_path):
        gm.nearest_neighbors(*pair, k=9)
        (path,) = tmp_path.iterdir()
        content = bytearray(path.read_bytes())
        with np.load(path) as archive:
            arrays = dict(archive)
        content[len(content) // 3] ^= 1
        if damage in ("truncated", "flipped"):
            path.write_bytes(content[:500] if damage == "truncated" else content)
        else:
            np.savez(path, **arrays | {"format_version": np.array(1, object) if damage == "pickled" else 2})
        with pytest.raises(gm.InputError, match=f"{path.name} is damaged"):
            gm.nearest_neighbors(*pair, k=9)


def test_other_code_starts_afresh(merges, pair, tmp_path, monkeypatch):
    """Even where only Python code differs, and the version does not."""
    package = tmp_path / "fastgm"
    (package / "engine").mkdir(parents=True)
    monkeypatch.setattr(gm, "__file__", str(package / "__init__.py"))
    monkeypatch.setattr(checkpoint, "code_identity", checkpoint.code_identity.__wrapped__)
    counts = []
    for source in ("order = 1", "order = 1", "order = 2"):
        (package / "engine" / "plan.py").write_text(source)
        merges.count = 0
        with gm.config(checkpoint=tmp_path / "saved"):
            gm.nearest_neighbors(*pair)
        counts.append(merges.count)
    assert counts[0] == counts[2] > counts[1] == 0


def test_a_full_disk_does_not_end_the_run(merges, pair, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected = METRICS["neighbors"](*pair)
    monkeypatch.setattr(checkpoint, "SAVE_SECONDS", 0)
    monkeypatch.setattr(os, "fsync", full)
    with gm.config(checkpoint=tmp_path), pytest.warns(match=r"pass-\w+\.npz: No space") as warned:
        np.testing.assert_array_equal(METRICS["neighbors"](*pair), expected)
    assert (len(warned), list(tmp_path.iterdir())) == (1, [])


def test_an_input_folder_is_no_place_for_a_checkpoint(merges, pair, tmp_path):
    np.save(tmp_path / "0.npy", pair[0])
    with gm.config(checkpoint=tmp_path), pytest.raises(gm.InputError, match="among the shards"):
        gm.nearest_neighbors(tmp_path, pair[1])
    assert [path.name for path in tmp_path.iterdir()] == ["0.npy"]


def test_refuses_a_bad_folder(tmp_path):
    (tmp_path / "file").touch()
    for folder in (tmp_path / "file", True, "", "a\0b"):
        with pytest.raises(gm.InputError, match="checkpoint"), gm.config(checkpoint=folder):
            pass


DIES_WHILE_SAVING = """
import os, signal, sys
from fastgm.cli import main
from fastgm.engine.tasks import checkpoint

checkpoint.SAVE_SECONDS, checkpoint.SAVING_SHARE = 0, float("inf")
saves = []

def fsync(descriptor):
    saves.append(descriptor)
    if len(saves) == 5:
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync = fsync
main(sys.argv[1:])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_command_resumes_after_kill_9(rng, tmp_path, capsys, monkeypatch):
    for name in "xy":
        np.save(tmp_path / f"{name}.npy", rng.normal(size=(12_000, 16)))
    command = ["mmd", str(tmp_path / "x.npy"), str(tmp_path / "y.npy"), "--json"]
    swept, sweep = [], passes.Sweeper.__call__
    monkeypatch.setattr(passes.Sweeper, "__call__", lambda *task: swept.append(1) or sweep(*task))
    assert main(command) == 0
    expected, tasks = capsys.readouterr().out, len(swept)
    command += ["--checkpoint", str(tmp_path / "saved")]
    killed = subprocess.run([sys.executable, "-c", DIES_WHILE_SAVING, *command], timeout=300)
    assert killed.returncode == -signal.SIGKILL
    swept.clear()
    assert main(command) == 0
    assert capsys.readouterr().out == expected
    assert len(swept) == tasks - 4

"""`fastgm compile`, and the helper that compiles ahead on first use."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import fastgm as gm
from fastgm import jit
from fastgm.cli import compiling, main
from fastgm.tiles.formats import INT8, SCREEN_FORMATS

LATER_RUN = """
import sys
import numpy as np
import fastgm as gm
from fastgm.compiler.events import on_compile
from tests.pairwise import METRICS

rng = np.random.default_rng(1)
centres = 300 * rng.normal(size=(5, 40))
sets = {
    "small": rng.normal(size=(2, 200, 9)),
    "pixels": rng.integers(0, 256, (2, 2100, 40), np.uint8),
    "flat": rng.normal(size=(2, 3000, 3)).astype(np.float16),
    "clusters": rng.normal(size=(2, 2100, 40)) + centres[rng.integers(0, 5, (2, 2100))],
}
kernels = gm.Laplace(), gm.InverseMultiquadric(), gm.Energy()
jobs = {repr(k): lambda x, y, k=k: gm.mmd2(x, y, kernel=k) for k in kernels} | METRICS
jobs["evaluate"] = gm.evaluate
jobs["radius"] = lambda x, y: gm.neighbors_within(x, y, radius=0.1)
for data, (x, y) in sets.items():
    for name, job in jobs.items():
        with on_compile(lambda: print(name, "of", data)):
            job(x, y)
"""


needs_full_cache = pytest.mark.skipif(
    not os.environ.get("FASTGM_TEST_FULL_CACHE"), reason="needs a cache from `fastgm compile`"
)


@needs_full_cache
@pytest.mark.skipif(INT8 not in SCREEN_FORMATS, reason="some entry points serve only int8")
def test_the_command_reaches_every_entry_point():
    cached = {
        path.name.partition("-")[0] for path in Path(os.environ["FASTGM_TEST_FULL_CACHE"]).rglob("*.nbc")
    }
    entry_points = {
        f"{module}.{name}"
        for module, source in jit._sources.items()
        for name in re.findall(r"^@compiled\s+def (\w+)", source.decode(), re.MULTILINE)
    }
    assert "fastgm.tiles.sweep._sweep" in entry_points
    assert entry_points - cached == set()


@needs_full_cache
def test_nothing_compiles_after_the_command():
    environment = os.environ | {"NUMBA_CACHE_DIR": os.environ["FASTGM_TEST_FULL_CACHE"]}
    done = subprocess.run([sys.executable, "-c", LATER_RUN], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_a_cache_that_cannot_be_written_is_an_error(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setattr(jit, "cache_folder", lambda: tmp_path / "file" / "cache")
    assert main(["compile"]) == 2
    assert "set NUMBA_CACHE_DIR" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "threads", "helpers"), [("evaluate", 2, 1), ("demo", 3, 2), ("evaluate", 1, 0), ("mmd", 2, 0)]
)
def test_the_helper_needs_a_spare_core_and_ends_with_the_command(command, threads, helpers):
    before, said = set(psutil.Process().children()), []
    with gm.config(threads=threads), compiling.first_use(command, lambda: said.append("compiling")):
        assert jit.compiled(lambda values: values[0])(np.ones(1)) == 1
        assert len(set(psutil.Process().children()) - before) == helpers
    assert (said, set(psutil.Process().children()) - before) == (["compiling"], set())

import numpy as np
import pytest

from fastgm.cli import main
from fastgm.engine.pairs import passes


@pytest.fixture
def sets(rng):
    """Real, generated and holdout rows, of prime sizes."""
    return [rng.normal(size=(count, 6)) + shift for count, shift in ((401, 0), (307, 0.3), (151, 0))]


@pytest.fixture
def files(sets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in zip(("real", "generated", "holdout"), sets, strict=True):
        np.save(name, rows)


@pytest.fixture
def command(capsys):
    def run(line):
        try:
            code = main(line.split())
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def sweeps(monkeypatch):
    """The sizes of the two sides of every sweep."""
    seen, sweep = [], passes.sweep

    def recording(lanes, rows, *arguments):
        seen.append((lanes.size, rows.size))
        return sweep(lanes, rows, *arguments)

    monkeypatch.setattr(passes, "sweep", recording)
    return seen

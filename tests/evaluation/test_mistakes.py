"""What a new user mistypes gets a message that says what to do."""

import numpy as np
import pytest

import fastgm as gm

RUN = "evaluate real.npy generated.npy"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate --metrics kid real.npy generated.npy", "put the files before"),
        ("evaluate --fail-above kid=1 real.npy generated.npy", "put the files before"),
        (f"{RUN} --fail-above 0.1", "of the form kid=0.01"),
        (f"{RUN} --holdot holdout.npy", "--holdot holdout.npy (see fastgm evaluate --help)"),
        (f"{RUN} --metrics FID", "ask for 'frechet'"),
        (f"{RUN} --fail-above near_copies=0.1", "add it to the metrics"),
        (f"{RUN} --baseline 0.5", "auto, half, none"),
        (f"{RUN} --k 0", "k must be a whole number"),
        ("compare real.npy generated.npy", "real.npy as a JSON report"),
    ],
)
def test_command_line_slips(files, command, line, message):
    code, out, err = command(line)
    assert (code, out, err.count("\n")) == (2, "", 1) and message in err


def test_reports_of_different_sizes_say_what_can_be_compared(sets):
    real, generated, _ = sets
    with pytest.raises(gm.InputError, match="equal numbers of rows"):
        gm.compare(*(gm.evaluate(real, rows, metrics="frechet") for rows in (generated, generated[:200])))


def test_pixels_on_another_scale_are_noted(rng):
    real, generated = rng.integers(256, size=(2, 60, 8), dtype=np.uint8)
    models = {"bytes": generated, "floats": generated / 1, "unit": generated / 255}
    report = gm.evaluate(real, models, metrics="kid")
    (note,) = report.notes
    assert "those of unit" in note and note in str(report)
    assert "one scale" in gm.evaluate(real / 127.5 - 1, generated, metrics="kid").notes[0]

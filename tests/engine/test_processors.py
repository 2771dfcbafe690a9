"""The promises on processors other than this one, by telling Numba to compile for less."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from fastgm.simd.processor import INSTRUCTION_SETS, INSTRUCTIONS, enabled_features

SCRIPT = """
import fastgm as gm
from fastgm.engine.pairs import survey
from fastgm.simd.processor import INSTRUCTIONS
from tests import promises
from tests.hard_inputs import hard_pair

survey.SMALL_WORK = 0
for name in ("normal", "float16", "pixels", "far tight clusters"):
    x, y = hard_pair(name, 131, 1009, 67)
    sigma = promises.median_distance(y)
    promises.check_neighbors(x, y, 5)
    promises.check_neighbors(x, None, 2)
    promises.check_mmd(x, y, gm.Gaussian(sigma))
    promises.check_parzen(y, x, sigma)
    promises.check_kernel_sum(x, y, gm.Gaussian(sigma))
print(INSTRUCTIONS.name)
"""


@pytest.mark.parametrize(
    "level", [level for level in INSTRUCTION_SETS if level != INSTRUCTIONS], ids=lambda level: level.name
)
def test_promises_hold_at_level(level):
    if not level.features <= enabled_features():
        pytest.skip(f"this processor cannot run {level.name}")
    forced = {
        "NUMBA_CPU_NAME": "x86-64" if platform.machine() in ("x86_64", "AMD64") else "generic",
        "NUMBA_CPU_FEATURES": ",".join(f"+{feature}" for feature in sorted(level.features)),
    }
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        env=os.environ | forced,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout.strip()) == (0, level.name), done.stderr

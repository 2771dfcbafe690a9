"""The promises on processors other than this one, by telling Numba to compile for less."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from fastgm.simd.processor import INSTRUCTION_SETS, INSTRUCTIONS, enabled_features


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
        [sys.executable, "-m", "tests.processors"],
        env=os.environ | forced,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout.strip()) == (0, level.name), done.stderr

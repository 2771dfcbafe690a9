"""Each command with an empty cache: `python -m benchmarks.first_use [--warm] [--threads N] [WORD...]`.

It runs the commands that contain one of the words, or all of them, on generated inputs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from fastgm.pitfalls import NAMES

COMMANDS = (
    "evaluate x.npy y.npy -o report.json",
    "evaluate few_x.npy few_y.npy",
    "evaluate x.npy y.npy --holdout z.npy --html page.html",
    "evaluate x.csv y.csv",
    "reference x.npy -o reference.npz",
    "compare report.json report.json",
    "demo",
    "mmd x.npy y.npy",
    "mmd x.npy y.npy --test",
    "neighbors x.npy y.npy -k 5 -o found.npz",
    "neighbors x.npy y.npy --radius 7 -o within.npz",
    "parzen x.npy y.npy",
    "divergence x.npy y.npy",
    "images queries.npy images.npy",
    "images queries.npy images.npy --patches",
    *(f"pitfalls {name}" for name in NAMES),
    "info",
    "--help",
)


def write_inputs(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for name in "xyz":
        rows = rng.standard_normal((5000, 64), np.float32)
        np.save(folder / name, rows)
        np.save(folder / f"few_{name}", rows[:100])
        lines = (f"{a},{b},{c},{'low' if d < 0 else 'high'}\n" for a, b, c, d in rows[:, :4])
        (folder / f"{name}.csv").write_text("a,b,c,kind\n" + "".join(lines))
    for name, count in (("queries", 100), ("images", 1000)):
        np.save(folder / name, rng.integers(0, 256, (count, 32, 32, 3), np.uint8))


def seconds(command: list[str], folder: str, cache: str) -> float:
    start, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache}
    program = [sys.executable, "-m", "fastgm", *command]
    subprocess.run(program, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--warm", action="store_true", help="also run each again, with the cache it filled")
    parser.add_argument("--threads")
    arguments = parser.parse_args()
    options = ["--threads", arguments.threads] if arguments.threads else []
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        for command in COMMANDS:
            if any(word in command for word in arguments.words or [""]):
                cache = tempfile.mkdtemp(dir=folder)
                runs = [seconds(command.split() + options, folder, cache) for _ in range(1 + arguments.warm)]
                print(f"{command:60}", *(f"{each:5.1f} s" for each in runs), flush=True)


if __name__ == "__main__":
    main()

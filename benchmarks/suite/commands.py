"""Whole processes: importing, and each command with a warm compile cache or an empty one."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from .jobs import images, two

COMMANDS = {
    "help": "--help",
    "info": "info",
    "demo": "demo",
    "mmd": "mmd x.npy y.npy",
    "mmd, CSV": "mmd x.csv y.npy",
    "neighbors": "neighbors x.npy y.npy -k 5 -o found.npz",
    "parzen": "parzen x.npy y.npy --sigma 0.3",
    "evaluate": "evaluate x.npy y.npy",
    "reference": "reference x.npy -o reference.npz",
    "compare": "compare report.json report.json",
    "divergence": "divergence x.npy y.npy",
    "images": "images images.npy images.npy",
    "pitfalls": "pitfalls discrete",
}


class _InFolder:
    param_names = ("command",)
    timeout = 300
    number, rounds, warmup_time = 1, 1, 0

    def setup(self, command):
        self.folder = tempfile.TemporaryDirectory()
        x, y = two(2000, 64)
        for name, array in {"x": x, "y": y, "images": images(120, 0)}.items():
            np.save(Path(self.folder.name, name), array)
        np.savetxt(Path(self.folder.name, "x.csv"), x, delimiter=",")

    def teardown(self, command):
        self.folder.cleanup()

    def fastgm(self, arguments, **environment):
        command = [sys.executable, "-m", "fastgm", *arguments.split()]
        options = {"cwd": self.folder.name, "env": os.environ | environment}
        return subprocess.run(command, check=True, capture_output=True, **options).stdout


class Warm(_InFolder):
    params = (list(COMMANDS),)
    repeat = (3, 3, 30.0)

    def setup(self, command):
        super().setup(command)
        if COMMANDS[command].split()[0].encode() not in self.fastgm("--help"):
            raise NotImplementedError
        if command == "compare":
            Path(self.folder.name, "report.json").write_bytes(self.fastgm("evaluate x.npy y.npy --json"))
        self.fastgm(COMMANDS[command])

    def time_command(self, command):
        self.fastgm(COMMANDS[command])


class Cold(_InFolder):
    params = (["mmd", "neighbors", "parzen"],)
    repeat = 1

    def time_command(self, command):
        self.fastgm(COMMANDS[command], NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=self.folder.name))


def timeraw_import():
    return "import fastgm"

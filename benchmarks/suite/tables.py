"""A mixed table from CSV files to a report, and the scores of a wide array's columns."""

import csv
import importlib.util
import tempfile
from pathlib import Path

import numpy as np

import fastgm as gm

from .jobs import SCALE


def save_table(path, count, rng):
    z = rng.normal(size=(6, count)) + rng.normal(size=count)
    columns = {
        "price": np.exp(z[0] + 5).round(2),
        "size": z[1].round(3),
        "rooms": np.where(z[2] > 2, "", (z[2] + 5).astype(int).astype(str)),
        "grade": np.array(list("ABCDE"))[np.digitize(z[3], [-2, -1, 0, 1])],
        "street": np.char.add("s", (z[4] * count / 100).astype(int).astype(str)),
        "sold": np.datetime64("2020-01-01") + (200 * z[5]).astype(int),
    }
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


class Tables:
    timeout = 300
    number, warmup_time, rounds, repeat = 1, 0, 1, (5, 5, 30.0)

    def setup(self):
        if not (Path(importlib.util.find_spec("fastgm").origin).parent / "features" / "tables").is_dir():
            raise NotImplementedError
        rng, self.folder = np.random.default_rng(0), tempfile.TemporaryDirectory()
        self.paths = [Path(self.folder.name) / f"{name}.csv" for name in ("real", "generated", "holdout")]
        for path in self.paths:
            save_table(path, max(200, int(20_000 * SCALE)), rng)
        self.wide = rng.normal(size=(2, 2000, max(40, int(1024 * SCALE))))
        self.time_report()

    def teardown(self):
        self.folder.cleanup()

    def time_report(self):
        gm.evaluate(*self.paths[:2], holdout=self.paths[2])

    def peakmem_report(self):
        self.time_report()

    def time_encoding(self):
        gm.extract_features(self.paths[0])

    def time_wide_columns(self):
        gm.evaluate(*self.wide, metrics="columns", baseline=False, findings=False)

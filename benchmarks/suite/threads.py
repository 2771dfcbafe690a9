"""How the engine scales with threads."""

import fastgm as gm

from .jobs import QUICK, warmed_up


class Threads:
    param_names = ("job", "threads")
    params = (["neighbors d=768", "mmd d=768"], [1, 2, "all"])
    timeout = 300
    number, rounds, repeat, warmup_time = 1, 1, (5, 5, 30.0), 0

    def setup(self, job, threads):
        self.call = warmed_up(QUICK[job])

    def time_call(self, job, threads):
        with gm.config(threads=None if threads == "all" else threads):
            self.call()

"""Time and peak memory of each job."""

from .jobs import OTHERS, QUICK, warmed_up


class _Jobs:
    param_names = ("job",)
    timeout = 300
    number, warmup_time = 1, 0

    def setup(self, job):
        self.call = warmed_up((QUICK | OTHERS)[job])

    def time_call(self, job):
        self.call()

    def peakmem_call(self, job):
        self.call()


class Quick(_Jobs):
    params = (list(QUICK),)
    # Many short rounds: a shared machine has slow spells, and one of them must not decide a median.
    rounds, repeat = 8, (2, 2, 30.0)


class Others(_Jobs):
    params = (list(OTHERS),)
    rounds, repeat = 1, (5, 5, 30.0)

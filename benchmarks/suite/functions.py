"""Time and peak memory of each job."""

from .jobs import OTHERS, QUICK, warmed_up


class _Jobs:
    """A subclass has a table of `jobs`, and their names as `params`."""

    param_names = ("job",)
    timeout = 300
    number, warmup_time = 1, 0
    rounds, repeat = 1, (5, 5, 30.0)

    def setup(self, job):
        self.call = warmed_up(self.jobs[job])

    def time_call(self, job):
        self.call()

    def peakmem_call(self, job):
        self.call()


class Quick(_Jobs):
    jobs, params = QUICK, (list(QUICK),)
    # Many short rounds: a shared machine has slow spells, and one of them must not decide a median.
    rounds, repeat = 8, (2, 2, 30.0)


class Others(_Jobs):
    jobs, params = OTHERS, (list(OTHERS),)

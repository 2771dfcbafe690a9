"""Scores with their errors, the Fréchet distance of wide rows, and the divergences' harder routes."""

import fastgm as gm

from .jobs import on, two, warmed_up


def with_errors(name, count, width):
    def prepare():
        import fastgm.metrics.influence  # noqa: F401 (a commit without it skips)

        return on(name, count, width)()

    return prepare


def point_mass():
    import fastgm.metrics.likelihood.point_masses  # noqa: F401

    p, q = two(50_000, 3)
    q[: len(q) // 4] = q[0]
    return lambda: gm.js_divergence(p, q)


JOBS = {
    "frechet_errors": with_errors("frechet_distance", 100_000, 384),
    "frechet_few_wide_rows": on("frechet_distance", 300, 40_000),
    "nn_accuracy_errors": with_errors("nn_accuracy", 8000, 128),
    "kl_lower_bound": with_errors("kl_divergence", 5000, 200),
    "js_point_mass": point_mass,
}


class Uncertainty:
    params, param_names = (list(JOBS),), ("job",)
    number, warmup_time, rounds, repeat = 1, 0, 1, (5, 5, 30.0)

    def setup(self, job):
        self.call = warmed_up(JOBS[job])

    def time_call(self, job):
        self.call()

    def peakmem_call(self, job):
        self.call()

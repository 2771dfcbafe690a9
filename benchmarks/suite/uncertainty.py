"""Scores with their errors, the Fréchet distance of wide rows, and the divergences' harder routes."""

import fastgm as gm

from .functions import _Jobs
from .jobs import on, two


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


class Uncertainty(_Jobs):
    jobs, params = JOBS, (list(JOBS),)

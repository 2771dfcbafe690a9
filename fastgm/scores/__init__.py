"""The scores of `evaluate`. Each comes from a `Metric`: one file here, and one line below."""

from fastgm.scores import (
    columns,
    copying,
    distributions,
    fidelity,
    frechet,
    kernel_distances,
    likelihood,
    single_set,
)
from fastgm.scores.base import HIGHER, LOWER, Cost, Metric, Outcome, Score, option
from fastgm.scores.registry import METRICS, register

__all__ = ["HIGHER", "LOWER", "METRICS", "Cost", "Metric", "Outcome", "Score", "option", "register"]

register(kernel_distances.KernelDistances)
register(frechet.Frechet)
register(fidelity.Balls)
register(columns.Columns)
register(fidelity.NearestAccuracy)
register(distributions.Mauve)
register(distributions.SlicedWasserstein)
register(single_set.Vendi)
register(single_set.Inception)
register(likelihood.KullbackLeibler)
register(likelihood.JensenShannon)
register(likelihood.Parzen)
register(copying.Memorization)

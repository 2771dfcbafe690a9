"""The squared MMDs. Those of one metric share their passes over the rows."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import fastgm as gm
from fastgm.errors import InputError, one_of
from fastgm.scores.base import Cost, Metric, Outcome, Score, option

if TYPE_CHECKING:
    from fastgm.scores.sets import ScoredSet


def _restored_kernel(saved: Any) -> gm.Kernel:
    if not isinstance(saved, Mapping):
        return saved
    from fastgm.kernels import BY_COMMAND_NAME

    name, fields = saved["name"], {key: value for key, value in saved.items() if key != "name"}
    built_in = {kind.__name__: kind for kind in BY_COMMAND_NAME.values()}
    if name not in built_in:
        raise InputError(
            f"the reference was made with your own kernel, {name}; pass that, or another, as kernel"
        )
    return built_in[name](**fields)


class KernelDistances(Metric):
    name = "kernel_distances"
    scores = {
        "mmd": Score("MMD²", "Any difference between the distributions; 0 if none.", sized_by=()),
        "kid": Score("KID", "Differences in the first three moments; 0 if none.", sized_by=()),
        "energy": Score("Energy distance", "Any difference, with no bandwidth; 0 if none.", sized_by=()),
        "cmmd": Score("CMMD", "MMD² of CLIP features at a fixed bandwidth; lower is better."),
    }
    defaults = {"any": ("mmd", "kid"), "clip": ("cmmd",)}

    kernel: Any = option(None, "for mmd", restore=_restored_kernel)
    estimator: str = option(
        "auto", "for mmd, kid and energy: auto, unbiased, biased, linear, block or anytime"
    )
    mmd_options: Any = option(None, "the estimator's own options", defining=False, goes_with="estimator")

    def __post_init__(self) -> None:
        from fastgm.metrics.mmd.estimate import ESTIMATORS

        one_of("estimator", self.estimator, ESTIMATORS)
        object.__setattr__(self, "kernel", self.kernel or gm.Gaussian())
        object.__setattr__(self, "mmd_options", dict(self.mmd_options or {}))
        known = sorted(set(gm.mmd2.__kwdefaults__ or ()) - {"kernel", "estimator", "rng"})
        for name in self.mmd_options:
            one_of("each of mmd_options", name, known)

    def fitted(self, real: ScoredSet, holdout: ScoredSet | None) -> Self:
        from fastgm.metrics.mmd.bandwidth import MedianDistance, resolve_kernel

        # A real set of equal rows has no bandwidth to give, so each model's rows must help.
        by_median = getattr(self.kernel, "sigma", None) == "median"
        if "mmd" not in self.wanted or (by_median and not real.rows.work(MedianDistance()).value):
            return self
        return dataclasses.replace(self, kernel=resolve_kernel(self.kernel, real.rows))

    def prepare(self, real: ScoredSet) -> None:
        from fastgm.metrics.mmd.estimate import prepare_mmd

        prepare_mmd(real.rows, list(self._kernels(real, real).values()), **self._options())

    def compute(self, real: ScoredSet, generated: ScoredSet) -> Outcome:
        from fastgm.metrics.mmd.estimate import mmd_estimates

        kernels = self._kernels(real, generated)
        found = mmd_estimates(real.rows, generated.rows, list(kernels.values()), **self._options())
        scores = dict(zip(kernels, found, strict=True))
        if "cmmd" in self.wanted:
            estimator = "auto" if self.estimator == "auto" else "biased"
            scores["cmmd"] = gm.cmmd(real.rows, generated.rows, estimator=estimator, rng=self.seed)
        return Outcome(scores)

    def cost(self, n: int, m: int, width: int) -> Cost:
        from fastgm.metrics.mmd.auto.estimate import USUAL_SHARE, fixed_work

        full = super().cost(n, m, width)
        shortcut = fixed_work(n, m, width) + USUAL_SHARE * sum(full)
        if self.estimator == "auto" and shortcut < sum(full):
            return Cost(0, shortcut)
        if self.estimator in ("unbiased", "biased", "auto"):
            return full
        size = 1 if self.estimator == "linear" else int(min(n, m) ** 0.5)
        return Cost(0, 2.0 * min(n, m) * (size + 50) * width)

    @classmethod
    def basis(cls, score: str, settings: Mapping[str, Any]) -> tuple[dict[str, Any], tuple[str, ...]]:
        if score == "cmmd":
            return {}, ("n_real", "n_generated")
        estimator = "unbiased" if settings["estimator"] == "auto" else settings["estimator"]
        defining = {"kernel": settings["kernel"], "estimator": estimator, "shuffle": settings.get("shuffle")}
        return defining, ("n_real", "n_generated") if estimator == "biased" else ()

    def _kernels(self, real: ScoredSet, generated: ScoredSet) -> dict[str, gm.Kernel]:
        from fastgm.metrics.mmd.bandwidth import resolve_kernel

        kernels = {"mmd": self.kernel, "kid": gm.Polynomial(), "energy": gm.Energy()}
        wanted = [name for name in kernels if name in self.wanted]
        return {name: resolve_kernel(kernels[name], real.rows, generated.rows) for name in wanted}

    def _options(self) -> dict[str, Any]:
        return {"estimator": self.estimator, "rng": self.seed, **self.mmd_options}

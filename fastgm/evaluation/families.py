"""How each family of scores is computed, from which options, and with how much work."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import fastgm as gm
from fastgm.data import Rows
from fastgm.engine.pairs.plan import work
from fastgm.errors import one_of, positive_number, whole_number
from fastgm.evaluation.scores import SCORES
from fastgm.kernels import Energy, Gaussian, Kernel, Polynomial
from fastgm.metrics.fidelity.prdc import TIES
from fastgm.metrics.mmd.estimate import ESTIMATORS
from fastgm.results import Estimate, Result


@dataclass(frozen=True, kw_only=True)
class Options:
    """What `evaluate` passes on to the metrics."""

    kernel: Kernel = field(default_factory=Gaussian)
    estimator: str = "unbiased"
    mmd_options: Mapping[str, Any] = field(default_factory=dict)
    k: int = 5
    ties: str = "inclusive"
    near: float = 1 / 3
    cells: int = 3
    seed: int = 0

    def __post_init__(self) -> None:
        # Each metric checks its own too, but only after those before it have run.
        one_of("estimator", self.estimator, ESTIMATORS)
        one_of("ties", self.ties, TIES)
        positive_number("near", self.near)
        whole_number("cells", self.cells)
        object.__setattr__(self, "k", whole_number("k", self.k))
        known = set(gm.mmd2.__kwdefaults__ or ()) - {"kernel", "estimator", "rng"}
        for name in self.mmd_options:
            one_of("each of mmd_options", name, sorted(known))


def seed_from(rng: Any) -> int:
    """A number that the report can record, and that repeats the run."""
    if rng is None or isinstance(rng, np.random.Generator):
        return int(np.random.default_rng(rng).integers(2**32))
    return whole_number("rng", rng, at_least=0)


class Work(NamedTuple):
    """In multiply-adds: on the real set alone, and on the rest."""

    real: float
    rest: float


def _pairs(within: float, across: float) -> Callable[[int, int, int], Work]:
    """The share of each set's own pairs that is visited, and the passes over the pairs between the sets."""
    return lambda n, m, d: Work(within * work(n, n, d), within * work(m, m, d) + across * work(n, m, d))


def _products(n: int, m: int, d: int) -> Work:
    # Factorising a matrix takes about as long as multiplying four of its size.
    real, generated = (d * min(count, d) * (count + 4.0 * min(count, d)) for count in (n, m))
    return Work(real, generated)


def _rows(n: int, m: int, d: int) -> Work:
    return Work(0, 100.0 * min(n, m) * d)


def _blocks(n: int, m: int, d: int) -> Work:
    size = int(min(n, m) ** 0.5)
    return Work(0, 2 * size * work(size, size, d))


class Family(NamedTuple):
    compute: Callable[[Any, Any, Options], Result]
    work: Callable[[int, int, int], Work]
    # The options that it depends on.
    uses: tuple[str, ...] = ()
    # Whether it keeps its work on the real set in the memo.
    remembers: bool = True


def _mmd(kernel: Kernel | None) -> Family:
    def compute(real: Rows, generated: Rows, options: Options) -> Result:
        shared: dict[str, Any] = {"estimator": options.estimator, "rng": options.seed, **options.mmd_options}
        return gm.mmd2(real, generated, kernel=kernel or options.kernel, **shared)

    return Family(compute, _pairs(0.5, 1), ("estimator", "mmd_options", *(() if kernel else ("kernel",))))


FAMILIES = {
    "mmd": _mmd(None),
    "kid": _mmd(Polynomial()),
    "energy": _mmd(Energy()),
    "cmmd": Family(lambda x, y, _: gm.cmmd(x, y), _pairs(0.5, 1)),
    "frechet": Family(lambda x, y, _: gm.frechet_distance(x, y), _products),
    "prdc": Family(lambda x, y, o: gm.prdc(x, y, k=o.k, ties=o.ties), _pairs(0.5, 1), ("k", "ties")),
    "nn_accuracy": Family(lambda x, y, _: gm.nn_accuracy(x, y), _pairs(0.5, 2)),
    "vendi": Family(lambda _, y, __: gm.vendi_score(y), lambda _, m, d: _products(0, m, d), remembers=False),
    "inception": Family(lambda _, y, o: gm.inception_score(y, rng=o.seed), _rows, remembers=False),
    "kl": Family(lambda x, y, _: gm.kl_divergence(x, y), _pairs(1, 1), remembers=False),
    "js": Family(lambda x, y, o: gm.js_divergence(x, y, rng=o.seed), _pairs(1, 1), remembers=False),
    "parzen": Family(lambda x, y, _: gm.parzen(y, x), _pairs(0, 1), remembers=False),
    # `evaluate` computes it with a `CopyDetector`, which keeps the holdout's work.
    "memorization": Family(lambda x, y, _: gm.memorization(x, y), _pairs(0, 2), ("near", "cells")),
}


def work_of(family: str, options: Options, n: int, m: int, width: int) -> Work:
    if "estimator" in FAMILIES[family].uses and options.estimator not in ("unbiased", "biased"):
        return (_rows if options.estimator == "linear" else _blocks)(n, m, width)
    return FAMILIES[family].work(n, m, width)


def settings_of(family: str, options: Options) -> dict[str, Any]:
    used = {name: getattr(options, name) for name in FAMILIES[family].uses}
    return dict(sorted(used.pop("mmd_options", {}).items())) | used


def estimates_in(family: str, result: Result, **settings: Any) -> dict[str, Estimate]:
    """A family's scores by name, leaving out any that it could not give."""
    settings = {**result.settings, **settings}
    if isinstance(result, Estimate):
        return {family: dataclasses.replace(result, name=SCORES[family].title, settings=settings)}
    errors = getattr(result, "stderrs", {})
    return {
        name: Estimate(name=score.title, value=value, stderr=errors.get(name), settings=settings)
        for name, score in SCORES.items()
        if score.family == family and (value := getattr(result, name)) is not None
    }

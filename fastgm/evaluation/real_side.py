"""The real set of an evaluation, with all that is done once for every model."""

import copy
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from fastgm.data import Rows
from fastgm.data.work import Work
from fastgm.engine.tasks.runner import one_pool, together
from fastgm.errors import InputError
from fastgm.evaluation.baseline import FEWEST_ROWS, Baseline, baseline_limit
from fastgm.evaluation.options import metrics_for, settings_of
from fastgm.evaluation.scoring import encode_now, rough_work
from fastgm.findings.diagnose import prepare_diagnosis
from fastgm.report.model import Matched
from fastgm.scores import Metric
from fastgm.scores.base import Unavailable
from fastgm.scores.registry import chosen_scores
from fastgm.scores.sets import ScoredSet


class Mark(NamedTuple):
    done: np.ndarray


@dataclass(frozen=True)
class Prepared(Work[Mark]):
    """Says that a metric's work on these rows is stored. Only estimates of time rely on it."""

    metric: Metric
    name, version, result = "prepared", 1, Mark

    def compute(self, rows: Rows) -> Mark:
        return Mark(np.array(True))

    def settings(self) -> list[str]:
        return [self.metric.identity()]


class RealSide:
    def __init__(
        self,
        real: ScoredSet,
        holdout: ScoredSet | None,
        metrics: str | Iterable[str] | None,
        options: Mapping[str, Any],
        findings: bool,
    ) -> None:
        self.real, self.holdout, self.options = real, holdout, options
        self.by_default = metrics is None
        self.settings = settings_of(options) | {"findings": bool(findings)}
        self.scores = chosen_scores(
            metrics, real.encoder.kind, real.encoder.name, has_holdout=holdout is not None
        )
        self._limit = baseline_limit(self.settings["baseline"], real)
        self._fitted: dict[tuple[str, int | None], Metric] = {}
        self._baselines: dict[tuple[bool, int], Baseline] = {}
        if holdout is not None:
            _ = holdout.layout if holdout else holdout.rows

    @property
    def sets(self) -> list[ScoredSet]:
        return [self.real, self.holdout] if self.holdout else [self.real]

    def limited_to(self, size: int) -> Self:
        """With at most this many random items of each set that has still to be encoded."""
        side = copy.copy(self)
        seed = self.settings["seed"]
        if self.real.encoding_seconds:
            side.real = self.real.subset(size, seed, 10)
        if self.holdout and self.holdout.encoding_seconds:
            side.holdout = self.holdout.subset(size, seed, 11)
        side._limit, side._fitted, side._baselines = (
            baseline_limit(self.settings["baseline"], side.real),
            {},
            {},
        )
        return side

    def fitted(self, metric: Metric, size: int | None = None) -> Metric:
        """To the whole real set, whatever a time budget leaves of it, and to `size` rows of the holdout."""
        key = metric.identity(), size
        if key not in self._fitted:
            holdout = self.holdout and self.holdout.subset(size, self.settings["seed"], 12)
            self._fitted[key] = metric.fitted(self.real, holdout)
        return self._fitted[key]

    @one_pool()
    def prepare(self) -> None:
        """Store all the work that scoring a model would do on the real set alone."""
        fitted = []
        for metric in metrics_for(self.scores, self.options):
            try:
                metric.check(self.real)
            except Unavailable:
                if self.by_default:
                    continue
                raise
            fitted.append(self.fitted(metric))
        jobs: list[Any] = [functools.partial(metric.prepare, self.real) for metric in fitted]
        if size := self.matched_size(len(self.real)):
            compared = [metric for metric in fitted if not metric.uses_holdout]
            jobs.append(functools.partial(self._baseline(size).real_scores, compared))
        encode_now(self.real)
        together(*jobs, work=rough_work(self.real, self.real))
        for metric in fitted:
            self.note_prepared(metric, self.real)
        prepare_diagnosis(self.real, self.settings)

    def note_prepared(self, fitted: Metric, real: ScoredSet) -> None:
        if real:
            real.rows.work(Prepared(self._as_given(fitted)))

    def is_prepared(self, metric: Metric) -> bool:
        return bool(self.real and self.real.is_encoded and self.real.rows.stored(Prepared(metric)))

    def matched_size(self, rows: int) -> int:
        """The sides of the comparison with real data for a model of this many rows, or 0 for none."""
        size = min(self._limit, rows)
        needed = [
            metric.fewest_rows for metric in metrics_for(self.scores, self.options) if not metric.uses_holdout
        ]
        return size if needed and size >= max(FEWEST_ROWS, *needed) else 0

    def beside(
        self, model: ScoredSet, metrics: Sequence[Metric], most_rows: int, notes: list[str]
    ) -> list[Matched | None]:
        """The model beside real data: against other real rows, and against the holdout."""
        if not (self.real and model and metrics and self.settings["baseline"]):
            return [None, None]
        rows = np.minimum.accumulate([most_rows, len(model), *map(len, self.sets[1:])])[1:].tolist()
        baselines = [
            self._baseline(size, place > 0) for place, size in enumerate(map(self.matched_size, rows)) if size
        ]
        if not baselines:
            notes.append(f"There are too few rows to show {model.name} beside a real-data baseline.")
        parts = {len(each.anchor): each.part_of(model) for each in baselines}
        encode_now(*parts.values(), *(each.stand_in for each in baselines))
        jobs = [functools.partial(each.beside, parts[len(each.anchor)], metrics) for each in baselines]
        try:
            return [
                *together(*jobs, work=sum(rough_work(part, part) for part in parts.values())),
                None,
                None,
            ][:2]
        except InputError as error:
            # A metric may refuse a part of what it accepted whole; the full-size scores still stand.
            notes.append(f"{model.name} is not shown beside a real-data baseline: {error}.")
            return [None, None]

    def _baseline(self, size: int, against_holdout: bool = False) -> Baseline:
        key = against_holdout, size
        if key not in self._baselines:
            self._baselines[key] = (
                self._baseline(size).against(self.holdout)
                if against_holdout and self.holdout
                else Baseline.within(self.real, size, self.settings["seed"])
            )
        return self._baselines[key]

    def _as_given(self, fitted: Metric) -> Metric:
        return metrics_for(fitted.wanted, self.options)[0]

"""One run of an evaluator over some models: checked first, then planned, then scored one model at a time."""

import dataclasses
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from fastgm import __version__
from fastgm.engine.pairs.survey import choose_frame, lengths_of
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.progress import in_words
from fastgm.errors import InputError
from fastgm.evaluation.inputs import named_sources, open_set, scale_notes, summary_of
from fastgm.evaluation.options import metrics_for
from fastgm.evaluation.real_side import RealSide
from fastgm.evaluation.report import Report
from fastgm.evaluation.scoring import labelled, score, without_influences
from fastgm.evaluation.timing import (
    FIRST_TRIAL_ROWS,
    TRIAL_SHARE,
    Speed,
    Workload,
    largest_size,
    measure,
    sizes_within,
)
from fastgm.features.choose import rereadable
from fastgm.findings.diagnose import Case, Scored, diagnose
from fastgm.report.model import ModelReport, SetSummary
from fastgm.report.pairing import Basis, basis_of
from fastgm.results import Estimate
from fastgm.scores import Metric
from fastgm.scores.base import Unavailable
from fastgm.scores.registry import owners
from fastgm.scores.sets import ScoredSet

# In multiply-adds. Less work than this takes seconds, and is not worth a forecast.
LONG_WORK = 4e12
# A forecast's trials take a second for each metric and this much work, within limits.
WORK_PER_TRIAL_SECOND, SHORTEST_TRIALS, LONGEST_TRIALS = 2e13, 0.3, 10.0
# Shares of a time budget: the most for encoding, and of what is left then, that for the findings.
ENCODING_SHARE, FINDINGS_SHARE = 0.7, 0.15


class Step(NamedTuple):
    """A metric, fitted to the real rows that it will meet, and the most rows of a model that it takes."""

    metric: Metric
    real: ScoredSet
    size: int | None


class Run:
    """Making one refuses bad input. Only the first model stays open."""

    def __init__(
        self, side: RealSide, generated: Any, labels: Any, time_budget: float | None, started: float
    ) -> None:
        self.side, self.time_budget, self.started = side, time_budget, started
        self.sources, self.labels = named_sources(generated, side.real), labels
        if isinstance(labels, Mapping):
            self.labels = {str(name): each for name, each in labels.items()}
            for name in self.labels.keys() - self.sources.keys():
                raise InputError(f"generated_labels has labels for {name!r}, which is no model")
        self.scores, self.notes = list(side.scores), [*side.real.encoder.notes, *side.real.items.notes]
        self.sizes: list[int] = []
        self.summaries: dict[str, SetSummary] = {}
        self.encoding_seconds = 0.0
        # The most items of a set that a time budget leaves time to encode.
        self.most_items: int | None = None
        self.kept: dict[str, ScoredSet] = {}
        self._check(side.real)
        for name in self.sources:
            model = self._open(name)
            self._check(model)
            self.sizes.append(len(model))
            self.summaries[name] = summary_of(model)
            self.encoding_seconds += model.encoding_seconds
            if not self.kept:
                self.kept[name] = model
        self.metrics = metrics_for(self.scores, side.options)

    def seconds(self) -> float:
        """An estimate of the time that `report` will take, from trials on some of the rows."""
        work = sum(workload.cost() for workload in self._workloads())
        allowed = min(max(work / WORK_PER_TRIAL_SECOND, SHORTEST_TRIALS), LONGEST_TRIALS)
        scoring = sum(speed.seconds(least_excess=-0.15) for speed in self._speeds(allowed))
        seconds = scoring + self._encoding_seconds()
        return min(seconds, self.time_budget or seconds)

    def report(self) -> Report:
        summaries = summary_of(self.side.real), summary_of(self.side.holdout) if self.side.holdout else None
        if self.time_budget is not None:
            self._limit_encoding(self.time_budget)
        with self._forecast():
            self._refuse_bad_rows_before_a_long_run()
            steps, seconds_to_diagnose = self._plan()
            of_holdout: dict[str, Estimate] = {}
            models = [self._score(name, steps, seconds_to_diagnose, of_holdout) for name in self.sources]
        if self.side.holdout:
            self.notes += [*self.side.holdout.items.notes, *scale_notes(self.side.real, self.side.holdout)]
        return Report(
            fastgm_version=__version__,
            real=summaries[0],
            holdout=summaries[1],
            recipe=self.side.real.encoder.recipe,
            metrics=self.scores,
            definitions={name: owners()[name].scores[name] for name in self.scores},
            models=models,
            holdout_scores=of_holdout,
            notes=list(dict.fromkeys(self.notes)),
            settings=self._settings(),
        )

    def _settings(self) -> dict[str, Any]:
        return self.side.settings | {
            "time_budget": self.time_budget,
            "precision": settings.current().precision,
        }

    def _open(self, name: str) -> ScoredSet:
        if name in self.kept:
            return self.kept[name]
        given = self.sources[name]()
        source = rereadable(given, name)
        if source is not given:
            self.sources[name] = lambda: source
        labels = self.labels.get(name) if isinstance(self.labels, Mapping) else self.labels
        return open_set(source, name, self.side.real.encoder, labels, like=self.side.real.layout)

    def _check(self, scored: ScoredSet) -> None:
        """Refuse now what would otherwise be refused after the first metrics had run."""
        _ = scored.layout
        left_out: dict[str, list[str]] = {}
        for metric in metrics_for(self.scores, self.side.options):
            try:
                metric.check(scored)
            except Unavailable as error:
                self.scores = [name for name in self.scores if name not in metric.wanted]
                if not (self.side.by_default and self.scores):
                    raise
                left_out.setdefault(str(error), []).extend(metric.wanted)
        self.notes += [f"Scores left out ({', '.join(names)}): {cause}." for cause, names in left_out.items()]

    def _workloads(self) -> list[Workload]:
        side, sizes = self.side, [min(size, self.most_items or size) for size in self.sizes]
        matched = [size for each in sizes if (size := side.matched_size(each))]
        matched = [*matched, *set(matched)] * (2 if side.holdout else 1)
        return [
            Workload(
                metric,
                side.real.width,
                len(side.real),
                sizes,
                [] if metric.uses_holdout else matched,
                side.is_prepared(metric),
            )
            for metric in self.metrics
        ]

    def _speeds(self, seconds: float) -> list[Speed]:
        """Trials that take about this long for each metric. They wait for no long encoding."""
        sets = [self.side.real, next(iter(self.kept.values()))]
        if self.time_budget is None:
            sets = [
                each if each.encoding_seconds < seconds else each.subset(FIRST_TRIAL_ROWS // 2, 0)
                for each in sets
            ]
        real, model = sets
        return [measure(workload, real, model, self.side.holdout, seconds) for workload in self._workloads()]

    def _encoding_seconds(self) -> float:
        return self.encoding_seconds + sum(
            each.encoding_seconds for each in (self.side.real, self.side.holdout) if each
        )

    def _limit_encoding(self, budget: float) -> None:
        """Where encoding every item would take too long, the whole run is of random items."""
        side, allowed = self.side, ENCODING_SHARE * (budget - (time.monotonic() - self.started))
        if self._encoding_seconds() <= max(allowed, 0):
            return
        own = [each for each in (side.real, side.holdout) if each]

        def seconds_at(size: int) -> float:
            share = sum(min(each, size) for each in self.sizes) / max(sum(self.sizes), 1)
            return share * self.encoding_seconds + sum(
                each.encoding_seconds * min(size / len(each), 1) for each in own
            )

        fewest = max(32, *(2 * metric.fewest_rows for metric in self.metrics))
        self.most_items = largest_size(seconds_at, allowed, fewest, max(*self.sizes, *map(len, own)))
        self.side = side.limited_to(self.most_items)
        self.notes.append(
            f"The time budget allowed encoding at most {self.most_items:,} random items of each set."
        )

    def _plan(self) -> tuple[list[Step], float | None]:
        """Each metric's step, and the seconds that a time budget leaves for each model's findings."""
        side, seed = self.side, self.side.settings["seed"]
        sizes: Sequence[int | None] = [None] * len(self.metrics)
        to_diagnose = None
        if self.time_budget is not None:
            self.kept = {name: model.subset(self.most_items, seed, 7) for name, model in self.kept.items()}
            waiting = (
                self.encoding_seconds
                * sum(min(size, self.most_items or size) for size in self.sizes[1:])
                / max(sum(self.sizes), 1)
            )
            for each in filter(None, [side.real, side.holdout, *self.kept.values()]):
                _ = each.rows  # Encoded now, so that the trials time the metrics alone.
            speeds = self._speeds(TRIAL_SHARE * self.time_budget * min(3 / len(self.metrics), 1))
            left = max(self.time_budget - (time.monotonic() - self.started) - waiting, 0)
            for_findings = FINDINGS_SHARE * left * side.settings["findings"]
            sizes, to_diagnose = sizes_within(speeds, left - for_findings), for_findings / len(self.sources)
        steps = []
        for metric, size in zip(self.metrics, sizes, strict=True):
            real = side.real if metric.uses_holdout else side.real.subset(size, seed, 8)
            steps.append(Step(side.fitted(metric, size), real, size))
            if size:
                names, sets = ", ".join(metric.wanted), "model" if metric.uses_holdout else "set"
                self.notes.append(
                    f"To fit the time budget, {names} used at most {size:,} random rows of each {sets}."
                )
        return steps, to_diagnose

    def _score(
        self, name: str, steps: list[Step], seconds: float | None, of_holdout: dict[str, Estimate]
    ) -> ModelReport:
        side, seed = self.side, self.side.settings["seed"]
        model = self._open(name).subset(self.most_items, seed, 7)
        self.kept.pop(name, None)
        scores: dict[str, Estimate] = {}
        bases: dict[str, Basis] = {}
        details = {}
        for metric, real, size in steps:
            part = model.subset(size, seed, 9)
            outcome = score(metric, real, part)
            side.note_prepared(metric, real)
            found = labelled(metric, outcome.scores)
            scores |= found
            bases |= {
                each: basis_of(type(metric), each, outcome.scores[each], real.positions) for each in found
            }
            of_holdout |= labelled(metric, outcome.of_holdout)
            if outcome.details is not None:
                details[metric.name] = Scored(outcome.details, real, part)
        compared = [step.metric for step in steps if not step.metric.uses_holdout]
        most_rows = min(step.size or len(model) for step in steps)
        matched, against_holdout = side.beside(model, compared, most_rows, self.notes)
        diagnosis = diagnose(
            Case(side.real, model, side.holdout, scores, details, matched, self._settings(), seconds)
        )
        self.notes += [*model.items.notes, *scale_notes(side.real, model)]
        return ModelReport(
            generated=self.summaries[name],
            findings=diagnosis.findings,
            scores={each: scores[each] for each in self.scores if each in scores},
            matched=matched,
            against_holdout=against_holdout,
            classes=diagnosis.classes,
            details={metric: without_influences(each.details) for metric, each in details.items()},
            bases=bases,
            _examples=diagnosis.examples,
        )

    def _refuse_bad_rows_before_a_long_run(self) -> None:
        # The first model's are found at once anyway. Beside pairwise work, one more read costs nothing.
        reading = 1e4 * sum(self.sizes[1:]) * self.side.real.width
        if self.time_budget is None and sum(each.cost() for each in self._workloads()) > max(
            LONG_WORK, reading
        ):
            for model in map(self._open, list(self.sources)[1:]):
                if model and model.is_encoded:
                    lengths_of(model.rows, choose_frame(model.rows))

    @contextmanager
    def _forecast(self) -> Iterator[None]:
        """Say how long a long run will take, if the settings ask for that. Its passes then need not."""
        current = settings.current()
        is_long = sum(workload.cost() for workload in self._workloads()) >= LONG_WORK
        if self.time_budget is None and is_long and (current.progress or current.announce):
            print(f"fastgm: {forecast_text(self.seconds())}", file=sys.stderr, flush=True)
            current = dataclasses.replace(current, announce=None)
        with settings.using(current):
            yield


def forecast_text(seconds: float) -> str:
    advice = "; --time-budget SECONDS (time_budget= in Python) scores as many rows as fit in less"
    return f"this will take about {in_words(max(seconds, 2))}{advice * (seconds > 60)}"

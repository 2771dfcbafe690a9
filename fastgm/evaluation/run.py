"""One run of an evaluator: checked first, then planned, then scored one model at a time."""

import dataclasses
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from fastgm import __version__
from fastgm.engine.pairs.survey import choose_frame, lengths_of
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.progress import LONG_SECONDS, in_words
from fastgm.engine.tasks.runner import once, one_pool, together
from fastgm.evaluation import schedule
from fastgm.evaluation.inputs import scale_notes, summary_of
from fastgm.evaluation.models import Models
from fastgm.evaluation.options import metrics_for
from fastgm.evaluation.real_side import RealSide
from fastgm.evaluation.report import Report
from fastgm.evaluation.scoring import encode_now, labelled, rough_work, score, without_influences
from fastgm.findings.diagnose import Case, Scored, diagnose
from fastgm.report.model import ModelReport
from fastgm.report.pairing import Basis, basis_of
from fastgm.results import Estimate
from fastgm.scores import Metric
from fastgm.scores.base import Unavailable
from fastgm.scores.registry import owners
from fastgm.scores.sets import ScoredSet

# In multiply-adds. Less work than this takes seconds, and is not worth a forecast.
LONG_WORK = 4e12


class Step(NamedTuple):
    """A fitted metric, the real rows that it meets, and the most rows of a model that it takes."""

    metric: Metric
    real: ScoredSet
    size: int | None


class Run:
    """Making one refuses bad input. A time budget counts from `started`, on the monotonic clock."""

    def __init__(
        self, side: RealSide, generated: Any, labels: Any, time_budget: float | None, started: float
    ) -> None:
        self.side, self.deadline = side, time_budget and started + time_budget
        self.settings: dict[str, Any] = side.settings | {
            "time_budget": time_budget,
            "precision": settings.current().precision,
        }
        self.scores, self.notes = list(side.scores), [*side.real.encoder.notes]
        self._check(side.real)
        self.models = Models(generated, labels, side.real, self._check)
        self.metrics = metrics_for(self.scores, side.options)
        self._of_holdout: dict[str, Estimate] = {}

    def seconds(self) -> float:
        """An estimate of the time that `report` will take, from trials on some of the rows."""
        seconds = schedule.forecast_seconds(self.side, self.models, self.metrics)
        return min(seconds, self.settings["time_budget"] or seconds)

    def report(self) -> Report:
        real, *holdout = map(summary_of, self.side.sets)
        if self.deadline:
            self._limit_encoding(self.deadline)
        self._refuse_bad_items()
        with one_pool(), self._forecast():
            steps, seconds = self._steps()
            # Not a loop, whose variable would keep one model alive while the next is opened.
            models = list(map(functools.partial(self._score, steps, seconds), self.models.consume()))
        for each in self.side.sets:
            self.notes += [*each.items.notes, *scale_notes(self.side.real, each)]
        return Report(
            fastgm_version=__version__,
            real=real,
            holdout=holdout[0] if holdout else None,
            recipe=self.side.real.encoder.recipe,
            metrics=self.scores,
            definitions={name: owners()[name].scores[name] for name in self.scores},
            models=models,
            holdout_scores=self._of_holdout,
            notes=list(dict.fromkeys(self.notes)),
            settings=self.settings,
        )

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

    def _limit_encoding(self, deadline: float) -> None:
        """Where encoding every item would take too long, the whole run is of random items."""
        if size := schedule.most_items(self.side, self.models, self.metrics, deadline):
            self.side = self.side.limited_to(size)
            self.models.limit_to(size, self.settings["seed"])
            self.notes.append(f"The time budget allowed encoding at most {size:,} random items of each set.")

    def _refuse_bad_items(self) -> None:
        """Before the long work. The first model's bad rows are found at once anyway."""
        for each in (*self.side.sets, self.models.first):
            each.check_items()
        # Beside pairwise work, one more read costs nothing.
        reading = 1e4 * sum(self.models.sizes[1:]) * self.side.real.width
        read_rows = not self.deadline and self._work() > max(LONG_WORK, reading)
        for model in self.models.later() if read_rows or any(self.models.encoding_seconds) else ():
            model.check_items()
            if read_rows and model and model.is_encoded:
                lengths_of(model.rows, choose_frame(model.rows))

    def _work(self) -> float:
        return sum(each.cost() for each in schedule.workloads(self.side, self.models, self.metrics))

    @contextmanager
    def _forecast(self) -> Iterator[None]:
        """Say how long a long run will take, if the settings ask for that. Its passes then need not."""
        current = settings.current()
        said = bool(self.deadline)
        wanted = not said and (current.progress or current.announce)
        if wanted and (
            self._work() >= LONG_WORK or schedule.encoding_seconds(self.side, self.models) > LONG_SECONDS
        ):
            print(f"fastgm: {forecast_text(self.seconds())}", file=sys.stderr, flush=True)
            said = True
        with settings.using(dataclasses.replace(current, announce=None) if said else current):
            yield

    def _steps(self) -> tuple[list[Step], float | None]:
        """Each metric's step, and the seconds that a time budget leaves for each model's findings."""
        side, steps = self.side, []
        sizes, seconds = schedule.Allowance([None] * len(self.metrics), None)
        if self.deadline:
            sizes, seconds = schedule.allowance(side, self.models, self.metrics, self.deadline)
        for metric, size in zip(self.metrics, sizes, strict=True):
            real = side.real if metric.uses_holdout else side.real.gathered(size, self.settings["seed"], 8)
            steps.append(Step(side.fitted(metric, size), real, size))
            if size:
                names, sets = ", ".join(metric.wanted), "model" if metric.uses_holdout else "set"
                self.notes.append(
                    f"To fit the time budget, {names} used at most {size:,} random rows of each {sets}."
                )
        return steps, seconds

    def _score(self, steps: list[Step], seconds: float | None, model: ScoredSet) -> ModelReport:
        side = self.side
        bases: dict[str, Basis] = {}
        details = {}
        parts = [model.gathered(step.size, self.settings["seed"], 9) for step in steps]
        compared = [step.metric for step in steps if not step.metric.uses_holdout]
        most_rows = min(step.size or len(model) for step in steps)
        encode_now(*parts, *(step.real for step in steps))
        if self.settings["findings"]:
            encode_now(*side.sets, model)
        elif side.real.labels is not None:
            encode_now(side.real, model)
        # The diagnosis runs beside the metrics, and waits for one only where it needs its result.
        scored = {
            step.metric.name: Scored(
                once(functools.partial(score, step.metric, step.real, part)), step.real, part
            )
            for step, part in zip(steps, parts, strict=True)
        }

        def all_scores() -> dict[str, Estimate]:
            found = (labelled(step.metric, scored[step.metric.name].outcome().scores) for step in steps)
            return {name: each for some in found for name, each in some.items()}

        case = Case(side.real, model, side.holdout, all_scores, scored, self.settings, seconds)
        *outcomes, (matched, against_holdout), diagnosis = together(
            *(each.outcome for each in scored.values()),
            functools.partial(side.beside, model, compared, most_rows, self.notes),
            functools.partial(diagnose, case),
            work=rough_work(side.real, model),
        )
        scores = all_scores()
        for (metric, real, _), outcome in zip(steps, outcomes, strict=True):
            side.note_prepared(metric, real)
            found = [name for name in metric.wanted if name in outcome.scores]
            bases |= {
                each: basis_of(type(metric), each, outcome.scores[each], real.positions) for each in found
            }
            self._of_holdout |= labelled(metric, outcome.of_holdout)
            if outcome.details is not None:
                details[metric.name] = without_influences(outcome.details)
        self.notes += [*model.items.notes, *scale_notes(side.real, model), *diagnosis.notes]
        return ModelReport(
            generated=self.models.summaries[model.name],
            findings=diagnosis.findings,
            scores={each: scores[each] for each in self.scores if each in scores},
            matched=matched,
            against_holdout=against_holdout,
            classes=diagnosis.classes,
            details=details,
            bases=bases,
            _examples=diagnosis.examples,
        )


def forecast_text(seconds: float) -> str:
    advice = "; --time-budget SECONDS (time_budget= in Python) scores as many rows as fit in less"
    return f"this will take about {in_words(max(seconds, 2))}{advice if seconds > 60 else ''}"

"""`evaluate`: many scores for many models against one real set."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from fastgm.data import Rows, Samples, as_labels
from fastgm.data.sample_sets import SampleSet
from fastgm.engine.pairs.survey import choose_frame, lengths_of
from fastgm.engine.tasks import settings
from fastgm.errors import InputError
from fastgm.evaluation.baseline import FEWEST_ROWS, Baseline, baseline_limit
from fastgm.evaluation.classes import class_coverage
from fastgm.evaluation.duration import LONG_WORK, forecast, seconds_for
from fastgm.evaluation.families import FAMILIES, Options, estimates_in, seed_from, settings_of, work_of
from fastgm.evaluation.inputs import Input, aligned, open_models, scale_notes
from fastgm.evaluation.report import Matched, ModelReport, Report
from fastgm.evaluation.scores import SCORES, chosen_scores, families_of
from fastgm.kernels import Kernel
from fastgm.metrics.copying.memorization import CopyDetector
from fastgm.metrics.mmd.bandwidth import resolve_kernel
from fastgm.metrics.mmd.quadratic import mmd_and_kid
from fastgm.metrics.moments.covariance import require_matrix_memory
from fastgm.metrics.moments.frechet import refuse_images_beside_moments
from fastgm.metrics.neighbors.balls import own_nearest
from fastgm.metrics.neighbors.nearest import checked_k
from fastgm.results import Estimate


def evaluate(
    real: Samples,
    generated: Samples | Mapping[str, Samples],
    *,
    metrics: str | Iterable[str] | None = None,
    holdout: Samples | None = None,
    labels: Any = None,
    baseline: bool | int | str = True,
    kernel: Kernel | None = None,
    estimator: str = "unbiased",
    mmd_options: Mapping[str, Any] | None = None,
    k: int = 5,
    ties: str = "inclusive",
    near: float = 1 / 3,
    cells: int = 3,
    rng: Any = 0,
) -> Report:
    """Score generated samples against real ones, on all of their rows: `report["kid"].value`.

    generated: one set, or a dict of named sets. Work on the real set is done once for them all.
    metrics: names of scores. By default mmd, kid, frechet, precision, recall, density and coverage.
    holdout: real rows that the model never saw. They add the memorisation scores, with `real` as the
        training set.
    labels: the class of each real row, to show which classes are under-covered.
    baseline: also score real data against itself, and each model beside it at the same sizes. The sides
        have at most this many rows: "half" of the real set, or for True 1,000 to 10,000, by the width.
    kernel: for mmd. estimator, mmd_options: `mmd2`'s estimator and other options, for mmd, kid and energy.
    k, ties: as in `prdc`. near, cells: as in `memorization`.

    Under `config(progress=True)` a long run first says how long it will take.
    """
    evaluation = Evaluation(
        real,
        generated,
        metrics=metrics,
        holdout=holdout,
        labels=labels,
        baseline=baseline,
        kernel=kernel,
        estimator=estimator,
        mmd_options=mmd_options,
        k=k,
        ties=ties,
        near=near,
        cells=cells,
        rng=rng,
    )
    return evaluation.run()


class Evaluation:
    """A run that has been checked but not started. It takes `evaluate`'s arguments."""

    def __init__(
        self,
        real: Samples,
        generated: Samples | Mapping[str, Samples],
        *,
        metrics: str | Iterable[str] | None = None,
        holdout: Samples | None = None,
        labels: Any = None,
        baseline: bool | int | str = True,
        rng: Any = 0,
        **options: Any,
    ) -> None:
        given = {name: value for name, value in options.items() if value is not None}
        self.options = Options(seed=seed_from(rng), **given)
        self.metrics = chosen_scores(metrics, has_holdout=holdout is not None)
        first = Input.open(real, "real")
        held = [] if holdout is None else [dataclasses.replace(Input.open(holdout, "holdout"), moments=None)]
        first, *self.models = aligned([first, *open_models(generated, first.layout.width), *held])
        self.holdout = self.models.pop() if held else None
        self.real = dataclasses.replace(first, rows=first.rows and _remembering(first.rows))
        self.labels = None if labels is None else as_labels(labels, self.real.samples)
        self.baseline = baseline
        self.baseline_limit = baseline_limit(baseline, self.real.layout)
        self.notes: list[str] = []
        if metrics is None:
            self._drop_what_cannot_be_computed()
        self.families = families_of([*self.metrics, *([] if labels is None else ["coverage"])])
        self._check()

    def _drop_what_cannot_be_computed(self) -> None:
        sets = [self.real, *self.models]
        if bare := [each.name for each in sets if each.rows is None]:
            self.metrics = ["frechet"]
            self.notes.append(f"Only the Fréchet distance is given, because {bare[0]} holds only moments.")
            return
        try:
            for each in sets:
                require_matrix_memory(len(each.samples), each.samples.width, each.name)
        except InputError as error:
            self.metrics.remove("frechet")
            self.notes.append(f"The Fréchet distance is left out: {error}.")

    def _check(self) -> None:
        """Refuse now what would otherwise be refused after the first metrics had run."""
        for each in (self.real, *self.models):
            if self.families != ["frechet"] or self.holdout or each.moments is None:
                each.samples.require(2, "evaluate")
            if "prdc" in self.families:
                checked_k(self.options.k, each.samples, within=True)
            if "frechet" in self.families and each.moments is None:
                refuse_images_beside_moments(each.source)
                require_matrix_memory(len(each.samples), each.samples.width, each.name)

    def _matched_size(self, generated: Rows | None) -> int:
        size = min(self.baseline_limit, len(generated or ()))
        return (
            size if size >= max(FEWEST_ROWS, self.options.k + 1) and self.families != ["memorization"] else 0
        )

    def _done_key(self, family: str) -> str:
        """Marks the real set's own work as done, which only the estimate of time relies on."""
        return f"done/{family}/{settings_of(family, self.options)!r}"

    def _mark_done(self, family: str) -> None:
        if FAMILIES[family].remembers and isinstance(self.real.rows, SampleSet):
            self.real.rows.store.entries[self._done_key(family)] = {}

    def _works(self) -> dict[str, float]:
        n, width = len(self.real.layout), self.real.layout.width
        others = [len(each.layout) for each in self.models]
        matched = [size for each in self.models if (size := self._matched_size(each.rows))]
        works = {}
        for family in self.families:
            sizes = [(n, m) for m in others]
            if family != "memorization":
                sizes += [(size, size) for size in [*matched, *set(matched)]]
            elif self.holdout:
                sizes += [(n, len(self.holdout.layout)), *((len(self.holdout.layout), m) for m in others)]
            works[family] = sum(work_of(family, self.options, *pair, width).rest for pair in sizes)
            if self._done_key(family) not in (
                self.real.rows.store.entries if self.real.rows and self.real.rows.store else ()
            ):
                works[family] += work_of(family, self.options, n, others[0], width).real
        return works

    def seconds(self) -> float:
        """An estimate of the time that `run` will take, from trials on samples of the rows."""
        sets = [each.rows for each in (self.real, *self.models) if each.rows]
        return seconds_for(self._works(), sets[0], sets[1:] or sets, self.options) if sets else 0.0

    def prepare(self) -> None:
        """Do only what leaves work in the real set's memo."""
        real, stand_in = _remembering(self.real.samples), self.models[0].samples
        with forecast(sum(self._works().values()), self.seconds):
            options = self._options_for(stand_in)
            self._from_shared_tiles(_remembering(stand_in), options)
            for family in self.families:
                if family == "memorization":
                    own_nearest(real, 1)
                elif FAMILIES[family].remembers:
                    FAMILIES[family].compute(real, stand_in, options)
                self._mark_done(family)
            if size := self._matched_size(real):
                Baseline(real, size, options.seed).scores(self.metrics, options)

    def run(self) -> Report:
        self._refuse_bad_rows_before_a_long_run()
        with forecast(sum(self._works().values()), self.seconds):
            return self._report()

    def _report(self) -> Report:
        detector = None
        if "memorization" in self.families:
            holdout, options = self.holdout.samples if self.holdout else None, self.options
            detector = CopyDetector(
                self.real.samples, holdout, near=options.near, cells=options.cells, rng=options.seed
            )
        models = [self._score(model, detector) for model in self.models]
        of_holdout = estimates_in("memorization", detector.of_holdout) if detector and self.holdout else {}
        self.notes += scale_notes(self.real, [*self.models, *filter(None, [self.holdout])])
        return Report(
            real=self.real.summary(),
            holdout=self.holdout.summary() if self.holdout else None,
            metrics=self.metrics,
            models=models,
            holdout_scores=self._chosen(of_holdout),
            notes=list(dict.fromkeys(self.notes)),
            settings={
                **vars(self.options),
                "baseline": self.baseline,
                "precision": settings.current().precision,
            },
        )

    def _refuse_bad_rows_before_a_long_run(self) -> None:
        # The first model's are found at once anyway. Beside pairwise work, one more read costs nothing.
        later = [each.rows for each in self.models[1:] if each.rows]
        if later and sum(self._works().values()) > max(LONG_WORK, 1e4 * sum(len(r) * r.width for r in later)):
            for rows in later:
                lengths_of(rows, choose_frame(rows))

    def _score(self, model: Input, detector: CopyDetector | None) -> ModelReport:
        generated = model.rows and _remembering(model.rows)
        options = self._options_for(generated)
        results = self._from_shared_tiles(generated, options)
        scores: dict[str, Estimate] = {}
        for family in self.families:
            sides = self.real.rows, generated
            if family == "memorization" and detector:
                results[family] = detector.score(model.samples)
            elif family == "frechet":
                results[family] = FAMILIES[family].compute(
                    self.real.moments or sides[0], model.moments or sides[1], options
                )
            elif family not in results:
                results[family] = FAMILIES[family].compute(*sides, options)
            self._mark_done(family)
            scores |= estimates_in(family, results[family], n_real=self.real.count, n_generated=model.count)
        return ModelReport(
            generated=model.summary(),
            scores=self._chosen(scores),
            matched=self._matched(model, options),
            classes=[] if self.labels is None else class_coverage(results["prdc"], self.labels),
            details={family: result for family, result in results.items() if family not in SCORES},
        )

    def _from_shared_tiles(self, generated: Rows | None, options: Options) -> dict[str, Any]:
        plain = options.estimator == "unbiased" and not options.mmd_options
        if generated and plain and {"mmd", "kid"} <= set(self.families):
            return dict(
                zip(
                    ("mmd", "kid"),
                    mmd_and_kid(self.real.samples, generated, options.kernel) or (),
                    strict=False,
                )
            )
        return {}

    def _options_for(self, generated: Rows | None) -> Options:
        """With the bandwidth of the whole real set, which the baseline must share."""
        if "mmd" not in self.families:
            return self.options
        return dataclasses.replace(
            self.options, kernel=resolve_kernel(self.options.kernel, self.real.samples, generated)
        )

    def _matched(self, model: Input, options: Options) -> Matched | None:
        if not isinstance(self.real.rows, SampleSet) or model.rows is None:
            return None
        if size := self._matched_size(model.rows):
            try:
                return Baseline(self.real.rows, size, options.seed).beside(model.rows, self.metrics, options)
            except InputError as error:
                # A metric may refuse a part of what it accepted whole; the full-size scores still stand.
                self.notes.append(f"{model.name} is not shown beside a real-data baseline: {error}.")
        elif self.baseline and self.families != ["memorization"]:
            self.notes.append(f"There are too few rows to show {model.name} beside a real-data baseline.")
        return None

    def _chosen(self, scores: Mapping[str, Estimate]) -> dict[str, Estimate]:
        return {name: scores[name] for name in self.metrics if name in scores}


def _remembering(rows: Rows) -> SampleSet:
    return rows if isinstance(rows, SampleSet) else SampleSet(rows)

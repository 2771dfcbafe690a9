"""`Evaluator`, which every way of scoring many metrics goes through, and `evaluate`."""

import time
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from fastgm.data import Rows, Samples
from fastgm.data.fingerprints import fingerprint_of, sampled_fingerprint
from fastgm.data.readers.objects import to_array
from fastgm.errors import InputError, positive_number
from fastgm.evaluation.inputs import fitting, name_of, open_real, open_set
from fastgm.evaluation.options import merged_options
from fastgm.evaluation.real_side import RealSide
from fastgm.evaluation.report import Report
from fastgm.evaluation.run import Run
from fastgm.features.batches import Batches, encoded_batch
from fastgm.features.choose import rereadable


class Evaluator:
    """Scores any number of generated sets against one real set, whose own work is done once.

    Parameters
    ----------
    real : samples or Reference
        It is not copied. A change to it between two calls is refused.
    **options
        Those of `evaluate`, apart from `generated_labels`, which go with each set.

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> real, generated = np.random.default_rng(0).normal(size=(2, 200, 4))
    >>> evaluator = gm.Evaluator(real, metrics="frechet")
    >>> for batch in np.split(generated, 4):
    ...     _ = evaluator.update(batch)
    >>> evaluator.compute().scalars() == evaluator.score(generated).scalars()
    True
    """

    def __init__(
        self,
        real: Samples,
        *,
        metrics: str | Iterable[str] | None = None,
        features: Any = "auto",
        holdout: Samples | None = None,
        labels: Any = None,
        time_budget: float | None = None,
        findings: bool = True,
        device: str | None = None,
        weights: Any = None,
        columns: Any = None,
        **options: Any,
    ) -> None:
        self.time_budget = None if time_budget is None else positive_number("time_budget", time_budget)
        first, saved = open_real(real, features, labels, device=device, weights=weights, columns=columns)
        held = None
        if holdout is not None:
            name = name_of(holdout, "holdout")
            held = open_set(rereadable(holdout, name), name, first.encoder, like=first.layout)
        self.side = RealSide(first, held, metrics, merged_options(options, saved), findings)
        self._fingerprints: list[str] | None = None
        self.reset()

    def score(self, generated: Samples | Mapping[str, Samples], *, generated_labels: Any = None) -> Report:
        """The report on one set, or on a mapping of named sets."""
        started = time.monotonic()
        self._require_unchanged()
        return self.start(generated, generated_labels, started).report()

    def update(self, batch: Samples, labels: Any = None) -> Self:
        """Add a copy of a batch of generated samples, with the labels that it was generated for, if any."""
        before = len(self._batches)
        given = None if labels is None else to_array(labels, "labels").reshape(-1).copy()
        if before and (given is None) != (not self._labels):
            raise InputError("give labels with every batch, or with none")
        self._batches.add(batch)
        if given is not None:
            if len(given) != (added := len(self._batches) - before):
                raise InputError(
                    f"a batch of {added} samples has {len(given)} labels; reset, and give one each"
                )
            self._labels.append(given)
        return self

    def compute(self) -> Report:
        """The report on the batches so far. More may be added afterwards."""
        if not len(self._batches):
            raise InputError("no samples have been added; call update first")
        labels = np.concatenate(self._labels) if self._labels else None
        return self.score(self._batches.items(), generated_labels=labels)

    def reset(self) -> Self:
        """Forget the batches, and keep the work on the real set."""
        self._batches = Batches(self.side.real.encoder, "generated", self.side.real.layout)
        self._labels: list[np.ndarray] = []
        return self

    def encode(self, batch: Samples) -> Rows:
        """The features of one batch, which `update` and `score` also take."""
        return encoded_batch(self.side.real.encoder, batch, "batch")

    def start(self, generated: Any, generated_labels: Any, started: float) -> Run:
        """A run that has been checked but not begun. Its time budget counts from `started`."""
        return Run(self.side, generated, generated_labels, self.time_budget, started)

    def _require_unchanged(self) -> None:
        """Stored work is wrong once the caller has refilled an array that it came from."""
        sets = [each for each in (self.side.real, self.side.holdout) if each and each.items.kind == "rows"]
        now = [(sampled_fingerprint if self.time_budget else fingerprint_of)(each.rows) for each in sets]
        for each, found, first in zip(sets, now, self._fingerprints or now, strict=True):
            if found != first:
                raise InputError(f"{each.name} has changed since it was first scored; make a new Evaluator")
        self._fingerprints = now


def evaluate(
    real: Samples, generated: Samples | Mapping[str, Samples], *, generated_labels: Any = None, **options: Any
) -> Report:
    """Score generated samples against real ones, and say in words what is wrong with them.

    Parameters
    ----------
    real : samples or Reference
        Arrays, images, texts or a table; in memory, in files or in batches. A reference's own options
        are the defaults of those below.
    generated : samples, or a mapping of named sets
        Work on the real set is done once for them all, and one model's rows are held at a time.
    metrics : str or list of str, optional
        By default mmd, kid, frechet, precision, recall, density and coverage.
    features : str or callable, default "auto"
        How samples become rows; see `extract_features`, whose `device`, `weights` and `columns` apply.
    holdout : samples, optional
        Real rows that the models never saw. They add the memorisation scores, with `real` as the
        training set.
    labels, generated_labels : array or path, optional
        The class of each real row, and the class that each generated row was asked for. For several
        models, `generated_labels` may be a mapping.
    time_budget : float, optional
        Seconds for the whole run. Each score then uses as many random rows as fit.
    findings : bool, default True
        Whether to look for faults, beyond computing the scores.
    baseline : bool, int or "half", default True
        Also score real data against itself, and each model beside it, with at most this many rows a
        side. True is 1,000 to 10,000, by the width.
    kernel, estimator, mmd_options
        As in `mmd2`, with "auto" as the default estimator. The kernel is that of the mmd score.
    k, ties, near, cells
        As in `prdc` and `memorization`.
    rng : int, Generator or None, default 0
        Seeds every random choice. The report records the seed.

    Returns
    -------
    Report

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> real, generated = np.random.default_rng(0).normal(size=(2, 500, 8))
    >>> report = gm.evaluate(real, generated + 0.5)
    >>> report["kid"].value > 3 * report["kid"].stderr
    True
    """
    started = time.monotonic()
    return Evaluator(fitting(real, generated), **options).start(generated, generated_labels, started).report()

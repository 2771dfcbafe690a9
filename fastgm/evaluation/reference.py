"""A real set together with the work that depends on it alone."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from fastgm.data import Samples
from fastgm.data.fingerprints import fingerprint_of
from fastgm.data.readers.paths import find_files, is_paths
from fastgm.data.reference_files import (
    Origin,
    SavedSet,
    absolute_sources,
    is_reference_file,
    open_reference,
    write_reference,
)
from fastgm.data.work import Store
from fastgm.data.writing import REFERENCE, Output
from fastgm.errors import InputError
from fastgm.evaluation.evaluator import Evaluator
from fastgm.features.choose import rereadable
from fastgm.metrics.moments.accumulator import FactoredMoments, moments_of

# Beyond this, a covariance is written out only if it was computed anyway.
WIDEST_SIGMA = 8192


class Reference(SavedSet):
    """Real samples with their own work done: features, moments, bandwidth, radii and the baseline.

    Every metric accepts it, or the path that it was saved to, in place of the real samples, and gives
    the same result. Each use checks the rows against a fingerprint. Work for other settings is done
    when it is needed, and is never mistaken for what is stored.

    Parameters
    ----------
    real : samples, or a saved reference to add to
    metrics : str or list of str, optional
        The scores whose work is done now.
    **options
        Those of `evaluate`, which takes them as its defaults for this reference. The holdout, the labels
        and the time budget are not kept.

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> real, generated = np.random.default_rng(0).normal(size=(2, 200, 4))
    >>> gm.evaluate(gm.Reference(real, k=3), generated)["recall"].settings["k"]
    3
    """

    def __init__(self, real: Samples, *, metrics: str | Iterable[str] | None = None, **options: Any) -> None:
        if opened := open_reference(real):
            saved = opened[0]
            super().__init__(saved.parent, Store(dict(saved.store.entries)), saved.fingerprint, saved.made)
            if metrics is not None or options:
                self.prepare(metrics=metrics, **options)
            return
        real = rereadable(real, "real")
        side = Evaluator(real, metrics=metrics, **options).side
        rows, items, state = side.real.rows, side.real.items, side.real.encoder.state()
        is_encoded = items.kind != "rows"
        made = Origin(
            sources=absolute_sources(real) if is_paths(real) else None,
            options=dict(side.options),
            encoder=state.settings,
            encoder_arrays=state.arrays,
            is_encoded=is_encoded,
            items_fingerprint=items.fingerprint,
            held=real if is_encoded and not is_paths(real) else None,
        )
        super().__init__(rows.parent, rows.store, fingerprint_of(rows), made)
        side.prepare()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open what this or any earlier version saved."""
        if not is_reference_file(path):
            find_files(path)
            raise InputError(f"{path} is not a saved reference")
        return cls(path)

    def prepare(self, *, metrics: str | Iterable[str] | None = None, **options: Any) -> None:
        """Do the work that `evaluate` with these options would do on the real set, and keep the options."""
        side = Evaluator(self, metrics=metrics, **options).side
        side.prepare()
        self.made = replace(self.made, options=dict(side.options))

    def save(self, path: str | os.PathLike[str] | Output) -> None:
        """Write an npz, all at once. It names the rows' files or, if they have none, holds the rows."""
        output = path if isinstance(path, Output) else Output(path, REFERENCE, inputs=[self.made.sources])
        rows, extras = self.checked(), dict[str, np.ndarray]()
        if self.stored(FactoredMoments()) and self.width <= max(WIDEST_SIGMA, len(self)):
            extras["mu"], extras["sigma"] = moments_of(rows)
        with output.writing() as file:
            write_reference(file, output.path.parent, self, extras)

    def __repr__(self) -> str:
        return f"Reference({self.name!r}, rows={len(self)}, features={self.width})"

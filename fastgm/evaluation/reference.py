"""A real set together with the work that depends on it alone."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np

from fastgm.data import Samples, as_rows
from fastgm.data.fingerprints import fingerprint_of
from fastgm.data.readers.paths import find_files, is_paths
from fastgm.data.reference_files import absolute_sources, is_reference_file, read_reference, write_reference
from fastgm.data.sample_sets import FingerprintedSet
from fastgm.data.sampling import sample
from fastgm.data.work import Store
from fastgm.data.writing import replacing
from fastgm.errors import InputError, whole_number
from fastgm.evaluation.run import Evaluation
from fastgm.metrics.moments.accumulator import FactoredMoments, moments_of
from fastgm.metrics.moments.frechet import refuse_images_beside_moments

# Beyond this, a covariance is written out only if it was computed anyway.
WIDEST_SIGMA = 8192
STAND_IN_ROWS = 256


class Reference(FingerprintedSet):
    """Real samples with their own work done: moments, bandwidth, self-sums, radii and the baseline.

    Every metric accepts it, or the path that it was saved to, in place of the real samples, and gives
    the same result. Each use checks the rows against a fingerprint. Work for other settings is done
    when it is needed, and is never mistaken for what is stored.

    `metrics` and the other options are `evaluate`'s, and decide what is computed now. Given a saved
    reference, it adds to what that holds.
    """

    def __init__(self, real: Samples, *, metrics: str | Iterable[str] | None = None, **options: Any) -> None:
        self._open(real)
        if metrics is not None or options or not (isinstance(real, Reference) or is_reference_file(real)):
            self.prepare(metrics=metrics, **options)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        if not is_reference_file(path):
            find_files(path)
            raise InputError(f"{path} is not a saved reference")
        return cls(path)

    @classmethod
    def unprepared(cls, real: Samples) -> Self:
        """With nothing computed yet. It keeps the work of each metric that it is passed to."""
        reference = cls.__new__(cls)
        reference._open(real)
        return reference

    def _open(self, real: Samples) -> None:
        self.sources: list[str] | None
        if isinstance(real, Reference):
            super().__init__(real.checked().parent, Store(dict(real.store.entries)), real.fingerprint)
            self.sources = real.sources
        elif is_reference_file(real):
            saved, self.sources = read_reference(real)
            super().__init__(saved.parent, saved.store, saved.fingerprint)
        else:
            refuse_images_beside_moments(real)
            rows = as_rows(real, "real")
            super().__init__(rows, Store(), fingerprint_of(rows))
            self.sources = absolute_sources(real) if is_paths(real) else None

    def prepare(self, *, metrics: str | Iterable[str] | None = None, **options: Any) -> None:
        """Do the work that `evaluate` with these options would do on the real set."""
        rows = self.checked()
        # Scoring any model leaves the real set's own work in the memo, so a small one is scored.
        stand_in = sample(self.parent, max(STAND_IN_ROWS, whole_number("k", options.get("k", 1)) + 1), seed=2)
        Evaluation(rows, stand_in, metrics=metrics, **options).prepare()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an npz, all at once. It names the rows' files or, if they have none, holds the rows."""
        with self.saving(path):
            pass

    @contextmanager
    def saving(self, path: str | os.PathLike[str]) -> Iterator[None]:
        """`save` at the end of a `with` block, but refuse a bad path at its start."""
        folder = Path(path).resolve().parent
        if folder in [Path(source).resolve() for source in self.sources or ()]:
            raise InputError(f"{path} would become one of the shards in {folder}; save it in another folder")
        files = [file for file, _ in find_files(self.sources)] if self.sources else []
        with replacing(path, inputs=files) as file:
            yield
            rows, extras = self.checked(), dict[str, np.ndarray]()
            if self.stored(FactoredMoments()) and self.width <= max(WIDEST_SIGMA, len(self)):
                extras["mu"], extras["sigma"] = moments_of(rows)
            write_reference(file, folder, self, self.sources, extras)

    def __repr__(self) -> str:
        return f"Reference({self.name!r}, rows={len(self)}, features={self.width})"

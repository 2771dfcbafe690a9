"""The generated sets of a run, opened one at a time."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fastgm.data.batches import is_list_of_sets
from fastgm.errors import InputError
from fastgm.evaluation.inputs import name_of, open_set, summary_of
from fastgm.features.choose import rereadable
from fastgm.report.model import SetSummary
from fastgm.scores.sets import ScoredSet


class Models:
    """Each is opened once to be checked, and again to be scored. A lone model stays open between."""

    def __init__(
        self, generated: Any, labels: Any, real: ScoredSet, check: Callable[[ScoredSet], None]
    ) -> None:
        self._real, self._sources = real, _named_sources(generated, real)
        self._labels = dict.fromkeys(self._sources, labels)
        if isinstance(labels, Mapping):
            self._labels = {str(name): each for name, each in labels.items()}
            for name in self._labels.keys() - self._sources.keys():
                raise InputError(f"generated_labels has labels for {name!r}, which is no model")
        self.summaries: dict[str, SetSummary] = {}
        self.sizes: list[int] = []
        self.encoding_seconds: list[float] = []
        self._limit: tuple[int | None, int] = None, 0
        for name in self._sources:
            model = self._open(name)
            check(model)
            self.summaries[name] = summary_of(model)
            self.sizes.append(len(model))
            self.encoding_seconds.append(model.encoding_seconds)
            self._first = [model] if len(self._sources) == 1 else []
            del model

    @property
    def first(self) -> ScoredSet:
        self._first = self._first or [self._open(next(iter(self._sources)))]
        return self._first[0]

    def later(self) -> Iterator[ScoredSet]:
        return (self._open(name).subset(*self._limit, 7) for name in list(self._sources)[1:])

    def consume(self) -> Iterator[ScoredSet]:
        """Every model, letting go of each before the next is opened."""
        self._first = [self.first]
        yield self._first.pop()
        yield from self.later()

    def limit_to(self, size: int, seed: int) -> None:
        """From now on each model is at most this many random items."""
        self._limit, self._first = (size, seed), [self.first.subset(size, seed, 7)]
        self.encoding_seconds = [
            seconds * min(size / (whole or 1), 1)
            for seconds, whole in zip(self.encoding_seconds, self.sizes, strict=True)
        ]
        self.sizes = [min(whole, size) for whole in self.sizes]

    def _open(self, name: str) -> ScoredSet:
        given = self._sources[name]()
        source = rereadable(given, name)
        if source is not given:
            self._sources[name] = lambda: source
        return open_set(source, name, self._real.encoder, self._labels.get(name), like=self._real.layout)


def _named_sources(generated: Any, real: ScoredSet) -> dict[str, Callable[[], Any]]:
    """One set, a mapping of named sets, or a list of them. A mapping is asked for one set at a time."""
    if is_list_of_sets(
        generated, "generated", real.size, None if real.items.kind == "images" else real.width
    ):
        generated = {f"generated {number}": item for number, item in enumerate(generated, 1)}
    if not isinstance(generated, Mapping):
        return {name_of(generated, "generated"): lambda: generated}
    if not generated or len(set(map(str, generated))) < len(generated):
        raise InputError("generated must hold at least one set, each with a name of its own")
    return {str(name): functools.partial(generated.__getitem__, name) for name in generated}

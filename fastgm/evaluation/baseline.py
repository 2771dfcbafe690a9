"""What real data scores against itself, and a model beside it at the same sizes.

Several scores worsen as sets shrink, so a model's full-size score says nothing beside half of the real
set. Both are instead scored on equally many rows, against the same other real rows.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgm.data import Rows
from fastgm.data.sample_sets import SampleSet
from fastgm.engine.tasks import settings
from fastgm.errors import InputError, whole_number
from fastgm.evaluation.families import FAMILIES, Options, estimates_in, settings_of
from fastgm.evaluation.report import Matched
from fastgm.evaluation.scores import SCORES, families_of
from fastgm.results import Estimate

# By default the sides are kept small enough to add little to the time of a large run.
DEFAULT_ENTRIES, DEFAULT_LEAST_ROWS, DEFAULT_MOST_ROWS = 2**21, 1000, 10_000
FEWEST_ROWS = 20
Arrays = dict[str, np.ndarray]


def baseline_limit(baseline: bool | int | str, real: Rows) -> int:
    """The most rows that a side of the comparison may have."""
    half = len(real) // 2
    if baseline is True:
        return min(half, max(DEFAULT_ENTRIES // real.width, DEFAULT_LEAST_ROWS), DEFAULT_MOST_ROWS)
    if baseline is False or baseline == "half":
        return half if baseline else 0
    if isinstance(baseline, str):
        raise InputError(f"baseline must be True, False, 'half' or a number of rows, not {baseline!r}")
    return min(half, whole_number("baseline", baseline, at_least=FEWEST_ROWS))


class Baseline:
    """Two disjoint random parts of the real rows, of `size` each. Its work is kept in their memo."""

    def __init__(self, real: SampleSet, size: int, seed: int) -> None:
        self.size, self.seed = size, seed
        chosen = np.random.default_rng([seed, 0]).choice(len(real), 2 * size, replace=False)
        first, self.stand_in = (real.select(np.sort(part)) for part in chosen.reshape(2, -1))
        # Named by the rows as well as the seed, since another version of NumPy may draw other rows.
        digest = hashlib.sha256(chosen.astype("<i8").tobytes()).hexdigest()[:16]
        self.anchor = SampleSet(first, real.store.section(f"baseline/{seed}/{digest}"))

    def scores(self, names: Sequence[str], options: Options) -> dict[str, Estimate]:
        return self._estimates(
            names, {family: self._remembered(family, options) for family in _families(names)}
        )

    def beside(self, generated: Rows, names: Sequence[str], options: Options) -> Matched:
        chosen = np.random.default_rng([self.seed, 1]).choice(len(generated), self.size, replace=False)
        part = SampleSet(generated.select(np.sort(chosen)))
        found = {family: self._score(family, part, options) for family in _families(names)}
        return Matched(
            size=self.size, scores=self._estimates(names, found), baseline=self.scores(names, options)
        )

    def _remembered(self, family: str, options: Options) -> Arrays:
        key = f"scores/{family}/{settings_of(family, options)!r}/{settings.current().precision}"
        entries, key = self.anchor.store.entries, self.anchor.store.prefix + key
        if key not in entries:
            entries[key] = self._score(family, self.stand_in, options)
        return entries[key]

    def _score(self, family: str, rows: Rows, options: Options) -> Arrays:
        """Each score's value and, where it has one, its error."""
        scores = estimates_in(family, FAMILIES[family].compute(self.anchor, rows, options))
        return {
            name: np.array([score.value] + ([] if score.stderr is None else [score.stderr]))
            for name, score in scores.items()
        }

    def _estimates(self, names: Sequence[str], found: dict[str, Arrays]) -> dict[str, Estimate]:
        numbers: dict[str, list[Any]] = {
            name: [*entry[name].tolist(), None] for entry in found.values() for name in entry
        }
        sizes = {"n_real": self.size, "n_generated": self.size}
        return {
            name: Estimate(
                name=SCORES[name].title, value=numbers[name][0], stderr=numbers[name][1], settings=sizes
            )
            for name in names
            if name in numbers
        }


def _families(names: Sequence[str]) -> list[str]:
    # The baseline for memorisation is the holdout.
    return [family for family in families_of(names) if family != "memorization"]

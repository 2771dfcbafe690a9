"""The keywords of an evaluation: checked, merged with a reference's, and dealt to the metrics."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastgm.errors import whole_number
from fastgm.scores import METRICS, Metric
from fastgm.scores.registry import all_options, owners


def merged_options(given: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were chosen, now or else when the reference was made. `saved` is JSON."""
    known = all_options()
    for name in given.keys() - known.keys() - {"baseline", "rng"}:
        raise TypeError(f"there is no option {name!r}; the metrics take {', '.join(known)}")
    options = {name: value for name, value in given.items() if value is not None}
    if "rng" in given:
        options["seed"] = _seed_from(given["rng"])
        options.pop("rng", None)
    inherited = {
        name: known[name].restore(value) if name in known else value
        for name, value in saved.items()
        if name not in options
        and (name in ("baseline", "seed") or (name in known and known[name].goes_with not in options))
    }
    return inherited | options


def _seed_from(rng: Any) -> int:
    """A number that the report can record, and that repeats the run."""
    if rng is None or isinstance(rng, np.random.Generator):
        return int(np.random.default_rng(rng).integers(2**32))
    return whole_number("rng", rng, at_least=0)


def metrics_for(scores: Iterable[str], options: Mapping[str, Any]) -> list[Metric]:
    wanted: dict[type[Metric], list[str]] = {}
    for score in scores:
        wanted.setdefault(owners()[score], []).append(score)
    return [_made(metric, options, names) for metric, names in wanted.items()]


def settings_of(options: Mapping[str, Any]) -> dict[str, Any]:
    """Every metric's options with their defaults, checked whether or not it is asked for."""
    each = (_made(metric, options, []).settings() for metric in METRICS.values())
    found = {name: value for settings in each for name, value in settings.items()}
    return found | {"seed": options.get("seed", 0), "baseline": options.get("baseline", True)}


def _made(metric: type[Metric], options: Mapping[str, Any], wanted: list[str]) -> Metric:
    own = {name: options[name] for name in (*metric.options(), "seed") if name in options}
    return metric(wanted=tuple(wanted), **own)

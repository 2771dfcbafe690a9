"""The metrics that `evaluate` knows, and the choice among their scores."""

from collections.abc import Iterable

from fastgm.errors import InputError, one_of
from fastgm.scores.base import Metric, Option

METRICS: dict[str, type[Metric]] = {}


def register[Registered: type[Metric]](metric: Registered) -> Registered:
    """Add a metric to `evaluate`, references, reports and the commands of this process.

    Parameters
    ----------
    metric : subclass of Metric
        It replaces an earlier one of its name. Its scores and options must have names of their own.

    Returns
    -------
    The class, so that this serves as a decorator.

    Examples
    --------
    >>> from fastgm.scores import METRICS, register
    >>> register(METRICS["prdc"]).name
    'prdc'
    """
    for other in METRICS.values():
        taken = ({other.name, *other.scores} & {metric.name, *metric.scores}) | (
            other.options().keys() & metric.options().keys()
        )
        if taken and other.name != metric.name:
            raise InputError(f"{min(taken)!r} already belongs to the metric {other.name}")
    METRICS[metric.name] = metric
    return metric


def owners() -> dict[str, type[Metric]]:
    """The metric of each score."""
    return {score: metric for metric in METRICS.values() for score in metric.scores}


def all_options() -> dict[str, Option]:
    return {name: each for metric in METRICS.values() for name, each in metric.options().items()}


def default_scores(*kinds: str) -> list[str]:
    keys = dict.fromkeys(["any", *kinds])
    return [score for key in keys for metric in METRICS.values() for score in metric.defaults.get(key, ())]


def chosen_scores(metrics: str | Iterable[str] | None, *kinds: str, has_holdout: bool) -> list[str]:
    """From names of scores and metrics, in a list or separated by commas. "default" is the usual ones."""
    if metrics is not None and not isinstance(metrics, Iterable):
        raise InputError(f"metrics must be a list of names, not {metrics!r}")
    asked = ["default"] if metrics is None else [metrics] if isinstance(metrics, str) else metrics
    owner = owners()
    groups = {score: [score] for score in owner} | {name: list(each.scores) for name, each in METRICS.items()}
    groups["default"] = default_scores(*kinds)
    names: list[str] = []
    for name in (part.strip() for item in asked for part in str(item).split(",")):
        if name.lower() == "fid":
            raise InputError(
                "there is no metric 'fid': ask for 'frechet', which is FID on Inception features"
            )
        names += groups[one_of("each of metrics", name, groups)]
        if name in owner and owner[name].scores[name].needs_holdout and not has_holdout:
            raise InputError(f"{name} needs a holdout set")
    if not names:
        raise InputError("metrics is empty")
    if has_holdout and not any(owner[name].uses_holdout for name in names):
        names += [name for name, metric in owner.items() if metric.uses_holdout]
    return [
        name for name in dict.fromkeys(names) if has_holdout or not owner[name].scores[name].needs_holdout
    ]

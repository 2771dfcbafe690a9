"""The scores that a report can hold, and how to read each."""

from collections.abc import Iterable
from typing import NamedTuple

from fastgm.errors import InputError, one_of


class Score(NamedTuple):
    # The computation that gives it. A family's name asks for all of its scores.
    family: str
    title: str
    reading: str
    # Whether its expected value changes with the number of generated rows.
    depends_on_size: bool = True


SCORES = {
    "mmd": Score("mmd", "MMD²", "Any difference between the distributions; 0 if none.", False),
    "kid": Score("kid", "KID", "Differences in the first three moments; 0 if none.", False),
    "cmmd": Score("cmmd", "CMMD", "MMD² of CLIP features at a fixed bandwidth; lower is better."),
    "energy": Score("energy", "Energy distance", "Any difference, with no bandwidth; 0 if none.", False),
    "frechet": Score("frechet", "Fréchet distance", "Differences in mean and covariance; lower is better."),
    "precision": Score("prdc", "Precision", "Generated rows near real ones; low if they look unreal.", False),
    "recall": Score("prdc", "Recall", "Real rows near generated ones; low if modes are dropped."),
    "density": Score("prdc", "Density", "Like precision, but robust to outliers; real data gets 1.", False),
    "coverage": Score("prdc", "Coverage", "Like recall, but robust to outliers; low if modes are dropped."),
    "nn_accuracy": Score("nn_accuracy", "1-NN accuracy", "0.5 if alike, 1 if distinct, 0 for copies."),
    "vendi": Score("vendi", "Vendi score", "The effective number of distinct rows; match real data."),
    "inception": Score("inception", "Inception Score", "For class logits: confident and varied is high."),
    "kl": Score("kl", "KL divergence", "From real to generated, in nats; high if modes are dropped."),
    "js": Score("js", "JS divergence", "In nats, from 0 if alike to log 2 if disjoint."),
    "parzen": Score("parzen", "Parzen log-likelihood", "Of the real rows, in nats; unreliable if wide."),
    "authenticity": Score("memorization", "Authenticity", "Below the holdout's if rows are copied.", False),
    "exact_copies": Score("memorization", "Exact copies", "The share equal to a training row.", False),
    "near_copies": Score("memorization", "Near copies", "The share very near a training row.", False),
    "closer_to_train": Score("memorization", "Closer to train", "0.5 without copying, 1 for copies.", False),
    "data_copying": Score("memorization", "Data copying Z", "Below -3 for copying, above 3 for a poor fit."),
    "data_copying_by_cell": Score("memorization", "Data copying C_T", "The same, averaged over cells."),
}
DEFAULT = ("mmd", "kid", "frechet", "prdc")
NEED_HOLDOUT = ("closer_to_train", "data_copying", "data_copying_by_cell")


def chosen_scores(metrics: str | Iterable[str] | None, *, has_holdout: bool) -> list[str]:
    """From names of scores and families, in a list or separated by commas. "default" is the usual ones."""
    if metrics is not None and not isinstance(metrics, Iterable):
        raise InputError(f"metrics must be a list of names, not {metrics!r}")
    asked = ["default"] if metrics is None else [metrics] if isinstance(metrics, str) else metrics
    names: list[str] = []
    for name in (part.strip() for item in asked for part in str(item).split(",")):
        if name.lower() == "fid":
            raise InputError(
                "there is no metric 'fid': ask for 'frechet', which is FID on Inception features"
            )
        one_of("each of metrics", name, [*SCORES, "prdc", "memorization", "default"])
        if name in NEED_HOLDOUT and not has_holdout:
            raise InputError(f"{name} needs a holdout set")
        for wanted in DEFAULT if name == "default" else [name]:
            names += [each for each, score in SCORES.items() if wanted in (each, score.family)]
    if not names:
        raise InputError("metrics is empty")
    if has_holdout and not any(SCORES[name].family == "memorization" for name in names):
        names += [name for name, score in SCORES.items() if score.family == "memorization"]
    return [name for name in dict.fromkeys(names) if has_holdout or name not in NEED_HOLDOUT]


def families_of(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(SCORES[name].family for name in names))

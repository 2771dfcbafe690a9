"""Samples that are much nearer to one training row than to the next ones.

Truncation and blur bring samples nearer to all the real rows around them, which leaves that ratio alone.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.data.work import Work
from fastgm.engine.search import find_nearest
from fastgm.findings.evidence import DISPERSION, LEVEL, Counts, adjusted, p_text, percent
from fastgm.findings.scales import ScaledRows, in_units
from fastgm.findings.survey import SPACING_RANK, Neighbors, random_positions, ratio_of
from fastgm.report.diagnosis import Finding

# Of the ratio, each as (above, up to). Natural duplicates are exact, and would drown a few near copies.
BANDS = np.array([(-1, 0), (-1, 0.01), *((0.001, end) for end in (0.035, 0.07, 0.14, 0.25, 0.4, 0.55, 0.7))])
# Against unseen real rows. A model that keeps to a crowded part of the data raises the odds too.
LEAST_ODDS, LEAST_WIDE_ODDS = 1.5, 4
LEAST_LEANING = 0.05


class Matches(NamedTuple):
    """Of some rows of a set: the nearest training row, and the distance to it over that to the fifth."""

    positions: np.ndarray
    sources: np.ndarray
    ratios: np.ndarray
    distances: np.ndarray


class Copying(NamedTuple):
    finding: Finding | None
    matches: Matches
    is_copy: np.ndarray
    # For images, how each sample differs from its source.
    changes: list[str] | None = None


@dataclass(frozen=True)
class Search:
    """Of `queries` random rows among `searched` random training rows."""

    queries: int
    searched: int
    seed: int

    def training_positions(self, train: Rows) -> np.ndarray:
        return random_positions(len(train), self.searched, self.seed, 21)

    def matches(self, rows: Rows | None, train: Rows) -> Matches:
        """Without `rows`, of training rows among the other ones."""
        searched = self.training_positions(train)
        data = train if len(searched) == len(train) else train.select(searched)
        chosen = random_positions(len(data if rows is None else rows), self.queries, self.seed, 22)
        if rows is None:
            near = Neighbors.of(data.select(chosen), data, SPACING_RANK, own=chosen)
        else:
            near = Neighbors.of(rows.select(chosen), data, SPACING_RANK)
        distances, scales, sources = near.distances[:, 0], near.spacing.copy(), near.indices[:, 0]
        # A training row that is there many times is the likeliest to be copied, and must not hide that.
        if len(tied := np.flatnonzero((distances == scales) & (distances > 0))):
            apart = np.sqrt(find_nearest(data.select(sources[tied]), data, 1, skip_copies=True).values[:, 0])
            scales[tied] = np.where(np.isfinite(apart), apart, scales[tied])
        return Matches(
            searched[chosen] if rows is None else chosen,
            searched[sources],
            ratio_of(distances, scales),
            distances,
        )


@dataclass(frozen=True)
class OwnMatches(Work[Matches]):
    search: Search
    name, version, result = "findings: own matches", 1, Matches

    def compute(self, rows: Rows) -> Matches:
        return self.search.matches(None, rows)


def find_copies(
    train: Rows, generated: Rows, holdout: Rows | None, search: Search, samples: Matches, crowding: float
) -> Copying:
    """`samples` are the matches of `generated`."""
    own = unseen = train.work(OwnMatches(search))
    if holdout is not None and 4 * len(holdout) >= len(own.ratios):
        # It shows the natural duplicates better, unless it has itself leaked from the training set.
        held = search.matches(holdout, train)
        unseen = held if np.mean(held.ratios == 0) < np.mean(own.ratios == 0) + 0.1 else own
    found = judge_matches(samples, unseen, "rows", crowding)
    if holdout is not None and not found.finding:
        searched = holdout.select(search.training_positions(holdout))
        found = found._replace(
            finding=_find_leaning([train, generated], [own, samples], searched, search.searched)
        )
    if found.finding and search.searched < len(train):
        text = f"{found.finding.text} Only {search.searched:,} random training rows were searched."
        return found._replace(finding=replace(found.finding, text=text))
    return found


def find_scaled_copies(
    train: Rows, generated: Rows, holdout: Rows | None, search: Search, units: np.ndarray, crowding: float
) -> Copying:
    """Noise on one large column hides a copy, until each column is taken in its own units."""
    scaled = in_units(train, units), ScaledRows(generated, units), holdout and ScaledRows(holdout, units)
    return find_copies(*scaled, search, search.matches(scaled[1], scaled[0]), crowding)


def _find_leaning(sets: list[Rows], matches: list[Matches], holdout: Rows, train_size: int) -> Finding | None:
    """Copies too noisy to be recognised one by one are still nearer to training rows than to others."""
    flags, dispersion = [], DISPERSION
    for rows, each in zip(sets, matches, strict=True):
        near = Neighbors.of(rows.select(each.positions), holdout, 1)
        flags.append(each.distances < near.distances[:, 0])
        # Samples with the same nearest real row share its luck.
        sizes = np.unique(np.where(flags[-1], each.sources, -1 - near.indices[:, 0]), return_counts=True)[1]
        dispersion = max(dispersion, float(sizes @ sizes / sizes.sum()))
    counts = Counts.of(*flags)
    # The real rows allow for a holdout that is a little unlike them, and chance for one that is too alike.
    chance = train_size / (train_size + len(holdout))
    pvalue, share = float(counts.swapped().pvalue_of_gap(dispersion)), float(counts.generated_share)
    size = min(float(counts.excess), (share - chance) / (1 - chance))
    if pvalue > LEVEL / 4 or size < LEAST_LEANING:
        return None
    text = (
        f"About {percent(size)} of the samples are noisy copies of training rows: {percent(share)} are "
        f"nearer to a training row than to any holdout row, against {percent(counts.real_share)} of "
        f"unseen real rows ({p_text(pvalue)})."
    )
    return Finding(kind="copies", text=text, size=size, pvalue=pvalue)


def judge_matches(
    samples: Matches, unseen: Matches, items: str, crowding: float, is_changed: np.ndarray | None = None
) -> Copying:
    """Whether more training rows are matched closely by samples than by as many unseen real rows."""
    sides, is_near = (unseen, samples), BANDS[:, 0] > 0
    flags = [(BANDS[:, :1] < each.ratios) & (each.ratios <= BANDS[:, 1:]) for each in sides]
    # A real row that has an exact duplicate cannot also show whether it has a near one.
    tested = len(unseen.ratios) - is_near * flags[0][1].sum(), len(samples.ratios)
    size = min(len(samples.ratios), len(unseen.ratios))
    real, generated = (
        np.array([_sources(each.sources, band, size) for band in bands])
        for each, bands in zip(sides, flags, strict=True)
    )
    pvalues = adjusted(Counts(real, tested[0], generated, tested[1]).pvalue_of_excess(1.5))
    shares = Counts(flags[0].sum(axis=1), tested[0], flags[1].sum(axis=1), tested[1])
    ours, theirs = np.minimum(shares.generated_share, 1), np.minimum(shares.real_share, 1)
    # In many dimensions the wide bands hold only the densest part of the data.
    odds = np.maximum(LEAST_ODDS * crowding, LEAST_WIDE_ODDS * ((BANDS[:, 1] > 0.3) & (theirs < 0.1)))
    passed = (pvalues < LEVEL) & (ours * (1 - theirs) >= odds * theirs * (1 - ours))
    # Noise on discrete values turns the exact matches that real data has into as many near ones.
    gains = flags[1].mean(axis=1) - flags[0].mean(axis=1)
    if gains[-1] > -gains[0] / 2:
        passed &= ~is_near | (gains > -2 * gains[0])
    if not passed.any():
        return Copying(None, samples, np.zeros(len(samples.ratios), bool))
    best = int(np.argmax(np.where(passed, shares.evidence, -1)))
    is_copy, pvalue = flags[1][best], float(pvalues[passed].min())
    how = "are near copies of" if samples.ratios[is_copy].any() else "are exact copies of"
    if is_changed is not None and is_changed[is_copy].mean() > 0.25:
        how = "are mirrored or shifted copies of"
    text = (
        f"{percent(ours[best])} of the samples {how} training {items}: {is_copy.sum():,} of {len(is_copy):,} "
        f"tested, where unseen real {items} have {percent(theirs[best])} ({p_text(pvalue)})."
    )
    finding = Finding(kind="copies", text=text, size=float(shares.excess[best]), pvalue=pvalue)
    return Copying(finding, samples, is_copy)


def larger(plain: Copying, aligned: Copying) -> Copying:
    """The second search, among aligned images or scaled columns, if it found clearly more."""
    plain_size, size = (each.finding.size or 0 if each.finding else 0 for each in (plain, aligned))
    return aligned if size > 1.25 * plain_size else plain


def are_random_copies(copying: Copying, training_rows: int, repeated: float, samples: int) -> bool:
    """Whether copying training rows at random would by itself repeat this share of so many samples."""
    if not copying.finding:
        return False
    # Copies that are too noisy to be recognised still repeat.
    copied = min(2 * float(copying.is_copy.mean()), 1) * samples
    expected = copied + training_rows * np.expm1(-copied / training_rows)
    return bool(repeated * samples < min(2 * expected, (expected + samples) / 2) + 10)


def _sources(sources: np.ndarray, flags: np.ndarray, size: int) -> int:
    """The distinct sources of flagged rows, summed over random batches of about `size` rows.

    A sample that is repeated, and happens to resemble a training row, then counts once.
    """
    batches = np.random.default_rng(0).permutation(len(sources)) // size
    return len(np.unique((sources * (batches.max() + 1) + batches)[flags]))

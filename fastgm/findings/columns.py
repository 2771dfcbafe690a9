"""Columns, and relations between two of them, that are wrong."""

import itertools
import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from fastgm.data import ArrayRows
from fastgm.engine.tasks.products import matrix_product
from fastgm.engine.tasks.runner import in_blocks
from fastgm.errors import InputError
from fastgm.features.tables import TableEncoder
from fastgm.findings.evidence import LEVEL, Counts, adjusted, p_text, percent, quoted
from fastgm.findings.missing import SHORT
from fastgm.findings.survey import Survey
from fastgm.metrics.columns.compare import compare_columns
from fastgm.metrics.columns.result import ColumnScore, ColumnScores, Histogram, PairScore
from fastgm.report.diagnosis import Finding
from fastgm.scores.columns import column_scores
from fastgm.scores.sets import ScoredSet

# In a wider array, only the columns and pairs that a quick look ranks worst are tested.
NARROW, SUSPECT_COLUMNS, SUSPECT_PAIRS = 32, 10, 3
QUANTILES = np.array([0, 0.002, 0.01, *np.linspace(0.04, 0.96, 24), 0.99, 0.998, 1])
WIDEST_CORRELATED, CORRELATED_ROWS, SORTED_ENTRIES = 2048, 2000, 2**19
# A few columns stand out if they have this many times the evidence of all the others.
STANDING_OUT, MOST_STANDING_OUT = 4, 3
# The least fall in a pair's score that a few stray rows do not cause.
SCRAMBLED = 0.08


class Fault(NamedTuple):
    finding: Finding
    evidence: float
    # For a category that is short of samples.
    missing: Finding | None = None

    @property
    def size(self) -> float:
        return self.finding.size or 0.0


class ColumnFaults(NamedTuple):
    """The most evident first. The one relation is the worst of columns that are right by themselves."""

    columns: list[Fault]
    relations: list[Fault]
    # The columns that are far worse than all the others, and so are a cause and not a symptom.
    standing_out: list[Fault]
    # Whether the columns are right, or nearly, and their relations are far from it.
    is_scrambled: bool
    is_table: bool
    # Whether the columns are few, and mostly right.
    are_few: bool


NO_FAULTS = ColumnFaults([], [], [], False, False, False)


def column_faults(
    real: ScoredSet, generated: ScoredSet, survey: Survey, scores: ColumnScores | None
) -> ColumnFaults:
    """`scores` are those of all the rows, if they exist. A network's features have no columns."""
    surveyed = min(len(survey.real), len(survey.generated))
    if not isinstance(real.encoder, TableEncoder):
        return _judge_array(survey, surveyed, real.rows.columns) if real.encoder.name == "raw" else NO_FAULTS
    try:
        parts = real.select(survey.real.positions), generated.select(survey.generated.positions)
        return _judge(scores or column_scores(*parts, errors=False), surveyed)
    except InputError:  # The model was given as features, or the table is too wide.
        return NO_FAULTS


def _judge(scores: ColumnScores, surveyed: int, names: Any = None, width: int = 0) -> ColumnFaults:
    """Evidence is scaled to `surveyed` rows a side. `names` and `width` are for some columns of many."""
    tested, (n, m) = len(scores.columns), scores.settings["sampled_rows"]
    factor, size = max(width / tested, 1), n * m / (n + m)
    scale = min(surveyed / 2 / size, 1)
    renamed = (lambda name: name) if names is None else names.__getitem__

    def evidence(each: ColumnScore | PairScore, gap: float) -> float:
        # A p-value underflows, so large gaps are told apart by their size.
        return scale * (-math.log(each["pvalue"]) if each["pvalue"] > 1e-300 else 700 + 2 * size * gap**2)

    weights = [evidence(each, _size(each)) for each in scores.columns]
    wrong = [
        (each, weight)
        for each, weight in zip(scores.columns, weights, strict=True)
        if factor * each["adjusted_pvalue"] < 2 * LEVEL
    ]
    columns = [
        _column_fault(each, renamed(each["name"]), factor * each["adjusted_pvalue"], weight, [n, m])
        for each, weight in sorted(wrong, key=lambda pair: -pair[1])
    ]
    ranked, few = sorted(weights, reverse=True), min(MOST_STANDING_OUT, max(width, tested) // 3, len(columns))
    count = next((i for i in range(few, 0, -1) if ranked[i - 1] > STANDING_OUT * max(ranked[i], 1)), 0)
    faulty = {each["name"] for each, _ in wrong}
    # In a tiny set, a column can be far off and yet not significant among many. Its pairs then differ too.
    faulty |= {each["name"] for each in scores.columns if each["pvalue"] < 0.01 and _size(each) > 0.5}
    pairs = [each for each in scores.pairs if factor**2 * each["adjusted_pvalue"] < LEVEL]
    pairs = [each for each in pairs if faulty.isdisjoint(each["names"])]
    pairs.sort(key=lambda each: -evidence(each, _gap(each)))
    relations, standing_out, is_scrambled = [], columns[:count], False
    if pairs:
        shared = Counter(name for each in pairs for name in each["names"])
        name = max(pairs[0]["names"], key=shared.__getitem__)
        finding = _relation(pairs, name, renamed, factor**2 * pairs[0]["adjusted_pvalue"], factor > 1)
        relations = [Fault(finding, evidence(pairs[0], _gap(pairs[0])))]
        if not count and relations[0].evidence > STANDING_OUT * ranked[0] and relations[0].size >= SCRAMBLED:
            is_scrambled = shared[name] < len(pairs) or tested < 3
            standing_out = [] if is_scrambled else relations
    are_few = factor == 1 and 2 * len(wrong) <= tested
    return ColumnFaults(columns, relations, standing_out, is_scrambled, names is None, are_few)


def _judge_array(survey: Survey, surveyed: int, names: tuple[str, ...] | None) -> ColumnFaults:
    sides = survey.real.values, survey.generated.values
    width = sides[0].shape[1]
    chosen = np.arange(width) if width <= NARROW else _suspects(*sides)
    real, generated = (ArrayRows("columns", np.ascontiguousarray(each[:, chosen])) for each in sides)
    scores = compare_columns(real, generated, errors=False)
    return _judge(scores, surveyed, [names[i] if names else i for i in chosen.tolist()], width)


def features_without(real: ScoredSet, faults: list[Fault]) -> np.ndarray:
    """Flags the features that do not come from these columns."""
    subjects, encoder = {fault.finding.subject for fault in faults}, real.encoder
    if isinstance(encoder, TableEncoder):
        kept = [field.name not in subjects for field in encoder.fields]
        return np.append(np.repeat(kept, [field.width for field in encoder.fields]), False)
    return np.array([name not in subjects for name in real.rows.columns or range(real.width)])


def _suspects(real: np.ndarray, generated: np.ndarray) -> np.ndarray:
    """Choosing among all the columns and pairs is sound, since the p-values allow for all of them."""
    size = max(SORTED_ENTRIES // max(len(real), len(generated)), 1)
    parts = in_blocks(
        lambda span: _quick_look(real[:, span], generated[:, span]), real.shape[1], size, label="columns"
    )
    evidence, is_varied = map(np.concatenate, zip(*parts, strict=True))
    chosen = np.argsort(-evidence, kind="stable")[:SUSPECT_COLUMNS]
    if real.shape[1] <= WIDEST_CORRELATED:
        # A nearly constant column's correlations are those of its few other rows.
        varied = np.flatnonzero(is_varied)
        if len(varied) > 1:
            gaps = np.abs(np.subtract(*(_correlations(each, varied) for each in (real, generated))))
            np.fill_diagonal(gaps, 0)
            firsts = np.argsort(-gaps.max(axis=1), kind="stable")[: 2 * SUSPECT_PAIRS]
            chosen = np.concatenate([chosen, varied[firsts], varied[gaps[firsts].argmax(axis=1)]])
    return np.unique(chosen)


def _quick_look(real: np.ndarray, generated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each column: the most evidence at any quantile, and whether its real values vary much."""
    dtype = np.result_type(real, generated, np.float32)
    ordered = [np.array(each.astype(dtype).T, order="C") for each in (real, generated)]
    for each in ordered:
        each.sort()
    cuts = ordered[0][:, (QUANTILES * (len(real) - 1)).astype(int)]
    # The rows below each cut, and those up to it.
    edges = np.hstack([cuts, np.nextafter(cuts, dtype.type(np.inf))])
    below = [np.array(list(map(np.ndarray.searchsorted, side, edges, strict=True))) for side in ordered]
    evidence = Counts(below[0], len(real), below[1], len(generated)).evidence.max(axis=1)
    return evidence, cuts[:, len(QUANTILES) // 4] < cuts[:, -1 - len(QUANTILES) // 4]


def _correlations(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    values = values[:: max(len(values) // CORRELATED_ROWS, 1)].take(columns, axis=1).astype(np.float64)
    values -= values.mean(axis=0)
    values = (values / np.maximum(np.linalg.norm(values, axis=0), 1e-300)).astype(np.float32)
    return matrix_product(values.T, values)


def _size(column: ColumnScore) -> float:
    missing = abs(column["real_missing"] - column["generated_missing"])
    return max(missing, 1 - (1 if column["score"] is None else column["score"]))


def _gap(pair: PairScore) -> float:
    return 0.0 if pair["score"] is None else 1 - pair["score"]


def _column_fault(column: ColumnScore, name: Any, pvalue: float, evidence: float, sizes: list[int]) -> Fault:
    histogram, missing = column["histogram"], None
    is_categorical = column["kind"] in ("category", "boolean")
    if column["cause"] == "missing":
        shares = percent(column["generated_missing"]), percent(column["real_missing"])
        how = "is missing in {} of the samples and {} of the real rows".format(*shares)
    elif column["invented"]:
        first, share = column["invented"][0], sum(each["generated"] for each in column["invented"]) / sizes[1]
        how = f"has new categories, such as {quoted(first['name'])}, in {percent(share)} of the samples"
    elif is_categorical and histogram and histogram["labels"]:
        counts = Counts(np.array(histogram["real"]), sizes[0], np.array(histogram["generated"]), sizes[1])
        worst = int(np.argmax(counts.evidence))
        label, found = histogram["labels"][worst], counts.at(worst)
        value = "a rare category" if label is None else quoted(label)
        shares = percent(found.generated_share), percent(found.real_share)
        how = f"is {value} in {shares[0]} of the samples and {shares[1]} of the real rows"
        missing = _vanished(counts, histogram["labels"], name)
    elif column["cause"] == "tails" and _size(column) < 0.05:
        how = "has too many or too few extreme values"
    else:
        how = f"{_misshapen(histogram)}: {percent(_size(column))} of its values would have to move"
    text = f"Column {quoted(name)} {how} ({p_text(pvalue)})."
    finding = Finding(
        kind="column", subject=name, text=text, size=_size(column), pvalue=pvalue, histogram=histogram
    )
    return Fault(finding, evidence, missing)


def _misshapen(histogram: Histogram | None) -> str:
    if histogram and min(sum(histogram["real"]), sum(histogram["generated"])):
        real, generated = (
            np.repeat(np.arange(len(each)), each) for each in (histogram["real"], histogram["generated"])
        )
        shift = (generated.mean() - real.mean()) / max(real.std(), 0.5)
        stretch = math.log(max(generated.std(), 0.1) / max(real.std(), 0.1))
        if abs(shift) > max(abs(stretch), 0.1):
            return "runs too high" if shift > 0 else "runs too low"
        if abs(stretch) > 0.1:
            return "varies too much" if stretch > 0 else "varies too little"
    return "has the wrong shape"


def _vanished(counts: Counts, labels: list[str | None], name: Any) -> Finding | None:
    pvalues = adjusted(counts.pvalue_of_gap(1))
    gone = (pvalues < 2 * LEVEL) & (counts.ratio < SHORT) & np.not_equal(labels, None)  # type: ignore[call-overload]
    if not gone.any():
        return None
    share, pvalue = float(counts.real_share[gone].sum()), float(pvalues[gone].min())
    values = " or ".join(map(quoted, itertools.islice(itertools.compress(labels, gone), 4)))
    text = (
        f"Rows whose {quoted(name)} is {values}{' or the like' * int(gone.sum() > 4)} are {percent(share)} "
        f"of the real data and {percent(counts.generated_share[gone].sum())} of the samples "
        f"({p_text(pvalue)})."
    )
    return Finding(kind="missing", text=text, size=share, pvalue=pvalue)


def _relation(pairs: list[PairScore], name: Any, renamed: Any, pvalue: float, is_partial: bool) -> Finding:
    """The first of `pairs` is the worst, and holds the column `name`."""
    worst = pairs[0]
    other = next(each for each in worst["names"] if each != name)
    real, generated = worst["real_correlation"], worst["generated_correlation"]
    if real is None or generated is None:
        how = f"{percent(_gap(worst))} of their joint table would have to move"
    elif abs(real - generated) >= 0.02:
        how = f"their correlation is {generated:.2f} in the samples and {real:.2f} in real data"
    else:
        how = "their correlation is right but their joint table is not"
    first, second = quoted(renamed(name)), quoted(renamed(other))
    text = f"Column {first} is wrongly related to {second}: {how} ({p_text(pvalue)})."
    if len(pairs) > 1:
        count = f"{'At least ' * is_partial}{len(pairs) - 1} more pair{'s are' if len(pairs) > 2 else ' is'}"
        own = sum(name in each["names"] for each in pairs) - 1
        text += f" {count} wrong, {'all' if own == len(pairs) - 1 else own} with this column."
    return Finding(kind="column", subject=renamed(name), text=text, size=_gap(worst), pvalue=pvalue)

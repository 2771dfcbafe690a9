"""A few items that show a model's faults."""

import itertools

import numpy as np

from fastgm.features.tables import TableEncoder, TableItems
from fastgm.findings.causes import Shape
from fastgm.findings.copies import Copying
from fastgm.findings.survey import Survey, ratio_of
from fastgm.report.diagnosis import Copy, Example, Examples
from fastgm.scores.sets import ScoredSet

COUNT, LONGEST_SIDE, LONGEST_TEXT, MOST_CELLS = 8, 128, 300, 40


def examples_of(
    real: ScoredSet, generated: ScoredSet, shape: Shape, copying: Copying, repeated: list[tuple[int, int]]
) -> Examples:
    """`repeated` has the position and the count of each of the most repeated samples."""
    survey, matches, rng = shape.survey, copying.matches, np.random.default_rng(0)
    order = np.lexsort([matches.ratios, ~copying.is_copy])
    # One for each training row, so that a repeated copy does not fill the list.
    closest = order[np.sort(np.unique(matches.sources[order], return_index=True)[1])[:COUNT]]
    copies = [
        Copy(
            sample,
            source,
            float(matches.ratios[i]),
            bool(copying.is_copy[i]),
            copying.changes[i] if copying.changes else "",
        )
        for i, sample, source in zip(
            closest.tolist(),
            _shown(generated, matches.positions[closest]),
            _shown(real, matches.sources[closest]),
            strict=True,
        )
    ]
    worst = np.argsort(-shape.outliers.scores, kind="stable")[:COUNT]
    # A sample farther from the real rows than they are from each other gives none of them away.
    is_novel = (survey.to_real.distances[worst, 0] > np.median(survey.real.own.spacing)) & (
        not copying.finding
    )
    unrealistic = _shown(generated, survey.generated.positions[worst])
    return Examples(
        unrealistic=[
            each._replace(is_private=each.is_private and not novel)
            for each, novel in zip(unrealistic, is_novel.tolist(), strict=True)
        ],
        missed=_shown(real, survey.real.positions[_missed(shape)]),
        copies=copies,
        repeated=list(
            zip(
                _shown(generated, np.array([row for row, _ in repeated], int)),
                (count for _, count in repeated),
                strict=True,
            )
        ),
        real=_shown(real, rng.permutation(survey.real.positions)[:COUNT]),
        generated=_shown(generated, rng.permutation(survey.generated.positions)[:COUNT]),
    )


def most_repeated(survey: Survey, groups: np.ndarray) -> list[tuple[int, int]]:
    _, firsts, counts = np.unique(groups, return_index=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:COUNT]
    return [(int(survey.generated.positions[firsts[i]]), int(counts[i])) for i in order if counts[i] > 1]


def _missed(shape: Shape) -> np.ndarray:
    """Real rows whose whole neighbourhood is far from the samples, and from each gap in turn."""
    own = shape.survey.real.own
    remoteness = np.minimum(ratio_of(shape.survey.to_generated.distances[:, 0], own.spacing), 10)
    order = np.argsort(-(remoteness + remoteness[own.indices].sum(axis=1)), kind="stable")
    by_gap = [order[gap.rows[order]][:COUNT] for gap in sorted(shape.gaps, key=lambda gap: -gap.evidence)[:4]]
    turns = itertools.chain(*itertools.zip_longest(*by_gap or [order[:COUNT]]))
    return np.array([row for row in turns if row is not None][:COUNT])


def _shown(scored: ScoredSet, rows: np.ndarray) -> list[Example]:
    if not len(rows):
        return []
    items, size = scored.items, scored.items.picture_size
    if isinstance(scored.encoder, TableEncoder) and not isinstance(items, TableItems):
        items = scored.encoder.real_items(scored.rows, scored.positions) or items
    shrink = max(*(size or (1,)), LONGEST_SIDE) / LONGEST_SIDE
    pictures = size and items.pictures(
        rows, (max(round(size[0] / shrink), 1), max(round(size[1] / shrink), 1))
    )
    texts = items.texts(rows)
    return [
        Example(
            place=items.locate(row),
            row=row if scored.positions is None else int(scored.positions[row]),
            label=None if scored.labels is None else scored.labels[row].item(),
            picture=None if pictures is None else pictures[i].copy(),
            text=None if texts is None else _shortened(texts[i]),
            cells=_cells(items, row) if isinstance(items, TableItems) else None,
            is_private=isinstance(items, TableItems),
        )
        for i, row in enumerate(rows.tolist())
    ]


def _cells(items: TableItems, row: int) -> dict[str, str]:
    return {name: _shortened(cell) for name, cell in itertools.islice(items.record(row).items(), MOST_CELLS)}


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[: LONGEST_TEXT - 1] + "…"

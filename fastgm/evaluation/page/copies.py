"""The generated rows that are likeliest to be copies, each with its training row."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastgm.evaluation.page.pictures import image_shape, thumbnails

if TYPE_CHECKING:
    from fastgm.evaluation.report import ModelReport, SetSummary


class Pair(NamedTuple):
    # Where the user can find the two rows.
    generated: str
    train: str
    distance: float
    spacing_ratio: float
    verdict: str
    # Of the generated row and the training row, if they are images.
    pictures: Sequence[str]


class Copies(NamedTuple):
    model: str
    exact: int
    near: int
    size: int
    pairs: list[Pair]


def likeliest_copies(real: "SetSummary", models: Sequence["ModelReport"], count: int) -> list[Copies]:
    sets = [(model, rows) for model in models if (rows := model.generated.rows)]
    if (train := real.rows) is None or not sets:
        return []
    shape = image_shape([train, *(rows for _, rows in sets)])
    copies = []
    for model, generated in sets:
        found = model.details["memorization"]
        order = np.argsort(found.spacing_ratio, kind="stable")
        # One pair for each training row, or a collapsed model would show the same pair throughout.
        chosen = order[np.sort(np.unique(found.nearest_index[order], return_index=True)[1])[:count]]
        sources = found.nearest_index[chosen]
        pictures: list[Sequence[str]] = [()] * len(chosen)
        if shape:
            blocks = generated.take(chosen), train.take(sources)
            # One range for both sides, so that a difference in brightness shows.
            black, white = float(blocks[1].min()), float(blocks[1].max())
            pictures = list(zip(*(thumbnails(block, shape, black, white) for block in blocks), strict=True))
        pairs = [
            Pair(
                generated.locate(row).removesuffix(f" of {model.name}"),
                train.locate(source),
                float(found.nearest_distance[row]),
                float(found.spacing_ratio[row]),
                "exact copy" if found.is_exact_copy[row] else "near copy" if found.is_near_copy[row] else "",
                both,
            )
            for row, source, both in zip(chosen.tolist(), sources.tolist(), pictures, strict=True)
        ]
        exact, near = int(found.is_exact_copy.sum()), int(found.is_near_copy.sum())
        copies.append(Copies(model.name, exact, near - exact, len(generated), pairs))
    return copies

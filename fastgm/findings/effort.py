"""How many rows the findings look at. Their time is bounded, whatever the sizes of the sets."""

import math
from typing import NamedTuple

from fastgm.engine.pairs.plan import PAIR_OVERHEAD
from fastgm.findings.copies import Search

SURVEYED_ROWS, SURVEYED_ENTRIES, FEWEST_ROWS = 5000, 2**23, 200
# In multiply-adds: every surveyed sample among 50,000 training rows of 384 features.
SEARCH_WORK = 1.1e11
FEWEST_QUERIES, SEARCHED_ROWS, SEARCHED_ENTRIES = 1000, 2**19, 2**27
PICTURE_QUERIES, SEARCHED_PICTURES = 2000, 2**16
# About what all of it takes on one core, for rows of 384 features.
FULL_SECONDS = 2.0


class Effort(NamedTuple):
    surveyed: int
    copies: Search
    image_copies: Search


def effort_for(
    real_rows: int, width: int, seed: int, seconds: float | None = None, *, whole: bool = False
) -> Effort:
    """`whole` seeks copies in the whole training set, however large it is."""
    needed = FULL_SECONDS * max(width, 128) / 384
    # In steps, so that models with about as much time share the work on the real set.
    share = 1.0 if seconds is None else 2.0 ** math.floor(math.log2(min(max(seconds / needed, 1e-3), 1)))
    surveyed = max(int(min(SURVEYED_ROWS * share, SURVEYED_ENTRIES / width)), FEWEST_ROWS)
    searched = (
        real_rows
        if whole and share == 1
        else max(int(share * min(SEARCHED_ROWS, SEARCHED_ENTRIES / width)), surveyed)
    )
    searched = min(searched, real_rows)
    queries = min(
        max(int(share * SEARCH_WORK / searched / (width + PAIR_OVERHEAD)), FEWEST_QUERIES), surveyed
    )
    pictures = Search(
        min(queries, PICTURE_QUERIES), min(searched, max(int(share * SEARCHED_PICTURES), surveyed)), seed
    )
    return Effort(surveyed, Search(queries, searched, seed), pictures)

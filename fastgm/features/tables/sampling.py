"""Random rows from all over a table whose length is not yet known."""

import itertools
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from fastgm.data.readers.mixed_tables import Shard, Values
from fastgm.data.reading import reading
from fastgm.errors import InputError

# Types and scales come from a sample of this many cells, or of this many rows if that is more.
SAMPLE_CELLS, FEWEST_SAMPLED_ROWS = 2**20, 1000


def sample_rows(width: int) -> int:
    return max(SAMPLE_CELLS // width, FEWEST_SAMPLED_ROWS)


def sample_values(name: str, shards: Sequence[tuple[Shard, Sequence[str]]]) -> list[Values]:
    """Each column's values in the sampled rows. A shard comes with its own names for the columns."""
    width, rng = len(shards[0][1]), np.random.default_rng(0)
    share, count, kept = 1.0, 0, list[tuple[np.ndarray, list[Values]]]()

    def thinned(draws: np.ndarray, batch: list[Values]) -> tuple[np.ndarray, list[Values]]:
        if share == 1:
            return draws, batch
        rows = np.flatnonzero(draws < share)
        listed = rows.tolist()
        return draws[rows], [
            values[rows] if isinstance(values, np.ndarray) else [values[row] for row in listed]
            for values in batch
        ]

    for shard, columns in shards:
        with reading(shard.name), closing(shard.batches(columns)) as batches:
            for batch in batches:
                kept.append(thinned(rng.random(len(batch[0])), batch))
                count += len(kept[-1][0])
                while count > sample_rows(width):
                    share /= 2
                    kept = list(itertools.starmap(thinned, kept))
                    count = sum(len(draws) for draws, _ in kept)
    if not kept:
        raise InputError(f"{name} has no rows")
    return [_joined([batch[index] for _, batch in kept]) for index in range(width)]


def _joined(pieces: list[Values]) -> Values:
    is_date = {piece.dtype.kind == "M" if isinstance(piece, np.ndarray) else None for piece in pieces}
    if is_date in ({True}, {False}):
        return np.concatenate(pieces)
    spelled = (map(str, piece) if isinstance(piece, np.ndarray) else piece for piece in pieces)
    return list(itertools.chain.from_iterable(spelled))

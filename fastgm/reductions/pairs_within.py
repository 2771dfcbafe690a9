"""A list of the pairs within one distance. Pairs that find no room in it are still counted."""

import functools
from typing import NamedTuple

import numpy as np

from fastgm.jit import implements, inlined, nonnegative
from fastgm.reductions.base import findings, length
from fastgm.reductions.screen import Screen, accept, screen_for
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Pairs


class PairList(NamedTuple):
    squared_radius: float
    # For each lane: the key of its pair with row 0, the first row that counts, and the pairs that it has.
    first_keys: np.ndarray
    first_rows: np.ndarray
    counts: np.ndarray
    row_start: int
    # A pair's key is its lane's first key plus its row's index.
    keys: np.ndarray
    squared: np.ndarray
    listed: np.ndarray
    # Whether the lanes are the rows, and each pair comes once, with either of its two as the lane.
    is_one_block: bool = False


def empty_list(
    squared_radius: float, first_keys: np.ndarray, first_rows: np.ndarray, row_start: int, room: int
) -> PairList:
    counts, keys, listed = (np.zeros(size, np.int64) for size in (len(first_keys), room, 1))
    return PairList(
        squared_radius, first_keys.copy(), first_rows.copy(), counts, row_start, keys, np.zeros(room), listed
    )


@findings.register
def _without_spare_room(pairs: PairList) -> PairList:
    return pairs._replace(keys=pairs.keys[: pairs.listed[0]], squared=pairs.squared[: pairs.listed[0]])


class PairsWithin:
    """Fills `found`. A task has room for `rooms[lane]` pairs for each of its lanes, which they share."""

    def __init__(
        self, packing: Packing, found: PairList, rooms: np.ndarray, pairs: Pairs = Pairs.ALL
    ) -> None:
        self.packing, self.found, self.rooms, self.pairs = packing, found, rooms, pairs

    def start(self, lanes: slice, rows: slice) -> functools.partial[Screen]:
        is_one_block = self.pairs == Pairs.UNORDERED and lanes == rows
        return functools.partial(
            _screen, self.packing, self.list_for(lanes, rows), length(rows), is_one_block
        )

    def list_for(self, lanes: slice | np.ndarray, rows: slice) -> functools.partial[PairList]:
        found, room = self.found, int(np.minimum(self.rooms[lanes], length(rows)).sum())
        sides = found.first_keys[lanes], found.first_rows[lanes]
        return functools.partial(empty_list, found.squared_radius, *sides, rows.start, room)

    def merge(self, lanes: slice | np.ndarray, rows: slice, pairs: PairList) -> None:
        found, first = self.found, self.found.listed[0]
        found.counts[lanes] += pairs.counts
        found.listed[0] = last = min(first + pairs.listed[0], len(found.keys))
        found.keys[first:last], found.squared[first:last] = (
            pairs.keys[: last - first],
            pairs.squared[: last - first],
        )


def _screen(packing: Packing, empty: functools.partial[PairList], rows: int, is_one_block: bool) -> Screen:
    pairs = empty()._replace(is_one_block=is_one_block)
    return screen_for(pairs, packing, np.full(len(pairs.counts), pairs.squared_radius), rows)


@inlined
def add_pair(pairs: PairList, lane: int, index: int, squared: float) -> None:
    if squared <= pairs.squared_radius and index >= pairs.first_rows[lane]:
        pairs.counts[lane] += 1
        place = nonnegative(pairs.listed[0])
        if place < len(pairs.keys):
            pairs.keys[place], pairs.squared[place], pairs.listed[0] = (
                pairs.first_keys[lane] + index,
                squared,
                place + 1,
            )


@implements(accept, PairList)
def _accept(pairs: PairList, screen: Screen, lane: int, row: int, squared: float) -> None:
    if pairs.is_one_block:
        lane, row = min(lane, row), max(lane, row)
    add_pair(pairs, lane, pairs.row_start + row, squared)

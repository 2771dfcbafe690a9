"""For a side so short that it fills only half a panel: a micro-kernel that leaves out the other half."""

from dataclasses import dataclass

from fastgm.data import Rows
from fastgm.simd.processor import WIDTH
from fastgm.tiles.formats import SCREEN_FORMATS
from fastgm.tiles.packing import Packed, Packing


class HalfPanel(Packed):
    """The rest of a tile is not written, and so holds anything; the tile's masks leave that out."""

    __slots__ = ()
    computed_lanes = WIDTH // 2


@dataclass(frozen=True)
class _ForFewLanes(Packing):
    def lanes(self, block: Rows, start: int = 0) -> Packed:
        packed = super().lanes(block, start)
        return HalfPanel(*packed) if start + len(block) <= HalfPanel.computed_lanes else packed


def for_few_lanes(packing: Packing) -> Packing:
    """For a screen. The sweep is compiled again for half a panel, so only in the usual format."""
    return _ForFewLanes(**vars(packing)) if packing.format == SCREEN_FORMATS[0] else packing

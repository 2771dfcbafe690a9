"""The contract between a reduction and the engine."""

import functools
from typing import Any, Protocol

from fastgm.tiles.packing import Packing


class Reduction(Protocol):
    """Holds the totals of a pass.

    `start` and `merge` run on the calling thread, in the plan's order. Between them the state, a
    NamedTuple of arrays, goes to a worker, where the sweep calls the `update` and `finish` that
    are registered for its class.
    """

    # The tiles that it expects.
    packing: Packing

    def start(self, lanes: slice, rows: slice) -> Any:
        """The empty state of a task that pairs these two blocks, or a `functools.partial` that makes it.

        The worker calls the partial, which spares the one calling thread.
        """

    def merge(self, lanes: slice, rows: slice, state: Any) -> None:
        """Add the `findings` of a finished task to the totals."""


class AnyOrder:
    """A reduction whose `start` and `merge` touch only the totals of their two blocks, exactly.

    Its tasks may then merge on their workers, in any order. One merging thread cannot keep up with 64.
    """

    # Whether the rows have totals, as well as the lanes.
    has_row_totals: bool = True


def opened(started: Any) -> Any:
    """The state, from what `start` returned."""
    return started() if isinstance(started, functools.partial) else started


@functools.singledispatch
def findings(state: Any) -> Any:
    """The part of a finished state that `merge` needs, and that a worker therefore sends back."""
    return state


def length(block: slice) -> int:
    return int(block.stop - block.start)

"""What an experiment returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastgm.errors import InputError
from fastgm.results import Result

# Numbers by row label, then by column label.
Table = dict[str, dict[str, float]]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Finding(Result):
    """What an experiment shows.

    Attributes
    ----------
    title : str
    tables : dict
        `tables[title][row][column]` is a number.
    advice : str
        What to do instead.
    """

    title: str
    tables: dict[str, Table]
    advice: str
    _draw: Callable[[Any], None]

    def figure(self) -> Any:
        """A new matplotlib figure, which pyplot knows nothing of."""
        figure = empty_figure()
        figure.suptitle(self.title)
        self._draw(figure)
        return figure

    def __repr__(self) -> str:
        return f"Finding({self.title!r}, tables={list(self.tables)})"


def empty_figure() -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise InputError('figures need matplotlib; in the checkout, run: pip install ".[plots]"') from None
    return Figure(figsize=(10, 3.6), dpi=90, layout="constrained")

"""Tables as charts."""

from collections.abc import Sequence
from typing import Any

from fastgm.pitfalls.finding import Table


def bars(table: Table, columns: Sequence[str], figure: Any) -> None:
    """A panel for each column, with a labelled bar for each row."""
    panels = figure.subplots(1, len(columns), sharey=True)
    for panel, column in zip(panels, columns, strict=True):
        values = [row[column] for row in table.values()]
        drawn = panel.barh(list(table), values, color=[f"C{place}" for place in range(len(table))])
        panel.bar_label(
            drawn, [f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}" for value in values], padding=3
        )
        panel.margins(x=0.4)
        panel.locator_params(axis="x", nbins=4)
        panel.set_xlabel(column)
    panels[0].invert_yaxis()


def lines(
    table: Table, columns: Sequence[str], figure: Any, *, level: str | None = None, **labels: Any
) -> None:
    """A line for each column, against the row labels, which are numbers. `level` is a constant column."""
    panel = figure.subplots()
    for column in columns:
        panel.plot(list(map(float, table)), [row[column] for row in table.values()], "o-", label=column)
    if level:
        panel.axhline(next(iter(table.values()))[level], color="black", linestyle="--", label=level)
    panel.set(**labels)
    panel.legend()

"""Tables as charts."""

from collections.abc import Sequence
from typing import Any

from fastgm.pitfalls.finding import Table


def bars(table: Table, columns: Sequence[str], figure: Any) -> None:
    """A panel for each column, with a labelled bar for each row."""
    panels = figure.subplots(1, len(columns), sharey=True)
    for panel, column in zip(panels, columns, strict=True):
        values = [row[column] for row in table.values()]
        panel.barh(list(table), values, 0.45, color=[f"C{place}" for place in range(len(table))])
        for place, value in enumerate(values):
            text = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
            panel.text(
                0.5, place - 0.26, text, ha="center", va="bottom", transform=panel.get_yaxis_transform()
            )
        panel.locator_params(axis="x", nbins=3)
        panel.set_xlabel(column)
    panels[0].set_ylim(len(table) - 0.6, -0.6)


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

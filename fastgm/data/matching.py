"""The check that sets of rows have the same features, in the same order."""

from fastgm.data.reading import listing
from fastgm.data.rows import ReorderedRows, Rows
from fastgm.errors import InputError


def matched(sets: list[Rows]) -> list[Rows]:
    """The sets, with every table's columns in the order of the first table's."""
    tables = [rows for rows in sets if rows.columns]
    if len(tables) > 1:
        named = next((rows for rows in tables if not _is_numbered(rows)), tables[0])
        sets = [_in_order_of(named, rows) if rows.columns else rows for rows in sets]
    first = sets[0]
    for other in sets[1:]:
        if other.shape[1:] != first.shape[1:]:
            _require_same_shapes(sets)
            break
    return sets


def _require_same_shapes(sets: list[Rows]) -> None:
    # Axes of length 1 do not change the order of the features, and flat rows match any image.
    images = [(rows, axes) for rows in sets if len(axes := [size for size in rows.shape[1:] if size > 1]) > 1]
    for rows, axes in images:
        first, first_axes = images[0]
        if axes != first_axes:
            advice = "; transpose one (NHWC against NCHW)" if sorted(axes) == sorted(first_axes) else ""
            raise InputError(
                f"{first.name} has samples of shape {first.shape[1:]} "
                f"but {rows.name} has {rows.shape[1:]}{advice}"
            )
    for rows in sets:
        if rows.width != sets[0].width:
            raise InputError(f"{sets[0].name} has {sets[0].width} features but {rows.name} has {rows.width}")


def _is_numbered(table: Rows) -> bool:
    return table.columns == tuple(map(str, range(table.width)))


def _in_order_of(first: Rows, other: Rows) -> Rows:
    wanted, present = first.columns or (), other.columns or ()
    if wanted == present:
        return other
    if set(wanted) == set(present):
        return ReorderedRows(other, wanted)
    if _is_numbered(other):  # The names that pandas makes up say no more than positions do.
        return other
    differences = [
        f"only {table.name} has {listing(sorted(extra))}"
        for table, extra in [(first, set(wanted) - set(present)), (other, set(present) - set(wanted))]
        if extra
    ]
    raise InputError(f"columns are matched by name, but {' and '.join(differences)}")

"""From any source to the `Items` that it holds, for encoders that take images or texts."""

from typing import Any

from fastgm.features.base import Items
from fastgm.features.images import ImageArray, holds_image_bytes, open_loose_images
from fastgm.features.raw import RowItems
from fastgm.features.streams import rereadable
from fastgm.features.texts import holds_texts, is_text_column, open_texts


def open_items(source: Any, name: str, *, texts: bool = False, width: int | None = None) -> Items:
    """Images, texts, or else rows. With `texts`, a doubtful source or a table's column is read as texts."""
    source = rereadable(source, name)
    texts = texts or holds_texts(source) or is_text_column(source, name)
    if texts and (found := open_texts(source, name)) is not None:
        return found
    if (images := open_loose_images(source, name)) is not None:
        return images
    items = RowItems.open(source, name, [width] if width else [])
    return ImageArray(items.name, items.rows) if len(items) and holds_image_bytes(items.rows) else items

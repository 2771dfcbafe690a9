"""Features of images, texts or a table, as an array."""

import os
from typing import Any

import numpy as np

from fastgm.data import Rows
from fastgm.features.base import Encoder, Items
from fastgm.features.choose import choose_encoder, rereadable
from fastgm.features.encoded_rows import EncodedRows


def extract_features(
    source: Any,
    features: Any = "auto",
    *,
    device: str | None = None,
    weights: str | os.PathLike[str] | None = None,
) -> np.ndarray:
    """Encode images or texts as the rows that every metric takes: row i is f(item i).

    A network's features are cached by each item's content, so nothing is encoded twice.
    `config(precision="float64")` keeps DINOv2 in float32 where it would use bfloat16.

    Parameters
    ----------
    source
        Images (a folder, pattern, zip or tar archive, uint8 array, or list of Pillow images), texts
        (a .txt or .jsonl file, a table's column, or a list of strings), or an iterator of batches.
        Files come in natural order.
    features : str or callable
        "dinov2-small", "dinov2-base", "dinov2-large", "inception" or "clip" for images; "minilm", "gpt2"
        or "gpt2-large" for texts; "hf:NAME" or "hf:FOLDER" for a `transformers` model; or a function or
        PyTorch module from a batch to an array. "auto" is "dinov2-small" for images and "minilm" for texts.
    device : str, optional
        Where PyTorch runs the network, such as "cuda", in full float32. By default, on the CPU's threads.
    weights : path, optional
        A local file or folder to use in place of a named network's download.

    Returns
    -------
    numpy.ndarray
        Of shape (items, features), and float32 from a network. Beyond the memory budget it is mapped
        from a temporary file.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.extract_features(["a cat", "a dog"], features="minilm").shape  # doctest: +SKIP
    (2, 384)
    >>> gm.extract_features(["a cat", "two dogs"], features=lambda texts: [[len(t)] for t in texts])
    array([[5.],
           [8.]])
    """
    _, _, rows = encode_source(source, features, device=device, weights=weights)
    return rows.array if isinstance(rows, EncodedRows) else np.array(rows.read(0, len(rows)))


def encode_source(source: Any, features: Any, **options: Any) -> tuple[Encoder, Items, Rows]:
    source = rereadable(source, "source")
    encoder = choose_encoder(source, features, **options)
    items = encoder.open(source, "source")
    return encoder, items, encoder.encode(items)

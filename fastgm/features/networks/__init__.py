"""Loaders of pretrained networks. Each imports PyTorch only when it is called."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Network(NamedTuple):
    # From an RGB Pillow image or a string to the network's input. Any number of threads call it at once.
    prepare: Callable[[Any], Any]
    # From a list of those to a tensor with a row for each.
    forward: Callable[[list[Any]], Any]
    # (features, classes): the matrix that gives logits.
    classifier: np.ndarray | None = None


def normalized(image: Any, mean: tuple[float, ...], deviation: tuple[float, ...]) -> Any:
    """A float32 (channel, y, x) tensor."""
    import torch

    pixels = (np.asarray(image, np.float32) / 255 - np.array(mean, np.float32)) / np.array(
        deviation, np.float32
    )
    return torch.from_numpy(pixels).permute(2, 0, 1)

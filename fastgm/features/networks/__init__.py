"""Loaders of pretrained networks. Each imports PyTorch only when it is called."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np


class Network(NamedTuple):
    # From RGB Pillow images to an input each, on any number of threads; or from strings to their tokens.
    prepare: Callable[[Iterable[Any]], list[Any]]
    # From a list of those to a tensor with a row for each.
    forward: Callable[[list[Any]], Any]
    # (features, classes): the matrix that gives logits.
    classifier: np.ndarray | None = None


def normalized(images: list[np.ndarray], device: Any, mean: Any, deviation: Any) -> Any:
    """A float32 (image, channel, y, x) tensor. The images travel to the device as bytes."""
    import torch

    pixels = torch.from_numpy(np.stack(images)).to(device).permute(0, 3, 1, 2)
    pixels = pixels.to(torch.float32, memory_format=torch.contiguous_format)
    mean, deviation = (pixels.new_tensor(each).view(3, 1, 1) for each in (mean, deviation))
    return pixels.div_(255).sub_(mean).div_(deviation)

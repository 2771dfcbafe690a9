"""The order of a balanced k-d tree's leaves, in which close points are adjacent."""

import numpy as np

# A node's widest axis is judged from about this many of its points.
SAMPLED_POINTS = 8


def split_at_medians(points: np.ndarray, order: np.ndarray, levels: int) -> np.ndarray:
    """Rearrange `order` by halving it `levels` times, each half along its own widest axis.

    Its length must be a multiple of 2**levels. Entries beyond the last point are padding, and come last.
    """
    count, width = points.shape
    for level in range(levels):
        nodes = order.reshape(2**level, -1)
        size = nodes.shape[1]
        sampled = points.take(
            nodes[:, :: max(size // max(SAMPLED_POINTS, size // 64), 1)].T, axis=0, mode="clip"
        )
        axes = np.abs(sampled - sampled.mean(axis=0)).sum(axis=0).argmax(axis=1)
        keys = points.take(nodes * width + axes[:, None], mode="clip")
        keys[nodes >= count] = np.inf
        order = order.take(keys.argpartition(size // 2) + np.arange(0, len(order), size)[:, None]).ravel()
    return order

"""Disguised copies of images."""

import numpy as np

FILLS = "constant", "edge", "reflect", "wrap"


def moved(image, shift, flipped, fill="constant"):
    height, width = image.shape[:2]
    padded = np.pad(image[:, ::-1] if flipped else image, [(4, 4), (4, 4), (0, 0)], fill)
    return padded[4 - shift[0] :, 4 - shift[1] :][:height, :width]


def noisy(images, std, rng):
    return rng.normal(images, std).round().clip(0, 255).astype(np.uint8)


def collages(images, count, rng):
    """Four pieces each, whose seams cut through the patches."""
    first, second, third, fourth = images[rng.integers(len(images), size=(4, count))]
    first[:, 13:, :13] = second[:, :19, 3:16]
    first[:, :13, 13:] = third[:, 5:18, :19]
    first[:, 13:, 13:] = fourth[:, 13:, 13:]
    return first

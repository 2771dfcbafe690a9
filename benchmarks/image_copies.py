"""How often altered copies and unseen images are flagged: python -m benchmarks.image_copies TRAIN TEST

Both files hold 32 x 32 x 3 uint8 images.
"""

import argparse
import itertools

import numpy as np

import fastgm as gm
from fastgm.data import as_rows
from tests.altered_images import FILLS, collages, moved, noisy


def load(path: str) -> np.ndarray:
    rows = as_rows(path, path)
    return rows.read(0, len(rows)).reshape(rows.shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=load)
    parser.add_argument("test", type=load)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    train, count = arguments.train, len(arguments.train)
    shifts, flips = rng.integers(-4, 5, (count, 2)), rng.random(count) < 0.5
    copies = list(map(moved, train, shifts, flips, itertools.cycle(FILLS)))
    for std in (0, 8, 16):
        found = gm.image_neighbors(noisy(copies, std, rng), train)
        right = np.mean(found.indices == np.arange(count))
        print(f"image_neighbors, copies with noise {std}: {found.copy_share:.2%} flagged, {right:.2%} traced")
    pieced = noisy(collages(train, 200, rng), 8, rng)
    for search in (gm.image_neighbors, gm.patch_neighbors):
        for name, queries in (("collages with noise 8", pieced), ("test images", arguments.test)):
            print(f"{search.__name__}, {name}: {search(queries, train).copy_share:.2%} flagged")


if __name__ == "__main__":
    main()

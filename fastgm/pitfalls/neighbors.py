"""A shift of a few pixels hides a training image from Euclidean search (the paper's Figure 2)."""

import functools

import numpy as np

import fastgm as gm
from fastgm.pitfalls.charts import lines
from fastgm.pitfalls.finding import Finding, Table
from fastgm.pitfalls.inputs import Dataset, textures

MAX_SHIFT = 4
# Enough to measure a share to about 1%. They are looked for among all the images.
MOST_QUERIES = 2000
COLUMNS = "nearest_neighbors", "image_neighbors"


def run(data: Dataset | None, quick: bool, rng: np.random.Generator) -> Finding:
    data = data or textures(240 if quick else 1200, rng)
    images, _ = data.images(least_side=4 * MAX_SHIFT)
    height, width = images.shape[1] - MAX_SHIFT, images.shape[2] - MAX_SHIFT
    database = np.ascontiguousarray(images[:, :height, :width])
    picked = rng.permutation(len(images))[:MOST_QUERIES]
    table: Table = {}
    for shift in range(MAX_SHIFT + 1):
        queries = images[picked, shift : shift + height, shift : shift + width]
        found = (
            gm.nearest_neighbors(queries, database).indices[:, 0],
            gm.image_neighbors(queries, database, max_shift=MAX_SHIFT, flips=False, channels="last").indices,
        )
        table[str(shift)] = {
            column: float(np.mean(indices == picked)) for column, indices in zip(COLUMNS, found, strict=True)
        }
    return Finding(
        title="A small shift defeats Euclidean neighbours",
        tables={"share that find their own image, by shift in pixels": table},
        advice="Look for copied images with image_neighbors and patch_neighbors, which allow for shifts.",
        settings={"n_queries": len(picked), "n_data": len(images)},
        _draw=functools.partial(
            lines,
            table,
            COLUMNS,
            xticks=range(MAX_SHIFT + 1),
            xlabel="diagonal shift, pixels",
            ylabel="share that find their own image",
            ylim=(0, 1.05),
        ),
    )

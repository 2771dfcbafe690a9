"""Runs on shards and on Dask: `python -m benchmarks.large_runs FOLDER [RUN...]`.

FOLDER gets 1.5 GB of generated shards, sorted by class; the generated set lacks one class of ten.
Linux only, for its figure of private memory.
"""

import re
import sys
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np

import fastgm as gm
from fastgm.data import as_rows

SHARDS, SHARD_ROWS, WIDTH = 100, 10_000, 384
# Rows a side of the jobs that visit every pair.
PASS_ROWS = 60_000


def rows_of_class(label, count, rng):
    centres = np.random.default_rng(0).normal(size=(10, WIDTH)).astype(np.float32)
    return (rng.standard_normal((count, WIDTH), np.float32) + 0.5 * centres[label]).astype(np.float16)


def shards(folder, name):
    classes = {"real": 10, "generated": 9}[name]
    paths = [folder / name / f"{shard}.npy" for shard in range(SHARDS)]
    for shard, path in enumerate(paths):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            rng = np.random.default_rng([classes, shard])
            np.save(path, rows_of_class(shard * classes // SHARDS, SHARD_ROWS, rng))
    return paths


def first_shards(folder, name):
    return shards(folder, name)[: PASS_ROWS // SHARD_ROWS]


def private_megabytes():
    return int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def measure(name, call):
    """Prints and returns the time; memory is the whole process's, and what the call added to it."""
    before, readings, done = private_megabytes(), [], threading.Event()

    def watch():
        while not done.wait(0.02):
            readings.append(private_megabytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.perf_counter()
    try:
        result = call()
    finally:
        done.set()
    seconds, peak = time.perf_counter() - start, max([before, *readings])
    print(f"{name}: {seconds:.2f} s, private memory {peak:.0f} MB (+{peak - before:.0f})", flush=True)
    return seconds, result


def warm_up():
    x, y = np.random.default_rng(0).normal(size=(2, 4000, 64))
    for estimator in ("unbiased", "linear", "block", "anytime", "auto"):
        gm.mmd2(x, y, estimator=estimator)
    gm.nearest_neighbors(x, y, k=10)
    gm.frechet_distance(x, y)


def one_read(folder):
    real, generated = shards(folder, "real"), shards(folder, "generated")

    def read_all():
        buffer = bytearray(2**20)
        for path in real + generated:
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

    read_all()
    reading, _ = measure("reading every shard", read_all)
    for estimator in ("linear", "anytime", "block", "auto"):
        seconds, result = measure(estimator, partial(gm.mmd2, real, generated, estimator=estimator))
        print(f"  {seconds / reading:.2f} of the reading time; {result.value:.6f} ± {result.stderr:.6f}")
    seconds, _ = measure("Fréchet", partial(gm.frechet_distance, real, generated))
    print(f"  {seconds / reading:.2f} of the reading time")


def scattered(folder):
    """Random rows that stay in their shards, against the same rows in memory."""
    rng = np.random.default_rng(1)
    lazy = [
        as_rows(shards(folder, name), name).select(rng.choice(SHARDS * SHARD_ROWS, PASS_ROWS, replace=False))
        for name in ("real", "generated")
    ]
    gathered = [rows.read(0, len(rows)) for rows in lazy]
    gm.prdc(*gathered)
    in_shards, _ = measure("PRDC of rows in shards", partial(gm.prdc, *lazy))
    in_memory, _ = measure("PRDC of rows in memory", partial(gm.prdc, *gathered))
    print(f"  {in_shards / in_memory:.2f} times as long")


def traffic(folder):
    class Counted:
        def __init__(self, paths):
            self.array, self.bytes = np.concatenate([np.load(path) for path in paths]), 0
            self.shape, self.dtype = self.array.shape, self.array.dtype

        def __getitem__(self, part):
            block = np.array(self.array[part])
            self.bytes += block.nbytes
            return block

    x, y = (Counted(first_shards(folder, name)) for name in ("real", "generated"))
    seconds, _ = measure("MMD", partial(gm.mmd2, x, y))
    read = x.bytes + y.bytes
    print(f"  {read / (2 * PASS_ROWS**2):.3f} bytes read a pair, {read / seconds / 1e6:.0f} MB a second")


def dask(folder):
    from distributed import Client, LocalCluster

    real, generated = first_shards(folder, "real"), first_shards(folder, "generated")
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        client.run(warm_up)
        for name, call in {"MMD": gm.mmd2, "10-NN": partial(gm.nearest_neighbors, k=10)}.items():
            with gm.config(client=client):
                call(real[0], generated[0])  # The workers load their code.
            with gm.config(threads=2):
                local, _ = measure(f"{name}, two threads", partial(call, real, generated))
            with gm.config(client=client):
                remote, _ = measure(f"{name}, two workers", partial(call, real, generated))
            print(f"  {local / remote:.0%} of the threads' speed")


if __name__ == "__main__":
    warm_up()
    for run in (one_read, scattered, traffic, dask):
        if run.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            run(Path(sys.argv[1]))

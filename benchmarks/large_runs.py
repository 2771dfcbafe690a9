"""Runs at millions of rows: `python -m benchmarks.large_runs FOLDER [RUN...]`.

FOLDER gets 16 GB of generated shards, sorted by class; the generated set lacks one class of ten.
Linux only, for its figure of private memory.
"""

import re
import sys
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

import fastgm as gm

SHARDS, SHARD_ROWS, WIDTH = 100, 100_000, 384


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
    for estimator in ("unbiased", "linear", "block", "anytime"):
        gm.mmd2(x, y, estimator=estimator)
    gm.prdc(x, y)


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
    for estimator in ("linear", "anytime", "block"):
        seconds, result = measure(estimator, partial(gm.mmd2, real, generated, estimator=estimator))
        print(f"  {seconds / reading:.2f} of the reading time; {result.value:.6f} ± {result.stderr:.6f}")
    seconds, _ = measure("Fréchet", partial(gm.frechet_distance, real, generated))
    print(f"  {seconds / reading:.2f} of the reading time")


def anytime(folder):
    x, y = (np.concatenate([np.load(p)[:10_000] for p in shards(folder, n)]) for n in ("real", "generated"))
    quick, result = measure("anytime, 1,000,000", partial(gm.mmd2, x, y, estimator="anytime", rtol=0.05))
    tenth, _ = measure("unbiased, 100,000", partial(gm.mmd2, x[::10], y[::10]))
    print(
        f"  {100 * tenth / quick:.0f}x sooner than 100 times that; {result.value:.6f} ± {result.stderr:.6f}"
    )


def exact(folder):
    x, y = np.random.default_rng(0).standard_normal((2, 1_000_000, 64), np.float32)
    for name, call in {"MMD": gm.mmd2, "10-NN": partial(gm.nearest_neighbors, k=10)}.items():
        small, _ = measure(f"{name}, 100,000 a side", partial(call, x[:100_000], y[:100_000]))
        large, _ = measure(f"{name}, 1,000,000 a side", partial(call, x, y))
        print(f"  {100 * small / large:.0%} of the pairs per second")


def memory(folder):
    x, y = np.random.default_rng(0).standard_normal((2, 200_000, 128), np.float32)
    for call in (gm.mmd2, partial(gm.nearest_neighbors, k=10), partial(gm.parzen, sigma=0.3), gm.prdc):
        measure(f"{getattr(call, 'func', call).__name__}, 200,000 a side", partial(call, x, y))


def from_disk(folder):
    real, rng = shards(folder, "real"), np.random.default_rng(1)
    queries = np.concatenate([rows_of_class(label, 1000, rng) for label in range(10)])
    search = partial(gm.nearest_neighbors, queries, k=10)
    small, _ = measure(
        "10,000 in 100,000", partial(search, np.concatenate([np.load(p)[:1000] for p in real]))
    )
    large, found = measure("10,000 in 10,000,000", partial(search, real))
    squared = np.hstack([cdist(queries[::2000], np.load(path), "sqeuclidean") for path in real])
    agrees = (np.argsort(squared, axis=1)[:, :10] == found.indices[::2000]).all()
    print(f"  {100 * small / large:.0%} of the pairs per second; five queries agree with SciPy: {agrees}")


def traffic(folder):
    class Counted:
        def __init__(self, path):
            self.array, self.bytes = np.load(path, mmap_mode="r"), 0
            self.shape, self.dtype = self.array.shape, self.array.dtype

        def __getitem__(self, part):
            block = np.array(self.array[part])
            self.bytes += block.nbytes
            return block

    x, y = (Counted(shards(folder, name)[0]) for name in ("real", "generated"))
    seconds, _ = measure("MMD, 100,000 a side", partial(gm.mmd2, x, y))
    read = x.bytes + y.bytes
    print(f"  {read / (2 * SHARD_ROWS**2):.3f} bytes read a pair, {read / seconds / 1e6:.0f} MB a second")


def dask(folder):
    from distributed import Client, LocalCluster

    real, generated = shards(folder, "real")[0], shards(folder, "generated")[0]
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        client.run(warm_up)
        for name, call in {"MMD": gm.mmd2, "10-NN": partial(gm.nearest_neighbors, k=10)}.items():
            with gm.config(threads=2):
                local, _ = measure(f"{name}, two threads", partial(call, real, generated))
            with gm.config(client=client):
                remote, _ = measure(f"{name}, two workers", partial(call, real, generated))
            print(f"  {local / remote:.0%} of the threads' speed")


if __name__ == "__main__":
    warm_up()
    for run in (one_read, anytime, exact, memory, from_disk, traffic, dask):
        if run.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            run(Path(sys.argv[1]))

"""How close fastgm comes to what the machine allows: `python -m benchmarks.limits`."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numba
import numpy as np

import fastgm as gm
from benchmarks.peers.inputs import pair
from benchmarks.plain_total import Total
from benchmarks.simulation import gil_samples
from fastgm.data import as_rows
from fastgm.engine.pairs.passes import run_pass
from fastgm.engine.pairs.survey import choose_frame
from fastgm.engine.tasks import settings
from fastgm.reductions.kernel_moments import KernelMoments
from fastgm.simd.microkernels import microkernel
from fastgm.simd.processor import GROUP, WIDTH
from fastgm.tiles import packing
from fastgm.tiles.formats import SCREEN_FORMATS, SUM_FORMATS


def best_times(*calls, rounds=3):
    """Interleaved, so that a slow spell of the machine hits all of them."""
    times = np.empty((rounds + 1, len(calls)))
    for row in times:
        for place, call in enumerate(calls):
            start = time.perf_counter()
            call()
            row[place] = time.perf_counter() - start
    return times[1:].min(axis=0)


@numba.njit(nogil=True)
def repeat_microkernel(lanes, rows, tile, count):
    for _ in range(count):
        microkernel(lanes, rows, 0, 0, tile, 0, True)


def bare_microkernel(format, pairs, width):
    """A call that does as many multiply-adds as these pairs need, on every thread, from L1 alone."""
    rows, threads = as_rows(pair("normal", WIDTH, 1, 256)[0], "rows"), settings.current().thread_count
    packer = packing.Packing(format, choose_frame(rows))
    count = pairs * width // (GROUP * WIDTH * 256 * threads)

    def on_one_thread(_):
        repeat_microkernel(packer.lanes(rows), packer.rows(rows), np.empty((GROUP, WIDTH), np.float32), count)

    def call():
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(on_one_thread, range(threads)))

    return call


def on_threads(threads, call):
    with gm.config(threads=threads):
        call()


def share_holding_the_gil(call):
    """Seconds with the GIL held over CPU seconds."""
    with gil_samples() as samples:
        start = time.process_time()
        call()
        spent = time.process_time() - start
    return sum(seconds for _, seconds in samples) / spent


def large_jobs():
    print("| Job | Of the bare micro-kernel | Two threads against one | Holding the GIL |\n|---|--:|--:|--:|")
    for width in (384, 768):
        x, y = pair("embeddings", 40_000, 200_000, width)
        jobs = {
            "MMD, 40,000 a side": (partial(gm.mmd2, x, y[:40_000]), SUM_FORMATS[0], 2 * 40_000**2),
            "10-NN, 40,000 in 200,000": (
                partial(gm.nearest_neighbors, x, y, k=10),
                SCREEN_FORMATS[0],
                8 * 10**9,
            ),
        }
        for name, (call, format, pairs) in jobs.items():
            bare = bare_microkernel(format, pairs, width)
            limit, ours, one, two = best_times(
                bare, call, *(partial(on_threads, n, call) for n in (1, 2)), rounds=2
            )
            held = share_holding_the_gil(call)
            print(f"| {name}, d={width} | {limit / ours:.0%} | {one / two:.2f}x | {held:.2%} |")


def gil_on_long_jobs():
    for width, count in ((64, 200_000), (384, 100_000)):
        x, y = pair("embeddings", count, 4 * count, width)
        for name, call, others in (
            ("MMD", gm.mmd2, y[:count]),
            ("10-NN", partial(gm.nearest_neighbors, k=10), y),
        ):
            call(x[:5000], y[:5000])
            held = share_holding_the_gil(partial(call, x, others))
            print(f"{name}, {count:,} x {len(others):,}, d={width}: {held:.2%} holding the GIL")


def cost_of_the_standard_error():
    for width in (16, 64, 768):
        x, y = (as_rows(rows, "rows") for rows in pair("normal", 30_000, 30_000, width))
        packer, kernel = packing.Packing(SUM_FORMATS[0], choose_frame(x)), gm.Gaussian(width**0.5)
        reductions = Total(packer, kernel), KernelMoments(packer, kernel, np.ones(1), len(x), len(y))
        passes = (partial(run_pass, each, x, y, label="") for each in reductions)
        without, with_error = best_times(*passes, rounds=5)
        print(f"The standard error adds {with_error / without - 1:.0%} at d={width}")


def start_up():
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in zip(
            "xyab", [*pair("normal", 100, 100, 64), *pair("normal", 5000, 5000, 64)], strict=True
        ):
            np.save(Path(folder, name), rows)

        def python(*arguments, **environment):
            options = {"cwd": folder, "env": os.environ | environment, "capture_output": True}
            subprocess.run([sys.executable, *arguments], check=True, **options)

        yardstick = partial(python, "-c", "import sklearn.neighbors")
        for command in ("mmd", "neighbors", "parzen", "evaluate"):
            warm, peer = best_times(partial(python, "-m", "fastgm", command, "x.npy", "y.npy"), yardstick)
            start = time.perf_counter()
            python("-m", "fastgm", command, "a.npy", "b.npy", NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=folder))
            cold = time.perf_counter() - start
            print(f"{command}: warm {warm:.2f} s, {warm / peer:.2f} of sklearn import; cold {cold:.1f} s")


if __name__ == "__main__":
    for part in (large_jobs, gil_on_long_jobs, cost_of_the_standard_error, start_up):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()

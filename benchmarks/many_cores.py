"""Real jobs on 64 simulated cores: `python -m benchmarks.many_cores REAL.npy GENERATED.npy [JOB...]`.

The same simulation of this machine's own cores is set beside the measured time, as a check.
"""

import argparse
import sys
import time

import numpy as np

import fastgm as gm
from benchmarks.simulation import record, replay
from fastgm.engine.tasks.machine import available_cores

# Rows a side, which at 512 features make a job of ten core-seconds or a little more; and the job.
JOBS = {
    "mmd": (50_000, lambda x, y: gm.mmd2(x, y, estimator="unbiased")),
    "mmd_auto": (320_000, lambda x, y: gm.mmd2(x, y, estimator="auto")),
    "mmd_test": (14_000, gm.mmd_test),
    "kernel_sum": (60_000, lambda x, y: gm.kernel_sum(x, y, gm.Gaussian())),
    "parzen": (170_000, lambda x, y: gm.parzen(x, y, sigma=float(x[:999].astype(float).std(axis=0).mean()))),
    "neighbors": (220_000, lambda x, y: gm.nearest_neighbors(x, y, k=10)),
    "prdc": (150_000, gm.prdc),
    "sliced_wasserstein": (220_000, gm.sliced_wasserstein),
    "mauve": (200_000, gm.mauve),
    "evaluate": (85_000, gm.evaluate),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs=2, metavar="FILE.npy")
    parser.add_argument("jobs", nargs="*", default=JOBS, metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--cores", type=int, default=64)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows of every job")
    parser.add_argument("--explain", action="store_true", help="skip the check; say where cores were idle")
    parser.add_argument("--no-gil", action="store_true", help="for a busy machine, or one without py-spy")
    arguments, here = parser.parse_args(), available_cores()
    with_gil = sys._is_gil_enabled() and not arguments.no_gil
    print(f"| Job | Rows a side | One core | On {arguments.cores} | On {here}: simulated / measured |")
    for name in arguments.jobs:
        count, job = JOBS[name]
        x, y = (
            np.array(np.load(path, mmap_mode="r")[: int(count * arguments.scale)]) for path in arguments.sets
        )
        job(x[: count // 2], y[: count // 2])
        many = record(lambda: job(x, y), arguments.cores, with_gil=with_gil)  # noqa: B023
        seconds, idle = replay(many)
        if arguments.explain:
            gil = f"GIL {many.gil[True]:.3f} s in {len(many.actors)} tasks, {many.gil[False]:.3f} s outside"
            print(f"{name}: {many.seconds:.1f} s of work, speed-up {many.seconds / seconds:.1f}; {gil}")
            print(
                *(f"{lost:8.1f} core-seconds idle: {place}" for place, lost in idle.most_common(16)), sep="\n"
            )
            continue
        few = record(lambda: job(x, y), here, with_gil=with_gil)  # noqa: B023
        start = time.perf_counter()
        job(x, y)
        measured = time.perf_counter() - start
        check = f"{replay(few)[0]:.1f} s / {measured:.1f} s"
        # Many cores do more work: a search's tasks start from older reaches.
        work = min(few.seconds, many.seconds)
        print(f"| {name} | {len(x):,} | {work:.1f} s | {work / seconds:.0f} | {check} |", flush=True)


if __name__ == "__main__":
    main()

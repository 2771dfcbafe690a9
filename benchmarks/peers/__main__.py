"""Time fastgm beside its peers, check that the answers agree, and print the ratios as Markdown."""

import argparse
import re
import sys
import time

import numpy as np
import threadpoolctl

from benchmarks.peers.inputs import MissingData
from benchmarks.peers.jobs import all_jobs
from fastgm.cli import main as fastgm


def timed(call):
    # The previous contestant's BLAS or OpenMP threads spin for a moment after it returns.
    time.sleep(0.15)
    start = time.perf_counter()
    answer = call()
    return time.perf_counter() - start, answer


def best_of(call, seconds=0.05):
    """Very short calls are repeated, to get past the clock's and the caches' noise."""
    best = spent = timed(call)[0]
    while spent < seconds:
        start = time.perf_counter()
        call()
        took = time.perf_counter() - start
        best, spent = min(best, took), spent + took
    return best


def run(contest, rounds):
    """Returns fastgm's time, the fastest peer that agrees with it, and that peer's time."""
    expected = contest.ours()
    trials = {name: timed(peer) for name, peer in contest.peers.items()}
    agreeing = {
        name: seconds
        for name, (seconds, answer) in trials.items()
        if np.allclose(answer, expected, rtol=contest.rtol, atol=contest.atol)
    }
    name = min(agreeing or trials, key=lambda name: trials[name][0])
    ours, theirs = np.inf, trials[name][0]
    for _ in range(rounds):
        ours = min(ours, best_of(contest.ours))
        if theirs < 5:
            theirs = min(theirs, best_of(contest.peers[name]))
    return ours, name if agreeing else f"{name} (DISAGREES)", theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the jobs whose names match")
    parser.add_argument("--rounds", type=int, default=3, help="the best of this many is kept")
    arguments = parser.parse_args()
    fastgm(["info"])
    for pool in threadpoolctl.threadpool_info():
        print(*(pool.get(key) for key in ("prefix", "version", "architecture", "num_threads")))
    print("\n| Job | fastgm | Fastest peer | Its time | Ratio |\n|---|--:|---|--:|--:|")
    all_agree = True
    for job, build in all_jobs().items():
        if re.search(arguments.pattern, job):
            try:
                ours, peer, theirs = run(build(), arguments.rounds)
            except MissingData as reason:
                print(f"skipped {job}: {reason}", file=sys.stderr)
                continue
            all_agree &= "DISAGREES" not in peer
            print(f"| {job} | {ours:.3g} s | {peer} | {theirs:.3g} s | {theirs / ours:.1f}x |", flush=True)
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())

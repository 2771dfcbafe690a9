"""Times fastgm beside the fastest other ways to do each job: `python -m benchmarks.peers`."""

"""The asv suite. FASTGM_BENCHMARK_SCALE shrinks every input, for a check that it all still runs."""

import os

# Each commit compiles into a cache of its own, inside asv's environment.
if "ASV_ENV_DIR" in os.environ and "NUMBA_CACHE_DIR" not in os.environ:
    commit = os.environ.get("ASV_COMMIT", "working-tree")
    os.environ["NUMBA_CACHE_DIR"] = os.path.join(os.environ["ASV_ENV_DIR"], "compiled", commit)  # noqa: PTH118

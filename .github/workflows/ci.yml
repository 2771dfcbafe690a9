name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        python: ["3.14", "3.15"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2
      # h5py has no wheel for 3.15, so pip builds it.
      - run: sudo apt-get update && sudo apt-get install --yes libhdf5-dev pkg-config
      - run: PYTHON=python bash .ci/run

  platforms:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: pip install ".[test]"
      - run: fastgm info
      - run: python -m tests.processors
      - run: pytest -n auto --dist loadfile

  free-threaded:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14t"
      - run: pip install --only-binary duckdb . hypothesis pandas pytest pytest-xdist scikit-learn
      - run: pytest tests/engine tests/findings tests/test_threads.py tests/test_checkpoint.py

  regressions:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: pip install asv
      - run: git branch --force main origin/main
      - run: asv machine --yes
      - run: asv continuous --factor 1.15 --interleave-rounds --bench Quick main HEAD

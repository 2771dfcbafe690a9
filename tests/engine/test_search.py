"""Each search strategy by name, and ball counts by every route."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastgm.data import as_rows
from fastgm.engine.pairs import pruned_pass
from fastgm.engine.search import balls, count_in_balls, find_nearest, nearest, pruning, short_sides, tree
from fastgm.engine.search.copies import stand_ins
from fastgm.engine.search.nearest import STRATEGIES, Search
from fastgm.reductions import ball_counts
from fastgm.reductions.heap import NO_INDEX
from fastgm.tiles.formats import SCREEN_FORMATS
from tests import naive
from tests.hard_inputs import HARD_INPUTS, hard_pair


def search_of(queries, data, k, skip_copies=False):
    return Search(
        as_rows(queries, "queries"), None if data is None else as_rows(data, "data"), k, skip_copies
    )


def check_found(found, queries, data, k, skip_copies=False):
    squared = naive.squared_distances(queries, queries if data is None else data)
    if data is None:
        np.fill_diagonal(squared, np.inf)
    if skip_copies:
        squared[squared == 0] = np.inf
    indices = np.argsort(squared, axis=1, kind="stable")[:, :k]
    values = np.take_along_axis(squared, indices, axis=1)
    np.testing.assert_allclose(found.values, values, rtol=1e-12)
    np.testing.assert_array_equal(found.indices, np.where(values < np.inf, indices, NO_INDEX))


def low_rank_pair(n, m, width):
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(width, width)) / (1 + np.arange(width)[:, None]) ** 1.5
    return rng.normal(size=(n, width)) @ mixing, rng.normal(size=(m, width)) @ mixing


@pytest.fixture
def early_pruning(monkeypatch):
    """Small passes over wide rows are pruned, in several blocks. Gives the projections that are chosen."""
    chosen, cheapest = [], pruning._cheapest
    for name, value in {"FEWEST_PAIRS": 0, "LEAST_WORK": 0, "FEWEST_ROWS": 200, "PREPARING": 0}.items():
        monkeypatch.setattr(pruning, name, value)
    monkeypatch.setattr(pruning, "FINISHING", 300)
    monkeypatch.setattr("fastgm.engine.search.cells.FEWEST_CELL_ROWS", 100)
    monkeypatch.setattr(short_sides, "MOST_LISTED_ROWS", 500)
    monkeypatch.setattr(short_sides, "SHORT_WORK", 0)
    monkeypatch.setattr(pruning, "PREPARING_PER_FEATURE", 0)
    monkeypatch.setattr(pruning, "_cheapest", lambda *job: chosen.append(cheapest(*job)) or chosen[-1])
    monkeypatch.setattr(pruned_pass, "BLOCK_ROWS", 384)
    monkeypatch.setattr(pruned_pass, "LARGE_BLOCK_ROWS", 576)
    return chosen


# Strategy: the kind of data, queries (0 for the rows themselves), rows, width and k.
CASES = {
    "float64": ("normal", 30, 200, 9, 3),
    "scan": ("normal", 3, 30_000, 12, 3),
    "shortlist": ("normal", 9000, 300, 12, 3),
    "distinct rows": ("few distinct rows", 0, 1500, 12, 3),
    "tree": ("normal", 1100, 2500, 2, 3),
    "reach from cells": ("low rank", 0, 1700, 70, 3),
    "as two sets": ("normal", 0, 1500, 12, 40),
    "guessed reach": ("sorted", 700, 2500, 12, 3),
    "pruned screen": ("low rank", 0, 1500, 70, 3),
    "screen": ("normal", 0, 1500, 12, 3),
}


@pytest.mark.parametrize("name", STRATEGIES)
def test_each_strategy_is_chosen_for_its_case_and_is_exact(name, early_pruning):
    kind, n, m, width, k = CASES[name]
    queries, data = low_rank_pair(m, m, width) if kind == "low rank" else hard_pair(kind, n or m, m, width)
    search = replace(search_of(queries, data if n else None, k), standalone=name == "shortlist")
    if kind == "low rank" and len(SCREEN_FORMATS) == 2:
        pytest.skip("this processor has no integer format")
    assert next(other for other, strategy in STRATEGIES.items() if strategy.is_usable_for(search)) == name
    check_found(STRATEGIES[name].run(search), queries, data if n else None, k)


@given(st.integers(2, 300), st.integers(1, 6), st.integers(1, 9), st.booleans(), st.booleans())
def test_tree_with_ties_and_copies(count, width, k, within, skip_copies):
    queries, data = np.random.default_rng(count).integers(-2, 3, (2, count, width))
    arguments = queries, None if within else data, min(k, count - 1), skip_copies
    check_found(STRATEGIES["tree"].run(search_of(*arguments)), *arguments)


@pytest.mark.parametrize("name", ["tiny", "huge", "float64 offset", "heavy tails", "pixels", "float16"])
def test_tree_has_the_bits_of_the_sweep(name, monkeypatch):
    monkeypatch.setattr(tree, "POINTS_PER_TASK", 64)
    monkeypatch.setattr("fastgm.engine.pairs.axes.POINTS_PER_TASK", 64)
    search = search_of(*hard_pair(name, 1001, 403, 5), 4)
    np.testing.assert_array_equal(STRATEGIES["tree"].run(search), STRATEGIES["float64"].run(search))


def test_skipping_copies_and_counting_balls_use_the_tree(rng, monkeypatch):
    monkeypatch.delattr(nearest, "run_screen")
    monkeypatch.delattr(balls, "run_screen")
    x, y = rng.normal(size=(2, 2500, 2))
    check_found(find_nearest(as_rows(x, "x"), as_rows(x, "x"), 1, skip_copies=True), x, x, 1, True)
    check_balls(x, y, 3)


@pytest.mark.parametrize("share", [0.03, 0.5, 1])
@pytest.mark.parametrize("skip_copies", [False, True])
def test_a_partly_collapsed_set(rng, share, skip_copies):
    rows = rng.normal(size=(1500, 12))
    rows[rng.random(1500) < share] = 0.5
    search = search_of(rows, None, 3, skip_copies)
    assert STRATEGIES["distinct rows"].is_usable_for(search)
    check_found(STRATEGIES["distinct rows"].run(search), rows, None, 3, skip_copies)


def test_stand_ins():
    assert stand_ins(as_rows([5, 7, 5, 5, 7, 7, 5, 1], "rows"), 2).tolist() == [0, 1, 2, 2, 4, 4, 2, 7]


def check_balls(x, y, k, tagged=True):
    rng, squared = np.random.default_rng(0), naive.squared_distances(x, y)
    radii = [np.partition(naive.squared_distances(rows, rows), k)[:, k] for rows in (x, y)]
    for side in radii:
        side[::7] = -1
    tags = [rng.integers(2**64, size=len(rows), dtype=np.uint64) * tagged for rows in (x, y)]
    found = count_in_balls(
        as_rows(x, "x"), radii[0], as_rows(y, "y"), radii[1], k=k, tags=tuple(tags) if tagged else None
    )
    for side, matrix in enumerate((squared, squared.T)):
        for column, compare in ((ball_counts.STRICTLY_INSIDE, np.less), (ball_counts.ON_THE_EDGE, np.equal)):
            held, own, other = compare(matrix, radii[side][:, None]), found[side], found[1 - side]
            np.testing.assert_array_equal(own.members[:, column], held.sum(axis=1))
            np.testing.assert_array_equal(other.holders[:, column], held.sum(axis=0))
            np.testing.assert_array_equal(own.member_tags[:, column], held @ tags[1 - side])
            np.testing.assert_array_equal(other.holder_tags[:, column], tags[side] @ held)


@pytest.mark.parametrize("name", HARD_INPUTS)
def test_large_balls_on_hard_inputs(tiny_tasks, name):
    check_balls(*hard_pair(name, 131, 211, 8), 40, tagged=name != "normal")


@pytest.mark.parametrize("spread", [0, 1e-3, 0.5])
def test_balls_around_a_model_that_collapsed_to_the_mean(fast_formats, rng, spread):
    real, collapsed = (
        rng.integers(-99, 99, (301, 40)),
        np.round(rng.integers(-99, 99, (403, 40)) * spread, 1) * 10,
    )
    check_balls(real * 10, collapsed.round(), 5)
    check_balls(collapsed.round(), real * 10, 5)


def test_copies_are_counted_once(rng, monkeypatch):
    sizes, run = [], balls.run_screen
    monkeypatch.setattr(balls, "run_screen", lambda *a, **k: sizes.extend(map(len, a[2:])) or run(*a, **k))
    ones, radii = as_rows(np.ones((5000, 20)), "ones"), np.zeros(5000)
    found, _ = count_in_balls(ones, radii, ones, radii, k=5)
    assert sizes == [1, 1] and (found.members == [0, 5000]).all() and (found.holders == [0, 5000]).all()


@given(st.integers(1, 200), st.integers(1, 4))
def test_ball_counts_in_trees(count, width):
    x, y = np.random.default_rng(count).integers(-4, 5, (2, count + 3, width))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(balls, "_count", lambda *arguments: tree.count_in_trees(*arguments[:4]))
        check_balls(x, y, 2)

"""Pruned passes give what plain ones do, whatever the axes and however the pass is run."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastgm as gm
from fastgm.data import as_rows
from fastgm.engine.pairs import pruned_pass
from fastgm.engine.pairs.axes import PrincipalAxes
from fastgm.engine.pairs.survey import choose_frame
from fastgm.engine.search import cells, pruning
from fastgm.engine.search.nearest import STRATEGIES, sweep_nearest
from fastgm.engine.tasks import checkpoint
from fastgm.tiles.formats import SCREEN_FORMATS
from fastgm.tiles.packing import Packing
from fastgm.tiles.projection import Projection
from fastgm.tiles.sweep import Pairs
from tests import naive, promises
from tests.engine.test_search import check_balls, check_found, early_pruning, low_rank_pair, search_of  # noqa: F401
from tests.hard_inputs import HARD_INPUTS, hard_pair
from tests.metrics.test_radius_and_products import check_within

INTEGERS = SCREEN_FORMATS[:-2]
pytestmark = [
    pytest.mark.skipif(not INTEGERS, reason="this processor has no integer format"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]


def pruned(search, format, axis_count):
    """With the leading columns, where most hard inputs have what makes them hard, mixed at random."""
    packing, axes = Packing(format, search.frame), np.zeros((search.rows.width, axis_count), np.float32)
    axes[:axis_count] = (
        np.linalg.qr(np.random.default_rng(0).normal(size=(axis_count, axis_count)))[0] * 0.99999
    )
    return sweep_nearest(search, packing, Projection(packing, axes))


@pytest.mark.parametrize("name", HARD_INPUTS)
@pytest.mark.parametrize("within", [False, True])
def test_hard_inputs_have_the_bits_of_float64(early_pruning, name, within):  # noqa: F811
    queries, data = hard_pair(name, 601, 503, 18)
    search = search_of(queries, None if within else data, 4)
    expected = sweep_nearest(search, Packing(SCREEN_FORMATS[-1], search.frame))
    np.testing.assert_array_equal(pruned(search, INTEGERS[0], 16), expected)
    np.testing.assert_array_equal(pruned(search, INTEGERS[0], 18), expected)


@given(
    st.integers(2, 450),
    st.integers(16, 150),
    st.integers(1, 70),
    st.booleans(),
    st.booleans(),
    st.sampled_from(INTEGERS or [0]),
)
def test_any_shape_with_ties(count, width, k, within, skip_copies, format):
    rng = np.random.default_rng(count)
    queries, data = rng.integers(-2, 3, (2, count, width)) * (np.arange(width) % (width // 3) == 0)
    arguments = queries, None if within else data, min(k, count - 1), skip_copies
    check_found(pruned(search_of(*arguments), format, 16), *arguments)


@pytest.mark.parametrize("name", HARD_INPUTS)
def test_the_axes_that_are_found_lengthen_nothing(name, monkeypatch):
    monkeypatch.setattr(pruning, "MOST_COST", 1e9)
    monkeypatch.setattr("fastgm.engine.pairs.axes.FEWEST_FOR_A_SUBSPACE", 64)
    x, y = (as_rows(rows, "rows") for rows in hard_pair(name, 90, 70, 64))
    projection = pruning._cheapest(Packing(INTEGERS[0], choose_frame(y)), x, y, Pairs.ALL, lambda *_: 0.0, y)
    assert 0.999 < np.linalg.norm(projection.axes.astype(float), 2) < 1


@pytest.mark.parametrize("name", HARD_INPUTS)
@pytest.mark.parametrize("within", [False, True])
def test_a_reach_from_cells_loses_no_neighbour(name, within, monkeypatch):
    monkeypatch.setattr(cells, "FEWEST_CELL_ROWS", 12)
    queries, data = hard_pair(name, 301, 403, 18)
    search = search_of(queries, None if within else data, 4, skip_copies=name == "few distinct rows")
    expected = sweep_nearest(search, Packing(SCREEN_FORMATS[-1], search.frame))
    assert (search.cell_reach >= expected.values[:, -1]).all()
    found = sweep_nearest(search, search.packing, None, search.cell_reach[:, None])
    np.testing.assert_array_equal(found, expected)


def test_cells_give_a_close_reach_and_none_to_queries_far_from_all_rows(monkeypatch):
    monkeypatch.setattr(cells, "FEWEST_CELL_ROWS", 100)
    queries, data = low_rank_pair(2000, 2000, 64)
    queries[:1000] += 100
    reach, exact = search_of(queries, data, 3).cell_reach, naive.neighbors(queries, data, 3)[0][:, -1]
    assert np.isinf(reach[:1000]).mean() > 0.7 and np.median(np.sqrt(reach[1000:]) / exact[1000:]) < 1.3


def test_queries_without_a_reach_do_not_stop_the_pruning(early_pruning):  # noqa: F811
    queries, data = low_rank_pair(2000, 2000, 80)
    queries[:700] = queries[0] + queries[:700] / 100
    search = search_of(queries, data, 3)
    assert search.suits_cells and np.isinf(search.cell_reach).any() and search.projection
    check_found(STRATEGIES["reach from cells"].run(search), queries, data, 3)


def test_the_budget_bounds_a_cell():
    queries, data = (
        as_rows(rows, "rows") for rows in np.random.default_rng(0).random((2, 12_000, 700), np.float32)
    )
    sizes = []
    with gm.config(memory="16MB"):
        cells.reach_in_cells(
            queries, data, 3, choose_frame(data), lambda *sides: sizes.append(sum(map(len, sides))) or 0
        )
    assert sum(sizes) == 24_000 and 12 * 700 * max(sizes) <= 4e6
    many, few = (as_rows(np.zeros((count, 4)), "rows") for count in (80_000, 12_000))
    assert (
        cells.suits_cells(few, few) and not cells.suits_cells(many, few) and not cells.suits_cells(few, many)
    )


def test_balls_and_parzen_windows(early_pruning):  # noqa: F811
    x, y = low_rank_pair(1201, 1303, 80)
    check_balls(x, y, 3)
    promises.check_parzen(x, y, 0.05)
    assert len(early_pruning) == 2 and all(early_pruning)


@pytest.mark.parametrize("spare", [0, 2**10])
def test_radius_searches(early_pruning, monkeypatch, spare):  # noqa: F811
    monkeypatch.setattr("fastgm.engine.search.within.SPARE", spare)
    monkeypatch.setattr("fastgm.engine.search.within.SPARE_FOR_A_QUERY", spare)
    x, y = low_rank_pair(1501, 1303, 80)
    x[::60] = x[0]
    check_within(x, None, 2.5)
    check_within(x, y, 2.5)
    assert sum(map(bool, early_pruning)) >= 2


def test_an_index_prunes_for_many_queries(early_pruning, monkeypatch):  # noqa: F811
    monkeypatch.setattr("fastgm.metrics.neighbor_index.MANY_QUERIES", 1000)
    x, y = low_rank_pair(1201, 1303, 80)
    np.testing.assert_array_equal(gm.NeighborIndex(y).query(x, k=3).indices, naive.neighbors(x, y, 3)[1])
    assert early_pruning[0]


def test_noise_is_not_pruned(early_pruning, rng):  # noqa: F811
    gm.nearest_neighbors(rng.normal(size=(1500, 128)), k=3)
    assert not early_pruning


def results(x, y):
    scores, near = gm.prdc(x, y), gm.neighbors_within(x, radius=2.5)
    return [
        *gm.nearest_neighbors(x, y, k=3).indices.T,
        scores.ball_counts,
        near.sum(axis=1),
        gm.parzen(y, x, sigma=0.05).per_sample,
    ]


def test_threads_memory_and_shards_change_no_bit(early_pruning, tmp_path):  # noqa: F811
    x, y = low_rank_pair(1500, 1500, 80)
    for number, part in enumerate(np.array_split(y, 7)):
        np.save(tmp_path / f"{number}.npy", part)
    with gm.config(threads=1):
        expected = results(x, y)
    with gm.config(threads=5, memory="16MB"):
        np.testing.assert_array_equal(results(x, tmp_path), expected)
    with gm.config(threads=48):
        np.testing.assert_array_equal(results(x, y), expected)
    assert len(early_pruning) >= 10 and all(early_pruning)


def test_a_checkpoint_is_resumed_with_other_threads_and_memory(early_pruning, tmp_path, monkeypatch):  # noqa: F811
    x, merged, note = low_rank_pair(2000, 1, 80)[0], [], checkpoint.Checkpoint.note_merged

    def saving(self, amount):
        note(self, amount)
        merged.append(amount)
        if len(merged) == 9:
            self.save()
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.Checkpoint, "note_merged", saving)
    with gm.config(checkpoint=tmp_path):
        with pytest.raises(KeyboardInterrupt):
            gm.nearest_neighbors(x, k=3)
        with gm.config(threads=3, memory="16MB"):
            promises.check_neighbors(x, None, 3)
    assert sum(merged) == 2000 * 1999 // 2 and all(early_pruning)


def test_on_a_cluster(early_pruning):  # noqa: F811
    pytest.importorskip("distributed")
    from tests.test_dask import local_client

    x, y = low_rank_pair(1500, 1500, 260)
    expected = results(x, y)
    with (
        local_client(2) as client,
        gm.config(client=client),
    ):
        np.testing.assert_array_equal(results(x, y), expected)
    assert all(early_pruning)


@pytest.mark.parametrize("pairs", Pairs)
def test_a_grouped_plan_meets_each_pair_of_blocks_once(pairs):
    plan = pruned_pass.GroupedPlan(1000, 1000, 192, 192, pairs, 4)
    tasks = [(lanes.start, rows.start) for lanes, rows in plan]
    assert len(set(tasks)) == len(tasks) and sum(plan.pairs_in(*task) for task in plan) == plan.pair_count


@pytest.mark.parametrize(
    ("rows", "threads", "tasks"), [(130_000, 64, 121), (300_000, 64, 256), (2 * 10**6, 64, 3025)]
)
def test_blocks_are_as_large_as_leaves_every_thread_whole_rounds(rows, threads, tasks):
    size = pruned_pass._for_whole_rounds(pruned_pass.LARGE_BLOCK_ROWS, rows, rows, Pairs.ALL, threads)
    assert (-(-rows // size)) ** 2 == tasks


@pytest.mark.parametrize(
    ("cached", "threads", "expected"), [(17, 2, (14, 1)), (27, 64, (18, 4)), (6, 16, (3, 0))]
)
def test_the_cache_has_room_for_a_group_and_the_rows_that_threads_reach(cached, threads, expected):
    assert pruned_pass._group_and_read_ahead(cached, threads) == expected


def test_a_set_keeps_its_axes_for_its_other_passes(early_pruning, monkeypatch):  # noqa: F811
    found, compute = [], PrincipalAxes.compute
    monkeypatch.setattr(
        PrincipalAxes, "compute", lambda work, rows: found.append(rows.name) or compute(work, rows)
    )
    gm.prdc(*low_rank_pair(1500, 1500, 80))
    assert len(early_pruning) == 3 and sorted(found) == ["generated", "real"]


def test_the_budget_bounds_the_prepared_blocks(monkeypatch):
    x, y = (np.asfortranarray(rows, np.float32) for rows in low_rank_pair(40_000, 40_000, 128))
    swept = []
    monkeypatch.setattr(pruned_pass, "pruned_sweep", lambda *_: swept.append(1))
    gm.nearest_neighbors(x[:200], y[:9000])
    tracemalloc.start()
    with gm.config(threads=16, memory="40MB"):
        gm.nearest_neighbors(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert swept and peak < 40e6


def test_real_embeddings(dinov2, monkeypatch):
    projections, cheapest = [], pruning._cheapest
    monkeypatch.setattr(
        pruning, "_cheapest", lambda *job: projections.append(cheapest(*job)) or projections[-1]
    )
    found = gm.nearest_neighbors(dinov2["test"], dinov2["train"], k=10)
    expected = gm.nearest_neighbors(dinov2["test"][::40], dinov2["train"], k=10)
    assert len(projections) == 1 and projections[0]
    np.testing.assert_array_equal([part[::40] for part in found], expected)

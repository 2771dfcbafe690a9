import contextlib
import gc
import os
import pickle
import signal
import time
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import fastgm as gm
from fastgm.cli import main
from fastgm.data import as_rows, concatenate
from fastgm.data.readers.mapped import MappedRows
from fastgm.engine.pairs import passes, plan
from fastgm.engine.pairs.block_cache import BlockCache
from fastgm.engine.tasks import cluster
from fastgm.engine.tasks.runner import run_tasks
from fastgm.reductions.heap import empty_heaps
from fastgm.reductions.kernel_moments import KernelMoments
from fastgm.reductions.nearest import Nearest
from tests.pairwise import METRICS

pytestmark = pytest.mark.filterwarnings("error:Sending large graph")


@contextlib.contextmanager
def local_client(count):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard": False}
    with (
        LocalCluster(n_workers=count, threads_per_worker=1, memory_limit=0, **options) as workers,
        Client(workers) as connected,
    ):
        yield connected


@pytest.fixture(scope="module")
def client():
    with local_client(2) as connected:
        yield connected


@pytest.fixture
def sent(monkeypatch):
    """The worker of each batch."""
    sent, send = [], cluster.Dispatcher._send

    def recording(self, batch):
        send(self, batch)
        sent.append(batch.worker)

    monkeypatch.setattr(cluster.Dispatcher, "_send", recording)
    return sent


@pytest.fixture
def batches(sent, tiny_tasks, monkeypatch):
    """Small inputs are spread over the cluster as large ones would be."""
    monkeypatch.setattr(passes, "MOST_PILOT_ROWS", 200)
    monkeypatch.setattr(cluster, "MOST_GRAPH_BYTES", 8000)
    return sent


@pytest.fixture
def pair(rng):
    return rng.normal(size=(211, 24)), rng.normal(size=(307, 24))


def shards(folder, rows):
    folder.mkdir()
    for number, part in enumerate(np.array_split(rows, 3)):
        np.save(folder / f"{number}.npy", part)
    return folder


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def after_merges(monkeypatch, reduction, count, action):
    merge, calls = reduction.merge, []

    def counting(*arguments):
        merge(*arguments)
        calls.append(None)
        if len(calls) == count:
            action()

    monkeypatch.setattr(reduction, "merge", counting)


@pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)
def test_gives_the_local_bits(client, batches, pair, metric, monkeypatch):
    monkeypatch.setattr("fastgm.metrics.mmd.relabel.BLOCK_COLUMNS", 128)
    expected = metric(*pair)
    with gm.config(client=client):
        np.testing.assert_array_equal(metric(*pair), expected)
    assert len(set(batches)) == 2


@pytest.mark.parametrize("estimator", ["linear", "block", "anytime"])
def test_sampling_estimators_give_the_local_bits(client, sent, rng, estimator):
    x, y = rng.normal(size=(2, 70_000, 4))
    expected = gm.mmd2(x, y + 1, estimator=estimator).value
    with gm.config(client=client):
        assert gm.mmd2(x, y + 1, estimator=estimator).value == expected
    assert sent


def test_workers_read_their_own_shards(client, batches, pair, tmp_path, monkeypatch):
    expected = METRICS["neighbors"](*pair)
    folders = [shards(tmp_path / name, rows) for name, rows in zip("xy", pair, strict=True)]
    sizes, of = [], cluster.Parcel.of

    def measuring(value):
        parcel = of(value)
        if isinstance(value, cluster.SectionRows):
            sizes.append(len(pickle.dumps(value)))
        return parcel

    monkeypatch.setattr(cluster.Parcel, "of", measuring)
    with gm.config(client=client):
        np.testing.assert_array_equal(METRICS["neighbors"](*folders), expected)
    # Each of the four blocks a side is described once, in less than the size of ten rows.
    assert len(sizes) == 8
    assert max(sizes) < 10 * pair[0][0].nbytes


@pytest.mark.parametrize("persisted", [False, True])
def test_dask_arrays_do_not_deadlock_one_thread_workers(client, batches, pair, persisted):
    expected = METRICS["neighbors"](*pair)
    arrays = [da.from_array(rows, chunks=(50, 10)) * 1 for rows in pair]
    with gm.config(client=client):
        arrays = client.persist(arrays) if persisted else arrays
        np.testing.assert_array_equal(METRICS["neighbors"](*arrays), expected)
    assert batches


def test_bad_input_arrives_as_itself(client, batches, pair, tmp_path):
    _, y = pair
    y[300, 2] = np.nan
    rows = as_rows(shards(tmp_path / "y", y), "y")
    blocks = [passes.Block.of(rows, span) for span in plan.blocks(len(rows), 100)]
    with (
        gm.config(client=client),
        pytest.raises(gm.InputError, match=r"^row 95 of .*2\.npy has NaN in column 2$"),
    ):
        run_tasks(read_checked, blocks, lambda *_: None, label="", total=len(blocks))
    assert batches


def read_checked(block):
    return block.rows.read_float64(0, len(block.rows))


def test_pilots_and_closures_stay_local(client, batches, pair):
    x, y = (rows[:200] for rows in pair)
    found = []
    with gm.config(client=client):
        gm.nearest_neighbors(x, y)
        run_tasks(lambda row: x[row, 0], range(9), lambda _, value: found.append(value), label="", total=9)
    assert found == x[:9, 0].tolist()
    assert not batches


def blocks_held():
    gc.collect()
    return sum(len(each._entries) for each in gc.get_objects() if type(each) is BlockCache)


@pytest.mark.parametrize("interrupted", [False, True])
def test_workers_keep_blocks_during_a_pass_only(client, batches, pair, monkeypatch, interrupted):
    held = []

    def look():
        held.extend(client.run(blocks_held).values())
        if interrupted:
            raise KeyboardInterrupt

    after_merges(monkeypatch, Nearest, 10, look)
    try:
        with gm.config(client=client):
            gm.nearest_neighbors(*pair)
    except KeyboardInterrupt as error:
        # Even while the frames of the pass are alive.
        held.append(error)
    assert max(held[:2]) > 2
    eventually(lambda: not any(client.has_what().values()))
    eventually(lambda: not any(client.run(blocks_held).values()))


def test_graph_and_client_stay_small_at_100_million_rows(client, rng, tmp_path, monkeypatch):
    np.save(tmp_path / "shard.npy", rng.normal(size=(100_000, 4)).astype(np.float16))
    shard = as_rows(tmp_path / "shard.npy", "shard")
    rows = concatenate([shard] * 1000, "many shards")
    packing = gm.NeighborIndex(shard)._rows.packing
    graph_sizes = []

    class FewTotals(Nearest):
        def start(self, lanes, rows):
            return super().start(slice(0, lanes.stop - lanes.start), rows)

        def merge(self, lanes, rows, state):
            graph_sizes.append(len(client.cluster.scheduler.tasks))
            if len(graph_sizes) == 12:
                raise KeyboardInterrupt

    tracemalloc.start()
    try:
        with gm.config(client=client), pytest.raises(KeyboardInterrupt):
            passes.run_pass(FewTotals(packing, empty_heaps(plan.MOST_LANES, 1)), rows, rows, label="")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0 < max(graph_sizes) < 30
    assert peak < 200e6


def test_command_line(client, batches, pair, tmp_path, capsys):
    command = ["mmd", *(str(shards(tmp_path / name, rows)) for name, rows in zip("xy", pair, strict=True))]
    assert main([*command, "--json"]) == 0
    expected = capsys.readouterr().out
    assert main([*command, "--json", "--scheduler", client.scheduler.address]) == 0
    assert capsys.readouterr().out == expected
    assert batches
    for address in ("", "nonsense://127.0.0.1"):
        assert main([*command, "--scheduler", address]) == 2
        assert capsys.readouterr().err.count("\n") == 1


def test_a_worker_with_other_code_or_other_files_is_refused(client, batches, pair, tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", pair[0])
    np.save(tmp_path / "stale.npy", pair[0] + 1)
    rows = as_rows(tmp_path / "x.npy", "x")
    blocks = [passes.Block.of(rows, span) for span in plan.blocks(len(rows), 100)]

    def run():
        with gm.config(client=client):
            run_tasks(read_checked, blocks, lambda *_: None, label="", total=len(blocks))

    stale = {"path": str(tmp_path / "stale.npy"), "_kept": None}
    monkeypatch.setattr(MappedRows, "__getstate__", lambda self: vars(self) | stale)
    with pytest.raises(gm.InputError, match=r"x\.npy holds other values on a Dask worker"):
        run()
    monkeypatch.setattr(cluster, "code_identity", lambda: "0.0.1")
    with pytest.raises(gm.InputError, match=r"but the client has 0\.0\.1"):
        run()


def test_refuses_what_is_no_client():
    with pytest.raises(gm.InputError, match="client must be"), gm.config(client="an address"):
        pass


def test_survives_a_worker_s_death(client, batches, pair, monkeypatch):
    expected = METRICS["mmd2"](*pair)
    before = client.run(os.getpid)

    def kill():
        os.kill(before[batches[-1]], getattr(signal, "SIGKILL", signal.SIGTERM))

    after_merges(monkeypatch, KernelMoments, 14, kill)
    with gm.config(client=client):
        np.testing.assert_array_equal(METRICS["mmd2"](*pair), expected)
    assert len(set(before) & set(client.nthreads())) == 1


def test_survives_restarts_of_the_only_worker(batches, pair, tmp_path, monkeypatch):
    """First with nothing stored on the worker but the function, and then with blocks of rows too."""
    folders = [shards(tmp_path / name, rows) for name, rows in zip("xy", pair, strict=True)]
    expected = METRICS["neighbors"](*pair)
    with local_client(1) as client:

        def kill():
            os.kill(*client.run(os.getpid).values(), getattr(signal, "SIGKILL", signal.SIGTERM))

        for inputs, most_graph_bytes in ((folders, 2**18), (pair, 8000)):
            with monkeypatch.context() as patch, gm.config(client=client):
                patch.setattr(cluster, "MOST_GRAPH_BYTES", most_graph_bytes)
                patch.setattr(cluster, "MOST_BATCH_TASKS", 1)
                after_merges(patch, Nearest, 3, kill)
                np.testing.assert_array_equal(METRICS["neighbors"](*inputs), expected)
    assert len(set(batches)) == 3

import doctest
import json
import multiprocessing
import pickle
import sys

import numpy as np
import pytest

import fastgm as gm

torchmetrics = pytest.importorskip("torchmetrics", exc_type=ImportError)
import torch  # noqa: E402

from fastgm.torchmetrics import EvaluatorMetric  # noqa: E402

REAL, GENERATED = np.random.default_rng(0).normal(size=(2, 150, 4))
OPTIONS = {"metrics": ["frechet", "kid"], "baseline": False, "findings": False}


def plain(scores):
    return {name: value.item() for name, value in scores.items()}


def expected(generated, prefix=""):
    return {prefix + name: value for name, value in gm.evaluate(REAL, generated, **OPTIONS).scalars().items()}


def test_epochs_in_a_collection():
    metrics = {name: EvaluatorMetric(REAL, **OPTIONS | {"metrics": name}) for name in OPTIONS["metrics"]}
    collection = torchmetrics.MetricCollection({f"gm_{name}": each for name, each in metrics.items()})
    collection = collection.clone(prefix="val/")
    for shift in (0, 1):
        for number, batch in enumerate(torch.tensor(GENERATED + shift, requires_grad=True).split(64)):
            collection(batch) if number == 1 else collection.update(batch)
            collection.update(batch + 9, real=True)
            collection.update(batch[:0])
        assert plain(collection.compute()) == expected(GENERATED + shift, "val/")
        collection.reset()


def test_the_docstring_s_example():
    failed, tried = doctest.testmod(sys.modules[EvaluatorMetric.__module__])
    assert tried and not failed


def test_beside_other_metrics_and_through_a_pickle():
    collection = torchmetrics.MetricCollection([EvaluatorMetric(REAL, **OPTIONS), torchmetrics.MaxMetric()])
    collection.update(torch.tensor(GENERATED))
    scores = plain(pickle.loads(pickle.dumps(collection)).compute())
    assert scores.pop("MaxMetric") == pytest.approx(GENERATED.max())
    assert scores == expected(GENERATED)


def test_a_bad_batch_is_refused_at_once():
    metric = EvaluatorMetric(gm.Evaluator(REAL, **OPTIONS))
    with pytest.raises(gm.InputError, match="features"):
        metric.update(torch.ones(8, 2))
    with pytest.raises(gm.InputError, match="NaN"):
        metric.update(torch.full((8, 4), torch.nan))
    with pytest.raises(gm.InputError, match="no samples"):
        metric.compute()


def work_as(rank, folder):
    """Unequal shares in the first epoch. In the second, one process gets nothing."""
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
    metric, epochs = EvaluatorMetric(REAL, **OPTIONS), []
    for cut in (100, 150):
        if len(share := np.split(GENERATED, [cut])[rank]):
            metric.update(torch.tensor(share))
        epochs.append(plain(metric.compute()))
        metric.reset()
    torch.distributed.destroy_process_group()
    (folder / f"{rank}.json").write_text(json.dumps(epochs))


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and names the loopback interface")
def test_two_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    wanted, context = expected(GENERATED), multiprocessing.get_context("fork")
    workers = [context.Process(target=work_as, args=(rank, tmp_path)) for rank in (0, 1)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(300)
        worker.kill()
    assert [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)] == [[wanted] * 2] * 2

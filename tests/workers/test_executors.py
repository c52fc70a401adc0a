"""One contract for both executors, and what Ray adds to it."""

import ipaddress
import math
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch

from chimera.core.tasks import Budget, Fit, Sample, Score, Solve
from chimera.errors import ChimeraError, InputError
from chimera.models.network import runner
from chimera.models.probe.space import ProbeSources, at_side, by_stage, whole
from chimera.runtime.genome import Conv
from chimera.runtime.shapes import pass_cost
from chimera.training.options import Training
from chimera.training.outcome import Parent
from chimera.workers.engines import Resources, divide, open_executor, without_dashboard
from chimera.workers.executor import Order
from chimera.workers.ray_executor import LOST
from chimera.workers.ray_pool import ChimeraWorker, Share
from chimera.workers.worker import Worker
from experiments.stress import fingerprint
from tests.backbones import published
from tests.helpers import (
    PAPER,
    bands,
    dataset,
    run_json,
    settings,
    small_genome,
    started,
    training,
    wait_for_candidates,
)
from tests.regions import write_discs
from tests.servers import free_port

DATA = dataset(*bands())
SAMPLE = Sample.everything(len(DATA.rows["train"]))


def job(key, steps=5, **changes):
    return Fit(key, small_genome(DATA.task, **changes), SAMPLE, budget=Budget(steps, 16))


def run(executor, *orders):
    return {outcome.trial.task.key: outcome for outcome in executor.run(iter(orders))}


def descendants():
    return psutil.Process().children(recursive=True)


@pytest.mark.xdist_group("executors")
class TestContract:
    @pytest.fixture(scope="class", params=[1, 2], ids=["in-process", "ray"])
    @staticmethod
    def executor(request):
        given = settings(workers=request.param, device="cpu")
        with open_executor(given.part(Resources)) as opened:
            opened.load(DATA, given.part(Training))
            yield opened

    def test_each_job_gets_what_a_lone_worker_would_give(self, executor):
        jobs, lone = [job(f"job{n}") for n in range(5)], Worker(DATA, training(device="cpu"))
        found = run(executor, *map(Order, jobs))
        assert len({outcome.trial.val_loss for outcome in found.values()}) == 5
        for one in jobs:
            trial, expected = found[one.key].trial, lone.run(one, None).trial
            assert trial.task == one and trial.task.sample is SAMPLE
            assert trial.val_loss == pytest.approx(expected.val_loss, rel=0.02)

    def test_weights_come_back_and_go_out_again(self, executor):
        first = run(executor, Order(job("parent")))["parent"]
        parent = Parent(first.weights, first.trial.lr_bounds)
        again = run(executor, Order(Score("child", first.trial.task.genome, SAMPLE), parent))[
            "child"
        ]
        predicted = executor.predict(first.trial.task.genome, first.weights, "val", math.inf)
        assert np.allclose(predicted, first.predictions["val"], atol=0.01)
        assert (again.predictions["val"].argmax(1) == predicted.argmax(1)).all()

    def test_a_giant_fails_and_the_others_go_on(self, executor):
        giant = job("giant", layers=(Conv("a", 10**6), Conv("b", 10**6)))
        found = run(executor, Order(giant), Order(job("small")))
        assert "too big" in found["giant"].trial.failure and found["small"].weights

    def test_the_deadline_ends_training(self, executor):
        found = run(executor, Order(job("long", 10**9), deadline=time.monotonic() + 1))
        assert found["long"].weights and found["long"].record.steps < 10**9

    def test_orders_are_taken_as_needed_and_can_be_abandoned(self, executor):
        orders = (Order(job(f"job{n}")) for n in range(100))
        next(outcomes := executor.run(orders))
        outcomes.close()
        assert len(list(orders)) >= 99 - executor.size
        assert list(run(executor, Order(job("later")))) == ["later"]

    def test_it_measures_its_pace_and_listens_only_on_loopback(self, executor):
        assert executor.measure_speed().per_work > 0
        for process in descendants():
            with suppress(psutil.NoSuchProcess):
                for socket in process.net_connections("tcp"):
                    address = ipaddress.ip_address(socket.laddr.ip)
                    assert (getattr(address, "ipv4_mapped", None) or address).is_loopback


class Fatal(Sample):
    """Ends the worker that receives it: each time, or only while a file is missing."""

    def __reduce__(self):
        script = f"import os, pathlib\nmark = pathlib.Path({str(self.weights)!r})\n"
        script += "if not mark.is_file():\n    mark.touch()\n    os._exit(1)"
        return eval, (f"exec({script!r})",)


def test_a_lost_job_runs_once_more(tmp_path):
    once = replace(job("once"), sample=Fatal(SAMPLE.rows, tmp_path / "mark"))
    always = replace(job("always"), sample=Fatal(SAMPLE.rows, tmp_path))
    given = settings(workers=2, device="cpu")
    with open_executor(given.part(Resources)) as executor:
        executor.load(DATA, given.part(Training))
        found = run(executor, Order(once), Order(always), Order(job("sound")))
    assert (tmp_path / "mark").exists() and found["once"].weights and found["sound"].weights
    assert found["always"].trial.failure == LOST


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two nodes of one core, and each one's cache."""
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
    caches = [tmp_path_factory.mktemp("node") for _ in range(2)]
    with pytest.MonkeyPatch.context() as patch, without_dashboard():
        patch.setenv("CHIMERA_CACHE", str(caches[0]))
        nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        patch.setenv("CHIMERA_CACHE", str(caches[1]))
        second = nodes.add_node(**node)
    yield nodes, second, caches
    nodes.shutdown()


@pytest.mark.xdist_group("cluster")
def test_nodes_share_a_pass_and_probes_go_to_its_features(cluster, tmp_path):
    (nodes, _, caches), net = cluster, published(tmp_path / "net", "test_resnet")
    data, weights = dataset(*bands(800)), {net.backbone.digest: net.weights}
    readable = ProbeSources((net.backbone,), ((0, 255),), (600, 0, 0), 600)
    sample, taps = Sample.everything(600), whole(at_side(net.backbone, data.task, 32), data.task)
    tasks = [
        Solve(f"stage{n}", readable.genome(data.task, some), sample, budget=Budget(600, 1))
        for n, some in enumerate(by_stage(taps))
    ]
    with open_executor(Resources("cpu", None, nodes.address)) as executor:
        executor.load(data, training(device="cpu"))
        executor.add_backbones(weights)
        found = run(executor, *map(Order, tasks))
    assert sorted(any(cache.rglob("*.safetensors")) for cache in caches) == [False, True]
    lone = Worker(data, training(device="cpu"), weights)
    for task in tasks:
        for split, expected in lone.run(task, None).predictions.items():
            assert np.allclose(found[task.key].predictions[split], expected, atol=1e-4)
    work = pass_cost(next(iter(taps)).source, 3).macs
    assert 800 <= sum(t.macs for outcome in found.values() for t in outcome.passes) / work < 820


@pytest.mark.xdist_group("cluster")
def test_u_nets_train_and_are_scored_on_a_cluster(cluster, client, tmp_path):
    write_discs(tmp_path / "discs", 20)
    brief = [
        "--time-limit",
        "none",
        "--iterations",
        "1",
        "--population",
        "2",
        "--max-epochs",
        "4",
        "--from",
        "scratch",
    ]
    result = run_json("gaggle", "--data", "discs", *brief, "--ray", cluster[0].address)
    assert result["metrics"]["test_dice"] > 0.8


@pytest.mark.xdist_group("cluster")
def test_a_search_outlives_one_of_two_nodes(cluster, client, bands_file, tmp_path):
    search = ("gaggle", "--data", bands_file, *PAPER, "--device", "cpu", "--iterations", 2)
    threads, (nodes, second, _) = torch.get_num_threads(), cluster
    torch.set_num_threads(1)  # as each node has
    run_json(*search, "--name", "calm")
    torch.set_num_threads(threads)
    with started(*search, "--ray", nodes.address, cwd=tmp_path) as process:
        wait_for_candidates(process, 6)
        nodes.remove_node(second, allow_graceful=False)
        assert process.wait() == 0 and "A worker was lost" in process.said, process.said
    assert fingerprint(client, "bands") == fingerprint(client, "calm")


def test_a_numerical_error_is_a_failed_trial(monkeypatch):
    monkeypatch.setattr(runner, "build", lambda *_: torch.linalg.cholesky(-torch.eye(2)))
    assert Worker(DATA, training()).run(job("any"), None).trial.failure.startswith("numerical")


def test_running_out_of_memory_is_a_failed_trial(monkeypatch):
    monkeypatch.setattr(runner, "build", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert Worker(DATA, training()).run(job("any"), None).trial.failure == "out of memory"


@pytest.mark.parametrize(
    ("nodes", "given", "expected"),
    [
        ([{"CPU": 16, "GPU": 4}], {}, (4, Share(4, 1))),
        ([{"CPU": 16, "GPU": 1}], {"workers": 3}, (3, Share(5, 0.3333))),
        ([{"CPU": 8, "GPU": 2}, {"CPU": 64}], {}, (2, Share(4, 1))),
        ([{"CPU": 8, "GPU": 2}, {"CPU": 64}], {"device": "cpu"}, (2, Share(8, 0))),
        ([{"CPU": 2}], {"workers": 4}, (4, Share(0.5, 0))),
    ],
)
def test_workers_share_the_devices(nodes, given, expected):
    assert divide(nodes, settings(**given).part(Resources)) == expected


def test_a_cluster_that_is_not_there_is_refused():
    address = f"127.0.0.1:{free_port()}"
    with (
        pytest.raises(InputError, match="No Ray cluster"),
        open_executor(Resources("auto", None, address)),
    ):
        pass


def test_a_node_and_a_driver_of_different_releases_do_not_work_together():
    with pytest.raises(ChimeraError, match=r"Install 0\.1\.0 on it"):
        ChimeraWorker().load("0.1.0", DATA, training(), Share(1, 0), None)

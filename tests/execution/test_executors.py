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

from chimera.core.tasks import Budget, Fit, Sample, Score
from chimera.errors import InputError
from chimera.execution import worker
from chimera.execution.engines import Resources, divide, open_executor, without_dashboard
from chimera.execution.executor import Order
from chimera.execution.ray_pool import LOST, Share
from chimera.execution.worker import Parent, Worker
from chimera.runtime.genome import Conv
from chimera.training.options import Training
from experiments.stress import fingerprint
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


def test_a_search_outlives_one_of_two_nodes(client, bands_file, tmp_path):
    from ray.cluster_utils import Cluster

    search = ("gaggle", "--data", bands_file, *PAPER, "--device", "cpu", "--iterations", 2)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as each node has
    run_json(*search, "--name", "calm")
    torch.set_num_threads(threads)
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
    with without_dashboard():
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        second = cluster.add_node(**node)
        with started(*search, "--ray", cluster.address, cwd=tmp_path) as process:
            wait_for_candidates(process, 6)
            cluster.remove_node(second, allow_graceful=False)
            assert process.wait() == 0 and "A worker was lost" in process.said, process.said
    finally:
        cluster.shutdown()
    assert fingerprint(client, "bands") == fingerprint(client, "calm")


def test_running_out_of_memory_is_a_failed_trial(monkeypatch):
    monkeypatch.setattr(worker, "build", lambda *_: torch.empty(2**60, dtype=torch.uint8))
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

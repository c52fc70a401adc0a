"""What can be checked of the CUDA path without a GPU."""

import numpy as np
import pytest
import torch

from chimera.core.space import AUGMENTATIONS
from chimera.core.tasks import Budget, Converge, Fit
from chimera.paper import range_test as lr_range
from chimera.training.device import share_gpu
from chimera.workers.worker import Worker
from tests import devices, helpers
from tests.backbones import write_backbone
from tests.helpers import FAST, run_json
from tests.pretend_gpu import GPU, pretend_gpu

IMAGES, CLASSES = helpers.bands(60, size=16)
FLAGS = np.random.default_rng(0).integers(2, size=(60, 3))
DATA = {
    "classes": (IMAGES, CLASSES),
    "numbers": (IMAGES, CLASSES + 0.5),
    "labels": (IMAGES, FLAGS),
    "volumes": (np.random.default_rng(0).integers(256, size=(60, 8, 8, 8), dtype="u1"), CLASSES),
}


def saved(kind):
    np.savez(file := f"{kind}.npz", x=DATA[kind][0], y=DATA[kind][1])
    return file


def test_the_pretence_has_the_rules_of_cuda():
    with pretend_gpu() as waits:
        there, here = torch.ones(3, device=GPU) * 2, torch.ones(3)
        for wrong in (lambda: there + here, lambda: here[there.long()], there.numpy):
            with pytest.raises((RuntimeError, TypeError), match=r"devices|GPU"):
                wrong()
        assert not waits and (there.cpu() + here).tolist() == [3, 3, 3]
        assert float(there.sum()) == 6 and len(there[there > 0]) == len(here.to(GPU))
    assert len(waits) == 4


@pytest.mark.parametrize("memory", [2**34, 2**15], ids=["resident", "streamed"])
@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("classes", {"resolution": (8, 8)}),
        ("numbers", {"tiles": (8, 2)}),
        ("labels", {}),
        ("volumes", {}),
    ],
)
def test_no_step_waits_for_the_device(tmp_path, monkeypatch, kind, changes, memory):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("chimera.workers.memory.too_big", lambda *_: None)
    data, counts = helpers.load(saved(kind)), []
    genome = helpers.small_genome(data.task, augment=AUGMENTATIONS, **changes)
    with pretend_gpu(memory) as waits:
        for steps in (2, 7):
            worker = Worker(data, helpers.training(device="cuda"))
            assert not worker.run(Fit("a", genome, budget=Budget(steps, 16)), None).trial.failure
            counts.append(len(waits) - sum(counts))
    assert 0 < counts[0] == counts[1]


def test_the_papers_trainer_waits_only_between_epochs(monkeypatch):
    data, counts = helpers.dataset(IMAGES, CLASSES), []
    with pretend_gpu() as waits:
        for batch, steps in ((32, 3), (8, 6)):
            monkeypatch.setattr(lr_range, "STEPS", steps)
            worker = Worker(data, helpers.training(device="cuda", batch_size=batch, max_epochs=1))
            assert worker.run(Converge("a", helpers.small_genome(data.task)), None).weights
            counts.append(len(waits) - sum(counts))
    assert 0 < counts[0] == counts[1]


def test_a_worker_refuses_what_would_outgrow_its_share_of_a_gpu():
    data = helpers.dataset(IMAGES, CLASSES)
    task = Fit("a", helpers.small_genome(data.task), budget=Budget(1, 16))
    with pretend_gpu(2**24):
        assert not Worker(data, helpers.training(device="cuda")).run(task, None).trial.failure
        share_gpu(GPU, 1 / 1000)
        failure = Worker(data, helpers.training(device="cuda")).run(task, None).trial.failure
    assert failure.startswith("too big")


@pytest.mark.parametrize(
    ("kind", "command"),
    [
        ("classes", ["gaggle", "--from", "scratch", "--from", "test_resnet", *FAST]),
        ("labels", ["search", "--from", "test_vit", *FAST]),
        ("volumes", ["search", "--from", "test_resnet", *FAST]),
        ("numbers", ["baseline", "--model", "test_vit", "--pretrained", *FAST[:4]]),
        ("numbers", ["boost", "--recipe", "paper", "--members", 2, "--max-epochs", 1]),
    ],
)
def test_a_job_leaves_no_tensor_on_the_wrong_device(client, kind, command):
    for name in {"test_resnet", "test_vit"}.intersection(command):
        write_backbone(name, name)
    with pretend_gpu() as waits:
        result = run_json(*command, "--data", saved(kind), "--device", "cuda", "--max-epochs", 1)
    assert waits and np.isfinite(result["metrics"]["test_loss"])
    if kind == "classes":
        with pretend_gpu() as waits:
            there = devices.answers(kind, IMAGES[:4], "cuda")
        assert waits
        devices.assert_alike(devices.answers(kind, IMAGES[:4], "cpu"), there)


@pytest.mark.parametrize("kind", ["numbers", "labels"])
def test_a_student_leaves_no_tensor_on_the_wrong_device(client, kind):
    brief = [*FAST, "--iterations", 0, "--max-epochs", 1]
    start = write_backbone("net", "test_resnet") if kind == "labels" else "scratch"
    run_json("search", "--data", saved(kind), "--from", start, "--augment", "none", *brief)
    np.save("more.npy", helpers.bands(20, 1, size=16)[0])
    with pretend_gpu() as waits:
        result = run_json("distil", kind, "--unlabelled", "more.npy", "--device", "cuda", *brief)
    assert waits and np.isfinite(result["metrics"]["test_loss"])

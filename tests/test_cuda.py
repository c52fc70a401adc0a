import sys

import mlflow
import numpy as np
import pytest
import safetensors.torch
import torch

from chimera.core.space import AUGMENTATIONS
from chimera.core.tasks import Budget, Converge, Fit, Sample
from chimera.models.network.inherit import build
from chimera.models.network.one_cycle import train_one_cycle
from chimera.runtime.backbones import Pass
from chimera.runtime.members import Members
from chimera.runtime.trunks import BackboneCache
from chimera.store.folders import load_model
from chimera.training import graphs
from chimera.training.loader import Loader
from chimera.training.outcome import Parent
from chimera.workers.worker import Worker
from tests import devices, helpers
from tests.backbones import published, write_backbone
from tests.cli.test_main_job import LOAD_WITHOUT_CHIMERA
from tests.models.test_heads import cache_of, head_task, worker_for
from tests.regions import discs, write_discs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("budget", [None, Budget(150, 32)], ids=["paper", "one-cycle"])
def test_a_network_trained_on_cuda_predicts_the_same_on_the_cpu(budget):
    data = helpers.dataset(*helpers.bands(600))
    on_gpu, on_cpu = (Worker(data, helpers.training(device=name)) for name in ("cuda", "cpu"))
    genome = helpers.small_genome(data.task)
    task = Fit("start", genome, budget=budget) if budget else Converge("start", genome)
    outcome = on_gpu.run(task, None)
    assert np.mean(outcome.predictions["val"].argmax(1) == data.targets_of("val")) > 0.75
    again = on_cpu.predict(genome, outcome.weights, "val", 60)
    assert again == pytest.approx(outcome.predictions["val"], abs=0.001)
    served = Members([genome], [safetensors.torch.load(outcome.weights)], BackboneCache(dict))
    images = torch.from_numpy(data.images).movedim(-1, 1)
    with torch.no_grad():
        here, there = (served.to(d)(images.to(d)).softmax(-1).cpu() for d in ("cpu", "cuda"))
    assert (here - there).abs().max() < 0.001
    child = Fit(
        "child", helpers.small_genome(data.task, augment=AUGMENTATIONS), budget=Budget(5, 32)
    )
    assert on_gpu.run(child, Parent(outcome.weights, outcome.trial.lr_bounds)).trial.failure is None


def test_a_recorded_step_trains_as_a_plain_one_does(monkeypatch):
    data, curves = helpers.dataset(*helpers.bands(600)), []
    loader = Loader(data, torch.device("cuda"), 0.1)
    for plain_steps in (3, 1000):
        monkeypatch.setattr(graphs, "_WARM_UP", plain_steps)
        torch.manual_seed(0)
        network = build(helpers.small_genome(data.task), loader)
        sample = Sample.everything(len(loader.train_targets))
        curves.append(train_one_cycle(network, loader, sample, Budget(60, 32)).curves["train_loss"])
    assert curves[0] == pytest.approx(curves[1], rel=0.03) and curves[0][-1] < curves[0][0]


@pytest.mark.parametrize(("waits", "calls"), [(False, 4), (True, 9)])
def test_only_a_step_that_never_waits_for_the_device_is_recorded(waits, calls):
    seen = []

    def doubled(x):
        seen.append(float(x) if waits else None)
        return 2 * x

    step = graphs.replayed(doubled, torch.device("cuda"))
    assert [float(step(torch.tensor(n).cuda())) for n in range(9)] == list(range(0, 18, 2))
    assert len(seen) == calls


@pytest.mark.parametrize("design", range(3))
def test_a_head_trained_on_cuda_predicts_the_same_on_the_cpu(tmp_path, design):
    net, data = (
        published(tmp_path / "net", "test_resnet"),
        helpers.dataset(*helpers.specks(200)[:2]),
    )
    task = head_task(net, data, design, steps=150)
    outcome = worker_for(net, data, device="cuda").run(task, None)
    assert np.mean(outcome.predictions["val"].argmax(1) == data.targets_of("val")) > 0.7
    served = Members([task.genome], [safetensors.torch.load(outcome.weights)], cache_of(net))
    with torch.no_grad():
        here = served(torch.from_numpy(data.images[data.rows["test"]]).movedim(-1, 1)).softmax(-1)
    assert here.numpy().squeeze() == pytest.approx(outcome.predictions["test"], abs=0.01)


def test_a_pass_that_runs_out_of_memory_goes_on_with_smaller_batches(tmp_path):
    net = published(tmp_path / "net", "test_resnet")
    data = helpers.dataset(*helpers.specks(200)[:2])
    worker = worker_for(net, data, device="cuda")
    task = head_task(net, data, steps=5, source=Pass(net.backbone, (512, 512)))
    torch.cuda.empty_cache()
    before = torch.cuda.memory_stats()["num_ooms"]
    room = torch.cuda.memory_reserved() + 2**30
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        assert worker.run(task, None).trial.ok
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > before


def test_every_kind_of_model_answers_on_cuda_as_on_the_cpu(client, monkeypatch):
    images, labels = helpers.specks(120)[:2]
    np.savez("specks.npz", x=images, y=labels)
    starts = ["--from", "scratch", "--from", write_backbone("net", "test_resnet")]
    brief = ["--time-limit", "none", "--iterations", 0, "--max-epochs", 5, "--no-figures"]
    helpers.run_json("gaggle", "--data", "specks.npz", *starts, *brief)
    count = len(client.search_model_versions("name = 'specks-candidates'"))
    uris = [f"models:/specks-candidates/{number + 1}" for number in range(count)]
    models = {load_model(uri).bundle.genomes[0].kind: uri for uri in uris}
    assert set(models) == {"probe", "head", "network"}
    for uri in models.values():
        devices.assert_alike(*(devices.answers(uri, images[:4], d) for d in ("cpu", "cuda")))
    monkeypatch.setenv("CHIMERA_DEVICE", "cuda")
    served = mlflow.pyfunc.load_model("models:/specks@champion")
    assert served._model_impl.device.type == "cuda" and len(served.predict(images[:3])) == 3


def test_u_nets_trained_on_cuda_outline_the_same_on_the_cpu(client, tmp_path):
    write_discs(tmp_path / "discs", 30)
    starts = ["--from", "scratch", "--from", write_backbone("net", "test_resnet")]
    brief = ["--time-limit", "none", "--iterations", 1, "--population", 2, "--max-epochs", 4]
    assert (
        helpers.run_json("gaggle", "--data", "discs", *starts, *brief)["metrics"]["test_dice"] > 0.9
    )
    image, predictor = discs(3, (300, 333), 200)[0][None], load_model("discs")
    here, there = (predictor.to(device).outline(image) for device in ("cpu", "cuda"))
    assert here.any() and np.mean(here != there) < 1e-4


def test_patch_scorers_fitted_on_cuda_score_the_same_on_the_cpu(client):
    images, flags = helpers.specks(120)[:2]
    np.savez("specks.npz", x=images, y=flags)
    brief = ["--from", write_backbone("net", "test_resnet"), "--time-limit", "none"]
    result = helpers.run_json("gaggle", "--data", "specks.npz", "--normal", 0, *brief)
    predictor = load_model("specks")
    here, there = (
        predictor.to(torch.device(d)).predict(images[:8]).anomaly_score for d in ("cpu", "cuda")
    )
    assert result["metrics"]["test_auc"] > 0.95 and np.allclose(here, there, atol=0.01)


def test_the_main_job_runs_on_cuda_and_its_champion_loads_on_the_cpu(client, tmp_path):
    result = helpers.run_json("gaggle", "--device", "cuda", "--time-limit", 12, "--no-figures")
    assert result["metrics"]["test_accuracy"] >= 0.97
    printed = helpers.run_process(
        sys.executable, "-c", LOAD_WITHOUT_CHIMERA, cwd=tmp_path, CUDA_VISIBLE_DEVICES=""
    )
    assert float(printed) > 0.98

import sys

import numpy as np
import pytest
import safetensors.torch
import torch

from chimera.core.space import AUGMENTATIONS
from chimera.core.tasks import Budget, Converge, Fit
from chimera.runtime.members import Members
from chimera.runtime.trunks import BackboneCache
from chimera.training.outcome import Parent
from chimera.workers.worker import Worker
from tests import helpers
from tests.cli.test_main_job import LOAD_WITHOUT_CHIMERA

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
    assert again == pytest.approx(outcome.predictions["val"], abs=0.1)  # bfloat16 against float32
    served = Members([genome], [safetensors.torch.load(outcome.weights)], BackboneCache(dict))
    images = torch.from_numpy(data.images).movedim(-1, 1)
    with torch.no_grad():
        here, there = (served.to(d)(images.to(d)).softmax(-1).cpu() for d in ("cpu", "cuda"))
    assert (here - there).abs().max() < 0.001
    child = Fit(
        "child", helpers.small_genome(data.task, augment=AUGMENTATIONS), budget=Budget(5, 32)
    )
    assert on_gpu.run(child, Parent(outcome.weights, outcome.trial.lr_bounds)).trial.failure is None


def test_the_main_job_runs_on_cuda_and_its_champion_loads_on_the_cpu(client, tmp_path):
    result = helpers.run_json("gaggle", "--device", "cuda", "--time-limit", 12, "--no-figures")
    assert result["metrics"]["test_accuracy"] >= 0.97
    printed = helpers.run_process(
        sys.executable, "-c", LOAD_WITHOUT_CHIMERA, cwd=tmp_path, CUDA_VISIBLE_DEVICES=""
    )
    assert float(printed) > 0.98

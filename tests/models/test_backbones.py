"""Models in timm's format, and their features."""

import math
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from chimera.backbones.downloads import Downloads
from chimera.backbones.loading import load_backbone
from chimera.core.tasks import Budget, Fit, Sample, Solve
from chimera.errors import InputError
from chimera.models.network.transfer import adapt, on_backbone
from chimera.models.probe.space import ProbeSources, at_side, whole
from chimera.runtime.backbones import MapHead, Pass, Trunk
from chimera.runtime.genome import Genome
from chimera.runtime.members import Members
from chimera.runtime.trunks import BackboneCache
from chimera.workers.worker import Worker
from tests.backbones import published, write_backbone
from tests.helpers import bands, dataset, space, training

DATA = dataset(*bands(60, size=24))


def solve(loaded, data=DATA, mirrors=0, rows=None):
    backbone, rows = loaded.backbone, rows or len(data.rows["train"]) + len(data.rows["val"])
    taps = [replace(t, mirrors=mirrors) for t in whole(at_side(backbone, data.task, 48), data.task)]
    genome = ProbeSources((backbone,), ((0, 255),), (rows, 0, 0), rows).genome(data.task, taps)
    worker = Worker(data, training(device="cpu"), {backbone.digest: loaded.weights})
    task = Solve("read", genome, Sample.everything(rows), budget=Budget(rows, 1))
    return worker.run(task, None, math.inf)


@pytest.mark.parametrize(
    "architecture", ["test_resnet", "test_vit", "test_efficientnet", "test_convnext"]
)
def test_a_shipped_probe_predicts_as_its_cached_features_did(tmp_path, architecture):
    loaded = published(tmp_path / "model", architecture)
    outcome = solve(loaded, mirrors=5)
    backbone_cache = BackboneCache(lambda _: safetensors.torch.load(loaded.weights))
    members = Members(
        [outcome.trial.task.genome], [safetensors.torch.load(outcome.weights)], backbone_cache
    )
    images = torch.from_numpy(DATA.images[DATA.rows["test"]]).permute(0, 3, 1, 2).float()
    with torch.no_grad():
        assert np.allclose(members(images)[0].softmax(1), outcome.predictions["test"], atol=1e-3)
    assert loaded.backbone.licence == "cc0-1.0" and loaded.backbone.token == ("vit" in architecture)


def test_fine_tuning_changes_a_backbones_weights_and_keeps_its_statistics(tmp_path):
    data, found = dataset(*bands(40, size=20)), published(tmp_path / "net", "test_resnet")
    genome = adapt(on_backbone(found.backbone), data.task, space())
    worker = Worker(data, training(), {found.backbone.digest: found.weights})
    outcome = worker.run(Fit("a", genome, budget=Budget(2, 8)), None)
    changed = [name for name in safetensors.torch.load(outcome.weights) if ".model." in name]
    assert any("bn" in name for name in changed) and not any("running" in n for n in changed)


def test_features_are_kept_for_later_jobs_and_damaged_files_are_made_again(tmp_path, cache):
    loaded = published(tmp_path / "model", "test_resnet")
    first, second = solve(loaded), solve(loaded)
    macs = [sum(timing.macs for timing in one.passes) for one in (first, second)]
    assert macs[1] == pytest.approx(macs[0] * 8 / 60)  # only the rows that time the backbone
    for file in cache.rglob("*.safetensors"):
        file.write_bytes(file.read_bytes()[:100])
    for again in (second, solve(loaded)):
        assert np.allclose(again.predictions["cv"], first.predictions["cv"], atol=1e-5)
    darker = dataset(*(lambda x, y: (x // 2, y))(*bands(60, size=24)))
    assert sum(timing.macs for timing in solve(loaded, darker).passes) == macs[0]


def test_validation_rows_past_the_sample_enter_no_fit(tmp_path):
    loaded, rows = published(tmp_path / "model", "test_resnet"), len(DATA.rows["train"]) + 3
    other = dataset(*bands(60, size=24))
    other.targets[other.rows["val"][3:]] = 0
    assert solve(loaded, rows=rows).weights == solve(loaded, other, rows=rows).weights


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"architecture": "no_such_net"}, "which timm"),
        ({"architecture": "hf-hub:someone/model"}, "which timm"),
        ({"architecture": "test_vit", "model_args": {}}, "do not fit its architecture"),
        ({"model_args": {"colour": 1}}, "cannot build"),
        ({"pretrained_cfg": {"std": [0]}}, "config.json"),
    ],
)
def test_a_wrong_config_is_refused_with_its_cause(tmp_path, config, cause):
    folder = write_backbone(tmp_path / "model", "test_resnet", config)
    with pytest.raises(InputError, match=cause):
        load_backbone(folder, Downloads())


def test_pickled_objects_and_missing_weights_are_refused(tmp_path):
    folder = write_backbone(tmp_path / "model", "test_resnet")
    Path(folder, "model.safetensors").unlink()
    with pytest.raises(InputError, match="holds no model"):
        load_backbone(folder, Downloads())
    Path(folder, "pytorch_model.bin").write_bytes(pickle.dumps({"weight": Path("x")}, 2))
    with pytest.raises(InputError, match="never loaded"):
        load_backbone(folder, Downloads())


def test_a_giant_backbone_is_read_unless_the_user_bounds_the_weights(tmp_path):
    backbone = published(tmp_path / "net", "test_resnet").backbone
    giant = replace(backbone, stages=tuple(replace(s, params=10**9) for s in backbone.stages))
    head = MapHead("head", Pass(giant, (32, 32)), ((0, 255),), (1, 2), 2, 8, (3,), "peak", 2)
    read, trained = (
        Genome((1, 32, 32), 3, (gene,)) for gene in (head, Trunk("trunk", giant, 2, 0))
    )
    assert space().holds_weights_of(read) and not space().holds_weights_of(trained)
    assert not space(max_params=200_000_000).holds_weights_of(read)

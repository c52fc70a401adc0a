"""Exported graphs against the model itself."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import load, save_file

from chimera.backbones.downloads import Downloads
from chimera.backbones.loading import load_backbone
from chimera.exports.checks import check_onnx
from chimera.exports.onnx_file import write_onnx
from chimera.runtime.backbones import MapHead, Pass, Trunk
from chimera.runtime.bundle import Bundle, weights_file
from chimera.runtime.genome import Genome, Head, Stem
from chimera.runtime.heads import HeadNetwork
from chimera.runtime.network import Network
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.shapes import shapes
from chimera.runtime.task import Task
from chimera.runtime.trunks import BackboneCache
from chimera.runtime.votes import Votes, softmax
from tests.backbones import published, write_transformers
from tests.helpers import TASK, small_genome

GREY = replace(TASK, shape=(1, 30, 41))
VALUES = Task("regression", (5, 30, 41), ("x", "y"), (1e6, 0.0), (1e3, 1e-6))


@pytest.mark.parametrize("task", [GREY, VALUES])
def test_onnx_matches_for_resizing_tiles_uneven_pools_and_votes(tmp_path, task):
    torch.manual_seed(0)
    rng, outputs = np.random.default_rng(0), len(task.names)
    genomes = (
        small_genome(
            task, resolution=(17, 23), head=Head("max", (3, 2)), augment=("hflip", "vflip")
        ),
        small_genome(task, resolution=(44, 50), pretrained=True, stem=Stem(rgb=task is GREY)),
        small_genome(task, tiles=(16, 2), head=Head("avg", (2, 2), (8,), norm=True)),
    )
    for member, genome in enumerate(genomes):
        save_file(Network(genome).state_dict(), tmp_path / weights_file(member))
    votes = Votes(np.tile([[1.0], [2.0], [3.0]], outputs))
    if task.classifies:
        votes = Votes(votes.weights, softmax(3 * rng.normal(size=(3, 3, 3))), 0.5)
    Bundle(task, genomes, votes).save(tmp_path)
    extras = ("map",) * task.classifies
    write_onnx(model := Predictor(tmp_path), tmp_path / "model.onnx", extras)
    check_onnx(model, tmp_path / "model.onnx", [])  # it compares the maps
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for count in (1,) if extras else (1, 5):
        images = rng.normal(0, 50, (count, *task.shape)).astype(np.float32)
        wanted = model.predict(images).filter(regex="probability_|prediction_").to_numpy()
        assert wanted.std(0).min() > 0 or count == 1
        found, *_ = session.run(None, {"images": images})
        assert [o.name for o in session.get_outputs()][1:-1] == ["prediction", "map"] * len(extras)
        assert (np.abs(found - wanted) < 2e-4 * np.array(task.scale or 1)).all()


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_onnx_matches_for_heads_that_share_a_pass_in_tiles(tmp_path, architecture):
    torch.manual_seed(0)
    task, net = replace(TASK, shape=(1, 40, 300)), published(tmp_path / "net", architecture)
    (tmp_path / net.backbone.file).write_bytes(net.weights)
    source, genomes = Pass(net.backbone, (32, 288), tile=192), []
    for member, (pool, grid) in enumerate((("channels", 2), ("peak", 1), ("sum", 2))):
        gene = MapHead("head", source, ((0, 255),), (1, 2), grid, 8, (3,), pool, 2)
        genomes.append(Genome(task.shape, 3, (gene,)))
        state = HeadNetwork(genomes[-1]).state_dict()
        line = {
            "gain": torch.ones(3),
            "low": torch.full((3,), -99.0),
            "high": torch.full((3,), 99.0),
        }
        save_file(state | line, tmp_path / weights_file(member))
    Bundle(task, tuple(genomes), Votes(np.ones((3, 3)))).save(tmp_path)
    write_onnx(model := Predictor(tmp_path), tmp_path / "model.onnx")
    images = np.random.default_rng(0).uniform(0, 255, (5, *task.shape)).astype(np.float32)
    found, *_ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": images})
    wanted = model.predict(images).filter(like="probability_").to_numpy()
    assert len(model.members.extractors) == 1 and wanted.std(0).min() > 0
    assert np.allclose(found, wanted, atol=1e-4)


def exported_trunk(tmp_path, net, stage, side):
    """Hold a fine-tuned backbone's ONNX file to its outputs, and give the network."""
    task, trunk = replace(TASK, shape=(3, side, side)), Trunk("trunk", net.backbone, stage, 0)
    (tmp_path / net.backbone.file).write_bytes(net.weights)
    genome = Genome(task.shape, 3, (trunk,), head=Head("avg"))
    network = Network(genome, BackboneCache(lambda _: load(net.weights)))
    save_file(network.state_dict(), tmp_path / weights_file(0))
    Bundle(task, (genome,), Votes(np.ones((1, 3)))).save(tmp_path)
    write_onnx(model := Predictor(tmp_path), tmp_path / "model.onnx")
    images = np.random.default_rng(0).normal(0, 1, (2, *task.shape)).astype(np.float32)
    found, *_ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": images})
    assert np.allclose(found, model.predict(images).filter(like="probability_"), atol=1e-4)
    return network


@pytest.mark.parametrize("architecture", ["test_convnext", "densenet121"])
def test_onnx_matches_for_a_backbone_that_rounds_its_maps_down(tmp_path, architecture):
    network = exported_trunk(tmp_path, published(tmp_path / "net", architecture), 3, 72)
    assert network.body(torch.zeros(1, 3, 72, 72)).shape[1:] != shapes(network.genome)[-1]


def test_onnx_matches_for_the_first_blocks_of_a_transformers_model(tmp_path):
    write_transformers(tmp_path / "net", "vit")
    exported_trunk(tmp_path, load_backbone(str(tmp_path / "net"), Downloads()), 1, 48)
    assert b"layers.3" not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    "task",
    [
        replace(GREY, thresholds=(None, 0.2, None)),
        replace(GREY, balanced=True, priors=(0.8, 0.15, 0.05)),
        replace(GREY, balanced=True, priors=(0.8, 0.15, 0.05), thresholds=(0.9, None, None)),
        replace(GREY, kind="multilabel", thresholds=(0.1, 0.5, 0.7)),
        replace(GREY, kind="anomaly", thresholds=(0.3,)),
    ],
)
def test_a_graph_decides_as_the_model_does(task):
    combined = softmax(2 * np.random.default_rng(0).normal(size=(300, 3)))
    decided = task.target.decision_graph(torch.tensor(task.target.probabilities(combined)))
    assert np.array_equal(decided, task.target.decide(combined)) and len(decided.unique()) > 1

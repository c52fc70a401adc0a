"""U-Nets: their genes, inherited weights, crops and scores."""

import json
import random

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, jaccard_score

from chimera.data.load import read
from chimera.data.prepare import prepare
from chimera.metrics.tallies import Tallies
from chimera.models.unet.crops import Crops
from chimera.models.unet.fitting import inherit
from chimera.models.unet.space import FLIPS, MUTATIONS, designs
from chimera.runtime.genome import Genome
from chimera.runtime.targets.regions import UNLABELLED
from chimera.runtime.task import Task
from chimera.runtime.unet import UNetwork
from chimera.training.pixels import Pixels
from tests.backbones import published
from tests.models.test_heads import cache_of
from tests.regions import discs, save

LEVELS = ((0.0, 255.0),) * 3


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    return published(tmp_path_factory.mktemp("backbones") / "net", "test_resnet")


def genome_of(net, design):
    gene = designs([net.backbone], True, LEVELS)[design]
    return Genome((3, 48, 64), 3, (gene,), augment=FLIPS, mirrored=False)


@pytest.mark.parametrize("seed", range(15))
def test_any_child_is_stored_whole_and_one_that_only_grows_starts_as_its_parent(net, seed):
    rng, kind = random.Random(seed), list(MUTATIONS)[seed % len(MUTATIONS)]
    parent = genome_of(net, seed % 3)
    child = MUTATIONS[kind](parent, parent.unet, rng)
    assert Genome.from_dict(json.loads(json.dumps(child.to_dict()))) == child
    old, new = (UNetwork(genome, cache_of(net)).eval() for genome in (parent, child))
    inherit(new, old.state_dict())
    images = torch.rand(1, 3, 64, 128) * 255
    with torch.no_grad():
        assert new.predict(images[..., :37, :91]).shape == (1, 3, 37, 91)
        if kind != "resolution" and len(child.unet.widths) >= len(parent.unet.widths):
            assert torch.allclose(new.predict(images), old.predict(images), atol=1e-5)


@pytest.mark.parametrize("design", range(3))
def test_every_crop_has_its_own_mask_in_every_view(net, tmp_path, design):
    for number, size in enumerate([(48, 64), (150, 210), (203, 117)] * 2):
        image, classes = discs(number, size, 40)
        save(tmp_path / f"images/{number}.png", image)
        save(tmp_path / f"masks/{number}.png", classes)
    data, network = prepare(read(str(tmp_path))), UNetwork(genome_of(net, design), cache_of(net))
    crops, rows = Crops(Pixels(data.images, torch.device("cpu")), data.masks), np.arange(6)
    crops.cache(network.eval(), rows, 1e9, 1e9)
    masks, prepared, *maps = next(crops.batches(network, rows, 64))
    assert len(maps) == len(network.gene.taps)
    masks = masks[:, 0, :: network.gene.shrink, :: network.gene.shrink]
    red = prepared[:, 0] > prepared[:, 0].max() * 0.5
    known = masks != UNLABELLED
    assert f1_score((masks == 1)[known], red[known]) > (0.999 if network.gene.shrink == 1 else 0.8)


@pytest.mark.parametrize("seed", range(5))
def test_tallies_and_sampled_scores_agree_with_scikit_learn(seed):
    rng, task = np.random.default_rng(seed), Task("segmentation", (1, 9, 7), ("a", "b", "c"))
    said, truth = rng.integers(3, size=(2, 4, 9, 7), dtype="u1")
    truth[rng.random(truth.shape) < 0.2] = UNLABELLED
    known = truth != UNLABELLED
    parts = [Tallies.of(*pair, np.zeros(3)) for pair in zip(said, truth, strict=True)]
    whole = Tallies.joined(parts).metrics(task, np.arange(4))
    targets = np.stack([truth * known, known], -1).reshape(4, -1, 2).astype("f4")
    for name, score in (("dice", f1_score), ("iou", jaccard_score)):
        wanted = score(truth[known], said[known], labels=[1, 2], average="macro")
        sampled = task.target.headline[name](np.eye(3)[said].reshape(4, -1), targets, np.ones(4))
        assert whole[name] == pytest.approx(wanted) and sampled == pytest.approx(wanted)


def test_validation_chooses_the_least_area_that_leaves_out_specks():
    truth = np.zeros((40, 40), "u1")
    truth[5:15, 5:15] = 1
    said = truth.copy()
    said[30, 30] = said[35:37, 5:7] = 1
    assert 4 < Tallies.of(said, truth, np.array([0.0, 1])).least_areas()[1] <= 100

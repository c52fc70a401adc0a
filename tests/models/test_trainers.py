import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from chimera.backbones.architectures import named_model
from chimera.core.space import AUGMENTATIONS
from chimera.core.tasks import Budget, Sample
from chimera.metrics import scores
from chimera.models.network.infer import predict, tolerated
from chimera.models.network.inherit import build
from chimera.models.network.muon import orthogonalise
from chimera.models.network.one_cycle import train_one_cycle
from chimera.paper import range_test as lr_range
from chimera.paper.trainer import rate_at, train_paper
from chimera.runtime.genome import Conv
from chimera.runtime.network import ConvBlock, channels_last
from chimera.runtime.shapes import cost
from chimera.training.augment import TRANSFORMS, augment
from tests import helpers


@pytest.fixture(scope="module")
def loader():
    return helpers.loader(*helpers.bands(600))


@pytest.fixture
def network(loader):
    torch.manual_seed(0)
    return build(helpers.small_genome(loader.task), loader)


def everything(loader):
    return Sample.everything(len(loader.train_targets))


def on_val(network, loader):
    return predict(network, loader, loader.rows["val"])


def test_the_range_test_leaves_the_network_unchanged(network, loader):
    before = copy.deepcopy(network.eval().state_dict())
    (low, high), sweep = lr_range.range_test(
        network, loader, everything(loader), 32, None, helpers.training()
    )
    assert 1e-5 < low < high < 0.5 and (low, high) != lr_range.FALLBACK and len(sweep) > 30
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)
    assert not network.training and all(weight.grad is None for weight in network.parameters())


def test_the_range_test_sweeps_one_order_beyond_the_parent(network, loader):
    _, sweep = lr_range.range_test(
        network, loader, everything(loader), 32, (1e-4, 1e-3), helpers.training()
    )
    assert (sweep[0][0], sweep[-1][0]) == pytest.approx((1e-5, 1e-2))


@pytest.mark.parametrize(("parent", "bounds"), [(None, (1e-4, 5e-4)), ((2e-5, 2e-4), (2e-5, 2e-4))])
def test_the_range_test_falls_back_when_the_loss_diverges_at_once(network, loader, parent, bounds):
    network.head[-1].weight.data.fill_(math.nan)
    recipe = helpers.training(max_lr=5e-4)
    assert lr_range.range_test(network, loader, everything(loader), 32, parent, recipe) == (
        bounds,
        [],
    )


def test_the_rate_cycles_every_four_epochs():
    assert [rate_at(epoch, (1, 9), True) for epoch in range(7)] == [1, 5, 9, 5, 1, 5, 9]
    assert rate_at(3, (1, 9), False) == 3


def test_early_stopping_keeps_the_best_epoch():
    images, labels = helpers.bands(200)
    loader = helpers.loader(
        images, np.random.default_rng(1).permutation(labels)
    )  # it can only overfit
    torch.manual_seed(0)
    network = build(helpers.small_genome(loader.task), loader)
    record = train_paper(
        network, loader, everything(loader), None, helpers.training(learning_rate=0.01)
    )
    curve = record.curves["val_loss"]
    assert len(curve) == np.argmin(curve) + 1 + 8
    loss = scores.loss(loader.task, on_val(network, loader), loader.val_targets, 0.1)
    assert loss == pytest.approx(min(curve))


def train(trainer, network, loader, sample):
    if trainer == "paper":
        return train_paper(network, loader, sample, None, helpers.training(max_epochs=20))
    return train_one_cycle(network, loader, sample, Budget(100, 32))


@pytest.mark.parametrize("trainer", ["paper", "one-cycle"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_regression_learns_targets_of_any_size(trainer, unit):
    images, levels = helpers.brightness(600)
    loader = helpers.loader(images, levels * unit)
    torch.manual_seed(0)
    network = build(helpers.small_genome(loader.task), loader)
    train(trainer, network, loader, everything(loader))
    assert (
        scores.error(loader.task, on_val(network, loader), loader.val_targets) < 8 * unit
    )  # of 37


@pytest.mark.parametrize("trainer", ["paper", "one-cycle"])
@pytest.mark.parametrize("by", ["rows", "weights"])
def test_training_sees_only_the_sample(network, loader, trainer, by):
    wanted = loader.train_targets != 2
    sample = Sample(np.flatnonzero(wanted))
    if by == "weights":
        sample = Sample(np.arange(len(wanted)), wanted * 1.0)
    train(trainer, network, loader, sample)
    assert np.mean(on_val(network, loader).argmax(1) == 2) < 0.1


def test_the_one_cycle_trainer_takes_its_steps_and_learns(network, loader):
    assert train("one-cycle", network, loader, everything(loader)).steps == 100
    assert scores.error(loader.task, on_val(network, loader), loader.val_targets) < 0.2


def test_the_probe_finds_which_flip_keeps_the_label():
    loader = helpers.loader(*helpers.bands(1500, noise=35))
    torch.manual_seed(0)
    network = build(helpers.small_genome(loader.task), loader)
    assert tolerated(network, loader, ("hflip", "shift", "warp")) == (
        "shift",
    )  # it has learnt nothing yet
    train("one-cycle", network, loader, everything(loader))
    assert tolerated(network, loader, ("hflip", "vflip", "transpose")) == ("hflip",)


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_each_augmentation_draws_for_each_image(name):
    torch.manual_seed(0)
    size = (16,) * (3 if name in ("dflip", "dtranspose") else 2)
    images = torch.randint(256, (1, 3, *size), dtype=torch.uint8).repeat_interleave(32, 0)
    changed = augment(images, (name,), torch.arange(32))
    assert changed.shape == images.shape and len(changed.unique(dim=0)) > 1
    assert augment(strips := images[..., :1, :], (name,), torch.arange(32)).shape == strips.shape
    assert set(TRANSFORMS) == set(AUGMENTATIONS)


def test_every_mirrored_view_comes_before_any_repeats():
    loader = helpers.loader(*helpers.bands())
    genome = helpers.small_genome(loader.task, augment=("hflip", "vflip"))
    batches = loader.batches(Sample(np.arange(4)), 4, genome)
    assert len(torch.cat([next(batches)[0] for _ in range(4)]).unique(dim=0)) == 16


@pytest.mark.parametrize("shape", [(16, 72), (72, 16)])
def test_muon_evens_out_the_singular_values(shape):
    torch.manual_seed(0)
    matrix = torch.randn(shape) * torch.linspace(0.2, 3, shape[1])
    values = torch.linalg.svdvals(orthogonalise(matrix))
    assert 0.6 < values.min() <= values.max() < 1.3


def test_the_named_models_have_their_published_sizes():
    from torchvision import models

    colour = replace(helpers.TASK, shape=(3, 224, 224), names=tuple("0123456789"))
    assert cost(named_model("lenet5", colour, helpers.space())).params == 62_006
    for name in ("vgg11", "vgg19"):
        with torch.device("meta"):
            theirs = sum(p.numel() for p in getattr(models, name)(num_classes=10).parameters())
        assert cost(named_model(name, colour, helpers.space())).params == theirs


def test_a_small_volume_gets_the_same_gradients_in_bfloat16():
    torch.manual_seed(0)
    block, x = ConvBlock(Conv("a", 32), (32, 2, 2, 2)), channels_last(torch.randn(3, 32, 2, 2, 2))

    def gradient(rounded):
        with torch.autocast("cpu", torch.bfloat16, enabled=rounded):
            return torch.autograd.grad(block(x).float().square().sum(), block.conv.weight)[0]

    assert torch.equal(gradient(True), gradient(False))

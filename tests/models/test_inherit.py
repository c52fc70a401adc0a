import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from chimera.core.speed import Speed
from chimera.core.tasks import Budget, Sample
from chimera.core.tuning import Tuning
from chimera.models.network import paper_mutations
from chimera.models.network.family import TrainingTime
from chimera.models.network.inherit import build
from chimera.models.network.mutations import mutate
from chimera.models.network.one_cycle import train_one_cycle
from chimera.models.network.scratch import Scratch
from chimera.runtime.genome import Head
from chimera.runtime.shapes import cost
from chimera.training.augment import TRANSFORMS
from tests import helpers

HEADS = [Head(), Head("avg", (2, 2)), Head("max", (64, 64), (12,), True)]


@pytest.fixture(scope="module")
def loader():
    return helpers.loader(*helpers.bands(size=17))


def trained(loader, head):
    torch.manual_seed(0)
    network = build(helpers.small_genome(loader.task, head=head), loader)
    train_one_cycle(network, loader, Sample.everything(64), Budget(12, 16))
    return network


def outputs(network, loader):
    with torch.no_grad():
        return network.eval()(loader.pixels.whole(loader.rows["val"]))


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("kind", ["widen", "deepen", "kernel", "residual"])
def test_function_preserving_mutations_leave_the_outputs_unchanged(loader, kind, head):
    parent, recipe = trained(loader, head), helpers.space(mutations={kind: 1})
    for seed in range(12):
        genome, kinds = mutate(parent.genome, 0, recipe, random.Random(seed))
        assert kinds == (kind,) and cost(genome).params > cost(parent.genome).params
        child = build(genome, loader, parent.state_dict())
        torch.testing.assert_close(
            outputs(child, loader), outputs(parent, loader), atol=1e-4, rtol=1e-4
        )


def test_networks_of_three_dimensions_inherit_and_augment_too():
    cubes = np.random.default_rng(0).integers(0, 255, (100, 9, 9, 9), np.uint8)
    loader, kinds = (
        helpers.loader(cubes, np.arange(100) % 2),
        ["widen", "deepen", "kernel", "residual"],
    )
    parent = trained(loader, HEADS[2])
    recipe = helpers.space(mutations=dict.fromkeys(kinds, 1), mutation_steps=4)
    for seed in range(4):
        genome = mutate(parent.genome, 0, recipe, random.Random(seed))[0]
        child = build(genome, loader, parent.state_dict())
        assert cost(genome).params == sum(weight.numel() for weight in child.parameters())
        assert torch.allclose(outputs(child, loader), outputs(parent, loader), atol=1e-4)
    plain = loader.pixels.whole(loader.rows["val"]).float()
    for transform in TRANSFORMS.values():
        assert (changed := transform(plain)).shape == plain.shape and not changed.equal(plain)


@pytest.mark.parametrize("head", HEADS)
def test_chains_of_them_and_the_last_growth_do_too(loader, head):
    parent = trained(loader, head)
    kinds = dict.fromkeys(["widen", "deepen", "kernel", "residual"], 1)
    recipe = helpers.space(mutations=kinds, mutation_steps=4)
    genomes = [mutate(parent.genome, 0, recipe, random.Random(seed))[0] for seed in range(15)]
    grown = Scratch(recipe, Tuning()).finalist(
        parent.genome, TrainingTime(Speed(), 1e6, 10**6, 0, 100)
    )
    assert len(grown.layers) > len(parent.genome.layers)
    for genome in (*genomes, grown):
        child = build(genome, loader, parent.state_dict())
        torch.testing.assert_close(
            outputs(child, loader), outputs(parent, loader), atol=1e-4, rtol=1e-4
        )


def test_new_channels_start_to_learn(loader):
    parent = trained(loader, Head())
    first, *rest = parent.genome.layers
    wider = replace(parent.genome, layers=(replace(first, channels=16), *rest))
    child = build(wider, loader, parent.state_dict())
    reading_new = child.layers.last.conv.weight[:, 8:]
    assert not reading_new.any()
    train_one_cycle(child, loader, Sample.everything(64), Budget(3, 16))
    assert reading_new.abs().sum((0, 2, 3)).all()


def test_a_finer_average_grid_keeps_the_function(loader):
    parent = trained(loader, Head("avg"))
    child = build(replace(parent.genome, head=Head("avg", (2, 2))), loader, parent.state_dict())
    torch.testing.assert_close(outputs(child, loader), outputs(parent, loader))


def test_only_reset_layers_lose_their_weights(loader):
    parent = trained(loader, Head())
    fates = []
    for seed in range(8):
        genome = paper_mutations.reset(parent.genome, helpers.paper_space(), random.Random(seed))
        child = build(genome, loader, parent.state_dict())
        for old, new, before, after in zip(
            parent.genome.layers, genome.layers, parent.layers, child.layers, strict=True
        ):
            if old.type != "pool":
                fates.append(all(map(torch.equal, before.parameters(), after.parameters())))
                assert fates[-1] == (old == new)
    assert set(fates) == {True, False}


def test_the_stem_whitens(loader):
    network = build(helpers.small_genome(loader.task), loader)
    features = network.stem(network.prepare(loader.examples(network.genome)))
    half = features.shape[1] // 2
    torch.testing.assert_close(features[:, :half], -features[:, half:])
    covariance = np.cov(features[:, :half].transpose(0, 1).flatten(1))
    assert covariance == pytest.approx(np.eye(half), abs=0.02)

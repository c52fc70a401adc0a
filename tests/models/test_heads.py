"""Heads on feature maps: their folds, inherited weights, tiles and cached maps."""

import json
import math
import random
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from chimera.backbones.maps import DISK_BYTES, MEMORY_BYTES, map_bytes
from chimera.core.folds import even_folds
from chimera.core.tasks import Budget, Fit, Sample, Solve
from chimera.models.head.inherit import inherit
from chimera.models.head.space import MUTATIONS, designs, passes_for, random_head
from chimera.models.probe.space import ProbeSources, whole
from chimera.runtime.backbones import Pass
from chimera.runtime.genome import Genome
from chimera.runtime.heads import HeadNetwork
from chimera.runtime.members import Members
from chimera.runtime.readout import Extractor
from chimera.runtime.shapes import map_shape
from chimera.runtime.tiling import Tiling
from chimera.runtime.trunks import BackboneCache
from chimera.training.outcome import Parent
from chimera.workers.worker import Worker
from tests import helpers
from tests.backbones import published
from tests.pretend_gpu import pretend_gpu

LEVELS = ((0.0, 255.0),)


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    return published(tmp_path_factory.mktemp("backbones") / "net", "test_resnet")


def sources(net, rows=(100, 20, 0)):
    return ProbeSources((net.backbone,), LEVELS, rows, sum(rows[:2]))


def genome_of(gene, outputs=2):
    return Genome((1, 64, 64), outputs, (gene,), pretrained=True)


def head_task(net, data, design=1, steps=60, **changes):
    gene = replace(designs(Pass(net.backbone, (64, 64)), sources(net))[design], **changes)
    rows = Sample.everything(len(data.rows["train"]) + len(data.rows["val"]))
    return Fit("a", genome_of(gene, len(data.task.names)), rows, budget=Budget(steps, 16))


def worker_for(net, data, **options):
    return Worker(data, helpers.training(**options), {net.backbone.digest: net.weights})


def cache_of(net):
    return BackboneCache(lambda _: safetensors.torch.load(net.weights))


@pytest.mark.parametrize("seed", range(200))
def test_tiles_cover_a_side_once_and_keep_no_cell_at_an_inner_edge(seed):
    rng = random.Random(seed)
    unit = rng.choice([14, 32])
    length, most = unit * rng.randint(1, 130), unit * rng.randint(3, 40)
    tiling, stride = Tiling.of(length, most, unit), rng.choice([unit, unit // 2])
    assert tiling.side <= most and tiling.starts[-1] + tiling.side == length
    cells = [np.arange(at, at + tiling.side, stride) for at in tiling.starts]
    kept = [own[part] for own, part in zip(cells, tiling.kept(stride), strict=True)]
    assert np.concatenate(kept).tolist() == list(range(0, length, stride))
    assert all(part[0] > own[0] for part, own in zip(kept[1:], cells[1:], strict=True))
    assert all(part[-1] < own[-1] for part, own in zip(kept[:-1], cells[:-1], strict=True))


def test_a_strips_tiles_join_to_its_own_maps(net):
    image, source = torch.rand(2, 1, 64, 2048) * 255, Pass(net.backbone, (64, 2048))
    maps = [
        Extractor(one, 2, (1, 64, 2048), LEVELS, cache_of(net)).stages(image)
        for one in (source, replace(source, tile=1024))
    ]
    for (expected, _), (joined, _) in zip(*maps, strict=True):
        assert torch.allclose(joined, expected, atol=1e-4)


@pytest.mark.parametrize("rows", [(100, 20, 50), (9000, 1000, 10_000), (1500, 500, 60_000)])
def test_every_pass_keeps_the_budget_and_the_images_proportions(net, rows):
    task, own = replace(helpers.TASK, shape=(1, 512, 4096)), sources(net, rows)
    passes = list(passes_for(net.backbone, task, own))
    assert max(map(map_bytes, passes)) <= min(
        MEMORY_BYTES / own.fitted_rows, DISK_BYTES / own.images
    )
    assert (passes[0].size == (512, 4096)) == (rows[0] == 100)
    assert passes[0].size[1] / passes[0].size[0] == pytest.approx(8, rel=0.2)
    assert max(one.tilings[1].side for one in passes) <= 1280


@pytest.mark.parametrize("seed", range(20))
def test_folds_keep_groups_whole_and_share_out_a_rare_class(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.arange(120) // 2)
    classes = np.where(groups < 4, 2, groups % 2)
    folds = even_folds(groups, np.eye(3)[classes], 4)
    assert len(set(zip(groups, folds, strict=True))) == 60
    assert np.bincount(folds).tolist() == [30] * 4 and set(folds[classes == 2]) == {0, 1, 2, 3}


@pytest.mark.parametrize("seed", range(30))
def test_any_child_builds_and_one_that_only_grows_starts_as_its_parent(net, seed):
    rng, passes = random.Random(seed), [Pass(net.backbone, size) for size in ((64, 64), (72, 40))]
    gene = random_head(designs(passes[0], sources(net))[0], passes, rng)
    parent, maps = HeadNetwork(genome_of(gene)).eval(), {}
    for weight in parent.parameters():
        torch.nn.init.normal_(weight, std=0.2, generator=torch.Generator().manual_seed(seed))

    def outputs(head):
        own = head.gene
        shapes = (map_shape(own.source, stage) for stage in own.stages)
        given = [maps.setdefault(shape, torch.randn(3, *shape)) for shape in shapes]
        return head.each_copy(head.pool.pooled(head.hidden(given))).detach()

    for mutate in MUTATIONS.values():
        genome = genome_of(new := mutate(gene, passes, rng))
        assert Genome.from_dict(json.loads(json.dumps(genome.to_dict()))) == genome
        inherit(child := HeadNetwork(genome).eval(), parent.state_dict())
        assert outputs(child).isfinite().all()
        grows = new.width >= gene.width and set(new.stages) >= set(gene.stages)
        grows &= len(new.kernels) >= len(gene.kernels)
        grows &= all(a >= b for a, b in zip(new.kernels, gene.kernels, strict=False))
        if grows and (new.source, new.grid, new.pool) == (gene.source, gene.grid, gene.pool):
            assert torch.allclose(outputs(child), outputs(parent), rtol=1e-3, atol=1e-3)


def test_a_head_finds_a_speck_and_is_served_as_it_was_scored(net):
    images, counts, _ = helpers.specks()
    data = helpers.dataset(images, counts)
    outcome = worker_for(net, data).run(task := head_task(net, data), None)
    assert (outcome.predictions["val"].argmax(1) == data.targets_of("val")).mean() > 0.9
    members = Members([task.genome], [safetensors.torch.load(outcome.weights)], cache_of(net))
    served = members(torch.from_numpy(images[data.rows["test"], None]))[0].softmax(1).detach()
    assert len(served) and np.allclose(served, outcome.predictions["test"], atol=0.01)


def test_no_copy_learns_its_own_fold_even_from_a_parent(net):
    rng = np.random.default_rng(0)
    data = helpers.dataset(rng.integers(256, size=(100, 64, 64), dtype="u1"), np.arange(100) % 2)
    worker, task = worker_for(net, data), head_task(net, data, 0, 80)
    parent = Parent(worker.run(task, None).weights)
    wider = head_task(net, data, 0, 80, width=64)
    outcome, labels = worker.run(replace(wider, key="b"), parent), data.targets_of("train")
    learnt = worker.predict(wider.genome, outcome.weights, "train", math.inf)
    assert (outcome.predictions["cv"][: len(labels)].argmax(1) == labels).mean() < 0.7
    state = safetensors.torch.load(outcome.weights)
    assert not state["gain"].any() or (learnt.argmax(1) == labels).mean() > 0.8


def test_heads_read_the_maps_that_a_probes_pass_left(net):
    data = helpers.dataset(*helpers.specks(60)[:2])
    worker, head = worker_for(net, data), head_task(net, data, steps=1)
    genome = sources(net).genome(data.task, whole(head.genome.map_head.source, data.task))
    probe = Solve("p", genome, head.sample, budget=Budget(60, 1), keeps_maps=True)
    assert worker.run(probe, None).passes
    assert not worker.run(head, None).passes and not worker.run(replace(head, key="b"), None).passes
    finer = head_task(net, data, steps=1, source=Pass(net.backbone, (96, 96)))
    assert worker.run(finer, None).passes and not worker.run(finer, None).passes


def test_a_pass_that_has_no_time_fails_its_head(net):
    data = helpers.dataset(*helpers.specks(60)[:2])
    task = head_task(net, data, source=Pass(net.backbone, (1024, 1024)))
    assert "too long" in worker_for(net, data).run(task, None, 0).trial.failure


def test_no_step_of_a_head_waits_for_the_device(net):
    data, counts = helpers.dataset(*helpers.specks(60)[:2]), []
    with pretend_gpu() as waits:
        for steps in (1, 2, 7):  # the first fills the cache
            task = head_task(net, data, steps=steps)
            assert worker_for(net, data, device="cuda").run(task, None).trial.ok
            counts.append(len(waits) - sum(counts))
    assert 0 < counts[1] == counts[2]

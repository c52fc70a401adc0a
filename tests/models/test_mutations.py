import math
import random
from collections import Counter
from dataclasses import replace

import pytest
import torch
from scipy.stats import norm

from chimera.errors import InputError
from chimera.models.network import mutations, paper_mutations
from chimera.models.network.mutations import MUTATIONS, mutate, random_genome, step_count
from chimera.runtime.genome import Conv, Genome, Pool, convolutions
from chimera.runtime.network import Network
from chimera.runtime.shapes import cost, shapes
from tests.helpers import TASK, paper_space, small_genome, space

ROOMY = Genome(
    (3, 200, 200),
    3,
    (*(Conv(f"c{n}", 16, norm=False) for n in range(5)), Pool("p")),
)


@pytest.mark.parametrize("seed", range(4))
def test_thousands_of_mutation_chains_build_with_the_computed_shapes(seed):
    rng = random.Random(seed)
    small = {"max_channels": 24, "max_params": 100_000}
    recipes = paper_space(**small), space(**small, mutations=dict.fromkeys(MUTATIONS, 1))
    for chain in range(500):
        size = rng.choice([(8, 8), (13, 13), (16, 9), (4, 40), (1, 24)])
        task = replace(TASK, shape=(rng.choice([1, 3, 5]), *size))
        recipe = recipes[chain % 2]
        genome = small_genome(task) if chain % 2 else random_genome(task, recipe, rng)
        for _ in range(rng.randint(1, 4)):
            genome, _ = mutate(genome, rng.randrange(8), recipe, rng)
        network, seen = Network(genome).eval(), []
        for module in (*network.layers, network.head):
            module.register_forward_pre_hook(lambda _, x, seen=seen: seen.append(x[0].shape[1:]))
        with torch.no_grad():
            assert network(torch.zeros(1, *task.shape)).shape == (1, 3)
        assert tuple(seen) == shapes(genome)
        assert sum(weight.numel() for weight in network.parameters()) == cost(genome).params
        assert Genome.from_dict(genome.to_dict()) == genome


@pytest.mark.parametrize("exhaustion", [0, 7, 26])
def test_step_counts_follow_the_folded_normal(exhaustion):
    rng, spread = random.Random(0), (1 + exhaustion) ** (1 / 3)
    counts = Counter(step_count(exhaustion, rng) for _ in range(20_000))
    for steps in range(1, 7):
        below = [norm.cdf(x, 1, spread) - norm.cdf(-x, 1, spread) for x in (steps - 1, steps)]
        assert counts[steps] / 20_000 == pytest.approx(below[1] - below[0], abs=0.012)


def test_every_step_is_applied_to_the_result_of_the_one_before():
    rng, recipe, lengths = random.Random(0), paper_space(), set()
    for _ in range(500):
        child, kinds = mutate(ROOMY, 7, recipe, rng)
        assert len(child.layers) == 6 + kinds.count("add") - kinds.count("delete")
        lengths.add(len(kinds))
    assert lengths >= {1, 2, 3, 4, 5}
    child, kinds = mutate(ROOMY, 0, paper_space(mutation_steps=4, mutations={"add": 1}), rng)
    assert (len(child.layers), kinds) == (10, ("add",) * 4)


def test_the_number_of_steps_is_the_drawn_one():
    recipe = paper_space()
    for seed in range(100):
        _, kinds = mutate(ROOMY, 7, recipe, random.Random(seed))
        assert len(kinds) == step_count(7, random.Random(seed))


def test_kinds_keep_the_papers_odds_even_where_many_draws_collapse():
    rng, recipe = random.Random(0), paper_space(mutation_steps=1)
    tight = replace(ROOMY, inputs=(3, 4, 4))
    counts = Counter(mutate(tight, 0, recipe, rng)[1][0] for _ in range(6000))
    expected = {"add": 0.3, "delete": 0.3, "change": 0.3, "reset": 0.1}
    assert {kind: n / 6000 for kind, n in counts.items()} == pytest.approx(expected, abs=0.02)


def test_new_layers_follow_the_papers_odds():
    rng, recipe = random.Random(0), paper_space()
    children = (paper_mutations.add(ROOMY, recipe, rng) for _ in range(7000))
    new = [next(x for x in child.layers if x not in ROOMY.layers) for child in children]
    kinds = Counter(getattr(layer, "mode", "conv") for layer in new)
    expected = {"conv": 0.5, "max": 0.25, "avg": 0.25}  # 5 x 1 pool against 5 convolutions
    assert {kind: n / 7000 for kind, n in kinds.items()} == pytest.approx(expected, abs=0.02)
    kernels = Counter(layer.kernel for layer in new)
    assert [kernels[k] for k in range(1, 8)] == pytest.approx([1000] * 7, rel=0.1)
    assert all(1 <= x.stride <= x.kernel and 0 <= x.padding <= x.kernel // 2 for x in new)
    assert {layer.channels for layer in new if isinstance(layer, Conv)} == {16}
    assert isinstance(paper_mutations.add(replace(ROOMY, layers=()), recipe, rng).layers[0], Conv)


def test_change_halves_to_doubles_the_channels():
    rng, recipe = random.Random(0), paper_space()
    children = [paper_mutations.change(ROOMY, recipe, rng) for _ in range(2000)]
    assert {c.channels for child in children for c in convolutions(child.layers)} == set(
        range(8, 33)
    )


def test_reset_changes_only_ids():
    child = paper_mutations.reset(ROOMY, paper_space(), random.Random(0))
    assert child != ROOMY
    assert [replace(x, id="") for x in child.layers] == [replace(x, id="") for x in ROOMY.layers]


def test_long_chains_keep_the_users_bounds_and_the_papers_head():
    bounds = {"min_depth": 2, "max_depth": 5, "min_kernel": 2, "max_kernel": 3, "max_stride": 1}
    recipe = paper_space(
        **bounds, min_channels=8, max_channels=20, max_params=5000, layer_types="conv,avg"
    )
    rng = random.Random(0)
    genome = random_genome(TASK, recipe, rng)
    for _ in range(500):
        genome, _ = mutate(genome, 3, recipe, rng)
        assert 2 <= len(genome.layers) <= 5 and cost(genome).params <= 5000
        assert all(x.kernel in (2, 3) and x.stride == 1 for x in genome.layers)
        assert all(getattr(x, "mode", "avg") == "avg" for x in genome.layers)
        assert all(8 <= conv.channels <= 20 for conv in convolutions(genome.layers))
        assert genome.head == mutations.PAPER_HEAD


def test_random_starts_have_one_to_four_layers():
    rng, recipe = random.Random(0), paper_space()
    assert {len(random_genome(TASK, recipe, rng).layers) for _ in range(200)} == {1, 2, 3, 4}


def test_impossible_bounds_are_refused():
    with pytest.raises(InputError, match="max-params"):
        random_genome(TASK, paper_space(max_params=3), random.Random(0))


def test_a_fixed_augmentation_never_mutates():
    rng, recipe = random.Random(0), space(augment="none", max_params=math.prod([10] * 6))
    assert all(not mutate(small_genome(TASK), 0, recipe, rng)[0].augment for _ in range(200))

import random
from dataclasses import replace

import pytest

from chimera.core.space import Space
from chimera.models.network.designs import DESIGNS, random_design, reference, sized
from chimera.models.network.edits import within_bounds
from chimera.runtime.shapes import cost
from tests.helpers import TASK


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (1, 2, 3), (1, 1, 500), (3, 300, 9), (40, 8, 8), (3, 512, 512)]
)
@pytest.mark.parametrize(
    "bounds",
    [{}, {"max_kernel": 1, "max_depth": 2}, {"layer_types": ("conv",), "max_params": 9000}],
)
def test_starts_exist_for_any_input_and_keep_the_bounds(shape, bounds):
    task, space, rng = replace(TASK, shape=shape), Space(**bounds), random.Random(0)
    designs = [*DESIGNS, *(random_design(rng) for _ in range(10))]
    starts = {sized(design, task, space, lambda g: cost(g).macs < 1e7) for design in designs}
    assert len(starts := starts - {None}) >= 3
    assert all(within_bounds(genome, space) for genome in (*starts, reference(task, space)))


def test_large_images_are_resized_so_that_the_stem_stays_small():
    genome = reference(replace(TASK, shape=(3, 1024, 1024)), Space())
    assert genome.stem.kernel <= 4 and genome.resolution == (64, 64)

"""Tell a task what its training pixels are like, so that its model treats new inputs alike."""

import math
from dataclasses import replace

import numpy as np

from chimera.data.load import Source
from chimera.data.mapped import each_row
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.pictures import WHITES
from chimera.runtime.ranges import value_range
from chimera.runtime.task import Task

_SAMPLED_VALUES = 2**26  # that show the range


def with_pixels(task: Task, source: Source, train: Array) -> Task:
    """Add the layout and the range of the images. `train` has the training rows, shuffled."""
    index = source.index
    hashes = index.hashes[index.sizes > 0]
    if len(hashes) > 3 and len(np.unique(hashes)) == 1:
        raise InputError("All images have the same pixels, so there is nothing to learn from.")
    sample = np.sort(train[: min(max(_SAMPLED_VALUES // math.prod(task.shape), 16), 2048)])
    layout, values = index.layout, value_range(each_row(source.images, sample))
    white, of_type = layout.white, WHITES.get(source.images.dtype)
    if white is None and of_type and values[1] > of_type / 4:
        white = of_type  # arrays state no depth, but these use their type's
    return replace(
        task,
        volumes=bool(index.sizes.max() > 1),
        spacing=layout.spacing,
        dtype=layout.dtype,
        value_range=values,
        white=white,
        proportions=layout.proportions,
        orientation=layout.orientation,
    )

"""The preparation inside an ONNX file, against that of the model."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from onnxscript import ir

from chimera.exports.preparing import add_preparation
from chimera.runtime.limits import Decoded
from chimera.runtime.resizing import conform, nearest, zoomed
from chimera.runtime.rows import to_rows
from tests.helpers import TASK


def preparing(task):
    """A graph that gives its input back."""
    shape = ["batch", task.shape[0], *(("rows", "columns") if task.segments else task.shape[1:])]
    images, same = (ir.val(name, ir.DataType.FLOAT, shape) for name in ("images", "same"))
    node = ir.node("Identity", [images], outputs=[same])
    graph = ir.Graph([images], [same], nodes=[node], opset_imports={"": 20}, name="same")
    add_preparation(graph, task)
    model = ir.to_proto(ir.Model(graph, ir_version=10)).SerializeToString()
    session = onnxruntime.InferenceSession(model)
    return lambda x: np.moveaxis(session.run(None, {"images": np.moveaxis(x, -1, 1)})[0], 1, -1)


def batches(rng, channels):
    for size in [(1, 1), (1, 300), (2000, 3), *rng.integers(1, 90, (40, 2)).tolist()]:
        yield rng.uniform(0, 255, (2, *size, channels)).astype(np.float32)


@pytest.mark.parametrize("seed", range(6))
def test_any_size_is_fitted_and_padded_as_the_model_does(seed):
    rng = np.random.default_rng(seed)
    shape = (int(rng.choice([1, 3, 5])), *rng.integers(4, 50, 2).tolist())
    task = replace(TASK, shape=shape, proportions=[shape[1:], (30, 40), None][seed % 3])
    prepare = preparing(task)
    for images in batches(rng, shape[0]):
        assert np.allclose(prepare(images), to_rows(Decoded(images), task), atol=0.05), images.shape


@pytest.mark.parametrize("zoom", [1, 0.5, 0.37])
def test_a_segmentation_is_zoomed_and_comes_back_at_the_images_size(zoom):
    prepare = preparing(replace(TASK, kind="segmentation", zoom=zoom))
    for images in batches(np.random.default_rng(0), 3):
        read = conform(images, (3, *zoomed(size := images.shape[1:3], zoom)))
        wanted = np.moveaxis(nearest(np.moveaxis(read, -1, 1), size), 1, -1)
        assert np.allclose(prepare(images), wanted, atol=0.05), images.shape

"""Let an ONNX graph take images of any size, by doing in it what `runtime.resizing` does.

ONNX's own Resize cannot average by area, so each axis is resampled from gathered pixels.
"""

from typing import Any

import numpy as np
from onnxscript import GraphBuilder, ir

from chimera.runtime.resizing import ALIKE
from chimera.runtime.task import Task

Builder = Any  # it adds ONNX's operations to a graph, as in `op.Add(x, 1)`
Value = Any  # their result: N x C x H x W images, or a size, which is a height and a width
_FLOAT, _DOUBLE, _INT = ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT64


def add_preparation(graph: ir.Graph, task: Task) -> None:
    """Prepare the graph's input, and bring any outputs that are maps back to its size."""
    op = GraphBuilder(graph).op
    prepared: Value = graph.inputs[0]
    batch, name, prepared.name = prepared.shape[0], prepared.name, "prepared"
    images = ir.val(name, _FLOAT, [batch, task.shape[0], "height", "width"])
    graph.inputs[0], own = images, op.Shape(images, start=2)
    if task.segments:
        size = _rounded(op, op.Mul(op.Cast(own, to=_DOUBLE), _exactly(op, task.zoom or 1)))
        prepared.replace_all_uses_with(_resized(op, images, size))
        for at, output in enumerate(graph.outputs):
            _replace_output(graph, at, _nearest(op, output, size, own))
    else:
        canvas = list(task.shape[1:])
        size = _fitted(op, own, canvas, task.proportions)
        corner = op.Div(op.Sub(canvas, size), 2)
        ready = _padded(
            op, _resized(op, images, size), corner, op.Sub(op.Sub(canvas, size), corner)
        )
        ready.shape = prepared.shape
        prepared.replace_all_uses_with(ready)
        for at, output in enumerate(graph.outputs):
            if output.name == "map":
                part = op.Slice(output, corner, op.Add(corner, size), [1, 2])
                whole = op.Resize(part, None, None, op.Concat([1], own, axis=0), mode="linear")
                _replace_output(graph, at, whole)
    graph.sort()


def _replace_output(graph: ir.Graph, at: int, new: Value) -> None:
    old: Value = graph.outputs[at]
    new.name, old.name = old.name, f"prepared_{old.name}"
    new.type, new.shape = old.type, ir.Shape([*old.shape[:-2], "height", "width"])
    graph.outputs[at] = new


def _exactly(op: Builder, values: Any) -> Value:
    """Sizes are computed in float64, so that they are rounded as the model rounds them."""
    return op.Constant(value=ir.tensor(np.array(values, np.float64)))


def _rounded(op: Builder, sides: Value) -> Value:
    return op.Max(op.Cast(op.Round(sides), to=_INT), 1)


def _fitted(
    op: Builder, size: Value, canvas: list[int], proportions: tuple[int, ...] | None
) -> Value:
    ratios = op.Div(op.Cast(size, to=_DOUBLE), _exactly(op, proportions or canvas))
    most, least = op.ReduceMax(ratios), op.ReduceMin(ratios)
    alike = op.Less(most, op.Mul(least, _exactly(op, ALIKE if proportions else np.inf)))
    return op.Where(alike, canvas, _rounded(op, op.Mul(op.Div(ratios, most), _exactly(op, canvas))))


def _resized(op: Builder, images: Value, size: Value) -> Value:
    for side in (op.Gather(size, 0), op.Gather(size, 1)):
        images = op.Transpose(_with_rows(op, images, side), perm=[0, 1, 3, 2])
    return images


def _with_rows(op: Builder, images: Value, rows: Value) -> Value:
    """Each new row is the mean over a window. One that is a row high interpolates linearly."""
    old = op.Cast(op.Gather(op.Shape(images), 2), to=_FLOAT)
    step = op.Div(old, new := op.Cast(rows, to=_FLOAT))
    window = op.Max(step, 1.0)
    centres = op.Mul(op.Unsqueeze(op.Range(0.5, new, 1.0), [1]), step)
    starts = op.Sub(centres, op.Mul(window, 0.5))
    read = op.Add(op.Floor(starts), op.Range(0.0, op.Add(op.Ceil(window), 1.0), 1.0))
    ends = op.Min(op.Add(starts, window), op.Add(read, 1.0))
    weights = op.Relu(op.Sub(ends, op.Max(starts, read)))
    weights = op.Div(weights, op.ReduceSum(weights, [1]))
    read = op.Cast(op.Clip(read, 0.0, op.Sub(old, 1.0)), to=_INT)
    means = op.MatMul(op.Unsqueeze(weights, [1]), op.Gather(images, read, axis=2))
    return op.Squeeze(means, [3])


def _padded(op: Builder, images: Value, before: Value, after: Value) -> Value:
    """Pad in the median colour of the border."""
    edges = (op.Reshape(op.Gather(images, [0, -1], axis=axis), [0, 0, -1]) for axis in (2, 3))
    border = op.Concat(*edges, axis=2)
    half = op.Add(op.Div(op.Shape(border, start=2), 2), 1)
    highest, _ = op.TopK(border, half, _outputs=2)
    median = op.Unsqueeze(op.ReduceMean(op.Gather(highest, [-2, -1], axis=2), [2]), [3])
    rims = op.Concat([0, 0], before, [0, 0], after, axis=0)
    return op.Add(op.Pad(op.Sub(images, median), rims), median)


def _nearest(op: Builder, maps: Value, size: Value, wanted: Value) -> Value:
    """Give each pixel of the wanted size the value that lies under its centre."""
    for at in (0, 1):
        old, new = op.Gather(size, at), op.Gather(wanted, at)
        twice = op.Mul(new, 2)
        maps = op.Gather(maps, op.Div(op.Mul(op.Range(1, twice, 2), old), twice), axis=at - 2)
    return maps

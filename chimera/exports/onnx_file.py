"""Write an ensemble as an ONNX file that prepares its images, decides, and describes itself."""

import json
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from chimera.errors import ChimeraError, import_extra
from chimera.exports.gradients import traced
from chimera.exports.onnx_model import OWN_KEY, prepares
from chimera.exports.portable import Portable, example_images
from chimera.results.evidence import evidence_map
from chimera.runtime.backbones import name_backbones
from chimera.runtime.bundle import FORMAT
from chimera.runtime.novelty import novelty
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.task import Task

log = logging.getLogger(__name__)
OPSET = 20
_MOST_INLINE = 1.5e9  # bytes of weights; a protobuf holds 2 GB in all
_STATED = ("names", "thresholds", "spacing", "white", "orientation", "mask_values", "least_areas")
_MEANINGS = {
    "novelty": "N shares of the known images that are less unusual than each, from 0 to 1",
    "map": "1 x {sides}: the evidence for the prediction at each pixel",
    "members": "N x members x outputs, before the vote. `chimera predict` reads it",
}


def describe_input(task: Task, extras: tuple[str, ...]) -> str:
    shape = ["1" if "map" in extras else "N", task.shape[0], *_sides(task)]
    size = ", of any height and width" * prepares(task)
    return f"float32, {' x '.join(map(str, shape))}{size}, in the units of the training files"


def describe_outputs(task: Task, extras: tuple[str, ...]) -> dict[str, str]:
    """What each output holds, in their order. `extras` are `novelty` and `map`, if wanted."""
    names = filter(None, (task.target.output_name, task.target.decision_name))
    sides, more = " x ".join(map(str, _sides(task))), (*extras, *["members"] * (not task.segments))
    own = dict(zip(names, task.target.output_meanings, strict=True))
    return own | {name: _MEANINGS[name].format(sides=sides) for name in more}


def _sides(task: Task) -> tuple[object, ...]:
    return ("H", "W") if prepares(task) else task.shape[1:]


class _Graph(nn.Module):
    """From prepared images to the named outputs."""

    def __init__(self, predictor: Predictor, outputs: list[str]) -> None:
        super().__init__()
        self.portable, self._outputs = Portable(predictor), outputs
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        members, target, votes = self.portable.members, self.portable.target, self.portable.votes
        stages = members.stages(images)
        pooled = members.pooled(stages)
        opinions = members.outputs(images, pooled)
        said = self.portable.vote(opinions)
        results = {target.output_name: said, "members": opinions.transpose(0, 1)}
        if target.decision_name:
            results[target.decision_name] = target.decision_graph(said)
        if "novelty" in self._outputs:
            distances = members.distances(images, pooled)
            results["novelty"] = novelty(members.familiar, distances, votes.shares)
        if "map" in self._outputs:
            aim = target.supporting(said[0])
            results["map"] = evidence_map(members, votes.shares, images, stages, aim)[None]
        return tuple(results[name] for name in self._outputs)


def onnx_weights(predictor: Predictor, path: Path) -> Path | None:
    """The second file of an ONNX model that is too large for one, as torch names it."""
    size = sum(weight.nbytes for weight in predictor.members.parameters())
    return path.with_name(f"{path.name}.data") if size > _MOST_INLINE else None


def _metadata(predictor: Predictor, extras: tuple[str, ...]) -> dict[str, str]:
    """What a program needs to know of the graph, as JSON, and the published weights in it."""
    task, votes = predictor.bundle.task, predictor.bundle.votes
    stated = {key: getattr(task, key) for key in _STATED} | {
        "inputs": {"images": describe_input(task, extras)},
        "outputs": describe_outputs(task, extras),
        OWN_KEY: {"format": FORMAT, "task": vars(task), "votes": votes.to_dict()},
    }
    texts = {key: json.dumps(value) for key, value in stated.items() if value}
    return texts | name_backbones(predictor.bundle.backbones)


def write_onnx(predictor: Predictor, path: Path, extras: tuple[str, ...] = ()) -> None:
    """A file with a `map` takes one image at a time, since its gradients are traced for one."""
    for module in ("onnxruntime", "onnxscript"):
        import_extra(module, "onnx")
    from chimera.exports.preparing import add_preparation
    from chimera.exports.simplifying import simplify

    task = predictor.bundle.task
    outputs = list(describe_outputs(task, extras))
    images = torch.from_numpy(example_images(predictor, 1 if "map" in extras else 2))
    axes = {0: "batch"} | ({2: "rows", 3: "columns"} if task.segments else {})
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    graph = _Graph(predictor, outputs)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                traced(graph, images) if "map" in extras else graph,
                (images,),
                input_names=["images"],
                output_names=outputs,
                dynamic_shapes=None if "map" in extras else (axes,),
                opset_version=OPSET,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).partition("\n")[0][:300]
        advice = "Leave out --map" if "map" in extras else "Export it as an MLflow folder"
        raise ChimeraError(f"ONNX cannot hold this model ({reason}). {advice}.") from error
    assert program is not None
    simplify(program.model)
    if prepares(task):
        add_preparation(program.model.graph, task)
    program.model.metadata_props.update(_metadata(predictor, extras))
    if weights := onnx_weights(predictor, path):
        log.info("The weights go in %s. Keep it beside %s.", weights.name, path.name)
    program.save(path, external_data=weights is not None)

"""The model card beside an export: what it does, how well, and a program that uses it."""

import json
import textwrap
from collections.abc import Iterator, Mapping

from chimera import __version__
from chimera.exports.onnx_file import OPSET, describe_input, describe_outputs
from chimera.exports.onnx_model import prepares
from chimera.reports.numbers import figure
from chimera.reports.tables import METRIC_NAMES
from chimera.runtime.bundle import Bundle
from chimera.runtime.task import Task

MARK = "<!-- A model card by Chimera -->"
_TASKS = {
    "classification": "It gives each image one of these classes",
    "multilabel": "It gives each image any of these labels",
    "regression": "It estimates these numbers for each image",
    "segmentation": "It gives each pixel one of these classes",
    "anomaly": "It finds the images that are unlike the good ones. Its one output is",
}
_ANSWERS = {
    "classification": "names[prediction[0]], probabilities[0]",
    "multilabel": "[name for name, flag in zip(names, prediction[0]) if flag]",
    "regression": "dict(zip(names, values[0].tolist()))",
    "segmentation": "{name: int((mask[0] == at).sum()) for at, name in enumerate(names)}",
    "anomaly": '"anomalous" if prediction[0, 0] else "normal", values[0, 0]',
}
_ONNX_PROGRAM = """\
import json
import numpy as np
import onnxruntime
{imports}
session = onnxruntime.InferenceSession({file!r})
names = json.loads(session.get_modelmeta().custom_metadata_map["names"])
{reading}
[{variables}] = session.run({outputs}, {{"images": images}})
print({answer})"""
_FROM_PICTURE = """\
image = ImageOps.exif_transpose(Image.open("image.jpg"))
if image.mode.startswith("I"):  # 16 bits
    image = Image.fromarray(np.uint8(np.round(np.asarray(image) / 257)))
white = Image.new("RGBA", image.size, "white")
image = Image.alpha_composite(white, image.convert("RGBA")).convert("{mode}")
images = np.atleast_3d(np.asarray(image, np.float32)).transpose(2, 0, 1)[None]"""
_FROM_SAMPLES = """\
image = Image.open("image.tif")  # grey, and of the same bit depth as the training files
images = np.asarray(image, np.float32)[None, None]"""
_FOLDER_PROGRAM = """\
from pathlib import Path
import mlflow
import pandas as pd

model = mlflow.pyfunc.load_model({folder!r})
print(model.predict(pd.DataFrame({{"image": [Path({example!r}).read_bytes()]}})))"""


def onnx_card(
    bundle: Bundle,
    uri: str | None,
    metrics: Mapping[str, float],
    file: str,
    extras: tuple[str, ...],
) -> str:
    task = bundle.task
    outputs = describe_outputs(task, extras)
    use = [
        f"- Input `images`: {describe_input(task, extras)}.{''.join(_preparation(task))}",
        *(f"- Output `{name}`: {meaning}." for name, meaning in outputs.items()),
        f"\nThe file has opset {OPSET}.\n",
        _code(_onnx_program(task, file)),
    ]
    return _card(bundle, uri, metrics, "\n".join(use))


def folder_card(bundle: Bundle, uri: str | None, metrics: Mapping[str, float], folder: str) -> str:
    task = bundle.task
    example = "volume.nii.gz" if task.volumes or task.dims == 3 else "image.jpg"
    use = (
        f"It takes files like those that it learnt from, with {task.shape[0]} channel(s), and "
        "prepares them itself. Install its `requirements.txt` first.\n\n"
    )
    use += _code(_FOLDER_PROGRAM.format(folder=folder, example=example))
    return _card(bundle, uri, metrics, use)


def _card(bundle: Bundle, uri: str | None, metrics: Mapping[str, float], use: str) -> str:
    task = bundle.task
    weights = "\n".join(
        f"{one.name}{'@' * bool(one.revision)}{one.revision} ({one.architecture}): {one.licence}"
        for one in bundle.backbones
    )
    published = [f"It holds these published weights, under these licences:\n\n{_code(weights)}"]
    rebuilt = (
        "It holds a network that was fine-tuned from a ResNet, a VGG or a logged model, whose "
        "licence applies too. timm's `a1_in1k` ResNets have Apache-2.0."
    )
    others = [rebuilt] * any(
        genome.pretrained and not genome.backbones for genome in bundle.genomes
    )
    parts = [
        f"{MARK}\n# Model card",
        f"Chimera {__version__} exported this model{' from:' if uri else '.'}",
        *[_code(uri or "")] * bool(uri),
        f"## Task: {task.kind}",
        f"{_TASKS[task.kind]}:",
        _code(json.dumps(task.names, ensure_ascii=False)),
        *_thresholds(task),
        "## Scores",
        _scores(metrics),
        "## Use",
        use,
        "## Licences",
        *(published * bool(weights) + others or ["It holds no published weights."]),
    ]
    return "\n\n".join(parts) + "\n"


def _code(text: str) -> str:
    """An indented block, in which users' names stay text."""
    return textwrap.indent(text, "    ")


def _thresholds(task: Task) -> Iterator[str]:
    cuts = {
        name: cut for name, cut in zip(task.names, task.thresholds, strict=False) if cut is not None
    }
    if cuts:
        value = "score" if task.finds_anomalies else "probability"
        yield f"It says each of these exactly when its {value} reaches the threshold:"
        yield _code(json.dumps({k: float(f"{v:.4g}") for k, v in cuts.items()}, ensure_ascii=False))
    if task.classifies and (cuts or task.balanced):
        yield "Its prediction, which the scores are of, can differ from the likeliest class."


def _scores(metrics: Mapping[str, float]) -> str:
    split = "test" if any(f"test_{name}" in metrics for name in METRIC_NAMES) else "val"
    rows = []
    for name, title in METRIC_NAMES.items():
        value, low, high = (metrics.get(f"{split}_{name}{end}") for end in ("", "_low", "_high"))
        ends = "-" if low is None else f"{figure(name, low)} to {figure(name, high)}"
        rows += [f"| {title} | {figure(name, value)} | {ends} |"] * (value is not None)
    if not rows:
        return "They are unknown, since the model's store was not at hand."
    count = f"{metrics[key]:,.0f} " if (key := f"{split}_rows") in metrics else ""
    basis = f"On {count}test images. They hold for images like those."
    if split == "val":
        basis = f"On {count}validation images, which chose the model and so flatter it."
    return "\n".join([basis, "", "| Metric | Score | 95% interval |", "| --- | --- | --- |", *rows])


def _preparation(task: Task) -> Iterator[str]:
    """What a program must do to its files, beyond decoding them."""
    if task.white:
        yield f" White is {task.white}."
    elif task.value_range:
        yield " The training values ran from {:g} to {:g}.".format(*task.value_range)
    if task.orientation:
        yield f" Turn a volume to the orientation {task.orientation}."
    if task.spacing:
        yield f" Voxels measure {' x '.join(f'{step:.4g}' for step in task.spacing)} mm."
    if task.volumes:
        yield " Each image is one slice, and `chimera predict` pools a volume's."


def _onnx_program(task: Task, file: str) -> str:
    is_picture = prepares(task) and not task.volumes and task.shape[0] in (1, 3)
    imports, reading = "", 'images = np.load("images.npy").astype(np.float32)  # as the input above'
    if is_picture and (task.white == 255 or task.dtype == "uint8"):
        imports = "from PIL import Image, ImageOps\n"
        reading = _FROM_PICTURE.format(mode="L" if task.shape[0] == 1 else "RGB")
    elif is_picture and task.shape[0] == 1:
        imports, reading = "from PIL import Image\n", _FROM_SAMPLES
    outputs = list(filter(None, (task.target.output_name, task.target.decision_name)))
    return _ONNX_PROGRAM.format(
        imports=imports,
        file=file,
        reading=reading,
        variables=", ".join(outputs),
        outputs=json.dumps(outputs),
        answer=_ANSWERS[task.kind],
    )

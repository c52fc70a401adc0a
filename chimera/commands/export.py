"""`export`: a model as an MLflow folder, or as an ONNX file."""

import shutil
from pathlib import Path

from chimera.errors import InputError
from chimera.outputs import whole
from chimera.results.export import (
    Portable,
    example_images,
    onnx_weights,
    without_stack_traces,
    write_onnx,
)
from chimera.runtime.bundle import TRAINED
from chimera.store.folders import add_backbones, add_torch_flavor, model_folder, open_predictor


@without_stack_traces()
def export(model: str, output: Path, kind: str) -> None:
    """The output appears only once it is complete, and replaces nothing."""
    if output.exists() and not (kind == "mlflow" and output.is_dir() and not any(output.iterdir())):
        raise InputError(f"{output} exists. Remove it, or give another path.")
    with model_folder(model) as folder:
        predictor = open_predictor(folder, model)
        if kind == "onnx" and (weights := onnx_weights(predictor, output)) and weights.exists():
            raise InputError(f"{weights} exists. Remove it, or give another path.")
        with whole(output) as draft:
            if kind == "onnx":
                write_onnx(predictor, draft)
            else:
                shutil.copytree(folder, draft, ignore=shutil.ignore_patterns(TRAINED))
                add_backbones(draft, predictor.bundle.backbones)
                if not predictor.bundle.task.segments:  # that flavour's images have one size
                    add_torch_flavor(draft, Portable(predictor), example_images(predictor, 2))

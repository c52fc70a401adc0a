"""`export`: a model as an MLflow folder, or as an ONNX file."""

import shutil
import tempfile
from pathlib import Path

from chimera.errors import InputError
from chimera.tracking.folders import add_torch_flavor, model_folder, open_predictor
from chimera.training.portable import Portable, example_images, without_stack_traces, write_onnx


@without_stack_traces()
def export(model: str, output: Path, kind: str) -> None:
    """The output appears only once it is complete, and replaces nothing."""
    if output.exists() and not (kind == "mlflow" and output.is_dir() and not any(output.iterdir())):
        raise InputError(f"{output} exists. Remove it, or give another path.")
    with model_folder(model) as folder:
        predictor = open_predictor(folder)
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".export", dir=output.parent) as scratch:
                draft = Path(scratch, "model")
                if kind == "onnx":
                    write_onnx(predictor, draft)
                else:
                    shutil.copytree(folder, draft)
                    add_torch_flavor(draft, Portable(predictor), example_images(predictor, 2))
                draft.replace(output)
        except OSError as error:
            raise InputError(f"{output} cannot be written: {error}.") from error

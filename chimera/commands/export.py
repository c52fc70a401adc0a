"""`export`: a model as an MLflow folder, or as an ONNX file, with its card."""

import logging
import shutil
from pathlib import Path

from chimera.errors import InputError
from chimera.exports.card import MARK, folder_card, onnx_card
from chimera.exports.checks import check_onnx
from chimera.exports.onnx_file import onnx_weights, write_onnx
from chimera.exports.origins import Origin
from chimera.exports.portable import Portable, example_images, without_stack_traces
from chimera.outputs import whole
from chimera.runtime.bundle import TRAINED
from chimera.runtime.pyfunc import Predictor
from chimera.store.folders import (
    add_backbones,
    add_metadata,
    add_torch_flavor,
    model_folder,
    open_predictor,
)

log = logging.getLogger(__name__)


@without_stack_traces()
def export(model: str, output: Path, kind: str, extras: tuple[str, ...] = ()) -> None:
    """The output appears only once it is complete, and replaces nothing but an earlier card.

    `extras` are an ONNX file's further outputs: `novelty` and `map`.
    """
    if output.exists() and not (kind == "mlflow" and output.is_dir() and not any(output.iterdir())):
        raise InputError(f"{output} exists. Remove it, or give another path.")
    if extras and kind != "onnx":
        raise InputError(f"--{extras[0]} is for an ONNX file. Give a path that ends in .onnx.")
    with model_folder(model) as folder:
        predictor, origin = open_predictor(folder, model), Origin.of(folder)
        if kind == "onnx":
            _check_extras(model, predictor, extras)
            _as_onnx(predictor, origin, output, extras)
        else:
            _as_folder(predictor, origin, output, folder)


def _check_extras(model: str, predictor: Predictor, extras: tuple[str, ...]) -> None:
    if "map" in extras and predictor.bundle.task.segments:
        raise InputError(f"{model} gives no map: its mask is its own map.")
    try:
        if "novelty" in extras:
            predictor.check_novelty()
    except ValueError as error:
        raise InputError(f"{model} gives no novelty: {error}.") from error


def _as_onnx(predictor: Predictor, origin: Origin, output: Path, extras: tuple[str, ...]) -> None:
    card, bundle = output.with_name(f"{output.name}.md"), predictor.bundle
    is_ours = card.is_file() and card.read_bytes().startswith(MARK.encode())
    for beside in (onnx_weights(predictor, output), None if is_ours else card):
        if beside and beside.exists():
            raise InputError(f"{beside} exists. Remove it, or give another path.")
    with whole(output) as draft:
        write_onnx(predictor, draft, extras)
        checked = check_onnx(predictor, draft, origin.images(bundle.task))
        text = onnx_card(bundle, origin.uri, origin.metrics, output.name, extras)
        draft.with_name(card.name).write_text(text, encoding="utf-8")
    basis = f"{checked} of the job's images" if checked else "noise, for lack of the job's images"
    log.info("The file answers as the model does on %s. Its card is %s.", basis, card)


def _as_folder(predictor: Predictor, origin: Origin, output: Path, source: Path) -> None:
    bundle = predictor.bundle
    with whole(output) as draft:
        shutil.copytree(source, draft, ignore=shutil.ignore_patterns(TRAINED))
        add_backbones(draft, bundle.backbones)
        add_metadata(draft, origin.note)
        if not bundle.task.segments:  # that flavour's images have one size
            add_torch_flavor(draft, Portable(predictor), example_images(predictor, 2))
        text = folder_card(bundle, origin.uri, origin.metrics, output.name)
        (draft / "README.md").write_text(text, encoding="utf-8")

"""Open the model that `predict` or `evaluate` is given, and import only what runs it."""

import os

from chimera.data.names import expanded
from chimera.errors import InputError
from chimera.runtime.model import Model


def open_model(reference: str, device: str) -> Model:
    """A file is an ONNX model. Anything else is a folder, a URI or a name."""
    if os.path.isfile(path := expanded(reference)):  # noqa: PTH113 - unlike pathlib, it takes any text
        from chimera.exports.onnx_model import OnnxModel

        if device not in ("auto", "cpu"):
            raise InputError("An ONNX file runs on the CPU. Leave out --device, or give its model.")
        return OnnxModel(path)
    if reference.lower().endswith(".onnx") and not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"There is no file {reference}.")
    from chimera.store.folders import load_model
    from chimera.training.device import choose_device

    chosen = choose_device(device)
    return load_model(reference).to(chosen)

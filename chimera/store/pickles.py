"""A model as the bytes of its stored files, which is what a pickled estimator holds."""

import hashlib
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import nn

from chimera.runtime.backbones import Backbone, Tap
from chimera.runtime.bundle import TRAINED, Bundle, weights_file
from chimera.runtime.genome import Genome
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.shapes import shapes
from chimera.runtime.task import Task
from chimera.store.folders import model_folder
from chimera.store.models import BUNDLE

Files = dict[str, bytes]  # by name


def model_files(uri: str) -> Files:
    """Read a result's files, without the hashes of its training images."""
    with model_folder(uri) as folder:
        return {f.name: f.read_bytes() for f in (folder / BUNDLE).iterdir() if f.name != TRAINED}


def predictor_from(files: Files) -> Predictor:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        return Predictor(Path(folder))


def files_of_pickled(old: Any) -> Files:
    """Migrate the `Predictor` in a pickle of format 1 or 2.

    Its objects have today's classes and the attributes of then, so only their data is read. Those
    classes must stay where they are in `runtime`, for such pickles to load.
    """
    files: Files = {}
    genomes = []
    for member, (genome, network) in enumerate(zip(old.bundle.genomes, old.networks, strict=True)):
        files[weights_file(member)] = _weights(network)
        genomes.append(_with_own_backbones(genome, network, old, files))
    with tempfile.TemporaryDirectory() as folder:
        task = Task.from_dict(vars(old.bundle.task))
        Bundle(task, tuple(genomes), old.bundle.votes).save(Path(folder))
        return files | {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def _with_own_backbones(genome: Genome, network: Any, old: Any, files: Files) -> Genome:
    """Add the genome's backbones to `files`, and make it name them."""
    if trunk := genome.trunk:
        backbone = _as_it_ran(trunk.backbone, network.layers[0].model, shapes(genome)[0][1:], files)
        return replace(genome, layers=(replace(trunk, backbone=backbone), *genome.layers[1:]))
    if not (gene := genome.probe):
        return genome
    models = {extractor.one: extractor.model for extractor in old.members.extractors}

    def migrated(tap: Tap) -> Tap:
        source, model = tap.source, models[tap.passes[0]]
        backbone = _as_it_ran(source.backbone, model, source.size, files)
        return replace(tap, source=replace(source, backbone=backbone))

    return replace(genome, layers=(replace(gene, taps=tuple(map(migrated, gene.taps))),))


def _as_it_ran(backbone: Backbone, model: nn.Module, size: Any, files: Files) -> Backbone:
    """A transformer's positions were resampled for one size, so it becomes a model of that size."""
    if backbone.step and hasattr(model, "set_input_size"):
        arguments = json.dumps(json.loads(backbone.arguments) | {"img_size": size})
        digest = hashlib.sha256(f"{backbone.digest}{arguments}".encode()).hexdigest()[:24]
        backbone = replace(backbone, arguments=arguments, digest=digest, native=size, step=0)
    if backbone.file not in files:
        files[backbone.file] = _weights(model)
    return backbone


def _weights(module: nn.Module) -> bytes:
    state = {name: value.contiguous().clone() for name, value in module.state_dict().items()}
    return safetensors.torch.save(state)

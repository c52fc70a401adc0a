"""timm's smallest architectures with random weights, as folders in its format."""

import json
from pathlib import Path

import safetensors.torch
import timm
import torch

from chimera.backbones.downloads import Downloads
from chimera.backbones.loading import load_backbone

ON_THE_NET = ["--from", "net", "--time-limit", "none", "--max-epochs", 1, "--no-figures"]
ARGUMENTS = {
    "test_resnet": {"channels": [8, 8, 16, 16]},
    "test_vit": {"embed_dim": 16, "depth": 4},
}


def write_backbone(folder, architecture, config=None):
    arguments = ARGUMENTS.get(architecture, {})
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = timm.create_model(architecture, **arguments)
    inputs = {key: model.pretrained_cfg[key] for key in ("input_size", "mean", "std")}
    about = {"architecture": architecture, "model_args": arguments}
    about["pretrained_cfg"] = inputs | {"license": "cc0-1.0"}
    Path(folder).mkdir(parents=True)
    Path(folder, "config.json").write_text(json.dumps(about | (config or {})))
    safetensors.torch.save_model(model, str(Path(folder, "model.safetensors")))
    return str(folder)


def published(folder, architecture):
    return load_backbone(write_backbone(folder, architecture), Downloads())

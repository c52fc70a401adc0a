"""The smallest architectures with random weights, as folders in their libraries' formats."""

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
    "densenet121": {"block_config": [1, 1, 1, 1], "growth_rate": 4},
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


_VIT = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "patch_size": 16}
_VIT |= {"intermediate_size": 32, "image_size": 64}
_STAGES = {"hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 1, 1]}
_TEXT = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 4}
TINY = {
    "vit": _VIT,
    "dinov2_with_registers": _VIT | {"use_swiglu_ffn": True},
    "clip": {"vision_config": _VIT, "text_config": _TEXT},
    "siglip": {"vision_config": _VIT, "text_config": _TEXT},
    "resnet": _STAGES | {"embedding_size": 8},
    "convnext": _STAGES,
    "swin": {"embed_dim": 4, "depths": [1] * 4, "num_heads": [1] * 4, "window_size": 2},
}


def write_transformers(folder, kind):
    """A classifier or a pair of towers, as transformers saves it, with a card."""
    from transformers import AutoConfig, AutoModel, AutoModelForImageClassification

    config = AutoConfig.for_model(kind, **TINY[kind])
    torch.manual_seed(0)
    auto = AutoModel if "text_config" in TINY[kind] else AutoModelForImageClassification
    (model := auto.from_config(config).eval()).save_pretrained(folder)
    inputs = {"image_mean": [0.7, 0.5, 0.6], "image_std": [0.2] * 3, "size": {"height": 64}}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(inputs))
    Path(folder, "README.md").write_text("---\nlicense: cc-by-4.0\n---\n")
    return model.requires_grad_(False)


def write_open_clip(folder, tower):
    from open_clip import CLIP

    text = {"vocab_size": 4, "width": 4, "heads": 1, "layers": 1}
    config = {"embed_dim": 12, "vision_cfg": tower | {"image_size": 64}, "text_cfg": text}
    torch.manual_seed(0)
    model = CLIP(**config, quick_gelu=True).eval().requires_grad_(False)
    Path(folder).mkdir(exist_ok=True)
    about = {"model_cfg": config | {"quick_gelu": True}}
    Path(folder, "open_clip_config.json").write_text(json.dumps(about))
    torch.save(model.state_dict(), Path(folder, "open_clip_pytorch_model.bin"))
    return model

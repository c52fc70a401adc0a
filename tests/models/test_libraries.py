"""Backbones in transformers' and open_clip's formats, and timm's with a card's arguments."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch

from chimera.backbones.downloads import Downloads
from chimera.backbones.loading import load_backbone
from chimera.backbones.references import Reference
from chimera.config import load_settings
from chimera.errors import InputError
from chimera.runtime.trunks import BackboneCache, read_stages
from tests.backbones import TINY, write_open_clip, write_transformers

IMAGES = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def features(reference, images=IMAGES):
    """The backbone, and the last stage's maps and pooled output, as a stored model gives them."""
    loaded = load_backbone(str(reference), Downloads())
    backbone, cache = (
        loaded.backbone,
        BackboneCache(lambda _: safetensors.torch.load(loaded.weights)),
    )
    model, indices = cache.model(backbone, images.shape[2:]), [s.index for s in backbone.stages]
    stages = read_stages(model, images, indices, backbone.token, bool(backbone.embedding))
    [(first, _)] = read_stages(model, images, indices[:1], backbone.token)
    assert first.equal(stages[0][0])
    maps, vectors = stages[-1]
    return backbone, maps, vectors.get("embedding", vectors.get("token", maps.mean((2, 3))))


@pytest.mark.parametrize("kind", TINY)
def test_transformers_features_are_the_librarys_own(tmp_path, kind):
    model = write_transformers(tmp_path, kind)
    backbone, maps, pooled = features(tmp_path)
    own = getattr(model, "vision_model", model.base_model)(IMAGES)
    last = own.last_hidden_state
    cells = last.flatten(2) if last.ndim == 4 else last[:, -maps[0, 0].numel() :].mT
    assert torch.allclose(maps.flatten(2), cells, atol=1e-5)
    wanted = last[:, 0] if own.pooler_output is None else own.pooler_output.flatten(1)
    assert torch.allclose(pooled, wanted, atol=1e-5)
    assert backbone.step and backbone.native == (64, 64) and backbone.mean == (0.7, 0.5, 0.6)
    assert backbone.licence == "cc-by-4.0"


@pytest.mark.parametrize(
    "tower",
    [
        {"layers": 4, "width": 16, "head_width": 8, "patch_size": 16},
        {"layers": [1, 1, 1, 1], "width": 4, "head_width": 32},
        {"timm_model_name": "test_convnext", "timm_pool": "", "timm_model_pretrained": False},
    ],
)
def test_open_clip_features_are_the_librarys_own(tmp_path, tower):
    model = write_open_clip(tmp_path, tower)
    backbone, _, pooled = features(tmp_path)
    assert torch.allclose(pooled, model.encode_image(IMAGES), atol=1e-5)
    assert backbone.embedding == 12 and backbone.step and backbone.mean[0] == 0.48145466


def test_a_cards_arguments_build_its_model(tmp_path):
    layers = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
    shape = {"embed_dim": 16, "depth": 2, "img_size": 64}
    model = timm.create_model("test_vit", init_values=0.5, mlp_ratio=2.5 * 2, **layers, **shape)
    safetensors.torch.save_model(model.eval(), str(tmp_path / "model.safetensors"))
    config = {"architecture": "test_vit", "model_args": shape, "input_size": [3, 64, 64]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="arguments that its card passes"):
        features(tmp_path)
    card = "init_values=1e-5, mlp_ratio=2.5*2, mlp_layer=timm.layers.SwiGLUPacked, "
    card += "act_layer=torch.nn.SiLU, dynamic_img_size=True, pretrained=True, img_size=(64, 64)"
    [start, other] = load_settings({"from": f"{tmp_path}({card}),scratch"}).start
    wanted = model.forward_head(model.forward_features(IMAGES), pre_logits=True)
    assert torch.allclose(features(start)[2], wanted, atol=1e-5) and other == "scratch"


def test_a_reference_is_parsed_and_never_run(tmp_path):
    assert Reference.of("hf-hub:lab/net@v1({'depth': 2,})") == Reference(
        "lab/net", "v1", {"depth": 2}
    )
    (odd := tmp_path / "net@2 (a=1)").mkdir()
    assert Reference.of(str(odd)) == Reference(str(odd))
    with pytest.raises(InputError, match="cannot be read"):
        Reference.of(f"lab/net(depth=open({str(tmp_path / 'made')!r}, 'w'))")
    assert not (tmp_path / "made").exists()
    with pytest.raises(InputError, match="cannot be read"):
        Reference.of("lab/net(depth=3")


def test_sharded_weights_of_half_precision_load(tmp_path):
    model = write_transformers(tmp_path, "vit")
    (tmp_path / "model.safetensors").unlink()
    model.half().save_pretrained(tmp_path, max_shard_size="20KB")
    assert len(list(tmp_path.glob("model-*.safetensors"))) > 1
    wanted = model.float().base_model(IMAGES).last_hidden_state[:, 0]
    assert torch.allclose(features(tmp_path)[2], wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "ours", "auto_map": {"AutoModel": "ours.Model"}}, "no repository's code"),
        ({"model_type": "bert"}, "no plain encoder"),
        ({"model_type": "timm_wrapper"}, "no plain encoder"),
        ({"num_hidden_layers": 5}, "do not fit"),
        ({"hidden_size": "wide"}, "cannot build"),
    ],
)
def test_a_transformers_model_that_cannot_be_used_is_refused(tmp_path, change, cause):
    write_transformers(tmp_path, "vit")
    (tmp_path / "ours.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = Path(tmp_path, "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(InputError, match=cause):
        features(tmp_path)
    assert not (tmp_path / "ran").exists()

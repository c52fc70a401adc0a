import random
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision

from chimera.backbones.architectures import ARCHITECTURES
from chimera.backbones.downloads import Downloads
from chimera.backbones.pretrained import convert, for_new_data, normalisation
from chimera.backbones.sources import DownloadError, load_pretrained
from chimera.core.tasks import Budget, Sample
from chimera.errors import InputError
from chimera.job.pretrained_starts import published
from chimera.models.network import finetune
from chimera.models.network.infer import predict
from chimera.models.network.inherit import build
from chimera.models.network.mutations import mutate
from chimera.models.network.one_cycle import train_one_cycle
from chimera.models.network.transfer import adapt, at_side, cut, native
from chimera.runtime.network import Network
from chimera.runtime.shapes import shapes
from tests import helpers


def loaded(genome, weights):
    network = Network(genome).eval()
    missing, unexpected = network.load_state_dict(weights, strict=False)
    assert not unexpected and set(missing) <= {"mean", "std", "temperature"}
    return network


@torch.no_grad()
def assert_same_outputs(ours, theirs, side=224):
    images = torch.randn(1, 3, side, side)
    expected = theirs.eval()(images)
    assert expected.std() > 0.01
    torch.testing.assert_close(ours(images), expected, atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def resnet18():
    return helpers.downloaded("resnet18")


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_real_weights_give_their_sources_outputs(name):
    source = helpers.downloaded(name)
    theirs = timm.create_model(f"{name}.a1_in1k", pretrained=True)
    assert_same_outputs(loaded(source.genome, source.weights), theirs)


@pytest.mark.parametrize("name", [n for n in ARCHITECTURES if n not in ("resnet18", "resnet50")])
def test_random_weights_give_torchvisions_outputs(name):
    torch.manual_seed(0)
    theirs = torchvision.models.get_model(
        name, **({"init_weights": False} if "vgg" in name else {})
    )
    for key, tensor in theirs.state_dict().items():
        if tensor.ndim == 4:
            torch.nn.init.kaiming_uniform_(tensor, a=0.5 * ("resnet" in name))
        elif "running" in key:
            tensor += 0.3 * torch.rand_like(tensor)
    assert_same_outputs(loaded(*convert(name, theirs.state_dict())), theirs)


def test_timms_names_for_a_vggs_layers_are_understood():
    theirs = timm.create_model("vgg11_bn")
    genome, weights = convert("vgg", theirs.state_dict())
    assert torch.equal(weights["head.hidden0.weight"], theirs.pre_logits.fc1.weight)
    assert torch.equal(weights["head.output2.bias"], theirs.head.fc.bias) and genome.layers[0].norm


def test_a_file_loads_however_it_was_saved(tmp_path):
    state = torchvision.models.resnet18(num_classes=7).state_dict()
    safetensors.torch.save_file(state, tmp_path / "a.safetensors")
    torch.save(
        {"epoch": 3, "state_dict": {f"module.{k}": v for k, v in state.items()}}, tmp_path / "b.pth"
    )
    for name in ("a.safetensors", "b.pth"):
        weights = load_pretrained(str(tmp_path / name)).weights
        assert torch.equal(
            weights["layers.layer2_0.shortcut.conv.weight"], state["layer2.0.downsample.0.weight"]
        )
    torch.save(torchvision.models.resnet18(), tmp_path / "whole.pt")
    (tmp_path / "junk.safetensors").write_text("junk")
    for name in ("whole.pt", "junk.safetensors"):
        with pytest.raises(InputError, match="never loaded"):
            load_pretrained(str(tmp_path / name))
    torch.save(state | {"layer1.0.se.fc1.weight": torch.ones(3)}, tmp_path / "odd.pt")
    with pytest.raises(InputError, match=r"has the layer 'layer1\.0\.se\.fc1'"):
        load_pretrained(str(tmp_path / "odd.pt"))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("torchvision/mobilenet_v2", r"layer 'features\.0\.2', a ReLU6"),
        ("torchvision/resnet101", r"layer 'layer3\.6\.conv1'"),
        ("timm/resnet18.nothing", "no weights"),
        ("resnet19", "is no file"),
    ],
)
def test_unsupported_models_are_refused_by_the_layers_name(name, cause):
    with pytest.raises(InputError, match=cause):
        published(name, helpers.dataset(*helpers.bands()), helpers.space(), Downloads(), [])


def test_a_failed_download_says_how_to_supply_the_file(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(DownloadError, match=r"resnet34\.a2_in1k/resolve/main/model.+file's path"):
        load_pretrained("timm/resnet34.a2_in1k")


def on_new_data(source, loader, side=32):
    genome = at_side(adapt(source.genome, loader.task, helpers.space()), side)
    weights = for_new_data(source.weights, source.genome, genome)
    return genome, weights


@pytest.mark.parametrize("scale", [1, 257, 1 / 255])
def test_grey_images_in_any_unit_get_the_weights_own_normalisation(resnet18, scale):
    images, labels = helpers.bands(size=32, noise=80)
    scaled = images if scale == 1 else images.astype(np.float32) * scale
    loader = helpers.loader(scaled, labels)
    genome, weights = on_new_data(resnet18, loader)
    weights |= normalisation(resnet18.mean, resnet18.std, scaled[..., None])
    ours = build(genome, loader, weights).eval()
    theirs = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    colour = torch.from_numpy(images[:4, None]).repeat(1, 3, 1, 1) / 255
    expected = theirs.forward_features(
        torchvision.transforms.Normalize(resnet18.mean, resnet18.std)(colour)
    )
    found = ours.body(torch.from_numpy(scaled[:4, None]))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_other_channel_counts_share_the_first_filters(resnet18):
    images, labels = helpers.bands(size=32)
    loader = helpers.loader(images[..., None].repeat(6, 3), labels)
    first = build(
        *(lambda g, w: (g, loader, w))(*on_new_data(resnet18, loader))
    ).layers.conv1.conv.weight
    torch.testing.assert_close(first.sum(1), resnet18.weights["layers.conv1.conv.weight"].sum(1))


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "vgg11_bn"])
@pytest.mark.parametrize("kind", ["add", "delete", "change", "reset"])
def test_the_papers_mutations_work_on_imported_genomes(name, kind):
    genome = native(adapt(ARCHITECTURES[name](helpers.TASK), helpers.TASK, helpers.paper_space()))
    inside = 0
    for seed in range(12):
        child, kinds = mutate(
            genome,
            0,
            helpers.paper_space(mutations={kind: 1}, mutation_steps=1),
            random.Random(seed),
        )
        assert kinds == (kind,) and child.head == genome.head
        inside += [x.id for x in child.layers] == [x.id for x in genome.layers]
        with torch.device("meta"):
            network = Network(child).eval()
            assert network.body(torch.zeros(1, 3, 16, 16)).shape[1:] == shapes(child)[-1]
    assert bool(inside) == ("resnet" in name)


def test_a_mutation_inside_a_block_keeps_the_other_weights(resnet18):
    loader = helpers.loader(*helpers.bands(size=32))
    genome, weights = on_new_data(resnet18, loader)
    recipe = helpers.paper_space(mutations={"reset": 1}, mutation_steps=1)
    children = (mutate(genome, 0, recipe, random.Random(seed))[0] for seed in range(99))
    child = next(c for c in children if [x.id for x in c.layers] == [x.id for x in genome.layers])
    state = build(child, loader, weights).state_dict()
    lost = [key for key in weights if key not in state or not torch.equal(state[key], weights[key])]
    assert len({key.rsplit(".", 2)[0] for key in lost}) == 1 and ".body." in lost[0]


def test_the_fitted_output_layer_classifies(resnet18):
    loader = helpers.loader(*helpers.bands(200, size=32))
    genome, weights = on_new_data(resnet18, loader)
    network = build(
        replace(cut(genome, 4), head=replace(genome.head, grid=(3, 1))), loader, weights
    )
    assert finetune.fit_output(network, loader, Sample.everything(136), 100, np.inf) == 100
    assert (
        np.mean(predict(network, loader, loader.rows["val"]).argmax(1) == loader.val_targets) > 0.9
    )


def test_frozen_layers_stay(resnet18):
    loader = helpers.loader(*helpers.bands(size=32))
    genome, weights = on_new_data(resnet18, loader)
    network = build(replace(cut(genome, 4), frozen=3), loader, weights)
    train_one_cycle(network, loader, Sample.everything(16), Budget(16, 8))
    state = network.state_dict()
    changed = {
        k.split(".")[1] for k in weights if k in state and not torch.equal(state[k], weights[k])
    }
    assert changed == {"layer1_1"}

"""Jobs that start from pretrained networks and from logged models."""

import json
import re

import mlflow
import numpy as np
import pytest
import safetensors.torch
from sklearn.metrics import roc_auc_score

from chimera.store.lineage import networks_of
from chimera.store.models import read_predictions, read_weights
from tests import helpers
from tests.helpers import (
    FAST,
    PAPER_SEARCH,
    bands,
    brightness,
    candidate_tags,
    invoke,
    run_json,
    run_process,
)

SMALL = ["--max-params", 700_000, "--members", 1]  # ResNet-18's first two stages


@pytest.fixture
def medical(client):
    """In MedMNIST's layout."""
    arrays = {}
    for seed, (split, count) in enumerate({"train": 60, "val": 21, "test": 30}.items()):
        images, labels = bands(count, seed, size=20, noise=120)
        arrays |= {f"{split}_images": images, f"{split}_labels": (labels[:, None] > 0).astype("u1")}
    np.savez("medical.npz", **arrays)
    return arrays


def test_a_fine_tuned_finalist_is_refitted_and_searches_go_on_from_before_that(client, medical):
    helpers.downloaded("resnet18")
    options = [*FAST, *SMALL, "--max-epochs", 2, "--iterations", 0]
    result = run_json("gaggle", "--data", "medical.npz", "--from", "resnet18", *options)
    tags = candidate_tags(client, "medical")
    assert tags["batch1/screen/rung1/start1"]["parent"] == "resnet18"
    assert all(found["parent"] for found in tags.values())
    tuned, refit = tags["batch1/final1"], tags["batch1/final1/refit"]
    assert (tuned["refitted"], refit["refitted"], refit["train_rows"]) == ("false", "true", "81")
    assert refit["val_loss"] == tuned["val_loss"] and refit["test_loss"] != tuned["test_loss"]
    table = mlflow.pyfunc.load_model(result["model_uri"]).predict(medical["test_images"])
    area = roc_auc_score(medical["test_labels"][:, 0], table["probability_1"])
    assert result["metrics"]["test_auc"] == pytest.approx(area, abs=0.02)
    for method in ("greedy", "paper"):
        uri = run_json("prune", "medical", "--method", method)["model_uri"]
        members = json.loads(
            client.get_model_version("medical", uri.split("/")[-1]).tags["members"]
        )
        assert tuned["uri"] not in members
    [before] = networks_of(client, refit["uri"])
    assert before.trial.task.key == "batch1/final1"
    assert len(read_predictions(client, before.model_id)["val"]) == 21


def test_by_default_scratch_and_the_portfolio_compete_but_offline_it_is_scratch(
    client, medical, tmp_path
):
    helpers.downloaded("resnet18")
    options = [
        "search",
        "--data",
        "medical.npz",
        *FAST,
        *SMALL[:2],
        "--max-epochs",
        1,
        "--iterations",
        0,
    ]
    run = client.get_run(run_json(*options)["run_id"])
    starts = json.loads(run.data.params["from"])
    assert starts[:2] == ["scratch", "resnet18"] and "timm/resnet18.a1_in1k" in starts
    assert {"", "resnet18"} <= {t["parent"] for t in candidate_tags(client, "medical").values()}
    offline = {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path / "hub"),
        "HF_HUB_CACHE": str(tmp_path / "hub"),
    }
    printed = run_process(
        "chimera",
        *helpers.overridden([*options, "--name", "offline"]),
        cwd=tmp_path,
        errors=True,
        **offline,
    )
    assert "starts from scratch alone" in printed
    assert not any(t["parent"] == "resnet18" for t in candidate_tags(client, "offline").values())


def test_the_paper_recipe_starts_from_mutated_copies(client, medical):
    helpers.downloaded("resnet18")
    options = [
        *PAPER_SEARCH,
        *SMALL[:2],
        "--max-epochs",
        1,
        "--iterations",
        0,
        "--config",
        "rate.toml",
    ]
    helpers.write("rate.toml", "learning_rate = 1e-4")
    run_json("search", "--data", "medical.npz", "--from", "resnet18", *options)
    for tags in candidate_tags(client, "medical").values():
        assert tags["parent"] == "resnet18" and tags["mutations"]
        assert json.loads(tags["genome"])["head"]["grid"] == [1, 1]


@pytest.mark.parametrize("command", [["baseline"], ["boost", "--members", 1, "--recipe", "paper"]])
def test_a_pretrained_baseline_starts_from_the_weights(client, medical, command):
    source, name = helpers.downloaded("resnet18"), "layers.layer3_1.body.conv1.conv.weight"
    options = ["--model", "resnet18", "--pretrained", "--max-epochs", 1, "--time-limit", "none"]
    uri = run_json(*command, "--data", "medical.npz", *options)["model_uri"]
    [member] = networks_of(client, uri)
    trained = safetensors.torch.load(read_weights(client, member.model_id))[name]
    assert 0.9 < np.corrcoef(trained.flatten(), source.weights[name].flatten())[0, 1] < 1


@pytest.mark.parametrize("options", [FAST, PAPER_SEARCH])
def test_on_its_own_data_a_logged_model_brings_its_split(client, bands_file, options):
    split = ["--split-seed", 5, "--val-share", 0.3]
    first = run_json("gaggle", "--data", bands_file, *FAST, *split)
    second = run_json("search", "--data", bands_file, *options, "--from", "bands", "--name", "on")
    versions = (client.get_model_version(name, "1") for name in ("bands", "on"))
    assert len({version.tags["val_data"] for version in versions}) == 1
    assert client.get_run(second["run_id"]).data.params["split_seed"] == "5"
    if options is FAST:
        best = min(member.trial.val_loss for member in networks_of(client, first["model_uri"])[:4])
        starts = [t for key, t in candidate_tags(client, "on").items() if "from" in key]
        assert min(float(t["val_loss"]) for t in starts) == pytest.approx(best, abs=0.01)
    run_json("baseline", "--data", bands_file, "--max-epochs", 1, "--name", "other")
    result = invoke("search", "--data", bands_file, "--from", "bands", "--from", "models:/other/1")
    assert result.exit_code == 2 and "share a split" in result.stderr


def test_a_logged_model_brings_its_groups_and_is_not_tested_on_what_it_learnt(client):
    images, labels = bands(90)
    helpers.write_folders("in", images[:80], labels[:80])
    brief = ("baseline", "--data", "in", "--time-limit", "none", "--max-epochs", 1)
    first = run_json(*brief, "--group-by", r"(\d)\.png")
    again = (*brief, "--model", "models:/in/1", "--pretrained")
    assert "test_with_twins_loss" not in run_json(*again)["metrics"]
    assert len({client.get_model_version("in", n).tags["val_data"] for n in "12"}) == 1
    helpers.write_folders("in", images, labels)
    followed = run_json(*again, "--name", "other")
    assert "test_with_twins_loss" not in followed["metrics"]
    assert run_json("compare", "models:/in/1", "other")["rows"] == first["metrics"]["test_rows"]
    drawn = run_json(*again, "--name", "anew", "--split-seed", 3)
    [note] = (note for note in drawn["comparison"]["notes"] if "starting model" in note)
    seen = int(re.search(r"(\d+) of the test", note)[1])
    assert drawn["metrics"]["test_rows"] == 18 - seen < 18


def test_a_logged_model_moves_to_other_images_and_another_task(client, bands_file):
    run_json("search", "--data", bands_file, *FAST)
    images, levels = brightness(300)
    np.savez("r.npz", x=images.repeat(2, 1)[..., None].repeat(3, 3), y=levels)
    [member] = networks_of(client, "models:/bands@champion")
    longer = ("--max-epochs", 16, "--members", 1)
    result = run_json(
        "gaggle", "--data", "r.npz", *FAST, *longer, "--from", f"models:/{member.model_id}"
    )
    assert result["metrics"]["test_mae"] < 15  # guessing gives 37
    result = invoke("search", "--data", "r.npz", "--from", "models:/bands/9")
    assert result.exit_code == 2 and "models:/bands/9 is no candidate" in result.stderr

"""`prune` and `best`, from the registry alone."""

import itertools
import json

import mlflow
import numpy as np
import pytest
from mlflow.store.model_registry.dbmodels.models import SqlModelVersion
from sqlalchemy import event

from chimera.store import registry
from chimera.store.candidates import read_candidates
from chimera.store.ground_truth import read_truth
from chimera.store.models import read_predictions
from tests.helpers import PAPER, bands, invoke, run_json


def boost(data, members, *options):
    return run_json(
        "boost",
        "--data",
        data,
        "--recipe",
        "paper",
        "--max-epochs",
        2,
        "--members",
        members,
        *options,
    )


def test_setting_a_tag_reads_no_other_version(client, tmp_path):
    client.create_registered_model("many")
    for _ in range(5):
        client.create_model_version("many", str(tmp_path))
    loaded = set()

    def note(version, _):
        loaded.add(version.version)

    event.listen(SqlModelVersion, "load", note)
    registry.set_tag(client, "many", 2, "role", "archive")
    event.remove(SqlModelVersion, "load", note)
    assert loaded == {2} and client.get_model_version("many", "2").tags == {"role": "archive"}


def test_prune_repeats_the_jobs_pruning_with_the_data_gone(client, bands_file):
    job = boost(bands_file, 5, "--min-members", 2)
    bands_file.unlink()
    pruned = run_json("prune", "bands")
    assert pruned["metrics"] == job["metrics"] and not pruned["champion"]
    greedy = run_json("prune", "bands", "--method", "greedy", "--promote")
    assert greedy["model_uri"] == "models:/bands/3" and greedy["champion"]
    assert (
        len(json.loads(client.get_model_version("bands", "3").tags["members"])) == greedy["members"]
    )
    assert len(mlflow.pyfunc.load_model("models:/bands@champion").predict(bands(4)[0])) == 4


def test_only_greedy_uses_rejected_candidates(client, bands_file):
    run_json("gaggle", "--data", bands_file, *PAPER)
    assert run_json("prune", "bands", "--method", "paper")["candidates"] == 4
    assert run_json("prune", "bands", "--method", "greedy")["candidates"] == 12
    assert run_json("best", "bands")["candidates"] == 4


def test_best_finds_the_validation_pick_and_the_oracle_and_registers_neither(client, bands_file):
    truth = read_truth(client, boost(bands_file, 5)["run_id"])
    analysis = run_json("best", "bands", "--vote", "mean")
    stored = [read_predictions(client, c.model_id) for c in read_candidates(client, "bands")]
    subsets = [s for size in range(1, 6) for s in itertools.combinations(stored, size)]
    for pick, split in (("validation", "val"), ("oracle", "test")):
        right = (sum(p[split] for p in s).argmax(1) == getattr(truth, split) for s in subsets)
        assert analysis[pick]["metrics"][f"{split}_accuracy"] == pytest.approx(
            max(r.mean() for r in right)
        )
    assert analysis["exhaustive"] and len(registry.versions(client, "bands")) == 1
    assert "oracle" in invoke("best", "bands").stdout


def test_best_says_what_it_does_beyond_twenty(client, bands_file):
    boost(bands_file, 22)
    result = invoke("best", "bands", "--json")
    analysis = json.loads(result.stdout)
    assert (analysis["candidates"], analysis["considered"], analysis["exhaustive"]) == (
        22,
        20,
        False,
    )
    assert "only the 20 best" in result.stderr


def test_jobs_combine_only_on_the_same_data_and_split(client, bands_file):
    first, second = (boost(bands_file, 2, "--seed", seed)["run_id"] for seed in (0, 1))
    other = boost(bands_file, 3, "--split-seed", 1)["run_id"]
    assert run_json("prune", "bands")["candidates"] == 3
    assert run_json("prune", "bands", "--run", first, "--run", second)["candidates"] == 4
    for arguments, cause in (
        (["bands", "--run", first, "--run", other], "differ in their data or its split"),
        (["bands", "--run", "abc"], "has no candidates"),
        (["absent"], "has no absent-candidates"),
        (["x' OR name != '"], "letters, digits"),
    ):
        for command in ("prune", "best"):
            result = invoke(command, *arguments)
            assert result.exit_code == 2 and cause in result.stderr


def test_reads_stay_complete_past_mlflows_page_sizes(client, bands_file):
    """MLflow's pages hold 100 logged models, 1,000 runs, and here 500 versions."""
    boost(bands_file, 1)
    [real] = registry.versions(client, "bands-candidates")
    for _ in range(1050):
        client.create_model_version(
            real.name, real.source, real.run_id, {k: real.tags[k] for k in real.tags}
        )
    assert registry.PAGE_SIZE < 1051
    assert [c.version for c in read_candidates(client, "bands")] == list(np.arange(1, 1052))

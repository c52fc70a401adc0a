"""The remedies for a selection that overfits a few subjects."""

import numpy as np
import pytest

from chimera.paper.pruning import by_uncertainty, prune
from chimera.store.ground_truth import read_truth
from tests.helpers import (
    FAST,
    NUMBERS,
    PAPER,
    brightness,
    candidate_tags,
    invoke,
    load,
    paper,
    run_json,
)


def save(name, targets=None, val_groups=4):
    images, levels = brightness(160)
    levels = levels if targets is None else targets
    groups = np.concatenate([np.arange(80) % 4, 4 + np.arange(80) % val_groups])
    parts = {"x": images, "y": levels, "groups": groups}
    halves = {"train": slice(80), "val": slice(80, None)}
    np.savez(name, **{f"{k}_{s}": v[rows] for k, v in parts.items() for s, rows in halves.items()})
    return levels


@pytest.mark.parametrize("options", [[*PAPER, "--batches", 1], FAST])
def test_the_search_never_reads_the_labels_that_are_held_back(client, options):
    levels = save("true.npz")
    data = load("true.npz", hold_back=0.5, test_share=0)
    held = data.rows["val"][-data.held_back :]
    assert len(held) == 40 and not set(data.groups[held]) & set(data.groups[data.rows["val"][:40]])
    levels[held] = levels[held[::-1]]
    save("scrambled.npz", levels)
    searches, results = [], []
    for name in ("true", "scrambled"):
        job = ("gaggle", "--data", f"{name}.npz", "--hold-back", 0.5, "--test-share", 0, *options)
        results.append(run_json(*job))
        found = candidate_tags(client, name).items()
        searches.append({key: (t["genome"], t["role"], t["val_searched_mae"]) for key, t in found})
    assert searches[0] == searches[1]
    first, second = (result["metrics"]["val_held_back_mae"] for result in results)
    assert first != second
    truth = read_truth(client, results[0]["run_id"])
    assert (truth.deciding(None), truth.deciding("searched")) == (slice(40, 80), slice(0, 40))
    assert run_json("prune", "true", "--method", "uncertainty", "--select-on", "all")["members"]


def test_one_group_that_alone_decides_gets_a_warning(client):
    for groups, warned in ((1, True), (4, False)):
        save("few.npz", val_groups=groups)
        done = invoke(
            "baseline",
            "--data",
            "few.npz",
            "--test-share",
            0,
            "--recipe",
            "paper",
            "--max-epochs",
            1,
        )
        assert ("One group alone decides" in done.stderr) == warned
    refusal = invoke("prune", "few", "--select-on", "held-back")
    assert refusal.exit_code == 2 and "--hold-back" in refusal.stderr


def test_uncertainty_drops_a_member_that_suits_only_most_groups():
    rng = np.random.default_rng(0)
    targets, groups = rng.normal(size=(200, 1)), np.arange(200) % 10
    sound = targets + rng.normal(0, 0.4, (3, 200, 1))
    narrow = targets + 2.0 * (groups == 0)[:, None]
    arguments = (NUMBERS, np.concatenate([[narrow], sound]), targets, [1] * 4, paper(), groups)
    assert 0 in prune(*arguments)[0]
    assert sorted(by_uncertainty(*arguments)[0]) == [1, 2, 3]

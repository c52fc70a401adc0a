import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from chimera.metrics.intervals import intervals
from chimera.runtime.targets import counted
from chimera.runtime.votes import softmax
from tests.helpers import NUMBERS, TASK


@pytest.mark.parametrize("seed", range(5))
def test_counted_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    targets, counts = rng.choice(3, 200, p=[0.7, 0.2, 0.1]), rng.integers(4, size=(2, 200))
    found = softmax(np.eye(3)[targets] + rng.integers(3, size=(200, 3)))
    balanced = [balanced_accuracy_score(targets, found.argmax(1), sample_weight=c) for c in counts]
    areas = [roc_auc_score(targets, found, sample_weight=c, multi_class="ovr") for c in counts]
    assert counted.balanced_accuracy(found, targets, counts) == pytest.approx(balanced)
    assert counted.auc(found, targets, counts) == pytest.approx(areas)


def test_auc_is_the_same_for_many_small_classes_beside_large_ones():
    rng = np.random.default_rng(0)
    targets = rng.permutation(np.r_[np.arange(300) % 60, np.arange(200) % 2])
    counts = rng.integers(1, 4, size=(2, 500))
    found = softmax(np.eye(60)[targets] + rng.integers(3, size=(500, 60))).round(3)  # with ties
    areas = [
        np.mean([roc_auc_score(targets == k, found[:, k], sample_weight=c) for k in range(60)])
        for c in counts
    ]
    assert counted.auc(found, targets, counts) == pytest.approx(areas)


def test_intervals_cover_the_truth_only_if_they_know_the_groups():
    """Each of 30 subjects is classified all right, with probability 0.7, or all wrong."""
    rng, groups, covered = np.random.default_rng(0), np.arange(150) // 5, np.zeros(2)
    for _ in range(40):
        targets = rng.integers(3, size=150)
        found = np.eye(3)[(targets + (rng.random(30) > 0.7)[groups]) % 3]
        for at, given in enumerate((groups, np.arange(150))):
            ends = intervals(TASK, found, targets, given)
            covered[at] += ends["accuracy_low"] <= 0.7 <= ends["accuracy_high"]
    assert covered[0] >= 35 and covered[1] <= 30


def test_a_flawless_score_or_one_group_gives_no_certainty():
    targets = np.arange(12) % 3
    ends = intervals(TASK, np.eye(3)[targets], targets, np.arange(12))
    assert ends["accuracy_low"] == pytest.approx(0.7575, abs=1e-3) and ends["auc_low"] < 0.9
    ends = intervals(NUMBERS, np.arange(12.0)[:, None], np.zeros((12, 1)), np.zeros(12))
    assert ends["mae_low"] < 4 < 7 < ends["mae_high"]

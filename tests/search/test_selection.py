from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from chimera.core.predictions import Predictions
from chimera.data.prepare import with_metric
from chimera.errors import InputError
from chimera.metrics import scores
from chimera.paper.pruning import prune
from chimera.paper.subsets import members_of, subset_errors
from chimera.paper.voting import VOTES
from chimera.runtime.shapes import mflops
from chimera.runtime.targets.classes import calibration_error
from chimera.runtime.targets.counted import auc
from chimera.runtime.votes import Votes, softmax, temper
from chimera.search.scorer import Scorer
from chimera.search.selection import Entry, select
from tests.helpers import NUMBERS, TASK, rules, small_genome

GENOME = small_genome(TASK)
ONE = mflops(GENOME)


def greedy(task, predictions, targets, costs, limits, trusted=(), groups=None):
    """The selector, with a pruning's arguments. Each member costs `ONE`."""
    rows = np.arange(len(targets))
    scorer = Scorer(task, targets, rows if groups is None else groups, np.ones(3) / 3, 0.1)
    entries = [
        Entry(GENOME, Predictions(rows, p), at in trusted) for at, p in enumerate(predictions)
    ]
    selection = select(entries, scorer, limits)
    return selection.members, selection.votes


def constants(*values):
    """Regression members that each give one value, where the truth is 0."""
    return NUMBERS, np.array(values, float)[:, None, None], np.zeros((1, 1)), [ONE] * len(values)


def classifiers(skills, rows=300, seed=0):
    rng = np.random.default_rng(seed)
    targets = rng.integers(3, size=rows)
    signal = np.array(skills)[:, None, None] * np.eye(3)[targets]
    return softmax(signal + rng.normal(size=signal.shape)), targets


def test_pruning_stops_at_the_first_drop_that_would_hurt():
    assert prune(*constants(9, 1, -1.2, 5), rules(vote="mean"))[0] == [1, 2]
    # Dropping -4 hurts, although the best member alone would beat all three.
    assert prune(*constants(0.1, 3, -4), rules(vote="mean"))[0] == [0, 1, 2]


@pytest.mark.parametrize("choose", [prune, greedy])
def test_selection_keeps_the_floor_and_the_cost_limit(choose):
    assert choose(*constants(1, 2, 3, 4), rules())[0] == [0]
    assert choose(*constants(1, 2, 3, 4), rules(min_members=3))[0] == [0, 1, 2]
    predictions, targets = classifiers([1] * 6)
    assert len(choose(TASK, predictions, targets, [ONE] * 6, rules())[0]) > 2
    assert len(choose(TASK, predictions, targets, [ONE] * 6, rules(max_mflops=2.5 * ONE))[0]) == 2
    with pytest.raises(InputError, match="max-mflops"):
        choose(*constants(1), rules(max_mflops=ONE / 2))


def test_greedy_weighs_by_repeats_and_ignores_the_useless():
    task, predictions, targets, costs = constants(50, 1, -3)
    kept, votes = greedy(
        task, predictions.repeat(60_000, 1), targets.repeat(60_000, 0), costs, rules()
    )
    assert kept == [1, 2] and votes.weights[:, 0] == pytest.approx([0.75, 0.25], abs=0.01)


def test_greedy_is_calibrated_on_rows_that_it_never_saw():
    predictions, targets = classifiers([1, 1, 1, 0], rows=20_000)
    kept, votes = greedy(TASK, predictions[:, :5000], targets[:5000], [1.0] * 4, rules(), range(4))
    unseen = predictions[kept, 5000:]
    assert sorted(kept) == [0, 1, 2]
    assert calibration_error(unseen.mean(0), targets[5000:]) > 0.15
    assert calibration_error(votes.combine(unseen), targets[5000:]) < 0.02


def test_on_few_groups_greedy_leans_on_the_trusted_and_on_many_it_does_not():
    def trusted_share(groups):
        predictions, targets = classifiers([1.5, 1.5, -1, *[1.5] * 8], 6000)
        dealt = np.arange(6000) % groups
        kept, votes = greedy(TASK, predictions, targets, [], rules(), [0, 1, 2], dealt)
        assert 2 not in kept  # no luck explains a loss like that
        return votes.weights[np.array(kept) < 2, 0].sum()

    assert trusted_share(30) > 0.9 > 0.4 > trusted_share(6000)


def test_a_lead_within_few_groups_is_no_clear_lead():
    targets, rows = np.zeros(400, int), np.arange(400)
    lucky = np.where(rows < 100, 0.9, 0.48)
    first, second = (Predictions(rows, np.c_[p, 1 - p, 0 * p]) for p in (lucky, 0 * lucky + 0.5))
    by_rows, by_groups = (Scorer(TASK, targets, g, np.ones(3) / 3, 0) for g in (rows, rows // 100))
    assert by_rows.clearly_behind(second, first) and not by_groups.clearly_behind(second, first)


@pytest.mark.parametrize(("skill", "mixed"), [(1.5, True), (0.2, False)])
def test_kinds_with_different_rows_mix_unless_one_is_clearly_behind(skill, mixed):
    predictions, targets = classifiers([1.5, skill], 1000)
    rows = np.arange(1000)
    entries = [
        Entry(GENOME, Predictions(rows[first:], own[first:]), True)
        for own, first in zip(predictions, (0, 800), strict=True)
    ]
    selection = select(entries, Scorer(TASK, targets, rows, np.ones(3) / 3, 0), rules())
    assert sorted(selection.members) == [0, 1][: 1 + mixed]
    assert len(selection.predictions.rows) == (200 if mixed else 1000)


@pytest.mark.parametrize("choose", [prune, greedy])
def test_the_metric_decides_the_selection(choose):
    """Of 180 rows of one class and 20 of the other, each member gets other ones right."""
    targets = np.repeat([0, 1], [180, 20])
    cautious = np.r_[[0.02] * 180, [0.98] * 10, [0.01] * 10]
    eager = np.r_[[0.02] * 150, [0.99] * 30, [0.98] * 20]
    ordered = 0.2 + 0.01 * targets
    second = np.stack([cautious, eager, ordered])
    predictions, task = np.stack([1 - second, second], 2), replace(TASK, names=("a", "b"))
    for metric, best in (("accuracy", 0), ("balanced_accuracy", 1), ("auc", 2)):
        given = (with_metric(task, metric), predictions, targets, [1.0] * 3, rules())
        assert choose(*given)[0][0] == best, metric


def test_a_flawless_validation_set_does_not_give_certainty():
    targets = np.arange(30) % 3
    probabilities = softmax(2.0 * np.eye(3)[targets])
    assert (
        0.9
        < temper(probabilities, scores.fit_temperature(TASK, probabilities, targets)).max()
        < 0.99
    )


def test_calibration_error_is_the_gap_between_confidence_and_accuracy():
    probabilities = np.tile([0.9, 0.1], (10, 1))
    assert calibration_error(probabilities, np.arange(10) % 2) == pytest.approx(0.4)


@pytest.mark.parametrize("seed", range(5))
def test_auc_matches_scikit_learn_with_ties_and_absent_classes(seed):
    [probabilities], targets = classifiers([1], seed=seed)
    probabilities = probabilities.round(1)
    for rows in (targets >= 0, targets != 1):
        p, t = probabilities[rows], targets[rows]
        areas = [roc_auc_score(t == label, p[:, label]) for label in np.unique(t)]
        assert auc(p, t, np.ones(len(t))) == pytest.approx(np.mean(areas))
    assert "auc" not in scores.metrics(TASK, probabilities, 0 * targets, 0)


def brute_force(task, votes, predictions, targets, subset):
    chosen = members_of(subset)
    confusions = None if votes.confusions is None else votes.confusions[chosen]
    combined = Votes(votes.weights[chosen], confusions).combine(predictions[chosen])
    return scores.error(task, combined, targets)


@pytest.mark.parametrize("members", [1, 2, 7, 20])
@pytest.mark.parametrize(
    "case", ["mean", "accuracy", "confusion", "ties", "regression", "balanced"]
)
def test_subset_errors_match_brute_force(members, case):
    rng, task = np.random.default_rng(members), TASK
    predictions, targets = classifiers(rng.uniform(0, 2, members), rows=600 if members < 20 else 40)
    if case == "ties":
        predictions = np.eye(3)[predictions.argmax(2)]
    if case == "regression":
        task, predictions, targets = NUMBERS, predictions[..., :2], rng.random((len(targets), 2))
    if case == "balanced":
        task = replace(TASK, metric="balanced_accuracy", balanced=True)
    vote = {"ties": "mean", "regression": "accuracy", "balanced": "accuracy"}.get(case, case)
    votes = VOTES[vote](task, predictions, targets)
    errors = subset_errors(task, votes, predictions, targets)
    assert len(errors) == 2**members and errors[0] == np.inf
    for subset in rng.integers(1, 2**members, 150).tolist():
        assert errors[subset] == pytest.approx(
            brute_force(task, votes, predictions, targets, subset)
        )

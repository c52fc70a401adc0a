import math

import numpy as np
import pytest

from chimera.core.tasks import TrainTask
from chimera.core.trials import Trial
from chimera.paper.boosting import Evidence, boost, gaggle
from chimera.paper.sampling import STRATEGIES, failed_rows
from chimera.paper.voting import VOTES
from tests.helpers import NUMBERS, TASK, rules, small_genome

FAILED = np.arange(1000) < 200


def draw(strategy, failed=FAILED, **given):
    return STRATEGIES[strategy](failed, rules(**given), np.random.default_rng(0))


def test_none_keeps_the_training_set():
    sample = draw("none")
    assert sample.rows.tolist() == list(range(1000)) and sample.weights is None


def test_failed_keeps_every_failure_and_a_share_of_the_rest():
    rows = draw("failed").rows
    assert len(set(rows)) == len(rows) == 600 and set(range(200)) <= set(rows)
    assert len(draw("failed", np.zeros(9, bool), keep_correct=0).rows) == 2


def test_resample_draws_by_weight():
    rows = draw("resample", alpha=2).rows
    odds = 200 * math.exp(1.6) / (200 * math.exp(1.6) + 800 * math.exp(-1.6))
    assert len(rows) == 1000 and np.mean(rows < 200) == pytest.approx(odds, abs=0.03)


def test_loss_weighs_each_row():
    assert draw("loss").weights[[0, -1]] == pytest.approx([math.exp(0.8), math.exp(-0.8)])


def test_regression_rows_fail_above_the_tolerance_or_the_median():
    predictions, targets = np.array([[1.0], [-2], [3], [4]]), np.zeros((4, 1))
    assert failed_rows(NUMBERS, predictions, targets, None).tolist() == [0, 0, 1, 1]
    assert failed_rows(NUMBERS, predictions, targets, 1.5).tolist() == [0, 1, 1, 1]


def test_votes_weigh_by_accuracy_or_inverse_error():
    targets, predictions = np.array([0, 1, 2, 0]), np.eye(3)[[[0, 1, 2, 0], [0, 0, 0, 1]]]
    assert VOTES["mean"](TASK, predictions, targets).combine(predictions)[1] == pytest.approx(
        [0.5, 0.5, 0]
    )
    assert VOTES["accuracy"](TASK, predictions, targets).combine(predictions)[1] == pytest.approx(
        [0.2, 0.8, 0]
    )
    values = np.array([[[1.0]], [[3.0]]])
    assert VOTES["accuracy"](NUMBERS, values, np.zeros((1, 1))).weights[:, 0] == pytest.approx(
        [0.75, 0.25]
    )


def test_the_confusion_vote_corrects_a_member_that_is_reliably_wrong():
    targets = np.arange(90) % 3
    predictions = np.eye(3)[(targets + 1) % 3][None]
    combined = VOTES["confusion"](TASK, predictions, targets).combine(predictions)
    assert (combined.argmax(1) == targets).all()
    assert combined.sum(1) == pytest.approx(1) and combined.min() > 0


def toy():
    """Every network is right on all rows but the first 10."""
    targets, samples = np.arange(40) % 3, {}
    guesses = np.eye(3)[np.where(np.arange(40) < 10, (targets + 1) % 3, targets)]

    def fit(sample, key, to_come):
        samples[key] = sample
        job = TrainTask(key, small_genome(TASK), sample)
        return [Trial(job, 1.0), Trial(job, failure="diverged")]

    return fit, Evidence(TASK, targets, targets, lambda trial, split: guesses), samples


def test_boost_grows_the_ensemble_and_prunes_at_the_end():
    fit, evidence, _ = toy()
    ensembles = boost(fit, evidence, rules(min_members=2), ["a", "b", "c", "d"])
    assert [len(ensemble.members) for ensemble in ensembles] == [1, 2, 3, 2]


def test_gaggle_prunes_every_batch_and_draws_from_the_whole_training_set():
    fit, evidence, samples = toy()
    ensembles = gaggle(fit, evidence, rules(batches=3))
    assert [len(ensemble.members) for ensemble in ensembles] == [1, 1, 1]
    assert [len(sample.rows) for sample in samples.values()] == [40, 25, 25]
    assert set(range(10)) == set(samples["batch2"].rows[:10])
    assert set(samples["batch3"].rows) != set(samples["batch2"].rows)

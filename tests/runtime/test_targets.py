"""What every kind of target must keep to."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn import metrics

from chimera.runtime.targets import TARGETS
from chimera.runtime.task import Task
from chimera.runtime.votes import Votes
from tests.helpers import ROOT, TASK, run_process

RNG = np.random.default_rng(0)
CASES = {
    "classification": (TASK, np.arange(20) % 3),
    "regression": (
        Task("regression", TASK.shape, ("x", "y", "z"), (5.0, 0.0, 1.0), (2.0, 1.0, 0.1)),
        RNG.normal(size=(20, 3)),
    ),
    "multilabel": (
        Task("multilabel", TASK.shape, TASK.names),
        RNG.choice([0, 1, np.nan], (20, 3)),
    ),
}
OUTPUTS = RNG.normal(size=(2, 20, 3))


# Those two fit no probe, and have tests of their own.
@pytest.fixture(params=sorted(TARGETS.keys() - {"segmentation", "anomaly"}))
def case(request):
    task, targets = CASES[request.param]
    return task.target, targets


def test_training_and_scoring_have_one_loss(case):
    target, targets = case
    tensors = map(torch.from_numpy, (OUTPUTS[0], target.encode(targets)))
    scored = target.row_losses(target.decode(OUTPUTS[0]), targets, 0.5)
    assert target.training_losses(*tensors, 0.5, 0).numpy() == pytest.approx(scored)


def test_a_perfect_probe_gives_the_targets(case):
    target, targets = case
    predictions = target.decode(target.ridge_targets(target.encode(targets)))
    assert target.decide(predictions) == pytest.approx(np.nan_to_num(targets))


def test_the_exported_vote_is_the_models(case):
    target, _ = case
    votes = Votes(np.tile([[1.0], [3.0]], 3), temperature=0.7 if target.exact else 1)
    constants = {name: torch.from_numpy(array) for name, array in target.constants(votes).items()}
    found = target.graph(torch.from_numpy(OUTPUTS), votes, constants)
    assert found.numpy() == pytest.approx(votes.combine(target.decode(OUTPUTS)))


@pytest.mark.parametrize("seed", range(4))
def test_each_labels_metrics_are_scikit_learns_on_its_known_rows(seed):
    rng, task = np.random.default_rng(seed), CASES["multilabel"][0]
    flags, counts = rng.choice([0, 1, np.nan], (60, 3)), rng.integers(3, size=(2, 60))
    found = (rng.random(flags.shape) * 0.7 + 0.2 * (flags == 1)).round(1)
    references = {
        "average_precision": metrics.average_precision_score,
        "auc": metrics.roc_auc_score,
        "f1": lambda truth, own, **weights: metrics.f1_score(truth, own >= 0.5, **weights),
    }
    known = [(flags[rows, at], found[rows, at], rows) for at, rows in enumerate(flags.T >= 0)]
    for name, reference in references.items():
        each = [[reference(t, s, sample_weight=own[r]) for t, s, r in known] for own in counts]
        assert task.target.headline[name](found, flags, counts) == pytest.approx(np.mean(each, 1))
    for (truth, own, _), cut in zip(known, task.target.fit_thresholds(found, flags), strict=True):
        assert metrics.f1_score(truth, own >= cut) == max(
            metrics.f1_score(truth, own >= other) for other in np.unique(own)
        )


@pytest.mark.parametrize("seed", range(5))
def test_intervals_cover_nine_in_ten_and_widen_with_the_error(seed):
    rng, task = np.random.default_rng(seed), replace(CASES["regression"][0], counts=(1, 0, 0))
    predicted = rng.uniform(0, 10, (2, 1000, 3))
    truth = np.dstack(
        [rng.poisson(predicted[..., :1]), predicted[..., 1:] + rng.standard_t(2, (2, 1000, 2))]
    )
    truth[0, 0, 2] = 1e9
    task = replace(task, margins=task.target.fit_margins(predicted[0], truth[0]))
    ends = task.target.interval(predicted[1])
    for at, name in enumerate(task.names):
        low, high = (ends[f"prediction_{name}_{end}"] for end in ("low", "high"))
        assert 0.86 < ((low <= truth[1, :, at]) & (truth[1, :, at] <= high)).mean() < 0.94
        assert np.median(high - low) < 10 and (low.min() == 0) == (name == "x")
    margins = ends["prediction_x_high"] - predicted[1, :, 0]
    assert margins[predicted[1, :, 0] > 8].min() > 1.5 * margins[predicted[1, :, 0] < 2].max()


def test_a_count_is_never_below_zero_in_the_export_either():
    target = replace(CASES["regression"][0], centre=(0, 0, 0), counts=(True, False, False)).target
    votes = Votes(np.ones((2, 3)))
    constants = {name: torch.from_numpy(array) for name, array in target.constants(votes).items()}
    values = votes.combine(target.decode(OUTPUTS))
    assert values[:, 0].min() == 0 > values[:, 1].min()
    assert target.graph(torch.from_numpy(OUTPUTS), votes, constants).numpy() == pytest.approx(
        values
    )


def test_selection_loads_no_torch():
    code = "import sys, chimera.paper.boosting, chimera.paper.subsets; print(*sys.modules)"
    loaded = run_process(sys.executable, "-c", code, cwd=ROOT).split()
    assert "chimera.runtime.targets.classes" in loaded and "torch" not in loaded

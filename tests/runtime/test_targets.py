"""What every kind of target must keep to."""

import sys

import numpy as np
import pytest
import torch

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
}
OUTPUTS = RNG.normal(size=(2, 20, 3))


@pytest.fixture(params=TARGETS)
def case(request):
    task, targets = CASES[request.param]
    return task.target, targets


def test_training_and_scoring_have_one_loss(case):
    target, targets = case
    tensors = map(torch.from_numpy, (OUTPUTS[0], target.encode(targets)))
    scored = target.row_losses(target.decode(OUTPUTS[0]), targets, 0.5)
    assert target.training_losses(*tensors, 0.5, 0).numpy() == pytest.approx(scored)


def test_a_perfect_read_out_gives_the_targets(case):
    target, targets = case
    predictions = target.decode(target.ridge_targets(target.encode(targets)))
    assert target.decide(predictions) == pytest.approx(targets)


def test_the_exported_vote_is_the_models(case):
    target, _ = case
    votes = Votes(np.tile([[1.0], [3.0]], 3), temperature=0.7 if target.calibrates else 1)
    constants = {name: torch.from_numpy(array) for name, array in target.constants(votes).items()}
    found = target.graph(torch.from_numpy(OUTPUTS), votes, constants)
    assert found.numpy() == pytest.approx(votes.combine(target.decode(OUTPUTS)))


def test_selection_loads_no_torch():
    code = "import sys, chimera.ensemble.boost, chimera.ensemble.subsets; print(*sys.modules)"
    loaded = run_process(sys.executable, "-c", code, cwd=ROOT).split()
    assert "chimera.runtime.targets.classes" in loaded and "torch" not in loaded

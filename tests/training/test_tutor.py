"""What a student learns from a lesson."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from chimera.core.tasks import Budget, Sample
from chimera.core.tuning import TUNING
from chimera.models.network.infer import predict
from chimera.models.network.inherit import build
from chimera.models.network.one_cycle import train_one_cycle
from chimera.models.student.loss import DistillationLoss
from chimera.models.student.soft_targets import SoftTargets
from chimera.training.augment import pasted
from tests import helpers


@pytest.mark.parametrize("shape", [(1, 9, 14), (3, 6, 5, 7)])
def test_a_pasted_image_holds_its_stated_share_of_the_one_before(shape):
    torch.manual_seed(0)
    images = torch.arange(64.0).view(-1, *[1] * len(shape)).expand(-1, *shape)
    mixed, shares = pasted(images)
    assert torch.allclose((mixed == images.roll(1, 0)).flatten(1).float().mean(1), shares)
    assert 16 < shares.count_nonzero() < 48


@pytest.mark.parametrize("mixing", [False, True])
def test_a_student_learns_from_unlabelled_images_what_no_label_says(mixing):
    torch.manual_seed(0)
    images, truth = helpers.bands(60)
    loader = helpers.loader(images, np.random.default_rng(0).permutation(truth))
    more, answers = helpers.bands(400, 1)
    unasked = np.full((len(loader.targets), 3), np.nan)
    said = np.concatenate([unasked, np.eye(3)[answers]])
    lesson = SoftTargets(said, np.nan_to_num(said), more[..., None], 100, 1.0)
    distillation = DistillationLoss(lesson, loader, replace(TUNING, mixing=mixing))
    network = build(helpers.small_genome(loader.task), loader)
    sample = Sample.everything(len(loader.train_targets))
    train_one_cycle(network, loader, sample, Budget(60, 32), distillation=distillation)
    exam = distillation.exam(network, Sample(sample.rows[5:]))
    assert np.mean(exam[:100].argmax(1) == answers[:100]) > 0.8
    assert np.isfinite(exam[100:105]).all() and np.isnan(exam[105:]).all()


def test_a_labelled_image_is_learnt_as_the_mean_of_its_label_and_its_answer():
    torch.manual_seed(0)
    loader = helpers.loader(*helpers.brightness(200))
    known = np.concatenate([loader.train_targets, loader.val_targets])
    nothing = np.zeros((0, 8, 8, 1), np.uint8)
    distillation = DistillationLoss(
        SoftTargets(known + 40, np.zeros((len(known), 2)), nothing, 0, 1.0), loader, TUNING
    )
    network = build(helpers.small_genome(loader.task), loader)
    sample = Sample.everything(len(loader.train_targets))
    train_one_cycle(network, loader, sample, Budget(80, 32), distillation=distillation)
    excess = predict(network, loader, loader.rows["val"]) - loader.val_targets
    assert excess.mean() == pytest.approx(20, abs=5)

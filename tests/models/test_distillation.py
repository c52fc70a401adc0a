"""What a student learns from soft targets."""

import numpy as np
import pytest
import torch

from chimera.core.tasks import Budget, Sample
from chimera.core.tuning import Tuning
from chimera.models.network.infer import predict
from chimera.models.network.inherit import build
from chimera.models.network.one_cycle import train_one_cycle
from chimera.models.student.lessons import Lessons
from chimera.models.student.soft_targets import SoftTargets
from chimera.training.pixels import Pixels
from tests import helpers


def test_a_student_learns_from_unlabelled_images_what_no_label_says():
    torch.manual_seed(0)
    images, truth = helpers.bands(60)
    loader = helpers.loader(images, np.random.default_rng(0).permutation(truth))
    more, answers = helpers.bands(400, 1)
    unasked = np.full((len(loader.targets), 3), np.nan)
    said = np.concatenate([unasked, np.eye(3)[answers]])
    distillation = Lessons(SoftTargets(said, more[..., None], 1.0), loader, Tuning()).batches
    network = build(helpers.small_genome(loader.task), loader)
    sample = Sample.everything(len(loader.train_targets))
    train_one_cycle(network, loader, sample, Budget(60, 32), distillation=distillation)
    new, classes = helpers.bands(100, 2)
    pixels = Pixels(new[..., None], loader.device)
    assert (
        np.mean(predict(network, loader, torch.arange(100), pixels=pixels).argmax(1) == classes)
        > 0.7
    )


def test_a_labelled_image_is_learnt_as_the_mean_of_its_label_and_its_answer():
    torch.manual_seed(0)
    loader = helpers.loader(*helpers.brightness(200))
    known = np.concatenate([loader.train_targets, loader.val_targets])
    nothing = np.zeros((0, 8, 8, 1), np.uint8)
    distillation = Lessons(SoftTargets(known + 40, nothing, 1.0), loader, Tuning()).batches
    network = build(helpers.small_genome(loader.task), loader)
    sample = Sample.everything(len(loader.train_targets))
    train_one_cycle(network, loader, sample, Budget(80, 32), distillation=distillation)
    excess = predict(network, loader, loader.rows["val"]) - loader.val_targets
    assert excess.mean() == pytest.approx(20, abs=5)

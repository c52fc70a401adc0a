"""What a student learns from a lesson."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from chimera.core.lessons import Lesson
from chimera.core.tasks import Budget, Sample
from chimera.core.tuning import TUNING
from chimera.training.augment import pasted
from chimera.training.infer import predict
from chimera.training.inherit import build
from chimera.training.one_cycle import train_one_cycle
from chimera.training.tutor import Tutor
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
    feed = helpers.feed(images, np.random.default_rng(0).permutation(truth))
    more, answers = helpers.bands(400, 1)
    unasked = np.full((len(feed.targets), 3), np.nan)
    said = np.concatenate([unasked, np.eye(3)[answers]])
    lesson = Lesson(said, np.nan_to_num(said), more[..., None], 100, 1.0)
    tutor = Tutor(lesson, feed, replace(TUNING, mixing=mixing))
    network = build(helpers.small_genome(feed.task), feed)
    sample = Sample.everything(len(feed.train_targets))
    train_one_cycle(network, feed, sample, Budget(60, 32), tutor=tutor)
    exam = tutor.exam(network, Sample(sample.rows[5:]))
    assert np.mean(exam[:100].argmax(1) == answers[:100]) > 0.8
    assert np.isfinite(exam[100:105]).all() and np.isnan(exam[105:]).all()


def test_a_labelled_image_is_learnt_as_the_mean_of_its_label_and_its_answer():
    torch.manual_seed(0)
    feed = helpers.feed(*helpers.brightness(200))
    known = np.concatenate([feed.train_targets, feed.val_targets])
    nothing = np.zeros((0, 8, 8, 1), np.uint8)
    tutor = Tutor(Lesson(known + 40, np.zeros((len(known), 2)), nothing, 0, 1.0), feed, TUNING)
    network = build(helpers.small_genome(feed.task), feed)
    sample = Sample.everything(len(feed.train_targets))
    train_one_cycle(network, feed, sample, Budget(80, 32), tutor=tutor)
    excess = predict(network, feed, feed.rows["val"]) - feed.val_targets
    assert excess.mean() == pytest.approx(20, abs=5)

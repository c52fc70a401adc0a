"""How students are judged: on many rows, against goals that a teacher has smoothed."""

import math
from dataclasses import replace

import numpy as np

from chimera.core.folds import folds_of
from chimera.core.predictions import Predictions
from chimera.core.tasks import Sample
from chimera.core.trials import Trial
from chimera.job.recipes.workflow import Context
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.votes import Array
from chimera.search.course import Course
from chimera.search.standings import Examiner

_SIZES = PORTFOLIO.students


def examiner(context: Context, goals: Array) -> Examiner:
    """The `goals` are of unlabelled images, and then of the training and validation entries."""
    truth, delta = context.journal.truth, context.settings.huber_delta
    goals, known = goals[: len(goals) - len(truth.val) + truth.searched], truth.labelled[1]
    groups = np.append(known.max() + 1 + np.arange(len(goals) - len(known)), known)

    def predictions(trial: Trial) -> Predictions:
        said = context.evaluator.exam(trial)[: len(goals)]
        rows = np.flatnonzero(np.isfinite(said + goals[: len(said)]).all(1))
        return Predictions(rows, said[rows])

    return Examiner(truth.task, goals, groups, truth.guess, delta, predictions)


def for_students(course: Course, context: Context) -> Course:
    """Brief trials need few rows, so up to half of the training rows judge them instead.

    A start that has trained on this data has seen those, and then none do.
    """
    share, groups = _SIZES.search_share, course.groups
    course = replace(course, tuning=replace(course.tuning, race_share=share, runoff_share=share))
    others = len(course.judge.targets) - len(context.journal.truth.trained)
    wanted = _SIZES.most_examined - others
    if wanted <= 0 or groups is None or any(start.ready for start in context.checkpoints):
        return course
    taught = np.flatnonzero(folds_of(groups, max(math.ceil(len(groups) / wanted), 2)))
    return replace(course, raced=Sample(taught)) if 3 * len(taught) > len(groups) else course

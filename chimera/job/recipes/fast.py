"""The fast recipe: it spends a given time as well as it can."""

from collections.abc import Iterator
from dataclasses import replace

from chimera.backbones.architectures import named_model
from chimera.core.predictions import Predictions
from chimera.core.space import Space
from chimera.core.tasks import Sample
from chimera.core.trials import Trial
from chimera.job.recipes.exams import examiner, for_students
from chimera.job.recipes.workflow import Context
from chimera.models.network.family import Sources
from chimera.models.network.fine_tuned import FineTuned
from chimera.search.colony import Bees, Colony
from chimera.search.course import Course, Limits
from chimera.search.fast import fast_search
from chimera.search.long_training import fit_for, timed_round, to_the_deadline
from chimera.search.rules import SelectionRules
from chimera.search.standings import Judge
from chimera.search.vote import Ballot

_UNTIMED_ITERATIONS = 2


def judge_of(context: Context) -> Judge:
    evaluator, truth, delta = context.evaluator, context.journal.truth, context.settings.huber_delta
    if context.exam is not None:
        return examiner(context, context.exam)
    rows = slice(truth.searched)

    def predictions(trial: Trial) -> Predictions:
        return Predictions.of_first_rows(evaluator.predict(trial, "val")[rows])

    targets, groups = truth.val[rows], truth.val_groups[rows]
    return Judge(truth.task, targets, groups, truth.guess, delta, predictions)


def _course(context: Context, sample: Sample) -> Course:
    settings, evaluator, truth = context.settings, context.evaluator, context.journal.truth
    course = Course(
        evaluate=evaluator.evaluate,
        clock=context.clock,
        judge=judge_of(context),
        sample=sample,
        held_out=truth.rows,
        space=settings.part(Space),
        limits=settings.part(Limits),
        tuning=settings.tuning,
        groups=context.train_groups,
    )
    return course if context.exam is None else for_students(course, context)


def search(context: Context, sample: Sample, key: str, to_come: int) -> Iterator[Colony]:
    """A job of format 1 had another scheduler. What it finished enters the first race."""
    settings = context.settings
    sources = Sources(
        context.evidence.task, settings.from_scratch, context.checkpoints, context.readable
    )
    bees = settings.part(Bees)
    if bees.iterations is None and not settings.limit_seconds:
        bees = replace(bees, iterations=_UNTIMED_ITERATIONS)
    veterans = [
        found.trial
        for found in context.journal.candidates
        if found.format == 1 and found.weight_bytes and not found.refitted
    ]
    first = to_come == settings.batches
    course = _course(context, sample)
    ballot = _ballot(context, course.judge) if first and context.readable else None
    return fast_search(course, sources, bees, key, to_come, veterans * first, ballot)


def _ballot(context: Context, judge: Judge) -> Ballot:
    (targets, groups), settings = context.journal.truth.labelled, context.settings

    def left_out(trial: Trial) -> Predictions:
        return Predictions.of_first_rows(context.evaluator.left_out(trial))

    judge = replace(judge, targets=targets, groups=groups, predictions=left_out)
    return Ballot(judge, settings.part(SelectionRules), settings.members)


def member(
    context: Context, sample: Sample, key: str, to_come: int, delta: float | None
) -> list[Trial]:
    """One copy of the hand-designed network, in its share of the time left."""
    course, speed, parent = _course(context, sample), context.clock(key), None
    if context.checkpoints:
        found = context.checkpoints[0]
        genome, parent = found.genome, found.key
        if not found.ready:
            time = course.time(speed, timed_round(course, genome, speed, to_come))
            if speed.left is not None:
                time = course.time(speed, speed.left / to_come, scored=True)
            genome = FineTuned(course.space, course.tuning).sized(genome, time)
    else:
        genome = named_model(context.settings.model, context.evidence.task, course.space)
    genome = course.family(genome).trainable(genome)
    seconds = timed_round(course, genome, speed, to_come)
    task = replace(fit_for(course, key, genome, parent, speed, seconds, False), delta=delta)
    return course.evaluate([to_the_deadline(course, task, speed) if to_come == 1 else task])

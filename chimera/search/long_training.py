"""The task for one long training: its seconds, and the augmentations that it may adopt."""

from dataclasses import replace

from chimera.core.space import MIRRORS
from chimera.core.speed import Speed
from chimera.core.tasks import Fit
from chimera.core.trials import Trial
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.genome import Genome
from chimera.search.course import Course


def untimed_seconds(course: Course, genome: Genome, speed: Speed) -> float:
    """Nominal seconds for `max_epochs`, with as much again for a larger network."""
    return 2 * course.limits.max_epochs * course.rows * genome.fresh_views / speed.rate(genome)


def long_fit(
    course: Course, key: str, parent: Trial, genome: Genome, speed: Speed, seconds: float
) -> Fit:
    grown = ("grow",) if genome != parent.task.genome else ()
    unsure = course.judge.unlearnt(parent) > course.tuning.poor
    task = fit_for(course, key, genome, parent.task.key, speed, seconds, unsure)
    return replace(task, mutations=grown)


def fit_for(
    course: Course,
    key: str,
    genome: Genome,
    parent: str | None,
    speed: Speed,
    seconds: float,
    unsure: bool,
) -> Fit:
    """A long training. If it is `unsure` what the network may yet learn, mirrors come late.

    A network that has learnt only part of a label tolerates the mirror that erases the rest.
    A training of few epochs has no time to wait for that.
    """
    budget = course.budget(genome, speed, seconds)
    images = budget.steps * budget.batch
    worth, late = course.worth_adopting(genome, images), tuple[str, ...]()
    repeats = images >= PORTFOLIO.scratch.late_mirrors_from * course.rows
    if parent is None:
        late = worth
    elif unsure and course.family(genome).slow_starter and repeats:
        late = tuple(name for name in worth if name in MIRRORS)
    adopt = tuple(name for name in worth if name not in late)
    return Fit(key, genome, course.sample, parent, budget=budget, adopt=adopt, adopt_later=late)


def timed_round(course: Course, genome: Genome, speed: Speed, rounds: int) -> float:
    """The seconds of training in one of so many rounds, which share the time left."""
    if speed.left is None:
        return untimed_seconds(course, genome, speed)
    share = max(course.left(speed), 0) / rounds
    return max(share - course.overhead(genome, speed), share / 2, speed.per_module)


def to_the_deadline(course: Course, task: Fit, speed: Speed) -> Fit:
    """For a job's last training. The worker measures its scoring, and leaves just that time."""
    if speed.left is None or course.reserve:
        return task
    return replace(task, budget=replace(task.budget, seconds=max(speed.left, speed.per_module)))

"""Between the race and the members: a run-off, and the survivors' scores on all rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

from chimera.core.space import MIRRORS
from chimera.core.tasks import ALL_ROWS, Score, Scored
from chimera.core.trials import Trial
from chimera.search.course import Course
from chimera.search.long_training import long_fit, untimed_seconds
from chimera.search.standings import Entrant


def fully_scored(course: Course, trials: Sequence[Trial], key: str) -> list[Trial]:
    """The same networks on all rows, as far as that is cheap. Selection can then use them."""
    speed, tasks = course.clock(key), {}
    left = course.tuning.fallback_share * course.left(speed)
    for number, task in enumerate((trial.task for trial in trials), 1):
        seconds = speed.scoring_seconds(task.genome, sum(course.held_out)) / speed.workers
        if task.scored != ALL_ROWS and (left := left - seconds) >= 0:
            tasks[task.key] = Score(f"{key}{number}", task.genome, course.sample, task.key)
    found = {t.task.parent: t for t in course.evaluate(list(tasks.values())) if not t.failure}
    return [found.get(trial.task.key, trial) for trial in trials]


def run_off(
    course: Course, field: Sequence[Entrant], most: float, scored: Scored, key: str
) -> list[Entrant]:
    """A longer rung, with each entrant at the size that it would be shipped in.

    They share part of the time left, up to `most` seconds.
    """
    speed, tasks = course.clock(key), []
    if (left := course.left(speed)) <= 0:
        return list(field)
    seconds = min(course.tuning.runoff_share * left, most) / math.ceil(len(field) / speed.workers)
    for number, entrant in enumerate(field, 1):
        genome, whole = entrant.genome, left - seconds * (len(field) - 1)
        if speed.left is None:
            whole = untimed_seconds(course, genome, speed)
        genome = course.family(genome).finalist(genome, course.time(speed, whole, scored=True))
        task = long_fit(course, f"{key}{number}", entrant.trial, genome, speed, seconds)
        adopt = tuple(name for name in task.adopt if name not in MIRRORS)
        tasks.append(replace(task, scored=scored, adopt=adopt, adopt_later=()))
    return [
        entrant if trial.failure else replace(entrant, trial=trial, before=entrant.trial)
        for entrant, trial in zip(field, course.evaluate(tasks), strict=True)
    ]

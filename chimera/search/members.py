"""The last stage of a fast search: members, until the time is used."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from chimera.core.folds import folds_of
from chimera.core.speed import Speed
from chimera.core.tasks import ALL_ROWS, Fit, Fold, Refit, Sample, Scored
from chimera.core.trials import Trial
from chimera.models.network.families import family_of, kind_of
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.genome import Genome
from chimera.runtime.shapes import mflops
from chimera.search.course import Course
from chimera.search.long_training import long_fit, timed_round, to_the_deadline, untimed_seconds
from chimera.search.standings import Entrant

_FOLDS = PORTFOLIO.fine_tuned.folds


class Members:
    """Trains rounds of finalists, one for each worker.

    Each family's leader has a turn. A finalist that clearly gained then goes on, since a restart
    at the full rate gives the ensemble a new member, and on hard tasks the training adds up.
    Otherwise the next contender has a turn.
    """

    def __init__(
        self, course: Course, finalists: Sequence[Entrant], sized: Iterable[Genome], key: str
    ) -> None:
        self._course, self._key, contenders = course, key, [one.trial for one in finalists]
        self._origins = {one.key: one.origin for one in finalists if one.origin}
        self._folded = set[str]()  # the keys of the finalists that get folds
        leaders = {kind_of(trial.task.genome): trial for trial in reversed(contenders)}
        self._queue = deque(trial for trial in contenders if trial in leaders.values())
        self._turns = itertools.islice(itertools.cycle(contenders), 1, None)
        self._sized = set(sized)  # these grow no further
        self._done = self._tried = self._planned = 0
        self._adopts = True

    def __iter__(self) -> Iterator[list[Trial]]:
        course, limits = self._course, self._course.limits
        while self._done < limits.members:
            speed = course.clock(f"{self._key}{self._tried + 1}")
            lanes = min(speed.workers, limits.members - self._done)
            self._queue += itertools.islice(self._turns, max(lanes - len(self._queue), 0))
            least = 2 * course.overhead(self._queue[0].task.genome, speed)
            if course.left(speed) <= (least if self._done >= limits.min_members else 0):
                return
            rounds = self._rounds(speed)
            self._planned = self._planned or min(rounds * lanes, limits.members)
            yield from self._round([self._queue.popleft() for _ in range(lanes)], speed, rounds)

    def _rounds(self, speed: Speed) -> int:
        """How many more the time can carry. A family that has had no turn may claim half of it."""
        course, limits = self._course, self._course.limits
        most = math.ceil((limits.members - self._done) / speed.workers)
        if speed.left is None:
            return most
        fitting = [course.left(speed) / self._needed(t.task.genome, speed) for t in self._queue]
        rounds = max(int(fitting[0]), 1 + any(n >= 2 for n in fitting[speed.workers :]))
        rounds = max(rounds, math.ceil((limits.min_members - self._done) / speed.workers))
        if limit := course.space.max_mflops:
            most = min(most, int(limit / mflops(self._queue[0].task.genome) / speed.workers))
        return max(min(rounds, most), 1)

    def _needed(self, genome: Genome, speed: Speed) -> float:
        family = self._course.family(genome)
        images = family.member_images(self._course.rows)
        return images / speed.rate(family.trainable(genome)) + self._course.overhead(genome, speed)

    def _round(self, parents: list[Trial], speed: Speed, rounds: int) -> Iterator[list[Trial]]:
        course = self._course
        tasks = [self._task(parent, speed, rounds) for parent in parents]
        trials = course.evaluate(tasks)
        for parent, task, trial in zip(parents, tasks, trials, strict=True):
            self._follow_up(parent, task, trial)
        yield trials
        trained = [t for t in trials if not t.failure and self._refits(t.task.genome)]
        if leads := [trial for trial in trained if trial.task.key in self._folded]:
            yield course.evaluate([fold for lead in leads for fold in self._folds(lead)])
        if again := [trial for trial in trained if trial not in leads]:
            later = (rounds - 1) / rounds * course.left(speed) if rounds > 1 and speed.left else 0
            yield self._refit(replace(course, reserve=course.reserve + later), again)

    def _task(self, parent: Trial, speed: Speed, rounds: int) -> Fit:
        course, genome = self._course, parent.task.genome
        self._tried += 1
        key = f"{self._key}{self._tried}"
        if self._affords_folds(parent, speed):
            self._folded.add(key)
            self._done, rounds = self._done + _FOLDS, max(rounds, _FOLDS + 1)
        if parent.task.genome not in self._sized:
            # Half of a member's share of the operations, where a flip would double them.
            limit, parts = course.space.max_mflops, self._planned * (1 + genome.mirrored)
            space = replace(course.space, max_mflops=limit and limit / parts)
            seconds = (
                course.left(speed) / rounds
                if speed.left
                else untimed_seconds(course, genome, speed)
            )
            time = course.time(speed, seconds, scored=speed.left is not None)
            genome = family_of(genome, space, course.tuning).finalist(genome, time)
        genome = course.family(genome).trainable(genome)
        seconds = timed_round(course, genome, speed, rounds)
        task = long_fit(course, key, parent, genome, speed, seconds)
        task = task if self._adopts else replace(task, adopt=(), adopt_later=())
        if key in self._folded or not self._refits(genome):
            return to_the_deadline(course, task, speed) if rounds == 1 else task
        budget = course.budget(genome, speed, course.tuning.before_refit * seconds)
        dear = course.overhead(genome, speed) > course.tuning.fallback_share * seconds
        brief = Scored(None, course.tuning.least_rows) if dear and speed.left else ALL_ROWS
        return replace(task, budget=budget, scored=brief)

    def _refits(self, genome: Genome) -> bool:
        course, limits = self._course, self._course.limits
        few = course.rows <= course.tuning.few_rows and limits.batches == 1
        return limits.refit and few and course.family(genome).refits

    def _affords_folds(self, parent: Trial, speed: Speed) -> bool:
        """Each fold counts as a member, and needs a member's time."""
        course, genome = self._course, parent.task.genome
        if course.groups is None or speed.left is None or course.space.max_mflops:
            return False
        return (
            self._refits(genome)
            and parent.task.key in self._origins
            and min(course.limits.members - self._done, len(np.unique(course.groups))) > _FOLDS
            and course.left(speed) >= (_FOLDS + 1) * self._needed(genome, speed)
        )

    def _folds(self, lead: Trial) -> Iterator[Fold]:
        """The lead's ancestors saw every training row, so these start where the first one did."""
        course, task = self._course, lead.task
        assert course.groups is not None and isinstance(task, Fit)
        folds = np.append(folds_of(course.groups, _FOLDS), np.full(course.held_out[0], -1))
        for fold in range(_FOLDS):
            sample, origin = Sample(np.flatnonzero(folds != fold)), self._origins[str(task.parent)]
            key = f"{task.key}/fold{fold + 1}"
            yield Fold(key, task.genome, sample, origin, budget=task.budget, lead=task.key)

    def _refit(self, course: Course, trials: Sequence[Trial]) -> list[Trial]:
        everything = Sample.everything(course.rows + course.held_out[0])
        course, tasks = replace(course, sample=everything), list[Fit]()
        speed = course.clock(f"{trials[0].task.key}/refit")
        for key, genome in ((trial.task.key, trial.task.genome) for trial in trials):
            budget = course.budget(genome, speed, timed_round(course, genome, speed, 1))
            refit = Refit(f"{key}/refit", genome, everything, key, budget=budget)
            tasks.append(to_the_deadline(course, refit, speed))
        return course.evaluate(tasks)

    def _follow_up(self, parent: Trial, task: Fit, trial: Trial) -> None:
        course = self._course
        if trial.failure and task.mutations and parent.task.genome not in self._sized:
            self._sized.add(parent.task.genome)  # perhaps it outgrew the memory
            self._queue.appendleft(parent)
            return
        self._done += 1
        if trial.failure:
            return
        gain = course.judge.lead(trial, parent)
        if gain.mean < 0 and trial.task.genome.augment != task.genome.augment:
            self._adopts = False  # what looked harmless was not
        if gain.beyond(course.tuning.behind) and not self._refits(task.genome):
            self._sized.add(trial.task.genome)
            self._queue.append(trial)

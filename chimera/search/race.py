"""The race: successive halving in measured seconds, fed by the bees."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from chimera.core.seeds import rng_for
from chimera.core.space import MIRRORS
from chimera.core.speed import Speed
from chimera.core.tasks import ALL_ROWS, Budget, Fit, Score, Solve, TrainTask
from chimera.core.trials import Trial
from chimera.models.network.designs import reference
from chimera.models.network.families import FAMILIES
from chimera.models.network.family import Sources, Start
from chimera.models.network.mutations import mutate
from chimera.runtime.genome import Genome
from chimera.search.colony import Bees, wave
from chimera.search.course import Course
from chimera.search.rungs import Rung, plan_rungs, rung_seconds
from chimera.search.standings import Entrant, Standings


class Race:
    """`field` is who is still in. `retired` holds those that the bees have exhausted."""

    def __init__(self, course: Course, sources: Sources, bees: Bees, key: str) -> None:
        self._course, self._sources, self._bees, self._key = course, sources, bees, key
        self.field: list[Entrant] = []
        self.retired: list[Entrant] = []
        self.accepted: set[str] = set()  # the keys of the children that took a place
        self.scored = ALL_ROWS  # every trial is scored on these rows
        self.seconds = 0.0  # the race's share of the time, by the latest measurements
        self._smallest = reference(sources.task, course.space)
        self._reserves: Iterator[Start] = iter(())
        self._trained = 0.0  # the seconds that each line has had

    def run(self, speed: Speed, veterans: Sequence[Trial] = ()) -> Iterator[None]:
        """Yields after each rung. `veterans` are finished trials, which enter as they are."""
        course, tuning = self._course, self._course.tuning
        total = course.left(speed)
        if speed.left is None:  # nominal seconds, which nothing measured can change
            images = course.limits.members * course.limits.max_epochs * course.rows
            total = images / speed.rate(self._smallest)
        self.seconds = total * self._share(total, speed)
        rungs = plan_rungs(self.seconds, speed.workers, self._bees, tuning)
        seconds = rung_seconds(rungs, self.seconds, speed)
        self.field = [Entrant(trial) for trial in veterans]
        self._first_rung(rungs[0], speed, seconds, total - self.seconds)
        for number, (last, rung) in enumerate(itertools.pairwise(rungs), 1):
            yield
            self._trained += seconds
            if not self.field or self._has_won(standings := self.standings()):
                break
            name = f"{self._key}/rung{number + 1}"
            speed, seconds = course.clock(name), seconds * last.places / rung.places
            if speed.left is not None:
                self.seconds = total * self._share(total, speed)
                if (left := self.seconds - (total - course.left(speed))) <= 0:
                    break
                seconds = min(seconds, rung_seconds(rungs[number:], left, speed))
            self.field = standings.survivors(rung.places)
            self._next_rung(rung, name, speed, seconds, thaw=number == len(rungs) - 1)
        yield

    def standings(self) -> Standings:
        return Standings(self.field, self._course.judge, self._course.tuning)

    def _share(self, total: float, speed: Speed) -> float:
        course, tuning = self._course, self._course.tuning
        epochs = total * speed.rate(self._smallest) / course.rows
        ranked = len(course.judge.targets) / tuning.ranking_rows
        return min(tuning.race_share, epochs / tuning.ample_epochs, ranked)

    def _has_won(self, standings: Standings) -> bool:
        target = self._bees.target_loss
        if target is not None and standings.leader.trial.val_loss <= target:
            return True
        return self._bees.iterations is None and standings.settled

    def _starts(self, speed: Speed, seconds: float, final: float) -> Iterator[Start]:
        """The families take turns. No network comes twice."""
        course, rng = self._course, rng_for(self._bees.seed, f"{self._key}/starts")
        times = course.time(speed, seconds), course.time(speed, final, scored=True)
        supplies = [
            f(course.space, course.tuning).starts(self._sources, *times, rng) for f in FAMILIES
        ]
        return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*supplies)))

    def _first_rung(self, rung: Rung, speed: Speed, seconds: float, final: float) -> None:
        """The first wave shows how fast the device really is, and the others are sized by that."""
        course, name = self._course, f"{self._key}/rung1"
        count = rung.places + len(self._sources.checkpoints)
        planned = list(itertools.islice(self._starts(speed, seconds, final), count))
        ready = [checkpoint for checkpoint in self._sources.checkpoints if checkpoint.ready]
        genomes = [start.genome for start in planned] + [found.genome for found in ready]
        dearest = max(speed.scoring_seconds(genome, 1) for genome in genomes)
        rows = min(max(seconds / dearest, course.tuning.least_rows), course.tuning.rung_rows)
        self.scored = course.subset(round(rows))
        scores = [
            Score(f"{name}/from{n}", found.genome, course.sample, found.key, scored=self.scored)
            for n, found in enumerate(ready, 1)
        ]
        self.field += [Entrant(trial) for trial in course.evaluate(scores) if not trial.failure]
        first = planned[: speed.workers]
        self._enter(first, f"{name}/start", 1, speed, seconds)
        speed = course.clock(name)
        self._reserves = itertools.islice(self._starts(speed, seconds, final), len(first), None)
        seen = {(start.genome, start.parent): start for start in first}
        for start in itertools.islice(self._reserves, count - len(first)):
            seen.setdefault((start.genome, start.parent), start)
        self._enter(
            list(seen.values())[len(first) :], f"{name}/start", len(first) + 1, speed, seconds
        )

    def _enter(
        self, starts: Sequence[Start], prefix: str, first: int, speed: Speed, seconds: float
    ) -> None:
        tasks = [
            self._task(f"{prefix}{n}", start.genome, start.parent, speed, seconds)
            for n, start in enumerate(starts, first)
        ]
        self.field += [
            Entrant(trial, None, start.patient, start.default, 0, start.parent, start.favourite)
            for start, trial in zip(starts, self._course.evaluate(tasks), strict=True)
            if not trial.failure
        ]

    def _task(
        self, key: str, genome: Genome, parent: str | None, speed: Speed, seconds: float
    ) -> Fit | Solve:
        course = self._course
        basics = (key, genome, course.sample, parent)
        if not genome.all_frozen:
            return Fit(*basics, scored=self.scored, budget=course.budget(genome, speed, seconds))
        rows = max(seconds / speed.scoring_seconds(genome, 1), course.tuning.least_rows)
        return Solve(*basics, scored=self.scored, budget=Budget(min(round(rows), course.rows), 1))

    def _next_rung(self, rung: Rung, name: str, speed: Speed, seconds: float, thaw: bool) -> None:
        """Each survivor trains on, and so is the control of its children: equal in training."""
        course, parents, tasks = self._course, self.field, list[TrainTask]()
        controls = []
        for number, entrant in enumerate(parents, 1):
            genome = (
                course.family(entrant.genome).trainable(entrant.genome) if thaw else entrant.genome
            )
            controls.append(
                self._task(f"{name}/place{number}", genome, entrant.key, speed, seconds)
            )
        children = list(self._children(rung, name, controls, speed, seconds))
        for entrant, control in zip(parents, controls, strict=True):
            done = entrant.trial.task
            same = (
                isinstance(done, Solve)
                and isinstance(control, Solve)
                and done.budget == control.budget
            )
            tasks += [] if same else [control]
        tasks += [child for _, child in children]
        trials = {t.task.key: t for t in course.evaluate([self._adopting(t) for t in tasks])}
        self.field = [
            replace(entrant, trial=trial, before=entrant.trial)
            if (trial := trials.get(control.key)) and not trial.failure
            else entrant
            for entrant, control in zip(parents, controls, strict=True)
        ]
        for place, child in children:
            self._contest(place, parents[place], trials[child.key])
        self._scout(name, speed, seconds)

    def _children(
        self, rung: Rung, name: str, controls: Sequence[Fit | Solve], speed: Speed, seconds: float
    ) -> Iterator[tuple[int, TrainTask]]:
        """An employed bee for each of the best, then onlookers. Each has its parent's place."""
        course, colony = self._course, self.field[: rung.colony]
        if not colony:
            return
        losses = course.judge.losses([entrant.trial for entrant in colony])[1].mean(1).tolist()
        tried = {(control.parent, control.genome) for control in controls}
        for key, place in wave(losses, self._bees, name):
            control, rng = controls[place], rng_for(self._bees.seed, key)
            genome, kinds = mutate(control.genome, colony[place].exhaustion, course.space, rng)
            if (control.parent, genome) in tried:
                continue
            tried.add((control.parent, genome))
            child = self._task(key, genome, control.parent, speed, seconds)
            if isinstance(child, Fit) and isinstance(control, Fit):
                # A cheaper child gets no extra steps: in a brief trial they alone would win.
                batch = control.budget.batch
                cheaper = speed.step_seconds(genome, batch) / speed.step_seconds(
                    control.genome, batch
                )
                child = replace(
                    child, budget=course.budget(genome, speed, seconds * min(cheaper, 1), batch)
                )
            yield place, replace(child, mutations=kinds)

    def _adopting(self, task: TrainTask) -> TrainTask:
        """Mirrors wait for the last stage: they can erase a label that is yet to be learnt."""
        if not isinstance(task, Fit) or "augment" in task.mutations:
            return task
        worth = self._course.worth_adopting(task.genome, task.budget.steps * task.budget.batch)
        return replace(task, adopt=tuple(name for name in worth if name not in MIRRORS))

    def _contest(self, place: int, parent: Entrant, trial: Trial) -> None:
        held, course = self.field[place], self._course
        self.field[place] = replace(held, exhaustion=held.exhaustion + 1)
        if trial.failure or not course.judge.lead(trial, held.trial).beyond(course.tuning.ahead):
            return
        self.accepted.add(trial.task.key)
        child = replace(held, trial=trial, before=parent.trial, exhaustion=0)
        mirrors = set(MIRRORS) & {*child.genome.augment} - {*held.genome.augment}
        if held.patient and mirrors:  # the parent may still learn what a mirror erases
            self.field.append(replace(child, patient=False, default=False))
        else:
            self.field[place] = child

    def _scout(self, name: str, speed: Speed, seconds: float) -> None:
        """An exhausted line makes way for a new start, which first catches up on the training."""
        limit = math.inf if self._bees.exhaustion_limit is None else self._bees.exhaustion_limit
        spent = [entrant for entrant in self.field if entrant.exhaustion > limit]
        if starts := list(itertools.islice(self._reserves, len(spent))):
            self.retired += spent
            self.field = [entrant for entrant in self.field if entrant.exhaustion <= limit]
            self._enter(starts, f"{name}/scout", 1, speed, self._trained + seconds)

"""The fast recipe's `evaluate`: brief trials at equal cost, each against a control."""

import math
from collections.abc import Sequence
from dataclasses import replace

from chimera.algorithms.jobs import Budget, Evaluate, Job, Sample, Trial
from chimera.algorithms.pace import Clock, Pace
from chimera.config import Settings
from chimera.runtime.genome import Genome

HOPELESS = 1.6  # a network whose loss is this many times the best in its phase gets no more time


class Screen:
    """Gives each job `seconds` of training, until only `reserve` seconds are left.

    A child starts from its parent's weights, so it would beat the parent merely by training
    longer. Its rival is therefore a control: the parent, trained as long again. The bee gets
    back the child if its loss is below `margin` times the control's, and else the control.
    """

    def __init__(
        self,
        evaluate: Evaluate,
        clock: Clock,
        settings: Settings,
        sample: Sample,
        seconds: float,
        scored_rows: int,
        reserve: float,
        margin: float,
    ) -> None:
        self._evaluate, self._clock, self._settings = evaluate, clock, settings
        self._sample, self._seconds, self._margin = sample, seconds, margin
        self._scored_rows, self._reserve = scored_rows, reserve
        self._controls: dict[str, str] = {}  # a parent's key, and its control's
        self._tried: set[tuple[str | None, Genome]] = set()
        self.trials: dict[str, Trial] = {}
        self.out_of_time = False

    def __call__(self, jobs: Sequence[Job]) -> list[Trial]:
        pace = self._clock(jobs[0].key)
        best = min((self.trials[job.parent].val_loss for job in jobs if job.parent), default=0)
        left = math.inf if pace.left is None else pace.left - self._reserve
        phase: list[Job] = []
        for job in jobs:
            needed = self._needed(job, pace, HOPELESS * best)
            seconds = len(needed) * (self._seconds + pace.per_job)
            if needed and (self.trials or phase) and left < seconds / 2:
                self.out_of_time = True
                break
            phase, left = phase + needed, left - seconds
            self._tried.add((job.parent, job.genome))
            if job.parent and len(needed) > 1:
                self._controls[job.parent] = needed[0].key
        if phase:
            self.trials |= {trial.job.key: trial for trial in self._evaluate(phase)}
        return [self._winner(job) for job in jobs]

    def founder(self, trial: Trial) -> str:
        """The key of the start that this trial descends from."""
        while trial.job.parent in self.trials:
            trial = self.trials[trial.job.parent]
        return trial.job.key

    def _needed(self, job: Job, pace: Pace, hopeless: float) -> list[Job]:
        """What must train in order to judge this job: nothing, itself, or a control as well."""
        budget = self._budget(job.genome, pace)
        if job.parent is None or not job.mutations:
            return [replace(job, budget=budget)]
        parent = self.trials[job.parent]
        if parent.val_loss > hopeless or (job.parent, job.genome) in self._tried:
            return []
        equal = self._budget(parent.job.genome, pace)
        # A cheaper child gets no extra steps: in a brief trial they alone would win it the slot.
        steps = min(budget.steps * budget.batch // equal.batch, equal.steps)
        child = replace(job, budget=replace(equal, steps=max(1, steps)))
        if job.parent in self._controls:
            return [child]
        key = f"{job.key}/control"
        return [Job(key, parent.job.genome, self._sample, job.parent, budget=equal), child]

    def _winner(self, job: Job) -> Trial:
        trial = self.trials.get(job.key) or Trial(job, failure="not trained")
        if job.key not in self.trials or job.parent is None or not job.mutations:
            return trial
        control = self.trials[self._controls[job.parent]]
        return trial if trial.val_loss < self._margin * control.val_loss else control

    def _budget(self, genome: Genome, pace: Pace) -> Budget:
        budget = pace.budget(genome, self._seconds, len(self._sample.rows), self._settings)
        return replace(budget, scored_rows=self._scored_rows)

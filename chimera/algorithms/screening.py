"""The fast recipe's `evaluate`: brief trials at equal cost, each against a control."""

import math
from collections.abc import Sequence
from dataclasses import replace

from chimera.algorithms.jobs import Budget, Evaluate, Job, Sample, Trial
from chimera.algorithms.pace import Clock, Pace
from chimera.config import Settings
from chimera.runtime.genome import Genome

HOPELESS = 1.6  # a network whose loss is this many times the leader's gets no more time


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
        self._controls: dict[str, Trial] = {}
        self._tried: set[tuple[str, Genome]] = set()
        self.trials: dict[str, Trial] = {}
        self.out_of_time = False

    def __call__(self, jobs: Sequence[Job]) -> list[Trial]:
        best = min((trial.val_loss for trial in self.trials.values()), default=math.inf)
        return [self._visit(job, HOPELESS * best) for job in jobs]

    def founder(self, trial: Trial) -> str:
        """The key of the start that this trial descends from."""
        while trial.job.parent in self.trials:
            trial = self.trials[trial.job.parent]
        return trial.job.key

    def _visit(self, job: Job, hopeless: float) -> Trial:
        pace = self._clock(job.key)
        contest = job.parent is not None and bool(job.mutations)
        needed = (self._seconds + pace.per_job) * (
            1 + (contest and job.parent not in self._controls)
        )
        if self.trials and pace.left is not None and pace.left - needed / 2 < self._reserve:
            self.out_of_time = True
            return Trial(job, failure="not trained: the search is out of time")
        budget = self._budget(job.genome, pace)
        if job.parent is None or not contest:
            return self._train(replace(job, budget=budget))
        parent = self.trials[job.parent]
        if parent.val_loss > hopeless or (job.parent, job.genome) in self._tried:
            return Trial(job, failure="not trained: hopeless, or tried already")
        self._tried.add((job.parent, job.genome))
        equal = self._budget(parent.job.genome, pace)
        if job.parent not in self._controls:
            again = Job(f"{job.key}/control", parent.job.genome, self._sample, job.parent)
            self._controls[job.parent] = self._train(replace(again, budget=equal))
        control = self._controls[job.parent]
        # A cheaper child gets no extra steps: in a brief trial they alone would win it the slot.
        steps = min(budget.steps * budget.batch // equal.batch, equal.steps)
        child = self._train(replace(job, budget=replace(equal, steps=max(1, steps))))
        return child if child.val_loss < self._margin * control.val_loss else control

    def _budget(self, genome: Genome, pace: Pace) -> Budget:
        budget = pace.budget(genome, self._seconds, len(self._sample.rows), self._settings)
        return replace(budget, scored_rows=self._scored_rows)

    def _train(self, job: Job) -> Trial:
        [trial] = self._evaluate([job])
        self.trials[trial.job.key] = trial
        return trial

"""The fast recipe's `evaluate`: brief trials at equal cost, each against a control."""

import math
from collections.abc import Sequence
from dataclasses import replace

from chimera.config import Settings
from chimera.core.speed import Clock, Speed
from chimera.core.tasks import Budget, Fit, Refit, Sample, Score, Scored, Solve, TrainTask
from chimera.core.trials import Evaluate, Trial, best_first
from chimera.runtime.genome import Genome
from chimera.search.plan import Plan

HOPELESS = 1.6  # a network whose loss is this many times the best in its phase gets no more time
_FALLBACK_SHARE = 0.04  # of the last stage's time: the most that scoring a leader may take


class Screen:
    """Gives each job the plan's brief training, until only the last stage's time is left.

    A child starts from its parent's weights, so it would beat the parent merely by training
    longer. Its rival is therefore a control: the parent, trained as long again. The bee gets
    back the child if it beats the control by the plan's margin, and else the control. A network
    whose layers are all frozen gains nothing from more time, so it is its own control.
    """

    def __init__(
        self,
        evaluate: Evaluate,
        clock: Clock,
        settings: Settings,
        sample: Sample,
        scored_rows: int,
        plan: Plan,
    ) -> None:
        self._evaluate, self._clock, self._settings = evaluate, clock, settings
        self._sample, self._scored_rows, self.plan = sample, scored_rows, plan
        self._controls: dict[str, str] = {}  # a parent's key, and its control's
        self._tried: set[tuple[str | None, Genome]] = set()
        self.seen: set[str] = set()  # the keys of all jobs, trained or not
        self.trials: dict[str, Trial] = {}
        self.out_of_time = False

    def __call__(self, jobs: Sequence[TrainTask]) -> list[Trial]:
        if not jobs:
            return []
        self.seen |= {job.key for job in jobs}
        speed = self._clock(jobs[0].key)
        parents = [self.trials[job.parent] for job in jobs if job.parent in self.trials]
        best = min((parent.val_loss for parent in parents), default=0)
        reserve = self.plan.reserve + self.plan.final_seconds
        left = math.inf if speed.left is None else speed.left - reserve
        phase: list[TrainTask] = []
        for job in jobs:
            needed = self._needed(job, speed, HOPELESS * best)
            seconds = len(needed) * (self.plan.trial_seconds + speed.per_job) / speed.workers
            late = needed and left < seconds / 2 and not isinstance(job, Score)
            if late and self._has_relative(job, phase):
                self.out_of_time = True
                break
            phase, left = phase + needed, left - seconds
            self._tried.add((job.parent, job.genome))
            if job.parent and len(needed) > 1:
                self._controls[job.parent] = needed[0].key
        if phase:
            self.trials |= {trial.task.key: trial for trial in self._evaluate(phase)}
        return [self._winner(job) for job in jobs]

    def hurry(self, trials: int, key: str) -> None:
        """Leave time for only so many more trials, and give the rest to the last stage."""
        speed, plan = self._clock(key), self.plan
        if speed.left is not None:
            rest = speed.left - plan.reserve - trials * (plan.trial_seconds + speed.per_job)
            self.plan = replace(plan, final_seconds=max(plan.final_seconds, rest))

    def founder(self, trial: Trial) -> str:
        """The key of the start that this trial descends from."""
        while trial.task.parent in self.trials:
            trial = self.trials[trial.task.parent]
        return trial.task.key

    def fully_scored(self, trial: Trial, speed: Speed, key: str) -> Trial:
        """The same network scored on every row, unless it already is, or that takes too long."""
        job, rows = trial.task, self._scored_rows
        seconds = speed.scoring_seconds(job.genome, rows)
        costly = job.genome.pretrained or job.genome.tiles
        slow = costly and seconds > _FALLBACK_SHARE * self.plan.final_seconds
        if slow or (job.scored.val or rows) >= rows:
            return trial
        rescore = Score(key, job.genome, self._sample, job.key)
        return (best_first(self._evaluate([rescore])) or [trial])[0]

    def _has_relative(self, job: TrainTask, phase: list[TrainTask]) -> bool:
        """The first pretrained network and the first other one train, however late it is."""
        others = [*phase, *(trial.task for trial in self.trials.values())]
        return any(other.genome.pretrained == job.genome.pretrained for other in others)

    def _needed(self, job: TrainTask, speed: Speed, hopeless: float) -> list[TrainTask]:
        """What must train in order to judge this job: nothing, itself, or a control as well."""
        if isinstance(job, Score):
            return [job]
        budget, rows = self._budget(job.genome, speed)
        adopt = job.adopt if isinstance(job, Fit) else ()
        if job.parent not in self.trials:
            return [budgeted(job, budget, rows, adopt)]
        parent = self.trials[job.parent]
        if parent.task.genome.all_frozen:
            self._controls[job.parent] = job.parent
        if not job.mutations:
            return [] if parent.task.genome.all_frozen else [budgeted(job, budget, rows, adopt)]
        if parent.val_loss > hopeless or (job.parent, job.genome) in self._tried:
            return []
        equal, rows = self._budget(parent.task.genome, speed)
        # A cheaper child gets no extra steps: in a brief trial they alone would win it the slot.
        steps = min(budget.steps * budget.batch // equal.batch, equal.steps)
        child = budgeted(job, replace(equal, steps=max(1, steps)), rows, adopt)
        if job.parent in self._controls:
            return [child]
        key = f"{job.key}/control"
        return [
            Fit(key, parent.task.genome, self._sample, job.parent, budget=equal, scored=rows),
            child,
        ]

    def _winner(self, job: TrainTask) -> Trial:
        trial = self.trials.get(job.key) or Trial(job, failure="not trained")
        if job.parent not in self._controls:
            return trial
        control = self.trials[self._controls[job.parent]]
        if not job.mutations:
            return control if control.task.key == job.parent else trial
        if job.key not in self.trials or trial.val_loss < self.plan.child_margin * control.val_loss:
            return trial
        return control

    def _budget(self, genome: Genome, speed: Speed) -> tuple[Budget, Scored]:
        seconds = self.plan.trial_seconds
        budget = speed.budget(genome, seconds, len(self._sample.rows), self._settings)
        val = max(800, round(self.plan.trial_images / 8))
        test = val // 2
        if genome.pretrained:  # scoring would otherwise cost more than the trial
            val = min(val, max(256, round(self.plan.trial_images / 32)))
            test = val // 4
        if genome.tiles:
            val, test = (max(rows // genome.passes, 128) for rows in (val, test))
        if self._scored_rows <= 1.5 * val:  # so few that every trial can be scored on all
            val = test = self._scored_rows
        return budget, Scored(val, test)


def budgeted(task: TrainTask, budget: Budget, scored: Scored, adopt: tuple[str, ...]) -> TrainTask:
    basics = (task.key, task.genome, task.sample, task.parent, task.mutations)
    if task.genome.all_frozen:
        return Solve(*basics, budget=budget, scored=scored)
    kind = Refit if isinstance(task, Refit) else Fit
    return kind(*basics, budget=budget, scored=scored, adopt=adopt, delta=task.delta)

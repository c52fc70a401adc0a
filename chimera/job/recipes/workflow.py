"""What a training command is, and what it runs with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from chimera.config import Settings
from chimera.core.speed import Speed
from chimera.core.tasks import Checkpoint
from chimera.core.trials import Ensemble
from chimera.job.clock import JobClock
from chimera.job.evaluator import Evaluator
from chimera.job.journal import Journal
from chimera.models.probe.space import ProbeSources
from chimera.models.unet.space import UNetSources
from chimera.paper.boosting import Evidence
from chimera.runtime.task import Task
from chimera.runtime.votes import Array


@dataclass(frozen=True)
class Context:
    settings: Settings
    evidence: Evidence
    evaluator: Evaluator
    journal: Journal
    clock: JobClock
    checkpoints: tuple[Checkpoint, ...]
    probes: ProbeSources | None
    train_groups: Array  # for each row
    unets: UNetSources | None = None


@dataclass(frozen=True)
class Workflow:
    command: str
    # Refuses bad settings before any run exists, and fills in the command's own.
    resolve: Callable[[Task, Settings, Sequence[Checkpoint]], Settings]
    # Returns the ensemble, or None to have one selected from the finished trials.
    train: Callable[[Context], Ensemble | None]
    expected: Callable[[Settings], int]  # about how many candidates an untimed job trains
    searches: bool
    single: bool = False  # the result is one network
    taught: bool = False  # its networks learn from a teacher
    # The defaults of a fast job with so many seconds.
    counts: Callable[[float, Speed], dict[str, int]] | None = None

    def most_members(self, settings: Settings) -> int | None:
        """The cap on the result's members. The paper's recipe has none."""
        if self.single:
            return 1
        return max(settings.members, settings.min_members) if settings.recipe == "fast" else None

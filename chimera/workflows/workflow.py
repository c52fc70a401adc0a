"""What a training command is, and what it runs with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from chimera.algorithms.boost import Evidence
from chimera.algorithms.jobs import Ensemble, Origin
from chimera.config import Settings
from chimera.runtime.task import Task
from chimera.workflows.clock import JobClock
from chimera.workflows.evaluator import Evaluator
from chimera.workflows.roster import Roster


@dataclass(frozen=True)
class Context:
    settings: Settings
    evidence: Evidence
    evaluator: Evaluator
    roster: Roster
    clock: JobClock
    held_out: tuple[int, int]  # the validation and the test rows
    origins: tuple[Origin, ...]
    judged: int  # the validation images or volumes that the search scores


@dataclass(frozen=True)
class Workflow:
    command: str
    # Refuses bad settings before any run exists, and fills in the command's own.
    resolve: Callable[[Task, Settings, Sequence[Origin]], Settings]
    # Returns the ensemble, or None to have one selected from the finished trials.
    train: Callable[[Context], Ensemble | None]
    expected: Callable[[Settings], int]  # about how many candidates an untimed job trains
    searches: bool
    single: bool = False  # the result is one network

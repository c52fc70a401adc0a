"""The in-process executor."""

from collections.abc import Callable, Iterator, Sequence

from chimera.algorithms.jobs import Job
from chimera.execution.worker import Outcome, Parent, Worker


class LocalExecutor:
    """Runs a phase's jobs one after another, on one worker in the driver's own process."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def run(
        self,
        jobs: Sequence[Job],
        parent_of: Callable[[Job], Parent | None],
        seconds_left: Callable[[], float],
    ) -> Iterator[Outcome]:
        """Yield outcomes as they finish. A caller that stops iterating cancels the other jobs."""
        for job in jobs:
            yield self.worker.run(job, parent_of(job), seconds_left())

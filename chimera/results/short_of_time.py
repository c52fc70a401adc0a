"""Tell whether a job was short of time, and which time limit would do."""

import math
from collections.abc import Sequence

from chimera.store.candidates import Candidate
from chimera.store.jobs import read_job
from chimera.store.runs import Run
from chimera.store.store import Client

SHORT_OF_TIME = "short_of_time"  # a tag of a job and its results: the seconds that would do
_MARGIN, _STEP = 1.2, 30


def log_needed_limit(job: Run, seconds: float) -> None:
    job.log(tags={SHORT_OF_TIME: _rounded(seconds)})


def _rounded(seconds: float) -> int:
    return _STEP * math.ceil(_MARGIN * seconds / _STEP)


def needed_limit(
    client: Client, members: Sequence[Candidate], cut_short: bool, limit: float | None
) -> int | None:
    """The limit that the job's plan asked for, or twice its own if it was `cut_short`."""
    planned = int(read_job(client, members[0].job_run).tags.get(SHORT_OF_TIME, 0))
    return max(planned, _rounded(2 * limit) if cut_short and limit else 0) or None

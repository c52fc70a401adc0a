"""`prune`: build and register an ensemble from the registry alone."""

from collections.abc import Sequence
from typing import Any

from chimera.reports.summary import Result
from chimera.tracking.runs import job_run
from chimera.workflows.result import Pool, eligible, publish, select
from chimera.workflows.stored import read_jobs


def prune(name: str, runs: Sequence[str], options: dict[str, Any]) -> Result:
    stored = read_jobs(name, runs, options)
    settings = stored.settings
    pool = Pool.read(stored.client, eligible(stored.candidates, settings.selection))
    members, votes = select(pool, stored.truth, settings)
    with job_run(stored.client, "prune", str(settings.name), settings.experiment) as run:
        used = settings.model_dump(
            include={"selection", "metric", "vote", "min_members", "max_mflops"}
        )
        run.log_settings(used | {"jobs": sorted({c.job_run for c in stored.candidates})})
        return publish(run, settings, stored.truth, members, votes, pool.candidates)

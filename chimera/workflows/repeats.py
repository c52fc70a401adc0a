"""`--repeats`: the same job on further seeds and splits."""

import statistics
import time
from dataclasses import replace

from chimera.config import Settings
from chimera.data.load import Source
from chimera.data.prepare import prepare
from chimera.reports.summary import Repeats, Result
from chimera.tracking.runs import log_to_run
from chimera.workflows.job import Workflow, model_name, run_job


def run_repeats(workflow: Workflow, source: Source, settings: Settings, started: float) -> Result:
    """The first repeat is the result. The others get names of their own, so `prune` finds it."""
    if settings.repeats == 1 or settings.repeat:
        return run_job(workflow, source, settings, started)
    name, jobs = model_name(settings), []
    for number in range(1, settings.repeats + 1):
        changes = {
            "repeat": number,
            "seed": settings.seed + number - 1,
            "name": f"{name[:88]}-repeat{number}" if number > 1 else name,
        }
        jobs.append(settings.model_copy(update=changes))
        prepare(source, jobs[-1])  # a split that cannot be drawn is refused before any training
    results = [run_job(workflow, source, jobs[0], started)]
    results += [run_job(workflow, source, job, time.monotonic()) for job in jobs[1:]]
    first = results[0]
    values = {
        key: [result.metrics[key] for result in results]
        for key in first.metrics
        if all(key in result.metrics for result in results)
        and key.startswith(("val_", "test_"))
        and not key.endswith(("_low", "_high", "_rows"))
    }
    repeats = Repeats(
        [result.run_id for result in results],
        values,
        {key: statistics.mean(found) for key, found in values.items()},
        {key: statistics.stdev(found) for key, found in values.items()},
    )
    figures = {f"{key}_mean": value for key, value in repeats.mean.items()}
    figures |= {f"{key}_std": value for key, value in repeats.std.items()}
    log_to_run(first.run_id, figures, {"repeat_runs": repeats.run_ids})
    return replace(first, metrics=first.metrics | figures, repeats=repeats)

"""Sum up the repeats of one command, and keep that with their result."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from chimera.metrics import scores
from chimera.metrics.intervals import intervals
from chimera.reports.summary import Repeats, Result
from chimera.results.published import Published
from chimera.store.jobs import read_job
from chimera.store.runs import Run
from chimera.store.store import Client

_FILE = "repeats.json"


def summarise(client: Client, results: Sequence[Result]) -> Repeats:
    values = {
        key: [result.metrics[key] for result in results]
        for key in results[0].metrics
        if all(key in result.metrics for result in results)
        and key.startswith(("val_", "test_"))
        and not key.endswith(("_low", "_high", "_rows"))
    }
    return Repeats(
        [result.run_id for result in results],
        values,
        {key: statistics.mean(each) for key, each in values.items()},
        {key: statistics.stdev(each) for key, each in values.items() if each[1:]},
        _pooled([Published.of(read_job(client, result.run_id)) for result in results]),
    )


def _pooled(repeats: Sequence[Published]) -> dict[str, float]:
    """One score of all test predictions. F1 is left out, since each repeat has its thresholds."""
    parts = [repeat.truth.on_test(repeat.votes.combine(repeat.members.test)) for repeat in repeats]
    predicted, targets, groups = map(np.concatenate, zip(*parts, strict=True))
    if not len(predicted):
        return {}
    task = repeats[0].truth.task
    figures = scores.metrics(task, predicted, targets, repeats[0].settings.huber_delta)
    figures |= intervals(task, predicted, targets, groups) | {"rows": len(predicted)}
    return {name: value for name, value in figures.items() if not name.startswith("f1")}


def log_repeats(run: Run, repeats: Repeats) -> None:
    run.save(_FILE, json.dumps({"format": 2} | asdict(repeats)).encode())
    run.log(repeats.figures, tags={"repeat_runs": repeats.run_ids})


def read_repeats(run: Run) -> Repeats | None:
    stored = json.loads(run.read(_FILE) or "{}")
    return Repeats(**{k: v for k, v in stored.items() if k != "format"}) if stored else None

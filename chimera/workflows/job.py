"""What the four training commands share: load, check, open a run, train, select, publish."""

import logging
import math
import re
import time
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from chimera.algorithms.boost import Evidence
from chimera.algorithms.jobs import Ensemble, Origin, Stop
from chimera.algorithms.pace import Pace
from chimera.algorithms.voting import check_vote
from chimera.config import Settings
from chimera.data.dataset import SPLITS, Dataset
from chimera.data.load import Source
from chimera.errors import ChimeraError
from chimera.execution.local import LocalExecutor
from chimera.execution.worker import Worker
from chimera.reports.progress import progress_display
from chimera.reports.summary import Result
from chimera.runtime.task import Task
from chimera.tracking.runs import Truth, job_run
from chimera.tracking.store import open_store
from chimera.workflows.clock import JobClock
from chimera.workflows.evaluator import Evaluator
from chimera.workflows.origins import resolve_starts
from chimera.workflows.result import Pool, eligible, publish, select, select_one

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Context:
    """What a command's algorithm runs with."""

    settings: Settings
    evidence: Evidence
    evaluator: Evaluator
    clock: JobClock
    held_out: tuple[int, int]  # the validation and the test rows
    origins: tuple[Origin, ...]
    judged: int  # the validation images or volumes that the search scores


@dataclass(frozen=True)
class Workflow:
    """One training command."""

    command: str
    # Refuses bad settings before any run exists, and fills in the command's own.
    resolve: Callable[[Task, Settings, Sequence[Origin]], Settings]
    # Returns the ensemble, or None to have one selected from the finished trials.
    train: Callable[[Context], Ensemble | None]
    expected: Callable[[Settings], int]  # about how many candidates an untimed job trains
    searches: bool
    single: bool = False  # the result is one network


def run_job(workflow: Workflow, source: Source, settings: Settings, started: float) -> Result:
    """`started` is when the command began, on the monotonic clock."""
    starts = resolve_starts(source, settings, workflow.searches)
    data = starts.data
    settings = workflow.resolve(data.task, _resolve(starts.settings, data), starts.origins)
    check_vote(data.task, settings)
    worker = Worker(data, settings)
    limit = settings.limit_seconds
    _announce(data, settings, limit)
    truth = Truth.of(data)
    deciding = truth.deciding(settings.select_on)
    with job_run(open_store(), workflow.command, str(settings.name), settings.experiment) as run:
        run.log_settings(settings.model_dump(mode="json", by_alias=True))
        run.log_truth(truth)
        pace = worker.measure_pace() if limit and settings.recipe == "fast" else Pace()
        clock = JobClock(run, started, limit, pace)
        expected = workflow.expected(settings)
        with progress_display(started, limit, expected, data.task.goal) as on_trial:
            evaluator = Evaluator(
                run, settings, truth, LocalExecutor(worker), clock, on_trial, starts.parents
            )
            evidence = Evidence(
                data.task,
                data.targets_of("train"),
                truth.val,
                evaluator.predict,
                truth.val_groups,
                deciding,
            )
            try:
                context = Context(
                    settings, evidence, evaluator, clock, truth.rows, starts.origins, truth.searched
                )
                ensemble = workflow.train(context)
            except Stop:
                ensemble = None
        run.log(_mutation_metrics(evaluator))
        candidates = list(evaluator.candidates.values())
        if not candidates:
            reasons = ", ".join(sorted({str(t.failure) for t in evaluator.trials.values()}))
            raise ChimeraError(
                f"All {len(evaluator.trials)} candidates failed ({reasons}). "
                "Lower the learning rate or the networks' size, or check the data's values."
            )
        if ensemble:
            chosen = [evaluator.candidates[member.job.key] for member in ensemble.members]
            members, votes = Pool.read(run.client, chosen), ensemble.votes
        else:
            pool = Pool.read(run.client, eligible(candidates, settings.selection))
            members, votes = (select_one if workflow.single else select)(pool, truth, settings)
        result = publish(run, settings, truth, members, votes, candidates)
        seconds = time.monotonic() - started
        usage = {
            "training_share": evaluator.network_seconds / seconds,
            "logging_seconds_per_candidate": evaluator.logging_seconds / len(evaluator.trials),
        }
        run.log(usage | {"seconds": seconds})
        return replace(result, usage=usage)


def model_name(settings: Settings) -> str:
    stem = Path(settings.data).expanduser().resolve().name.partition(".")[0]
    stem = unicodedata.normalize("NFC", stem)
    name = re.sub(r"[^\w-]+", "-", stem).removesuffix("-candidates").strip("-")[:100] or "model"
    return settings.name or name


def _resolve(settings: Settings, data: Dataset) -> Settings:
    """Fill in the settings that depend on the data."""
    limit = settings.time_limit
    if limit == "auto":  # a minute for the digits, ten for CIFAR-10
        pixels = len(data.rows["train"]) * min(math.prod(data.task.shape[1:]), 224**2)
        limit = 30.0 * min(max(round(2 * (pixels / 80_000) ** 0.36), 1), 60)
    resolved: dict[str, Any] = {
        "name": model_name(settings),
        "task": data.task.kind,
        "metric": data.task.goal,
    }
    if data.task.scanner and settings.recipe == "paper":  # its protocol for this task
        own = {"head": (4096, 4096), "huber_delta": 0.1 / data.task.scale[0], "min_members": 2}
        resolved |= {key: own[key] for key in own.keys() - settings.model_fields_set}
    return settings.model_copy(update=resolved | {"time_limit": limit})


def _announce(data: Dataset, settings: Settings, limit: float | None) -> None:
    channels, height, width = data.task.shape
    log.info(
        "%s: %s training, %s validation and %s test images of %d x %d x %d; %s. Time limit: %s.",
        settings.name,
        *(f"{len(data.rows[split]):,}" for split in SPLITS),
        *(height, width, channels),
        f"{len(data.task.names)} classes" if data.task.classifies else "regression",
        f"{limit:g} s" if limit else "none",
    )
    if data.task.balanced:
        log.info("Every class weighs the same in training, and the metric is %s.", data.task.goal)
    for note in data.notes:
        log.warning(note)


def _mutation_metrics(evaluator: Evaluator) -> dict[str, float]:
    """How often a child with each kind of mutation took its parent's slot."""
    tried: Counter[str] = Counter()
    accepted: Counter[str] = Counter()
    for key, trial in evaluator.trials.items():
        kinds = set(trial.job.mutations) - {"grow"}
        tried.update(kinds)
        accepted.update(kinds if key in evaluator.accepted else ())
    return {
        f"mutation_{kind}_{figure}": value
        for kind, count in tried.items()
        for figure, value in (
            ("tried", count),
            ("accepted", accepted[kind]),
            ("acceptance", accepted[kind] / count),
        )
    }

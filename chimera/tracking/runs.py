"""A job's parent run."""

import json
import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from chimera import __version__
from chimera.algorithms.scores import blind_guess
from chimera.data.dataset import SPLITS, Dataset
from chimera.errors import InputError
from chimera.runtime.task import Task
from chimera.runtime.votes import Array
from chimera.tracking.store import open_store, unless_error


@dataclass(frozen=True)
class Truth:
    """What `prune` and `best` need of the data. The digests identify its rows and their split.

    `val`, `test` and their groups have one entry for each image or volume.
    """

    task: Task
    val: Array
    test: Array
    digest: str
    val_digest: str
    rows: tuple[int, int]  # in the validation and the test split
    test_groups: Array
    guess: Array  # the prediction that ignores the image
    notes: tuple[str, ...]
    trained: Array  # the hashes of the training images
    val_groups: Array
    searched: int  # the search scored only so many of the first validation entries

    @classmethod
    def of(cls, data: Dataset) -> "Truth":
        train, val, test = (data.leads(split) for split in SPLITS)
        return cls(
            *(data.task, data.targets[val], data.targets[test]),
            *(data.digest(*SPLITS), data.digest("val", ordered=False)),
            (len(data.rows["val"]), len(data.rows["test"])),
            data.groups[data.items[test]],
            blind_guess(data.task, data.targets[train]),
            data.notes,
            data.hashes[data.items[train]],
            data.groups[data.items[val]],
            data.searched[1],
        )

    def deciding(self, select_on: str | None, scored: int | None = None) -> slice:
        """The validation entries that choose the ensemble, among the first `scored`.

        By default those that were held back, unless they are all of one group.
        """
        scored = len(self.val) if scored is None else scored
        if select_on == "held-back" and self.searched == len(self.val):
            raise InputError("This job holds back no validation rows. Train with --hold-back 0.5.")
        if select_on == "searched":
            return slice(0, min(self.searched, scored))
        held = len(np.unique(self.val_groups[self.searched : scored]))
        enough = {"held-back": held > 0, "all": False, None: held > 1}[select_on]
        return slice(self.searched if enough else 0, scored)


@dataclass(frozen=True)
class Run:
    client: MlflowClient
    run_id: str
    experiment_id: str

    def log(
        self,
        metrics: Mapping[str, float | Sequence[float]] | None = None,
        params: Mapping[str, Any] | None = None,
        tags: Mapping[str, Any] | None = None,
        model_id: str | None = None,
    ) -> None:
        """One write for everything. A sequence is a curve, with steps from 1."""
        now, rows = int(1000 * time.time()), []
        for key, value in (metrics or {}).items():
            curve = enumerate(value, 1) if isinstance(value, Sequence) else [(0, value)]
            owner = None if isinstance(value, Sequence) else model_id
            # MLflow reads a model's NaN back as 0, which would rank best.
            rows += [
                Metric(key, v, now, step, model_id=owner) for step, v in curve if np.isfinite(v)
            ]
        self.client.log_batch(
            self.run_id,
            rows,
            [Param(key, as_text(value)) for key, value in (params or {}).items()],
            [RunTag(key, as_text(value)) for key, value in (tags or {}).items()],
        )

    def log_settings(self, settings: Mapping[str, Any]) -> None:
        """`mlflow run` has logged its parameters as typed, and a parameter cannot change."""
        typed = self.client.get_run(self.run_id).data.params
        self.log(
            params={
                key if typed.get(key) in (None, as_text(value)) else f"{key}.resolved": value
                for key, value in settings.items()
            }
        )
        self.client.log_dict(self.run_id, {"format": 1, "settings": settings}, "settings.json")

    def log_truth(self, truth: Truth) -> None:
        arrays: dict[str, Any] = {k: v for k, v in vars(truth).items() if isinstance(v, np.ndarray)}
        about = {k: v for k, v in vars(truth).items() if k not in arrays} | {
            "task": vars(truth.task)
        }
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "truth.npz")
            np.savez(path, format=1, about=json.dumps(about), **arrays)
            self.client.log_artifact(self.run_id, str(path))

    def child(self, name: str, tags: Mapping[str, str], seconds_ago: float) -> "Run":
        started = int(1000 * (time.time() - seconds_ago))
        tags = {**tags, "mlflow.parentRunId": self.run_id}
        run = self.client.create_run(self.experiment_id, started, dict(tags), name)
        return Run(self.client, run.info.run_id, self.experiment_id)

    def close(self, status: str = "FINISHED") -> None:
        self.client.set_terminated(self.run_id, status)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def log_to_run(run_id: str, metrics: Mapping[str, float], tags: Mapping[str, Any]) -> None:
    client = open_store()
    Run(client, run_id, client.get_run(run_id).info.experiment_id).log(metrics, tags=tags)


def read_truth(client: MlflowClient, run_id: str) -> Truth:
    with (
        tempfile.TemporaryDirectory() as folder,
        np.load(client.download_artifacts(run_id, "truth.npz", folder)) as stored,
    ):
        about = json.loads(stored["about"].item())
        about |= {key: stored[key] for key in stored.files if key not in ("format", "about")}
    about |= {key: tuple(about[key]) for key in ("rows", "notes")}
    return Truth(**about | {"task": Task.from_dict(about["task"])})


def read_settings(client: MlflowClient, run_id: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(client.download_artifacts(run_id, "settings.json", folder))
        return json.loads(path.read_bytes())["settings"]


@contextmanager
def job_run(client: MlflowClient, command: str, name: str, experiment: str | None) -> Iterator[Run]:
    """The run that `mlflow run` started, or a new one. It is closed however the job ends."""
    given = os.environ.get("MLFLOW_RUN_ID")
    info = client.get_run(given).info if given else None
    wanted = (
        info.experiment_id if info and not experiment else _experiment(client, experiment or name)
    )
    # The given run has ended if an earlier repeat used it.
    if info is None or info.experiment_id != wanted or info.status != "RUNNING":
        info = client.create_run(wanted).info
    # Without this tag, the UI opens on its GenAI view.
    client.set_experiment_tag(
        info.experiment_id, "mlflow.experimentKind", "custom_model_development"
    )
    run = Run(client, info.run_id, info.experiment_id)
    tags = {"kind": "job", "command": command, "name": name, "chimera": __version__}
    run.log(tags=tags | {"mlflow.runName": f"{command} {name}"})
    try:
        yield run
    except BaseException as error:
        run.log(tags={"failure": (str(error) or type(error).__name__)[:1000]})
        run.close("FAILED" if isinstance(error, Exception) else "KILLED")
        raise
    run.close()


def _experiment(client: MlflowClient, name: str) -> str:
    if (found := client.get_experiment_by_name(name)) is None:
        with unless_error("RESOURCE_ALREADY_EXISTS"):  # another job was quicker
            return client.create_experiment(name)
        return _experiment(client, name)
    if found.lifecycle_stage != "active":
        raise InputError(f"The experiment {name!r} is deleted. Restore it, or give --experiment.")
    return found.experiment_id

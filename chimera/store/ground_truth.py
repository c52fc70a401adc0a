"""What a job stores of its data, so that pruning and analysis need none."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Dataset as LoggedDataset
from mlflow.entities import DatasetInput, InputTag

from chimera.data.dataset import SPLITS, Dataset
from chimera.data.shortcuts import find_shortcuts
from chimera.errors import InputError
from chimera.metrics.scores import blind_guess
from chimera.runtime.bundle import FORMAT
from chimera.runtime.task import Task
from chimera.runtime.votes import TINY, Array
from chimera.store.compat import download
from chimera.store.failures import intact
from chimera.store.runs import Run
from chimera.store.store import upsert

TRUTH = "truth.npz"


@dataclass(frozen=True)
class GroundTruth:
    """What `prune` and `best` need of the data. The digests identify its rows and their split.

    `val`, `test` and their groups have one entry for each image or volume.
    """

    task: Task
    val: Array
    test: Array
    digest: str
    val_digest: str
    rows: tuple[int, int]  # that a candidate scores, of the validation and the test split
    test_groups: Array
    guess: Array  # the prediction that ignores the image
    notes: tuple[str, ...]
    trained: Array  # the hashes of the training images
    val_groups: Array
    searched: int  # the search scored only so many of the first validation entries
    train: Array | None = None  # its targets and groups, which format 1 lacks
    train_groups: Array | None = None
    validated: Array | None = None  # the hashes of the validation images
    twinned: Array | None = None  # which test entries repeat what training has seen
    shortcuts: dict[str, dict[str, float]] = field(default_factory=dict)  # each one's metrics

    @classmethod
    def of(cls, data: Dataset) -> "GroundTruth":
        train, val, test = (data.leads(split) for split in SPLITS)
        return cls(
            task=data.task,
            val=data.targets[val],
            test=data.targets[test],
            digest=data.digest(*SPLITS),
            val_digest=data.digest("val", ordered=False),
            rows=data.scored_rows,
            test_groups=data.groups_of(test),
            guess=blind_guess(data.task, data.targets[train]),
            notes=data.notes,
            trained=data.hashes[data.items[train]],
            val_groups=data.groups_of(val),
            searched=data.searched[1],
            train=data.targets[train],
            train_groups=data.groups_of(train),
            validated=data.hashes[data.items[val]],
            twinned=None if data.twinned is None else data.twinned[data.items[test]],
            shortcuts=find_shortcuts(data),
        )

    @property
    def labelled(self) -> tuple[Array, Array]:
        """The targets and groups of the training entries, and then of the validation entries."""
        assert self.train is not None and self.train_groups is not None
        return np.concatenate([self.train, self.val]), np.append(self.train_groups, self.val_groups)

    def out_of_sample(self, predictions: Mapping[str, Array]) -> tuple[Array, Array]:
        """A model's predictions for the most labelled rows that it has, and their targets."""
        split, targets = ("cv", self.labelled[0]) if "cv" in predictions else ("val", self.val)
        return predictions[split], targets[: len(predictions[split])]

    def tested(self, scored: int) -> Array:
        """The test entries that count, of the first `scored`: those with no twin in training."""
        return np.arange(scored) if self.twinned is None else np.flatnonzero(~self.twinned[:scored])

    def on_test(self, predictions: Array) -> tuple[Array, Array, Array]:
        """The predictions, targets and groups of the test entries that count."""
        rows = self.tested(predictions.shape[-2])
        return predictions[..., rows, :], self.test[rows], self.test_groups[rows]

    def with_decision_rule(self, predictions: Mapping[str, Array]) -> "GroundTruth":
        """Fit a model's priors, thresholds and margins into its task, unless it has thresholds."""
        if self.task.thresholds:
            return self
        target, (predicted, targets) = self.task.target, self.out_of_sample(predictions)
        priors = target.fit_priors(predicted, targets, self.guess)
        thresholds = target.fit_thresholds(predicted, targets)
        margins = target.fit_margins(predicted, targets)
        task = replace(self.task, priors=priors, thresholds=thresholds, margins=margins)
        return replace(self, task=task)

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


def log_truth(run: Run, truth: GroundTruth) -> None:
    arrays: dict[str, Any] = {k: v for k, v in vars(truth).items() if isinstance(v, np.ndarray)}
    about = {k: v for k, v in vars(truth).items() if k not in arrays} | {"task": vars(truth.task)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, TRUTH)
        np.savez(path, format=FORMAT, about=json.dumps(about), **arrays)
        run.client.log_artifact(run.run_id, str(path))


def log_input(run: Run, truth: GroundTruth, data: str) -> None:
    """Fill the UI's column of data sets. Runs with one digest had the same rows and split."""
    sizes: dict[str, int] = dict(
        zip(SPLITS, map(len, (truth.trained, truth.val, truth.test)), strict=True)
    )
    profile = {"num_rows": sum(sizes.values()), "shape": truth.task.shape, **sizes}
    name, source = Path(data).name[:200] or data, json.dumps({"uri": data})
    dataset = LoggedDataset(name, truth.digest, "local", source, profile=json.dumps(profile))
    context = InputTag("mlflow.data.context", "training")
    upsert(run.client.log_inputs, run.run_id, [DatasetInput(dataset, [context])])


def read_truth(client: MlflowClient, run_id: str) -> GroundTruth:
    """Read a job's labels.

    It goes by the location, since asked by the run, MLflow reports every failure as a missing file.
    """
    location = client.get_run(run_id).info.artifact_uri
    with (
        tempfile.TemporaryDirectory() as folder,
        intact(f"{TRUTH} of the run {run_id}"),
        np.load(download(location, TRUTH, folder)) as stored,
    ):
        about = json.loads(stored["about"].item())
        about |= {key: stored[key] for key in stored.files if key not in ("format", "about")}
    about |= {key: tuple(about[key]) for key in ("rows", "notes")}
    task = Task.from_dict(about["task"])
    if task.balanced and not task.priors:  # before format 3
        task = replace(task, priors=tuple(about["guess"].clip(TINY).tolist()))
    return GroundTruth(**about | {"task": task})

"""Write to and read from one run."""

import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

HIDDEN = "mlflow.chimera."  # the UI leaves out tags whose names start with `mlflow.`


@dataclass(frozen=True)
class Run:
    client: MlflowClient
    run_id: str
    experiment_id: str

    @classmethod
    def of(cls, client: MlflowClient, run_id: str) -> "Run":
        return cls(client, run_id, client.get_run(run_id).info.experiment_id)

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
        """Log settings as parameters.

        `mlflow run` has logged its parameters as typed, and a parameter cannot change.
        """
        typed = self.client.get_run(self.run_id).data.params
        self.log(
            params={
                key if typed.get(key) in (None, as_text(value)) else f"{key}.resolved": value
                for key, value in settings.items()
            }
        )

    @property
    def children(self) -> str:
        """The filter that finds them."""
        return f"tags.`mlflow.parentRunId` = '{self.run_id}'"

    def child(self, name: str, tags: Mapping[str, str], seconds_ago: float) -> "Run":
        started = int(1000 * (time.time() - seconds_ago))
        tags = {**tags, "mlflow.parentRunId": self.run_id}
        run = self.client.create_run(self.experiment_id, started, dict(tags), name)
        return Run(self.client, run.info.run_id, self.experiment_id)

    def save(self, path: str, content: bytes) -> None:
        """Log an artifact."""
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, path)).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            self.client.log_artifacts(self.run_id, folder)

    def read(self, path: str) -> bytes | None:
        if path not in {file.path for file in self.client.list_artifacts(self.run_id)}:
            return None
        with tempfile.TemporaryDirectory() as folder:
            return Path(self.client.download_artifacts(self.run_id, path, folder)).read_bytes()

    def curve(self, metric: str) -> list[float]:
        history = self.client.get_metric_history(self.run_id, metric)
        return [value for _, value in sorted({(point.step, point.value) for point in history})]

    def close(self, status: str = "FINISHED") -> None:
        self.client.set_terminated(self.run_id, status)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)

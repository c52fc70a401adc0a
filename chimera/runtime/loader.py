"""What MLflow calls to load a model."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from .pyfunc import Predictor


class BadInput(MlflowException, ValueError):
    """MLflow's server answers any other exception with a message that gives no reason."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.error_code = "BAD_REQUEST"

    def serialize_as_json(self) -> str:
        self.message = str(self)  # the server has put the whole request in front of the reason
        return super().serialize_as_json()


class _Served(Predictor):
    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        try:
            return super().predict(model_input, params)
        except ValueError as error:
            raise BadInput(str(error)) from error


def _load_pyfunc(path: str) -> Predictor:
    """MLflow calls this by name."""
    return _Served(Path(path))

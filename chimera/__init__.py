"""Chimera evolves convolutional networks and boosts them into ensembles.

The public surface is the command line, the registry's names, the logged models' `predict`, and the
names in `__all__`. Every module in this package is internal.
"""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chimera.estimator import GaggleClassifier, GaggleRegressor

# MLflow, ONNX Runtime and Ray read these as they start, and would otherwise go to the network.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
# Standard output is for results.
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")

__version__ = "0.3.0"
__all__ = ["GaggleClassifier", "GaggleRegressor", "__version__"]


def __getattr__(name: str) -> Any:
    """The estimators bring torch and MLflow with them, so they are imported on first use."""
    if name not in __all__:
        raise AttributeError(f"module 'chimera' has no attribute {name!r}")
    from chimera import estimator

    return getattr(estimator, name)

"""Chimera evolves convolutional networks and boosts them into ensembles.

The public surface is the command line, the registry's names and the logged models' `predict`.
Every module in this package is internal.
"""

import os

# MLflow reads these when it is imported, and would otherwise go to the network.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
# Standard output is for results.
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")

__version__ = "0.1.0"
__all__ = ["__version__"]

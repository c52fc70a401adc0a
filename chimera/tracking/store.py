"""Open the MLflow store that `mlflow run` and `mlflow ui` use too."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.engine import make_url

from chimera.errors import InputError

Client = MlflowClient  # for the layers above, which pass it on but never call it
_MISSING = "RESOURCE_DOES_NOT_EXIST"


def tracking_uri() -> str:
    """`MLFLOW_TRACKING_URI`, or `mlflow.db` in the working folder."""
    return mlflow.get_tracking_uri()


def store_exists() -> bool:
    uri = tracking_uri()
    return not uri.startswith("sqlite:") or Path(make_url(uri).database or "").exists()


def open_store(create: bool = True) -> MlflowClient:
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    uri = tracking_uri()
    if not store_exists():
        path = Path(make_url(uri).database or "")
        if not create:
            raise InputError(
                f"There is no MLflow store at {path}. Run this from the folder where you "
                "trained, or set MLFLOW_TRACKING_URI."
            )
        _create_database(path)
    return MlflowClient()


def _create_database(path: Path) -> None:
    """MLflow's own creation is not atomic: an interrupt or a second process breaks the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            with tempfile.TemporaryDirectory(prefix=path.name, dir=path.parent) as folder:
                draft = Path(folder, "draft.db")
                MlflowClient(f"sqlite:///{draft}").search_experiments()
                draft.rename(path)


def all_pages(search: Callable[..., Any], *args: Any, **kwargs: Any) -> Iterator[Any]:
    """Every result of an MLflow search, which otherwise stops at its first page."""
    token = None
    while True:
        page = search(*args, **kwargs, page_token=token)
        yield from page
        if not (token := page.token):
            return


@contextmanager
def unless_error(code: str = _MISSING) -> Iterator[None]:
    """Ignore one kind of MLflow error."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != code:
            raise

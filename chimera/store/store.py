"""Open the MLflow store that `mlflow run` and `mlflow ui` use too."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.engine import make_url

from chimera.errors import InputError
from chimera.store import database
from chimera.store.compat import retry_broken_answers
from chimera.store.failures import STORE_ERRORS, store_errors

Client = MlflowClient  # for the layers above, which pass it on but never call it
MOVED = (
    "The store was moved or copied, and MLflow records absolute paths. Run: chimera doctor --fix"
)
_MISSING = "RESOURCE_DOES_NOT_EXIST"


def tracking_uri() -> str:
    """`MLFLOW_TRACKING_URI`, or `mlflow.db` in the working folder."""
    return mlflow.get_tracking_uri()


def database_file() -> Path | None:
    """The store's SQLite file, or None for a store of another kind."""
    uri = tracking_uri()
    return Path(make_url(uri).database or "") if uri.startswith("sqlite:") else None


def store_exists() -> bool:
    return (path := database_file()) is None or database.exists(path)


def require_store() -> None:
    if not store_exists():
        raise InputError(
            f"There is no MLflow store at {database_file()}. Run this from the folder where you "
            "trained, or set MLFLOW_TRACKING_URI."
        )


def _has_no_traceback(record: logging.LogRecord) -> bool:
    """MLflow logs a database's error in full, and then raises it."""
    return not record.exc_info


def open_store(create: bool = True) -> MlflowClient:
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    logging.getLogger("mlflow.store.db.utils").addFilter(_has_no_traceback)
    retry_broken_answers()
    if mlflow.get_registry_uri().startswith("databricks-uc"):
        raise InputError(
            "Databricks' Unity Catalog cannot hold the tags that Chimera keeps on its models. Set "
            "MLFLOW_REGISTRY_URI to another registry, such as `databricks` for the workspace's own."
        )
    if not create:
        require_store()
    with store_errors("MLFLOW_TRACKING_URI says where it is."), few_retries():
        if path := database_file():
            if not database.exists(path):
                database.create(path)
            if database.is_half_made(path):
                raise InputError(f"{path} was never completed. Run: chimera doctor --fix")
            if any(move.stranded for move in database.moves(path)):
                raise InputError(MOVED)
        client = MlflowClient()
        client.search_experiments(max_results=1)
        return client


@contextmanager
def few_retries() -> Iterator[None]:
    """MLflow retries a request for four minutes. That suits an outage, but not a wrong address."""
    name = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
    chosen = name in os.environ
    os.environ.setdefault(name, "3")
    try:
        yield
    finally:
        if not chosen:
            os.environ.pop(name, None)


def upsert(write: Callable[..., None], *args: Any) -> None:
    """MLflow looks for a row and then inserts it, and another job may insert it in between."""
    try:
        write(*args)
    except STORE_ERRORS:
        write(*args)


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

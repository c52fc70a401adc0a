"""Open the MLflow store that `mlflow run` and `mlflow ui` use too."""

import logging
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.engine import make_url
from sqlalchemy.exc import SQLAlchemyError

from chimera.errors import ChimeraError, InputError
from chimera.tracking import database
from chimera.tracking.compat import retry_broken_answers

Client = MlflowClient  # for the layers above, which pass it on but never call it
STORE_ERRORS = (OSError, MlflowException, SQLAlchemyError, sqlite3.Error)
MOVED = (
    "The store was moved or copied, and MLflow records absolute paths. Run: chimera doctor --fix"
)
_MISSING = "RESOURCE_DOES_NOT_EXIST"
_FULL = re.compile("No space left|disk is full|quota exceeded|File too large")


def tracking_uri() -> str:
    """`MLFLOW_TRACKING_URI`, or `mlflow.db` in the working folder."""
    return mlflow.get_tracking_uri()


def database_file() -> Path | None:
    """None for a store of another kind."""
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


def open_store(create: bool = True) -> MlflowClient:
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    retry_broken_answers()
    if not create:
        require_store()
    with store_errors("Check MLFLOW_TRACKING_URI, or run: chimera doctor"), few_retries():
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
def store_errors(advice: str) -> Iterator[None]:
    """Turn a failure of the disk, the database or the server into one message."""
    try:
        yield
    except STORE_ERRORS as error:
        if full := _FULL.search(str(error)):
            raise ChimeraError(
                f"The disk is full ({full[0]}). Free some space, for which "
                f"`chimera doctor --free-space` may help. {advice}"
            ) from error
        reason = str(error).partition("\n")[0][:300]
        raise ChimeraError(f"The MLflow store cannot be used: {reason}\n{advice}") from error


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

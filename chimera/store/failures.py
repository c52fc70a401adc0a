"""Turn a failure of the disk, the database, the server or the artifact store into one message."""

import json
import re
import sqlite3
import traceback
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from chimera.errors import ChimeraError, disk_is_full

STORE_ERRORS = (OSError, MlflowException, SQLAlchemyError, sqlite3.Error)
_READ_ONLY = re.compile("readonly database|Read-only file system|Permission denied|WinError 5\\b")
_LOST = re.compile(r"No such artifact|NoSuchKey|\(404\) when calling the HeadObject")
_CLOUDS = {"boto3", "botocore", "azure", "google"}


def _modules(error: BaseException) -> list[str]:
    return [f.f_globals.get("__name__", "") for f, _ in traceback.walk_tb(error.__traceback__)]


def raised_by_store(error: Exception) -> bool:
    """MLflow lets the errors of S3's and other clients through as they are."""
    ours = isinstance(error, MlflowException | SQLAlchemyError | sqlite3.Error)
    return ours or any(module.startswith("mlflow.store.") for module in _modules(error))


def store_failure(error: Exception, advice: str) -> ChimeraError:
    """Turn a store's error into a message. `advice` is what to do once the cause is mended."""
    reason = " ".join(str(error).partition("[SQL:")[0].split())[:300] or type(error).__name__
    if disk_is_full(error):
        cause = "The disk is full. Free some space; `chimera doctor --free-space` may help."
    elif _READ_ONLY.search(str(error)):
        cause = (
            f"The MLflow store cannot be written to: {reason}\nGet the right to write to it, or "
            "set MLFLOW_TRACKING_URI to another."
        )
    elif is_lost(error):
        return lost_files(reason)
    elif isinstance(error, ImportError):
        cause = f"The store needs a package that is missing ({reason}). Install it."
    elif type(error).__module__.partition(".")[0] in _CLOUDS:
        cause = (
            f"The store's bucket cannot be used: {reason}\n"
            "Check its address, your credentials and their rights."
        )
    else:
        cause = f"The MLflow store cannot be used: {reason}\nCheck its file or its server."
    return ChimeraError(f"{cause} {advice}")


def is_lost(error: Exception) -> bool:
    """Whether an artifact was not there."""
    return bool(_LOST.search(str(error)))


def lost_files(reason: str) -> ChimeraError:
    return ChimeraError(
        f"Files of the MLflow store are missing or damaged: {reason}\n"
        "`chimera doctor` lists them. Restore them from a backup, or train again."
    )


@contextmanager
def intact(file: str) -> Iterator[None]:
    """Around the reading of a stored file, which may be gone or cut short."""
    try:
        yield
    except (EOFError, zipfile.BadZipFile, json.JSONDecodeError) as error:
        raise lost_files(f"{file} is cut short.") from error
    except MlflowException as error:
        if is_lost(error) or error.error_code == "RESOURCE_DOES_NOT_EXIST":
            raise lost_files(f"{file} is gone.") from error
        raise


@contextmanager
def store_errors(advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, STORE_ERRORS) or raised_by_store(error):
            raise store_failure(error, advice) from error
        raise

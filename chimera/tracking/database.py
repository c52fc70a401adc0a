"""The SQLite file itself: create it safely, back it up, and mend its absolute paths."""

import shutil
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from filelock import FileLock
from mlflow import MlflowClient

_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
)


@dataclass(frozen=True)
class Move:
    """An experiment whose files the database looks for in the wrong folder."""

    experiment_id: str
    old: str
    new: Path
    stranded: bool  # it has files, and the old folder is gone


def _connect(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(path, timeout=30))


def exists(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def create(path: Path) -> None:
    """MLflow's own creation is not atomic: an interrupt or a second process breaks the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not exists(path):
            scratch = Path(f"{path}.draft")
            shutil.rmtree(scratch, ignore_errors=True)  # left by a kill
            # MLflow remembers a database by its name, so each draft has its own.
            draft = scratch / f"{time.time_ns()}.db"
            scratch.mkdir()
            MlflowClient(f"sqlite:///{draft}").search_experiments()
            draft.replace(path)
            shutil.rmtree(scratch)


def backup(path: Path) -> Path:
    """A consistent copy, even while jobs are writing."""
    copy = Path(f"{path}.backup-{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**4}")
    with _connect(path) as source, _connect(copy) as target:
        source.backup(target)
    return copy


def damage(path: Path) -> str | None:
    try:
        with _connect(path) as database:
            [verdict] = database.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.DatabaseError as error:
        return str(error)
    return None if verdict == "ok" else verdict


def is_half_made(path: Path) -> bool:
    """Whether MLflow was stopped while creating it. Its last step adds the default experiment."""
    with _connect(path) as database:
        tables = {name for [name] in database.execute("SELECT name FROM sqlite_master")}
        return not (
            "experiments" in tables and database.execute("SELECT 1 FROM experiments").fetchone()
        )


def _local(location: str) -> Path | None:
    """As MLflow reads a location: it undoes percent escapes even in a plain path."""
    path = Path(url2pathname(urlsplit(location).path if location.startswith("file:") else location))
    return path if path.is_absolute() else None


def moves(path: Path) -> list[Move]:
    """By default an experiment's files are in `mlruns/ID`, beside the database."""
    found: list[Move] = []
    unused: list[tuple[Move, Path]] = []
    roots = set[Path]()
    with _connect(path) as database:

        def any_row(table: str, number: int, column: str = "1", value: object = 1) -> bool:
            query = f"SELECT 1 FROM {table} WHERE experiment_id = ? AND {column} = ?"
            return bool(database.execute(query, (number, value)).fetchone())

        rows = database.execute("SELECT experiment_id, artifact_location FROM experiments")
        for number, location in rows.fetchall():
            old, new = _local(location), path.absolute().parent / "mlruns" / str(number)
            if not old or old.parts[-2:] != new.parts[-2:] or old.resolve() == new.resolve():
                continue
            if any(any_row("runs", number, "run_uuid", run.name) for run in new.glob("*")):
                found.append(Move(str(number), location, new, not old.exists()))
                roots.add(old.parents[1])
            elif not any_row("logged_models", number):
                unused.append((Move(str(number), location, new, False), old.parents[1]))
    return found + [move for move, root in unused if root in roots or not root.exists()]


def relocate(path: Path, moved: list[Move]) -> None:
    """In one transaction."""
    with _connect(path) as database, database:
        for move in moved:
            for table, column in _PATHS:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                    {"old": move.old, "new": str(move.new)},
                )


def versions_without_files(path: Path) -> list[str]:
    query = (
        "SELECT name, version, storage_location FROM model_versions "
        "WHERE current_stage != 'Deleted_Internal' AND storage_location IS NOT NULL"
    )
    with _connect(path) as database:
        rows = database.execute(query).fetchall()
    folders = ((f"{name}/{version}", _local(location)) for name, version, location in rows)
    return [label for label, folder in folders if folder and not folder.exists()]

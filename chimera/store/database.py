"""The SQLite file itself: create it safely, back it up, and mend its absolute paths."""

import shutil
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from sqlalchemy import URL, Connection, Engine, event

from chimera.store.compat import local_path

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

    @property
    def origin(self) -> Path:
        """Where the store was."""
        return (local_path(self.old) or self.new).parents[1]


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
            _initialise(draft)
            draft.replace(path)
            shutil.rmtree(scratch)


def _initialise(path: Path) -> None:
    """MLflow would keep the file open, and Windows cannot rename an open file."""
    engines = set[Engine]()

    def note(connection: Connection) -> None:
        if connection.engine.url.database == str(path):
            engines.add(connection.engine)

    event.listen(Engine, "engine_connect", note)
    try:
        MlflowClient(address(path)).search_experiments()
    finally:
        event.remove(Engine, "engine_connect", note)
        for engine in engines:
            engine.dispose()


def address(path: Path) -> str:
    """Escaped as the installed SQLAlchemy expects."""
    return URL.create("sqlite", database=str(path)).render_as_string()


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


def moves(path: Path) -> list[Move]:
    """Find the experiments whose folders have moved.

    By default an experiment's files are in `mlruns/ID`, beside the database.
    """
    moved: list[Move] = []
    unused: list[tuple[Move, Path]] = []
    roots = set[Path]()
    with _connect(path) as database:

        def any_row(table: str, number: int, column: str = "1", value: object = 1) -> bool:
            query = f"SELECT 1 FROM {table} WHERE experiment_id = ? AND {column} = ?"
            return bool(database.execute(query, (number, value)).fetchone())

        rows = database.execute("SELECT experiment_id, artifact_location FROM experiments")
        for number, location in rows.fetchall():
            old, new = local_path(location), path.absolute().parent / "mlruns" / str(number)
            if not old or old.parts[-2:] != new.parts[-2:] or old.resolve() == new.resolve():
                continue
            runs = (any_row("runs", number, "run_uuid", run.name) for run in new.glob("*"))
            models = (  # the backbones' experiment has no runs
                any_row("logged_models", number, "model_id", model.name)
                for model in new.glob("models/*")
            )
            if any(runs) or any(models):
                moved.append(Move(str(number), location, new, not old.exists()))
                roots.add(old.parents[1])
            elif not (any_row("logged_models", number) or _misread(path, str(number), location)):
                unused.append((Move(str(number), location, new, False), old.parents[1]))
    return moved + [move for move, root in unused if root in roots or not root.exists()]


def relocate(path: Path, moved: list[Move]) -> None:
    """Rewrite the paths of these experiments, in one transaction."""
    with _connect(path) as database, database:
        for move in moved:
            for table, column in _PATHS:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                    {"old": move.old, "new": move.new.as_uri()},
                )


def escape_location(path: Path, experiment_id: str) -> None:
    """MLflow records a new experiment's folder as it is, but undoes percent escapes to use it.

    Files for `a%20b/` would go to `a b/`.
    """
    with _connect(path) as database:
        [location] = database.execute(
            "SELECT artifact_location FROM experiments WHERE experiment_id = ?", (experiment_id,)
        ).fetchone()
        if not (meant := _misread(path, experiment_id, location)):
            return
        query = "SELECT 1 FROM logged_models WHERE experiment_id = ?"
        used = database.execute(query, (experiment_id,)).fetchone()
    if not used:
        relocate(path, [Move(experiment_id, location, meant, False)])


def _misread(path: Path, experiment_id: str, location: str) -> Path | None:
    """The folder that MLflow meant by this location, if it would use another."""
    for home in (path.absolute().parent, Path.cwd()):
        meant = home / "mlruns" / experiment_id
        if location.endswith(meant.as_posix()) and local_path(location) != meant:
            return meant
    return None

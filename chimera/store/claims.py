"""Tell a job that is alive from one that was killed.

A job holds a file lock, which ends with its process. Machines that share only a server cannot see
each other's locks, so there a job also writes a heartbeat.
"""

import socket
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from chimera.data.decoding.cache import cache_folder
from chimera.errors import InputError
from chimera.store.failures import STORE_ERRORS
from chimera.store.runs import HIDDEN, Run
from chimera.store.store import database_file

_LOCK, _OWNER, _BEAT = (f"{HIDDEN}{name}" for name in ("lock", "owner", "heartbeat"))
_BEAT_SECONDS, SILENT_SECONDS = 15, 60


def _folder() -> Path:
    return Path(f"{path}.locks") if (path := database_file()) else cache_folder() / "locks"


def _owner() -> str:
    return f"{socket.gethostname()}:{_folder()}"


def _lock(tags: Mapping[str, str]) -> FileLock:
    _folder().mkdir(parents=True, exist_ok=True)
    return FileLock(_folder() / uuid.UUID(tags[_LOCK]).hex, timeout=1)


def _presence() -> dict[str, str]:
    return {} if database_file() else {_OWNER: _owner(), _BEAT: str(time.time())}


def is_alive(tags: Mapping[str, str]) -> bool:
    if tags.get(_OWNER, _owner()) != _owner() and time.time() < float(tags[_BEAT]) + SILENT_SECONDS:
        return True
    try:
        with _lock(tags):
            return False
    except Timeout:
        return True


@contextmanager
def claim(earlier: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Take a job's lock, or a new one if the tags name none. Gives the tags for its run."""
    tags = {_LOCK: earlier.get(_LOCK) or uuid.uuid4().hex} | _presence()
    try:
        held = _lock(tags).acquire()
    except Timeout as error:
        raise InputError("That job is still running, so it cannot be resumed.") from error
    with held:
        yield tags


def delete_twins(run: Run, tags: Mapping[str, str]) -> None:
    """Delete any other run with this run's claim.

    If a server's answer was lost, the request went again, and made two runs with one claim.
    """
    if not database_file():
        for twin in run.client.search_runs(
            [run.experiment_id], f"tags.`{_LOCK}` = '{tags[_LOCK]}'"
        ):
            if twin.info.run_id != run.run_id:
                run.client.delete_run(twin.info.run_id)


@contextmanager
def heartbeat(run: Run) -> Iterator[None]:
    if database_file():
        yield
        return
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(_BEAT_SECONDS):
            with suppress(*STORE_ERRORS):  # the job itself will report an outage that lasts
                run.log(tags=_presence())

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def released() -> dict[str, str]:
    """The tags that let another machine resume at once."""
    return {} if database_file() else {_BEAT: "0"}

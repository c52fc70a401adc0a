"""Run `chimera` commands in real processes, forked from one that has done the slow imports."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path

from chimera.cli.main import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["chimera.commands.resume", "mlflow.store.tracking.sqlalchemy_store", "torch._dynamo"]
)


@dataclass(frozen=True)
class Command:
    process: BaseProcess
    _scratch: Path

    @property
    def printed(self) -> str:
        return (self._scratch / "1").read_text(encoding="utf-8")

    @property
    def said(self) -> str:
        """Its standard error so far."""
        return (self._scratch / "2").read_text(encoding="utf-8")

    def wait(self, seconds: float | None = None) -> int | None:
        """Its exit code, or None if it is still running."""
        self.process.join(seconds)
        return self.process.exitcode


def _run(arguments: list[str], folder: Path, environment: dict[str, str], scratch: str) -> None:
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    tempfile.tempdir = scratch  # a kill would leave its files behind
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(f"{scratch}/{stream.fileno()}", os.O_WRONLY), stream.fileno())
    main(arguments)


@contextmanager
def forked(arguments: Sequence[object], folder: Path, **variables: str) -> Iterator[Command]:
    """It uses the folder's own store. On leaving, it gets SIGKILL if it is still running."""
    folder = folder.absolute()
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db"} | variables
    with tempfile.TemporaryDirectory() as scratch:
        for stream in "12":
            Path(scratch, stream).touch()
        given = (list(map(str, arguments)), folder, environment, scratch)
        (process := _CONTEXT.Process(target=_run, args=given)).start()
        try:
            yield Command(process, Path(scratch))
        finally:
            process.kill()
            process.join()

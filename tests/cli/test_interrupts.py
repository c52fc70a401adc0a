"""Ctrl-C outside a job's training, in real processes that send it to themselves."""

import subprocess
import sys

import pytest

from tests.helpers import ROOT, clean_environment

SCRIPT = """
import atexit, signal, sys
from chimera.cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it

def press():
    signal.raise_signal(signal.SIGINT)

def wrapped():
    try:
        press()
    except KeyboardInterrupt:
        raise ImportError("as a library may") from None

def swallowed():
    try:
        press()
    except KeyboardInterrupt:
        pass

def exiting():
    atexit.register(press)

class Finder:
    def find_spec(self, name, *_):
        if name == "chimera.store.store":
            swallowed()
            print("went on importing")

if sys.argv[1] == "init":
    sys.meta_path.insert(0, Finder())
for function in (press, wrapped, swallowed, exiting):
    main.command(function.__name__)(function)
main()
"""


@pytest.mark.parametrize("moment", ["init", "press", "wrapped", "swallowed", "exiting"])
def test_ctrl_c_exits_with_130_and_no_traceback(tmp_path, moment):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, moment],
        cwd=tmp_path,
        env=clean_environment() | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "Interrupted.\n")

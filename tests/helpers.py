"""Small data and genomes that the tests share."""

import itertools
import json
import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

from chimera.backbones.sources import DownloadError, load_pretrained
from chimera.cli.main import main
from chimera.config import load_settings
from chimera.core.space import Space
from chimera.data.load import decode_all, read
from chimera.data.options import Reading, Splitting
from chimera.data.prepare import prepare
from chimera.data.readers.arrays import Part, list_parts
from chimera.runtime.genome import Conv, Genome, Head, Pool, Residual, Stem
from chimera.runtime.task import Task
from chimera.search.rules import BoostingRules
from chimera.training.loader import Loader
from chimera.training.options import Training
from experiments.forked import forked
from experiments.jobs import overridden

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
TASK = Task("classification", (3, 16, 16), ("a", "b", "c"))
NUMBERS = Task("regression", (1, 8, 8), ("0",), (0.0,), (1.0,))

# Short jobs that the counts alone decide, so that they repeat exactly.
_COUNTS = "--population 2 --iterations 1 --no-figures"
RANGE_TESTED = f"--recipe paper --batches 2 --max-epochs 2 {_COUNTS}".split()
PAPER = [*RANGE_TESTED, "--config", str(ROOT / "tests/brief.toml")]
PAPER_SEARCH = [*f"--recipe paper --max-epochs 2 {_COUNTS}".split(), *PAPER[-2:]]
PAPER_ONE = [
    *["--recipe", "paper", "--max-epochs", "2", "--no-figures"],
    *PAPER[-2:],
]  # with no search
FAST = f"--time-limit none --max-epochs 4 {_COUNTS}".split()


def settings(**given):
    return load_settings(given)


def paper(**given):
    return load_settings({"recipe": "paper", **given})


def rules(**given):
    return paper(**given).part(BoostingRules)


def space(**given):
    return settings(**given).part(Space)


def paper_space(**given):
    return paper(**given).part(Space)


def training(**given):
    return paper(**given).part(Training)


def bands(count=120, seed=0, size=8, noise=50):
    """Noisy grey images whose class is the third of the rows that is brighter."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(count) % 3
    bright = np.arange(size) * 3 // size == labels[:, None]
    images = rng.normal(100, noise, (count, size, size)) + 40 * bright[..., None]
    return images.clip(0, 255).astype(np.uint8), labels


def brightness(count=120, seed=0):
    rng = np.random.default_rng(seed)
    levels = rng.uniform(50, 200, count)
    return (levels[:, None, None] + rng.normal(0, 10, (count, 8, 8))).astype(np.uint8), levels


def dataset(images, labels):
    return prepare(decode_all(list_parts([Part("x", "train", images, labels)]), Reading()))


def load(path, **given):
    chosen = settings(**given)
    return prepare(read(str(path), chosen.part(Reading)), chosen.part(Splitting))


def labels_of(data):
    """Each row's class name."""
    return [data.task.names[target] for target in data.targets]


def save_image(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)


def write_folders(root, images, labels):
    """Returns the files' paths, relative to the root."""
    files = [f"{label}/{number:05}.png" for number, label in enumerate(labels)]
    for file, image in zip(files, images, strict=True):
        save_image(Path(root, file), image)
    return files


def loader(images, labels):
    return Loader(dataset(images, labels), torch.device("cpu"), 0.1)


def small_genome(task, **changes):
    layers = (
        Conv("first", 8, pool=2),
        Residual("block", (Conv("one", 8), Conv("two", 8))),
        Pool("pool", "avg"),
        Conv("last", 16),
    )
    fields = {"layers": layers, "stem": Stem(2, 1, True), "head": Head("avg", (2, 2))} | changes
    return Genome(task.shape, len(task.names), **fields)


def downloaded(name):
    try:
        return load_pretrained(name)
    except DownloadError as error:
        pytest.skip(str(error))


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def candidate_tags(client, name):
    """Each candidate's tags and URI, by its key."""
    found = client.search_model_versions(f"name = '{name}-candidates'")
    return {v.tags["key"]: v.tags | {"uri": f"models:/{v.name}/{v.version}"} for v in found}


def invoke(*args):
    """Run a command in this process. A later value of an option overrides a preset's."""
    return CliRunner().invoke(main, overridden(args), catch_exceptions=False)


def run_json(*args):
    result = invoke(*args, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def clean_environment():
    """As a user has it: this Python's folder and the system's on the PATH, and no pyenv."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("MLFLOW_", "PYENV", "CONDA"))}
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    return kept | {"PATH": path, "MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


def run_process(*command, cwd, errors=False, **variables):
    environment = clean_environment() | variables
    command = [str(part) for part in command]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr if errors else done.stdout


def started(*arguments, cwd, **variables):
    """A command in a process of its own, which does not outlive the test."""
    return forked(overridden(arguments), Path(cwd), **variables)


def wait_for_candidates(command, count):
    while f"\n{count:3d} " not in command.said:
        assert command.wait(0.02) is None, command.said


@contextmanager
def disk_full_past(size):
    """Python would keep a module's bytecode that was cut short, and fail on it ever after."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with mock.patch.object(sys, "dont_write_bytecode", True):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)


class Crash(BaseException):
    """Nothing catches it."""


@contextmanager
def crash_after(owner, method, calls):
    """The job inside dies once this call has returned so many times."""
    original, count = getattr(owner, method), itertools.count(1)

    def counted(*args, **kwargs):
        answer = original(*args, **kwargs)
        if next(count) == calls:
            raise Crash
        return answer

    with mock.patch.object(owner, method, counted), pytest.raises(Crash):
        yield


def specks(count=120, seed=0, size=64, most=1):
    """Noisy images with up to `most` small bright squares. Gives their counts and first places."""
    rng = np.random.default_rng(seed)
    counts, images = rng.permutation(count) % (most + 1), rng.normal(80, 12, (count, size, size))
    places = rng.integers(8, size - 12, (count, most, 2))
    for image, own, number in zip(images, places, counts, strict=True):
        for top, left in own[:number]:
            image[top : top + 4, left : left + 4] = 255
    return images.clip(0, 255).astype(np.uint8), counts, places[:, 0] + 2

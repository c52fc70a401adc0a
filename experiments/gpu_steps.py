"""The steps of `experiments.gpu`. Each yields named figures, and raises if something is wrong."""

import itertools
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from chimera.commands.distil import distil
from chimera.commands.train import run_command
from chimera.config import load_settings
from chimera.core.tasks import Budget, Sample
from chimera.data.load import read
from chimera.data.options import Reading
from chimera.data.prepare import prepare
from chimera.errors import InputError
from chimera.models.network.inherit import build
from chimera.models.network.one_cycle import train_one_cycle
from chimera.reports.summary import Result
from chimera.training import graphs
from chimera.training.device import choose_device
from chimera.training.loader import Loader
from experiments import fixed_network
from experiments.rows import commit
from experiments.speed import fixed_genome, median_seconds

Figures = Iterator[tuple[str, Any]]
_BACKBONE = "timm/resnet18.a1_in1k"
_BRIEF = {"time_limit": "none", "iterations": 0, "population": 2, "members": 1, "max_epochs": 2}
# Each kind's command, data and settings.
_JOBS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "scratch": ("gaggle", "classes.npz", {"from": "scratch"}),
    "student": ("distil", "classes.npz", {"from": "scratch"}),
    "paper": ("boost", "numbers.npz", {"recipe": "paper"}),
    "volumes": ("search", "volumes.npz", {"from": "scratch", "dims": 3}),
    "probes and fine-tuning": ("search", "labels.npz", {"from": _BACKBONE}),
    "U-Nets": ("gaggle", "masks", {"from": _BACKBONE, "iterations": 1}),
    "patch scorers": ("gaggle", "classes.npz", {"from": _BACKBONE, "normal": "0", "iterations": 1}),
    "two workers": ("search", "numbers.npz", {"from": "scratch", "workers": 2}),
}
_CLOSING_SECONDS = 10
_TIMED_STEPS = {"cpu": 2, "cuda": 100}


class _Outcomes:
    """A plug-in of pytest."""

    def __init__(self) -> None:
        self.found: dict[str, str] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self.found[report.nodeid] = f"{report.outcome} {report.longreprtext[-300:]}".strip()


def tests(**_: Any) -> Figures:
    outcomes, folder = _Outcomes(), Path(__file__).parent.parent / "tests"
    files = str(folder / "test_cuda.py"), str(folder / "ct" / "test_tomography.py")
    status = pytest.main([*files, "-k", "cuda", "-q", "-p", "no:cacheprovider"], [outcomes])
    yield from outcomes.found.items()
    assert not status and set(outcomes.found.values()) == {"passed"}, "Not every test passed."


def _write_tasks() -> None:
    """Noise, whose brightness is the label."""
    rng = np.random.default_rng(0)
    levels = rng.uniform(60, 190, 120)
    flags = levels[:, None] > (100, 125, 150)
    for name, shape, y in (
        ("classes", (32, 32), flags[:, 1].astype(int)),
        ("numbers", (32, 32), levels),
        ("labels", (32, 32), flags.astype(int)),
        ("volumes", (12, 12, 12), flags[:, 1].astype(int)),
    ):
        x = np.add.outer(levels, np.zeros(shape)) + rng.uniform(-60, 60, (len(levels), *shape))
        np.savez(f"{name}.npz", x=x.astype(np.uint8), y=y)
    Path("masks").mkdir()
    for number in range(24):
        mask = np.kron(rng.random((8, 8)) < 0.2, np.ones((12, 12)))
        image = 120 * mask + rng.uniform(0, 120, mask.shape)
        Image.fromarray(image.astype(np.uint8)).save(f"masks/{number}.png")
        Image.fromarray((255 * mask).astype(np.uint8)).save(f"masks/{number}_mask.png")


def _job(command: str, data: str, given: dict[str, Any], started: float) -> Result:
    if command == "distil":
        return distil(Path(data).stem, load_settings(given), started)
    settings = load_settings(given | {"data": data})
    return run_command(command, read(data, settings.part(Reading)), settings, started)


def jobs(device: str, **_: Any) -> Figures:
    _write_tasks()
    failed = []
    for kind, (command, data, own) in _JOBS.items():
        print(f"  {kind}", flush=True)
        given, start = _BRIEF | own | {"device": device, "figures": False}, time.monotonic()
        try:
            metrics = _job(command, data, given, start).metrics
            score = "test_loss" if "test_loss" in metrics else "test_dice"
            yield (
                kind,
                {score: round(metrics[score], 4), "seconds": round(time.monotonic() - start)},
            )
        except Exception as error:  # the other kinds still have their turn
            failed.append(kind)
            yield kind, f"{type(error).__name__}: {error}"[:300]
    assert not failed, f"These failed: {', '.join(failed)}."


def profile(device: str, **_: Any) -> Figures:
    """The trainer beside the fixed network's own loop, on that network's shape."""
    chosen, rng, batch = choose_device(device), np.random.default_rng(0), fixed_network.BATCH
    gpu = chosen.type == "cuda"
    x = rng.integers(256, size=(4 * batch, 32, 32, 3), dtype=np.uint8)
    np.savez("noise.npz", x=x, y=rng.integers(10, size=len(x)))
    data, steps = prepare(read("noise.npz")), _TIMED_STEPS[chosen.type]
    loader, widths = Loader(data, chosen, 0.1), fixed_network.best_widths(0, chosen)
    network = build(fixed_genome(widths), loader)
    sample = Sample.everything(len(loader.train_targets))

    def train() -> None:
        train_one_cycle(network, loader, sample, Budget(steps, batch))

    ours = median_seconds(train) / steps
    theirs = median_seconds(fixed_network.stepper(widths, chosen, steps)) / steps
    with mock.patch.object(graphs, "_Replayed", lambda step, _: step):
        plain = median_seconds(train) / steps
        with torch.profiler.profile() as profiler:
            train()
    found = {"ours": ours, "ours without a graph": plain, "fixed": theirs}
    yield "step_ms", {name: round(1000 * seconds, 2) for name, seconds in found.items()}
    yield "step_ratio", round(ours / theirs, 2)
    own = "self_device_time_total" if gpu else "self_cpu_time_total"
    times = {e.key: getattr(e, own) for e in profiler.key_averages() if e.key.startswith("aten::")}
    dearest = sorted(times, key=times.__getitem__, reverse=True)[:12]
    yield "dearest_operations_ms", {key: round(times[key] / 1000 / steps, 3) for key in dearest}


def benchmark(device: str, data: str, seconds: float) -> Figures:
    given = {"from": "scratch", "device": device, "time_limit": seconds - _CLOSING_SECONDS}
    result = _job("gaggle", data, given, time.monotonic())
    yield "time_limit", given["time_limit"]
    yield "test_accuracy", result.metrics["test_accuracy"]


STEPS: dict[str, Callable[..., Figures]] = {
    f.__name__: f for f in (tests, jobs, profile, benchmark)
}


def _machine(device: str, **_: Any) -> Figures:
    chosen = choose_device(device)
    name = torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else "cpu"
    yield "machine", f"{name}, torch {torch.__version__}, commit {commit()}"


def main(name: str, options: str, output: str) -> None:
    given = json.loads(options)
    with Path(output).open("w", encoding="utf-8") as file:
        try:
            for figure in itertools.chain(_machine(**given), STEPS[name](**given)):
                print(json.dumps(figure), file=file, flush=True)
        except Exception as error:
            print(json.dumps(("error", str(error)[:300])), file=file)
            if isinstance(error, InputError | AssertionError):
                sys.exit(str(error))
            raise


if __name__ == "__main__":
    main(*sys.argv[1:])

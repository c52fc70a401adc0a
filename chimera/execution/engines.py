"""Open the executor that the settings ask for, and for Ray start or join a cluster."""

import logging
import math
import os
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import torch

from chimera.config import Settings
from chimera.errors import InputError, import_extra
from chimera.execution.executor import Executor
from chimera.execution.local import LocalExecutor
from chimera.execution.ray_pool import RayExecutor, Share
from chimera.training.device import choose_device


@contextmanager
def open_executor(settings: Settings) -> Iterator[Executor]:
    if not settings.ray and (settings.workers or 1) == 1:
        yield LocalExecutor()
        return
    if settings.device not in ("auto", "cpu", "cuda"):
        raise InputError(
            "Ray gives each worker its GPU, so --device must be cpu or cuda. "
            "Choose GPUs with CUDA_VISIBLE_DEVICES."
        )
    with _session(settings) as ray:
        nodes = [n["Resources"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]
        executor = RayExecutor(ray, *divide(nodes, settings))
        try:
            yield executor
        finally:
            executor.close()


def divide(nodes: list[dict[str, float]], settings: Settings) -> tuple[int, Share]:
    """How many workers there are, and what each gets. By default, one for each GPU or node."""
    with_gpus = [node for node in nodes if node.get("GPU") and settings.device != "cpu"]
    if not nodes or (settings.device == "cuda" and not with_gpus):
        raise InputError("The Ray cluster has no node with such a device. Add one, or change it.")
    places = [int(node["GPU"]) for node in with_gpus] or [1] * len(nodes)
    workers = settings.workers or sum(places)
    sharing = math.ceil(workers / sum(places))
    cpus = min(n["CPU"] / (p * sharing) for n, p in zip(with_gpus or nodes, places, strict=True))

    def usable(amount: float) -> float:
        """Ray takes whole numbers, or fractions below 1 of up to four digits."""
        return math.floor(amount) or math.floor(amount * 1e4) / 1e4

    return workers, Share(usable(cpus), usable(bool(with_gpus) / sharing))


def without_dashboard() -> AbstractContextManager[Any]:
    """Ray's head asks the clouds' metadata services where it runs, even with statistics off.

    Only its dashboard process does, and `include_dashboard=False` still starts that.
    """
    return mock.patch("ray._private.services.start_api_server", return_value=("", None))


@contextmanager
def _session(settings: Settings) -> Iterator[Any]:
    if not settings.ray:  # despite its name, this keeps a cluster on loopback on any system
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray = import_extra("ray", "ray")
    if ray.is_initialized():  # by a program that calls the estimators
        yield ray
        return
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    if settings.ray:
        _join(ray, settings.ray, quiet)
    else:
        gpus = torch.cuda.device_count() * (choose_device(settings.device).type == "cuda")
        with without_dashboard():
            cpus = torch.get_num_threads()
            ray.init("local", num_cpus=cpus, num_gpus=gpus, include_dashboard=False, **quiet)
    try:
        yield ray
    finally:
        ray.shutdown()


def _join(ray: Any, address: str, options: dict[str, Any]) -> None:
    try:
        if address != "auto":  # Ray itself would go on trying for minutes
            head = urlsplit(address if "//" in address else f"//{address}")
            if not head.port:
                raise ValueError("it has no port")
            socket.create_connection((head.hostname, head.port), timeout=5).close()
        ray.init(address, **options)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"No Ray cluster can be joined at {address} ({error}). "
            "Give HOST:PORT, as `ray start --head` prints it."
        ) from error

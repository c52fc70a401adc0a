"""Open the executor that the settings ask for, and for Ray start or join a cluster."""

import logging
import math
import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import torch

from chimera.errors import ChimeraError, InputError, import_extra
from chimera.training.device import choose_device
from chimera.workers.executor import Executor
from chimera.workers.local import LocalExecutor
from chimera.workers.ray_executor import RayExecutor
from chimera.workers.ray_pool import ActorPool, Share


@dataclass(frozen=True)
class Resources:
    """Where to train. The fields are named after the settings."""

    device: str
    workers: int | None
    ray: str | None


@contextmanager
def open_executor(wanted: Resources) -> Iterator[Executor]:
    if not wanted.ray and (wanted.workers or 1) == 1:
        yield LocalExecutor()
        return
    if wanted.device not in ("auto", "cpu", "cuda"):
        raise InputError(
            "Ray gives each worker its GPU, so --device must be cpu or cuda. "
            "Choose GPUs with CUDA_VISIBLE_DEVICES."
        )
    with _session(wanted) as ray:
        nodes = [n["Resources"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]
        with closing(ActorPool(ray, *divide(nodes, wanted))) as pool:
            yield RayExecutor(pool)


def divide(nodes: list[dict[str, float]], wanted: Resources) -> tuple[int, Share]:
    """How many workers there are, and what each gets. By default, one for each GPU or node."""
    with_gpus = [node for node in nodes if node.get("GPU") and wanted.device != "cpu"]
    if not nodes or (wanted.device == "cuda" and not with_gpus):
        raise InputError("The Ray cluster has no node with such a device. Add one, or change it.")
    places = [int(node["GPU"]) for node in with_gpus] or [1] * len(nodes)
    workers = wanted.workers or sum(places)
    sharing = math.ceil(workers / sum(places))
    cpus = min(n["CPU"] / (p * sharing) for n, p in zip(with_gpus or nodes, places, strict=True))

    def usable(amount: float) -> float:
        """Ray takes whole numbers, or fractions below 1 of up to four digits."""
        return math.floor(amount) or math.floor(amount * 1e4) / 1e4

    return workers, Share(usable(cpus), usable(bool(with_gpus) / sharing))


@contextmanager
def without_dashboard() -> Iterator[None]:
    """Ray's head asks the clouds' metadata services where it runs, even with statistics off.

    Only its dashboard process does, and `include_dashboard=False` still starts that.
    """
    services = getattr(getattr(import_extra("ray", "ray"), "_private", None), "services", None)
    if services is None or not hasattr(services, "start_api_server"):
        raise ChimeraError(
            "This release of Ray cannot be started without its dashboard, which would go to the "
            "network. Start a cluster yourself and give --ray, or use --workers 1."
        )
    start, services.start_api_server = services.start_api_server, lambda *_, **__: ("", None)
    try:
        yield
    finally:
        services.start_api_server = start


@contextmanager
def _session(wanted: Resources) -> Iterator[Any]:
    if not wanted.ray:  # despite its name, this keeps a cluster on loopback on any system
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray = import_extra("ray", "ray")
    if ray.is_initialized():  # by a program that calls the estimators
        yield ray
        return
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    if wanted.ray:
        _join(ray, wanted.ray, quiet)
    else:
        gpus = torch.cuda.device_count() * (choose_device(wanted.device).type == "cuda")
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

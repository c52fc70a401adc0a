"""The choice of a device, on stand-ins for GPUs."""

import os
import random

import pytest
import torch

from chimera.errors import InputError
from chimera.runtime.memory import halving
from chimera.training import device


@pytest.fixture
def gpus(monkeypatch):
    """The machine's capabilities, to fill in. Torch has kernels for 9.0 and 8.0, which 8.6 runs."""
    found = []

    def capability(gpu):
        return found[torch.device(gpu).index]

    def ones(size, device):
        if capability(device)[0] < 8:
            raise RuntimeError("CUDA error: no kernel image is available for execution\nmore")
        return torch.zeros(size)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(found))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_80", "sm_90"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
    monkeypatch.setattr(torch, "ones", ones)
    device._best.cache_clear()
    yield found
    device._best.cache_clear()


@pytest.mark.parametrize(
    ("present", "chosen"), [([(9, 0)], "cuda"), ([(8, 6)], "cuda"), ([(6, 1), (9, 0)], "cuda:1")]
)
def test_auto_takes_the_first_gpu_that_torch_can_run_on(gpus, present, chosen):
    gpus += present
    assert device.choose_device() == torch.device(chosen)


def test_without_kernels_auto_falls_back_with_one_notice_and_cuda_is_refused(gpus, monkeypatch):
    gpus.append((6, 1))
    notices = []
    monkeypatch.setattr(device.log, "warning", lambda text, *parts: notices.append(text % parts))
    assert device.choose_device() == device.choose_device() == torch.device("cpu")
    assert len(notices) == 2 and "no kernel image" in notices[0] and "CPU" in notices[1]
    with pytest.raises(InputError, match="--device cpu"):
        device.choose_device("cuda")


@pytest.mark.parametrize(
    ("cuda", "visible", "reason"),
    [(None, None, "without CUDA"), ("13.0", "", "CUDA_VISIBLE"), ("13.0", None, "too old")],
)
def test_a_machine_with_a_card_says_why_it_is_not_used(
    gpus, monkeypatch, tmp_path, cuda, visible, reason
):
    notices = []
    monkeypatch.setattr(device.log, "warning", lambda text, *parts: notices.append(text % parts))
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path)})
    if visible is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible
    assert device.choose_device().type == "cpu" and not notices
    (tmp_path / "nvidia-smi").touch(0o755)
    device._best.cache_clear()
    assert device.choose_device().type == "cpu" and reason in notices[0]
    with pytest.raises(InputError, match=reason):
        device.choose_device("cuda")


@pytest.mark.parametrize("seed", range(20))
def test_a_batch_is_halved_until_it_fits_and_keeps_its_order(seed):
    rng = random.Random(seed)
    rows, room = list(range(rng.randint(1, 99))), rng.randint(1, 99)

    def run(batch):
        if len(batch) > room:
            raise RuntimeError(rng.choice(["CUDA out of memory", "CUBLAS_STATUS_ALLOC_FAILED"]))
        return batch

    assert [row for part in halving(run, rows) for row in part] == rows
    room = 0
    with pytest.raises(RuntimeError, match=r"memory|ALLOC"):
        list(halving(run, rows))

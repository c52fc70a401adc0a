"""The choice of a device, on stand-ins for GPUs."""

import pytest
import torch

from chimera.errors import InputError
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

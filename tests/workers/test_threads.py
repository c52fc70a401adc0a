import pytest
import torch

from chimera.workers import threads


@pytest.mark.parametrize(("busy_cores", "expected"), [(0.2, 4), (5.1, 3), (30, 1)])
def test_threads_leave_busy_cores_alone_and_are_restored(monkeypatch, busy_cores, expected):
    now, before = [0], torch.get_num_threads()
    with monkeypatch.context() as patch:
        patch.setattr(threads.psutil, "cpu_count", lambda: 8)
        patch.setattr(threads.time, "monotonic", lambda: now[0])
        patch.setattr(threads, "_others_seconds", lambda: busy_cores * now[0])
        torch.set_num_threads(4)
        watch, now[0] = threads.Threads(), 10
        with watch.on_free_cores():
            during = torch.get_num_threads()
    after = torch.get_num_threads()
    torch.set_num_threads(before)
    assert (during, after) == (expected, 4)

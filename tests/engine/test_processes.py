import multiprocessing
import os
import signal
import sys

import pytest

from refmodel.engine import processes
from refmodel.errors import InputError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture(autouse=True)
def _forks(monkeypatch):
    monkeypatch.setattr(processes, "cores", lambda: 2)
    monkeypatch.setattr(processes.threading, "active_count", lambda: 1)
    yield
    assert not multiprocessing.active_children()


def test_each_item_is_done_once_in_another_process():
    found = dict(processes.in_processes(lambda n: (n * n, os.getpid()), range(9)))
    assert {n: square for n, (square, _) in found.items()} == {n: n * n for n in range(9)}
    assert os.getpid() not in {worker for _, worker in found.values()}


def test_an_error_in_a_worker_is_raised():
    with pytest.raises(ZeroDivisionError):
        list(processes.in_processes(lambda n: 1 // n, [2, 1, 0]))


def test_a_worker_that_is_killed_halfway_through_its_answer_is_an_error():
    def work(_):
        def send_half(pipe, _):
            os.write(pipe.fileno(), (1 << 20).to_bytes(4, "big") + b"half")
            os.kill(os.getpid(), signal.SIGKILL)

        processes.Connection._send_bytes = send_half

    with pytest.raises(InputError, match="a worker was killed"):
        list(processes.in_processes(work, [0, 1]))

import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, time
from refmodel.stopping import unwinding_on_sigterm

class Swallows:
    def __del__(self):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0)

with unwinding_on_sigterm():
    try:
        Swallows()
        time.sleep(600)
    finally:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.6)
        print("cleared")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows delivers no SIGTERM")
def test_an_exit_that_python_drops_is_raised_again_and_clearing_up_is_not_cut_short():
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=120, check=False
    )
    assert "Exception ignored" in done.stderr
    assert (done.returncode, done.stdout) == (143, "cleared\n")

"""Running a testbench's Makefile as a user would."""

import os
import subprocess
from typing import NamedTuple

from refmodel.testbench import write_testbench

PROGRAMS = {"icarus": ("iverilog", "vvp"), "verilator": ("verilator", "g++"), "ghdl": ("ghdl",)}


class Run(NamedTuple):
    status: int
    text: str

    def passed(self):
        return self.status == 0 and "values match" in self.text and "PASS: " in self.text

    def failed(self, reason):
        return self.status != 0 and reason in self.text and "PASS: " not in self.text


def make(folder, sim, *variables):
    """From another folder, and with no virtual environment on the PATH."""
    path = [p for p in os.environ["PATH"].split(os.pathsep) if not os.access(f"{p}/activate", 0)]
    done = subprocess.run(
        ["make", "-C", folder, f"SIM={sim}", *variables],
        cwd="/",
        env={"PATH": os.pathsep.join(path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=300,
    )
    return Run(done.returncode, done.stdout)


def simulate(vectors, lang, folder, sim, *variables, layer=None):
    written = write_testbench(vectors, lang, folder, layer=layer)
    assert not written.no_example
    return make(folder, sim, *variables)

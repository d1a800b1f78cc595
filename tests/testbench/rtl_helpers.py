"""Running a testbench's Makefile as a user would."""

import os
import subprocess
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import verilator_runtime
from conftest import unavailable
from strategies import build

from refmodel import gen_vectors
from refmodel.testbench import write_testbench

PROGRAMS = {"icarus": ("iverilog", "vvp"), "verilator": ("verilator", "g++"), "ghdl": ("ghdl",)}
FLOWS = {
    "icarus": ("sv", "icarus"),
    "verilator": ("sv", "verilator"),
    "ghdl": ("vhdl", "ghdl"),
    "cocotb": ("cocotb", "icarus"),
}
QUICK_FLOWS = ("icarus", "ghdl", "cocotb")  # one for each language


class Run(NamedTuple):
    status: int
    text: str

    def passed(self):
        return self.status == 0 and "values match" in self.text and "PASS: " in self.text

    def failed(self, reason):
        return self.status != 0 and reason in self.text and "PASS: " not in self.text


class Flow:
    """A language and a simulator, which must be installed."""

    def __init__(self, need, name):
        self.lang, self.sim = FLOWS[name]
        need("make", *PROGRAMS[self.sim])
        if self.lang == "cocotb" and not find_spec("cocotb"):
            unavailable("cocotb is not installed")

    def write(self, vectors, folder, **options):
        return write_testbench(vectors, self.lang, folder, **options)

    def run(self, folder, *variables):
        shared = verilator_runtime.make_variables() if self.sim == "verilator" else ()
        return make(folder, f"SIM={self.sim}", *shared, *variables)

    def as_built(self, folder):
        """The variables for make to take the last run's program again, if building is slow."""
        if self.sim != "verilator":
            return ()
        (folder / "refmodel-build/obj").rename(folder / "built")
        return ("COMPILE.verilator=cp -r built refmodel-build/obj",)

    def design(self, folder, texts, **blanks):
        """Writes the one of `texts` that is in this language. Returns the variable for make."""
        hdl, name = ("vhdl", "mine.vhd") if self.lang == "vhdl" else ("sv", "mine.sv")
        (folder / name).write_text(texts[hdl].format(**blanks))
        return f"DESIGN={name}"

    def simulate(self, vectors, folder, **options):
        self.write(vectors, folder, **options)
        return self.run(folder)


def command(*words, cwd="/"):
    """With no virtual environment on the PATH."""
    path = [p for p in os.environ["PATH"].split(os.pathsep) if not Path(p, "activate").exists()]
    done = subprocess.run(
        words,
        cwd=cwd,
        env={"PATH": os.pathsep.join(path), "PYTHONPATH": os.environ.get("PYTHONPATH", "")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=300,
    )
    return Run(done.returncode, done.stdout)


def make(folder, *variables):
    return command("make", "-C", folder, *variables)


def identity_set(folder, shape=(2, 2, 3), type="s10", cases=2, **packing):
    """Its output is its input."""
    network = build(list(shape), type, {"name": "same", "op": "requantize"})
    return gen_vectors(network, folder / "set", cases=cases, stimulus="random", **packing)


def small_conv(**changes):
    layer = {
        "name": "conv-1",
        "op": "conv",
        "filters": 3,
        "kernel": 3,
        "weights": {"type": "s6f5"},
        "bias": {"type": "s9f5"},
        "output": {"type": "s10f1"},
    }
    return build([2, 5, 5], "s6", layer | changes)

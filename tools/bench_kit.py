"""What the benchmarks share: timing, running the command, and the networks."""

import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w

import refmodel
from refmodel import seeded

Table = dict[str, Any]
Row = tuple[object, ...]
DRAWS = random.Random()
"""Shapes are drawn afresh for each run, so that nothing is tuned to them."""


class Race(NamedTuple):
    job: str
    peer: str
    ours: float
    theirs: float
    target: float | None
    """The least that the ratio may be."""

    def ratio(self) -> float:
        return self.theirs / self.ours


def by_ratio(low: int, high: int) -> int:
    """A number in this range, drawn so that each doubling is as likely as the next."""
    return round(low * (high / low) ** DRAWS.random())


def judged(figure: str, is_met: bool) -> str:
    return figure if is_met else f"{figure}, MISSED"


def best(work: Callable[[], object], repeats: int = 5) -> float:
    """The shortest of several runs, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def require_equal(ours: object, theirs: object, what: str) -> None:
    if not np.array_equal(ours, theirs):
        raise SystemExit(f"{what}: the results differ, so the timing means nothing")


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


# A child starts with its parent's peak memory, so a small process in between does the measuring.
_MEASURE = """import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:]).returncode
seconds = time.perf_counter() - start
print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
sys.exit(status)"""


def process(*arguments: object, statuses: Sequence[int] = (0,)) -> Run:
    """Run Python in a new process."""
    words = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode not in statuses:
        raise SystemExit(f"{arguments} failed:\n{done.stdout}{done.stderr}")
    output, _, figures = done.stdout.rstrip().rpartition("\n")
    seconds, megabytes = map(float, figures.split())
    return Run(seconds, megabytes, output)


def command(*arguments: object, statuses: Sequence[int] = (0,)) -> Run:
    return process("-m", "refmodel", *arguments, statuses=statuses)


@cache
def readme_seconds(work: Path) -> float:
    """The README's command, which longer jobs are measured by."""
    line = ("gen-vectors", "--layer", "conv1", "--out", work / "readme")
    return min(command(*line).seconds for _ in range(5))


def data_folder() -> Path:
    folder = os.environ.get("REFMODEL_TEST_DATA")
    if not folder:
        raise SystemExit("set REFMODEL_TEST_DATA to the folder with mnist/ and models/")
    return Path(folder)


def network_file(path: Path, shape: Sequence[int], type: str, *layers: Table) -> Path:
    tables = [{"name": f"{layer['op']}{n + 1}"} | layer for n, layer in enumerate(layers)]
    path.write_text(tomli_w.dumps({"input": {"shape": shape, "type": type}, "layer": tables}))
    return path


def random_input(network: refmodel.Network, cases: int) -> np.ndarray:
    spec = network.specs["input"]
    return seeded.integers("bench", spec.type.range, (cases, *spec.shape)).astype(spec.type.dtype)


def random_inputs(network: refmodel.Network, cases: int) -> dict[str, np.ndarray]:
    """With any tensors that differ from case to case."""
    inputs = {"input": random_input(network, cases)}
    for name, tensor in network.varying.items():
        inputs[name] = seeded.integers(name, network.held_by(name), (cases, *tensor.values.shape))
    return inputs


def conv(filters: int, kernel: int, weights: str, output: str, **keys: Any) -> Table:
    table = {"op": "conv", "filters": filters, "kernel": kernel, "padding": kernel // 2}
    return table | {"weights": {"type": weights}, "output": {"type": output}} | keys


def resnet18(path: Path) -> Path:
    """ResNet-18's shapes at 224x224, with 8-bit random weights."""

    def layer(name: str, source: str, filters: int, kernel: int, stride: int, taps: int) -> Table:
        weights = f"s8f{6 + (taps * kernel * kernel).bit_length() // 2}"
        keys = {"name": name, "inputs": [source], "stride": stride, "bias": {"type": "s8f10"}}
        return conv(filters, kernel, weights, "s8f5", **keys)

    layers = [layer("stem", "input", 64, 7, 2, 3) | {"activation": "relu"}]
    layers.append(
        {"name": "pool", "op": "pool", "mode": "max", "kernel": 3, "stride": 2, "padding": 1}
    )
    last, channels = "pool", 64
    for n, filters in enumerate((64, 64, 128, 128, 256, 256, 512, 512)):
        stride, skip = filters // channels, last
        layers.append(layer(f"a{n}", last, filters, 3, stride, channels) | {"activation": "relu"})
        layers.append(layer(f"b{n}", f"a{n}", filters, 3, 1, filters))
        if stride > 1:
            layers.append(layer(skip := f"skip{n}", last, filters, 1, stride, channels))
        add = {"op": "add", "inputs": [f"b{n}", skip], "output": {"type": "s8f5"}}
        layers.append(add | {"name": (last := f"add{n}"), "activation": "relu"})
        channels = filters
    layers.append({"name": "mean", "op": "pool", "mode": "avg", "kernel": 7})
    dense = {"op": "dense", "units": 1000, "weights": {"type": "s8f11"}, "output": {"type": "s8f4"}}
    return network_file(path, [3, 224, 224], "s8f6", *layers, dense | {"name": "fc"})

"""refmodel beside its peers, on the same work. Each result is checked equal before it counts."""

import ctypes
import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from bench_kit import (
    DRAWS,
    Race,
    best,
    by_ratio,
    command,
    conv,
    data_folder,
    network_file,
    process,
    random_input,
    require_equal,
)

import refmodel
from refmodel.waveforms.loading import load
from refmodel.waveforms.request import Probe, Request

_C_LOOP = """
#include <stdint.h>
enum { PADDED = SIZE + K / 2 * 2, OUT = (PADDED - K) / STRIDE + 1 };
void conv(int cases, const int16_t x[][C][PADDED][PADDED], const int16_t w[D][C][K][K],
          int16_t y[][D][OUT][OUT]) {
  for (int n = 0; n < cases; n++)
    for (int d = 0; d < D; d++)
      for (int h = 0; h < OUT; h++)
        for (int v = 0; v < OUT; v++) {
          int32_t acc = 0;
          for (int c = 0; c < C; c++)
            for (int i = 0; i < K; i++)
              for (int j = 0; j < K; j++) {
                int32_t product = x[n][c][h * STRIDE + i][v * STRIDE + j] * w[d][c][i][j];
                acc += (product + (1 << (SHIFT - 1))) >> SHIFT;
                acc = acc > 32767 ? 32767 : acc < -32768 ? -32768 : acc;
              }
          y[n][d][h][v] = acc;
        }
}
"""
_FIRST_CALL = """import sys, time, numpy, refmodel
network, x = refmodel.load(sys.argv[1]), numpy.load(sys.argv[2])
start = time.perf_counter()
refmodel.run(network, x)
print(time.perf_counter() - start)"""
_PAD = ((0, 0), (0, 0), (1, 1), (1, 1))
_DRAWN_SHAPES = 8


class _Conv(NamedTuple):
    """By the names in the C loop."""

    C: int = 64
    D: int = 64
    SIZE: int = 56
    K: int = 3
    STRIDE: int = 1
    SHIFT: int = 15

    @classmethod
    def drawn(cls) -> "_Conv":
        kernel, stride = DRAWS.choice((1, 3, 3, 5)), DRAWS.choice((1, 1, 2))
        channels = by_ratio(3 if kernel > 1 else 16, 256)
        return cls(channels, by_ratio(6, 256), by_ratio(7, 112), kernel, stride)

    def __str__(self) -> str:
        maps = f"{self.C} to {self.D} channels of {self.SIZE}x{self.SIZE}"
        return f"{maps}, {self.K}x{self.K}, stride {self.STRIDE}"


def saturating(work: Path) -> Iterator[Race]:
    usual = _against_c(work, _Conv(), "16-bit conv, rounding and saturating at each step", 25)
    yield usual
    with patch.dict(os.environ, XDG_CACHE_HOME=str(work / "cache")):
        files = work / "saturating.toml", work / "x.npy"
        first, *later = (float(process("-c", _FIRST_CALL, *files).output) for _ in range(4))
    yield Race(
        "The same in a new process, with an empty cache", "C loop", first, usual.theirs, None
    )
    yield Race("The same in a new process, from then on", "C loop", min(later), usual.theirs, 3)
    shapes = [_Conv.drawn() for _ in range(_DRAWN_SHAPES)]
    drawn = sorted((_against_c(work, each, str(each), 25) for each in shapes), key=Race.ratio)
    for word, race in (("worst", drawn[0]), ("median", drawn[len(drawn) // 2])):
        yield race._replace(job=f"The {word} of {len(drawn)} drawn shapes: {race.job}")
    yield _against_c(work, _Conv(SHIFT=8), "The first shape, with terms of 23 bits", 25)


def _against_c(work: Path, shape: _Conv, job: str, target: float) -> Race:
    """On as many cases as make about a billion products, or 16 million values."""
    keys = {"accumulator": {"type": "s16f8"}, "stride": shape.STRIDE}
    layer = conv(shape.D, shape.K, f"s16f{shape.SHIFT}", "s16f8", **keys)
    size = [shape.C, shape.SIZE, shape.SIZE]
    network = refmodel.load(network_file(work / "saturating.toml", size, "s16f8", layer))
    output, values = network.specs["conv1"], max(spec.size for spec in network.specs.values())
    cases = max(min(10**9 // refmodel.show(network)["macs"], 2**24 // values), 1)
    x, weights = random_input(network, cases), network["conv1"].tensors["weights"].values
    np.save(work / "x.npy", x)
    (work / "loop.c").write_text(_C_LOOP)
    library = work / f"loop-{'-'.join(map(str, shape))}.so"
    flags = ["-O3", "-march=native", "-shared", "-fPIC"]
    flags += [f"-D{name}={value}" for name, value in shape._asdict().items()]
    subprocess.run(["gcc", *flags, work / "loop.c", "-o", library], check=True)
    padded = np.pad(x, ((0, 0), (0, 0), *[(shape.K // 2,) * 2] * 2))
    arrays = padded, weights, np.empty((cases, *output.shape), np.int16)
    pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in arrays]
    theirs = best(lambda: ctypes.CDLL(library).conv(cases, *pointers), 3)
    require_equal(refmodel.run(network, x)["conv1"], arrays[2], "C loop")
    return Race(job, "C loop", best(lambda: refmodel.run(network, x), 10), theirs, target)


def exact(work: Path) -> Iterator[Race]:
    from apytypes import APyFixedArray

    layer = conv(64, 3, "s16", "s48")
    network = refmodel.load(network_file(work / "exact.toml", [64, 56, 56], "s16", layer))
    x, weights = random_input(network, 8), network["conv1"].tensors["weights"].values
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, _PAD), (3, 3), axis=(2, 3))
    columns = windows.transpose(1, 4, 5, 0, 2, 3).reshape(576, -1)
    a, b = (
        APyFixedArray.from_array(m.astype(float), 16, 0) for m in (weights.reshape(64, -1), columns)
    )
    product = (a @ b).to_numpy().astype(np.int64).reshape(64, 8, 56, 56).swapaxes(0, 1)
    require_equal(refmodel.run(network, x)["conv1"], product, "APyTypes")
    ours = best(lambda: refmodel.run(network, x), 10)
    yield Race("Exact 16-bit conv", "APyTypes' matrix product", ours, best(lambda: a @ b, 10), 2)
    rough = weights.reshape(64, -1).astype(np.float32), columns.astype(np.float32)
    yield Race(
        "The same", "float32 BLAS, which is not exact", ours, best(lambda: np.matmul(*rough)), None
    )


def cold(work: Path) -> Iterator[Race]:
    ours, theirs = [], []
    for n in range(9):
        ours.append(command("gen-vectors", "--layer", "conv1", "--out", work / f"cold{n}").seconds)
        theirs.append(process("-c", "import numpy, onnx, onnxruntime").seconds)
    peer = "importing numpy, onnx and onnxruntime"
    yield Race("`gen-vectors --layer conv1`, cold", peer, min(ours), min(theirs), 1 / 1.6)


def digits(work: Path) -> Iterator[Race]:
    images, out, times = data_folder() / "mnist/t10k-images-idx3-ubyte.gz", work / "digits", []
    for _ in range(5):
        shutil.rmtree(out, ignore_errors=True)
        times.append(command("gen-vectors", "--input", images, "--out", out).seconds)
    vectors, theirs = refmodel.VectorSet(out), 0.0
    for name, spec in vectors.network.specs.items():
        digest = hashlib.sha256()
        for batch in vectors.golden(name, 200):
            words, texts = (batch.view(np.uint8)).ravel().tolist(), []
            theirs += best(lambda: texts.append("".join([f"{w:02x}\n" for w in words])), 1)  # noqa: B023
            digest.update(texts[0].encode())
        file = vectors.files[name if name == "input" else f"{name}.output"]
        require_equal(digest.hexdigest(), vectors.manifest.files[file].sha256, f"f-strings, {spec}")
    job = "`gen-vectors`, all of `lenet5` on 10,000 digits, checked"
    yield Race(job, "f-strings, formatting only", min(times), theirs, 6)

    dump = Path(shutil.copy(out / "conv1.output.hex", work / "dump.hex"))
    runs = [command("compare", out, dump, "--layer", "conv1", "--json") for _ in range(5)]
    read: list[int] = []

    def read_words() -> None:
        with dump.open() as lines:
            read.extend([int(w, 16) for w in lines])

    theirs = best(read_words, 1)
    require_equal(json.loads(runs[0].output)["compared"], len(read), "compare")
    require_equal(np.array(read, np.uint8), vectors.read("conv1").ravel(), "int(w, 16)")
    yield Race(
        "`compare`, conv1 of that set", "`int(w, 16)`, reading only", min(runs).seconds, theirs, 6
    )


_VCD_BYTES = 200_000_000
_LOAD = """import os, sys, pywellen
waveform = pywellen.Waveform(sys.argv[1])
signals = [waveform[f"tb.{name}"].signal for name in ("clk", "valid", "data")]
os._exit(0)"""


def waveform(work: Path) -> Iterator[Race]:
    """Of the two files, the first has the larger share of its changes in the sampled signals."""
    request = Request((Probe("data", "valid"),), "clk")
    for others in (3, 30):
        path = work / "wave.vcd"
        words = _write_vcd(path, others)
        require_equal(load(path, request)[0].values.bits[:, 0], words, "the sampled bus")
        ours = best(partial(load, path, request), 3)
        theirs = min(process("-c", _LOAD, path).seconds for _ in range(3))
        job = f"Sampling {len(words):,} words of a 200 MB VCD with {others} other buses"
        yield Race(job, "pywellen, loading the three signals", ours, theirs, 1 / 1.5)


def _write_vcd(path: Path, others: int) -> np.ndarray:
    """Every bus changes at every clock, and four words in five are valid. Returns those."""
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 2**32, (1000, others)).tolist()
    noise = ["".join(f"b{word:b} o{n}\n" for n, word in enumerate(row)) for row in rows]
    clocks = _VCD_BYTES // (len(noise[0]) + 38)
    data, valid = rng.integers(0, 256, clocks), rng.random(clocks) < 0.8
    variables = ["1 ! clk", "1 v valid", "8 d data", *(f"32 o{n} bus{n}" for n in range(others))]
    with path.open("w") as file:
        file.write("$timescale 1ns $end\n$scope module tb $end\n")
        file.writelines(f"$var wire {variable} $end\n" for variable in variables)
        file.write("$upscope $end\n$enddefinitions $end\n")
        for n, (word, counts) in enumerate(zip(data.tolist(), valid.tolist(), strict=True)):
            file.write(f"#{10 * n}\n1!\n{counts:d}v\nb{word:b} d\n{noise[n % len(noise)]}")
            file.write(f"#{10 * n + 5}\n0!\n")
        file.write(f"#{10 * clocks}\n1!\n")
    return data[valid]


RACES = (saturating, exact, cold, digits, waveform)

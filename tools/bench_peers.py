"""refmodel beside its peers, on the same work. Each result is checked equal before it counts."""

import ctypes
import hashlib
import json
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from bench_kit import (
    best,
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


class Race(NamedTuple):
    job: str
    peer: str
    ours: float
    theirs: float
    target: float | None
    """The least that theirs / ours may be."""


_C_LOOP = """
#include <stdint.h>
enum { C = 64, SIZE = 56, K = 3 };
void conv(int cases, const int16_t x[][C][SIZE + 2][SIZE + 2], const int16_t w[C][C][K][K],
          int16_t y[][C][SIZE][SIZE]) {
  for (int n = 0; n < cases; n++)
    for (int d = 0; d < C; d++)
      for (int h = 0; h < SIZE; h++)
        for (int v = 0; v < SIZE; v++) {
          int32_t acc = 0;
          for (int c = 0; c < C; c++)
            for (int i = 0; i < K; i++)
              for (int j = 0; j < K; j++) {
                acc += (x[n][c][h + i][v + j] * w[d][c][i][j] + (1 << 14)) >> 15;
                acc = acc > 32767 ? 32767 : acc < -32768 ? -32768 : acc;
              }
          y[n][d][h][v] = acc;
        }
}
"""
_PAD = ((0, 0), (0, 0), (1, 1), (1, 1))


def saturating(work: Path) -> Iterator[Race]:
    layer = conv(64, 3, "s16f15", "s16f8", accumulator={"type": "s16f8"})
    network = refmodel.load(network_file(work / "saturating.toml", [64, 56, 56], "s16f8", layer))
    x, weights = random_input(network, 8), network["conv1"].tensors["weights"].values
    (work / "loop.c").write_text(_C_LOOP)
    flags = ["-O3", "-march=native", "-shared", "-fPIC"]
    subprocess.run(["gcc", *flags, work / "loop.c", "-o", work / "loop.so"], check=True)
    arrays = np.pad(x, _PAD), weights, np.empty_like(x)
    pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in arrays]
    theirs = best(lambda: ctypes.CDLL(work / "loop.so").conv(len(x), *pointers), 3)
    first = best(lambda: require_equal(refmodel.run(network, x)["conv1"], arrays[2], "C loop"), 1)
    job = "16-bit conv, rounding and saturating at each step"
    yield Race(job, "C loop", best(lambda: refmodel.run(network, x), 10), theirs, 25)
    yield Race("The same, first call, with compiling", "C loop", first, theirs, None)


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


def litert(work: Path) -> Iterator[Race]:
    for name, file in (("ResNet-8", "pretrainedResnet_quant"), ("DS-CNN", "kws_ref_model")):
        yield from _litert(name, data_folder() / f"models/{file}.tflite", work / file)


def _litert(name: str, model: Path, out: Path) -> Iterator[Race]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    network = refmodel.import_model(model, out).network
    x = random_input(network, 200)
    ours = best(lambda: refmodel.run(network, x))
    last = refmodel.run(network, x)[network.layers[-1].name].reshape(len(x), -1)
    kernels = {"reference": OpResolverType.BUILTIN_REF, "default": OpResolverType.AUTO}
    for kind, resolver in kernels.items():
        runtime = Interpreter(
            str(model),
            experimental_op_resolver_type=resolver,
            experimental_preserve_all_tensors=kind == "reference",
        )
        port = runtime.get_input_details()[0]["index"]
        runtime.resize_tensor_input(port, x.transpose(0, 2, 3, 1).shape)
        runtime.allocate_tensors()
        runtime.set_tensor(port, np.ascontiguousarray(x.transpose(0, 2, 3, 1)))
        theirs = best(runtime.invoke, 3)
        if kind == "reference":
            logits = runtime._get_ops_details()[-1]["inputs"][0]  # what the softmax reads
            require_equal(last, runtime.get_tensor(logits), name)
            yield Race(f"{name}, 200 inputs", "LiteRT's reference kernels", ours, theirs, 2)
            reference = theirs
        else:
            yield Race(
                "The same", "LiteRT's default kernels, whose bits differ", ours, theirs, None
            )
    job, target = f"{name}, by `export-c` at `-O2`", 2 if name == "ResNet-8" else None
    in_c = _c_model(network, x, last, out / "c")
    yield Race(job, "LiteRT's reference kernels", in_c, reference, target)


def _c_model(network: refmodel.Network, x: np.ndarray, expected: np.ndarray, out: Path) -> float:
    refmodel.export_c(network, out)
    flags = ["-O2", "-shared", "-fPIC"]
    subprocess.run(["gcc", *flags, out / "refmodel.c", "-o", out / "model.so"], check=True)
    run = ctypes.CDLL(out / "model.so").refmodel_run
    inputs, outputs = x.astype(np.int64, order="C"), np.zeros(expected.shape, np.int64)
    seconds = best(lambda: [run(a.ctypes, b.ctypes) for a, b in zip(inputs, outputs, strict=True)])
    require_equal(outputs, expected, "the C model")
    return seconds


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


RACES = (saturating, exact, cold, digits, litert, waveform)

"""Every command, format, layer kind and accumulator kind, on small inputs and large ones."""

import json
import shutil
from collections.abc import Iterator
from functools import partial
from math import prod
from pathlib import Path

import numpy as np
from bench_kit import (
    DRAWS,
    Row,
    best,
    command,
    conv,
    data_folder,
    judged,
    network_file,
    random_inputs,
    readme_seconds,
    require_equal,
    resnet18,
)

import refmodel
from refmodel import memory, seeded
from refmodel.fixed import NumberType
from refmodel.order import Order

_TEXT_FORMATS = ("hex", "bin", "dec", "real", "coe", "mif", "ihex", "c")
_WORDS = (
    ("u8f8", 1),
    ("s12f6", 1),
    ("s16f8", 1),
    ("s20f10", 1),
    ("s32f16", 1),
    ("s8", 4),
    ("s12f6", 8),
)


def formats(work: Path) -> Iterator[Row]:
    """Writing / reading. hex: million values a second. Others: time per byte, hex being 1."""
    yield ("Words", *_TEXT_FORMATS, "raw", "npy")
    order = Order.plain(("index",), (1 << 15,))
    for name, lanes in _WORDS:
        type = NumberType.parse(name)
        values = seeded.integers(name, type.range, (64, *order.shape)).astype(type.dtype)
        costs = {}
        for format in (*_TEXT_FORMATS, "raw", "npy"):
            storage = memory.Storage(type, order, format, 1 if format == "npy" else lanes)
            path = work / f"words{memory.suffix(format)}"
            write = best(partial(_write, path, storage, values))
            read = None
            if format in memory.READABLE:
                require_equal(np.concatenate(_read(path, storage)), values, format)
                read = best(partial(_read, path, storage))
            costs[format] = write, read, path.stat().st_size
        hex_write, hex_read, hex_size = costs.pop("hex")
        cells = [f"{values.size / hex_write / 1e6:.0f} / {values.size / hex_read / 1e6:.0f}"]
        for write, read, size in costs.values():
            reading = f"{read / size / (hex_read / hex_size):.1f}" if read else "-"
            cells.append(f"{write / size / (hex_write / hex_size):.1f} / {reading}")
        yield (name + f" x{lanes}" * (lanes > 1), *cells)


def _write(path: Path, storage: memory.Storage, values: np.ndarray) -> None:
    encoder = memory.Encoder(storage, len(values), "words")
    path.unlink(missing_ok=True)
    with path.open("wb") as file:
        file.write(encoder.head())
        for first in range(0, len(values), 8):
            file.write(encoder.body(values[first : first + 8], first))
        file.write(encoder.tail())


def _read(path: Path, storage: memory.Storage) -> list[np.ndarray]:
    return list(memory.read_cases(path, storage))


_SUM = partial(conv, 48, 3, "s16f15", "s16f4")
_Q16 = partial(conv, 48, 3, "s32f16", "s32f-14")
_POOL = {"op": "pool", "kernel": 3, "stride": 2, "padding": 1}
_NESTED = {
    "loop_order": "depth,height,width,channel/2,i,j,channel%2",
    "levels": [{"loops": "channel%2", "bits": 15}, {"loops": "i,j", "adder": "tree", "bits": 17}],
}
_TRANSPOSED = {"op": "transposed_conv", "padding": 1}
_TWICE = ["input", "input"]
_LAYERS = {
    "conv, 8 bits": ("u8", conv(48, 3, "s8f7", "s8f-4", activation="relu")),
    "conv, 12 bits, stride 2": ("s12f6", conv(48, 5, "s12f11", "s12f1", stride=2)),
    "conv, 20 bits": ("s20f10", conv(48, 3, "s20f19", "s20f5")),
    "conv, depthwise": ("s8", conv(48, 3, "s8f7", "s8f-1", groups=48)),
    "conv, Q16.16": ("s32f16", _Q16()),
    "conv, Q16.16, rounding steps": ("s32f16", _Q16(accumulator={"type": "s32f16"})),
    "conv, Q16.16, saturating 64 bits": ("s32f16", _Q16(accumulator={"bits": 64})),
    "conv, wrapping": ("s16f8", _SUM(accumulator={"bits": 32, "overflow": "wrap"})),
    "conv, saturating": ("s16f8", _SUM(accumulator={"bits": 32})),
    "conv, half-even steps": (
        "s16f8",
        _SUM(accumulator={"type": "s20f8", "rounding": "half_even"}),
    ),
    "conv, cast products": ("s16f8", _SUM(product={"type": "s16f8", "rounding": "floor"})),
    "conv, saturating adder tree": ("s16f8", _SUM(accumulator={"type": "s18f8"}, unroll="i,j")),
    "dense": ("s8", {"op": "dense", "units": 10, "weights": {"type": "s8"}}),
    "max pool": ("s12", _POOL | {"mode": "max"}),
    "average pool": ("s12", _POOL | {"mode": "avg"}),
    "lookup": ("s12f8", {"op": "lookup", "function": "tanh", "output": {"type": "s12f11"}}),
    "requantize": ("s20f10", {"op": "requantize", "output": {"type": "s12f3"}}),
    "add": ("s12", {"op": "add", "inputs": ["input", "input"], "output": {"type": "s12"}}),
    "flatten": ("s12", {"op": "flatten", "order": "hwc"}),
    "conv, nested sums": ("s8", conv(48, 3, "s8f7", "s8f-2", **_NESTED)),
    "conv, weights for each case": ("s8", conv(48, 3, "s8f7", "s8f-4", per_case=["weights"])),
    "transposed conv": ("s8", conv(48, 4, "s8f7", "s8f-3", stride=2) | _TRANSPOSED),
    "multiply": ("s8f4", {"op": "multiply", "inputs": _TWICE, "output": {"type": "s8f2"}}),
    "concat": ("s8", {"op": "concat", "inputs": _TWICE}),
    "slice": ("s8", {"op": "slice", "channel": [0, 20]}),
    "resize, nearest": ("s8", {"op": "resize", "mode": "nearest", "scale": 2}),
    "resize, bilinear": ("s8", {"op": "resize", "mode": "bilinear", "scale": 2}),
    "softmax": ("s8f4", {"op": "softmax", "output": {"type": "u8f8"}}),
    "argmax": ("s8", {"op": "argmax"}),
}


def layers(work: Path) -> Iterator[Row]:
    """Single layers with 48 channels. Small is one 8x8 case, and large is eight of about 40x40."""
    yield (
        "Layer",
        "`run`, small, ms",
        "`run`, large, ms",
        "GMAC/s",
        "`gen-vectors`, s",
        "Against the README's",
    )
    for name, (type, layer) in _LAYERS.items():
        times, rows = [], DRAWS.randint(25, 64)
        for size, cases in (((8, 8), 1), ((rows, round(40 * 40 / rows)), 8)):
            path = network_file(work / "layer.toml", [48, *size], type, layer)
            network = refmodel.load(path)
            run = partial(refmodel.run, network, random_inputs(network, cases))
            times.append(best(run, 1) if best(run, 1) > 1 else best(run, 8))
        macs = refmodel.show(network)["macs"] * cases
        whole = command("gen-vectors", "--net", path, "--out", work / "layer").seconds
        rate, ratio = f"{macs / times[1] / 1e9:.1f}" if macs else "", whole / readme_seconds(work)
        waits = f"{whole:.1f}", judged(f"{ratio:.1f}x", ratio <= 6)
        yield name, f"{times[0] * 1e3:.2f}", f"{times[1] * 1e3:.1f}", rate, *waits


def commands(work: Path) -> Iterator[Row]:
    """Seconds. Small is `lenet5`, and large is ResNet-18 at 224x224 with two cases."""
    yield ("Command", "small", "small, from Python", "large", "large, MB")
    small, large, net = work / "small", work / "large", resnet18(work / "resnet18.toml")
    mnist, zoo = data_folder() / "mnist", data_folder() / "models/mnist.onnx"
    images, labels = mnist / "t10k-images-idx3-ubyte.gz", mnist / "t10k-labels-idx1-ubyte.gz"
    lenet, big = partial(refmodel.load, "lenet5"), ["--net", net]
    two = ["--cases", 2, "--stimulus", "random"]
    jobs = {
        "gen-vectors": (
            ["--out", small],
            lambda: refmodel.gen_vectors(lenet(), small),
            [*big, *two, "--out", large],
        ),
        "gen-vectors --trace": (
            ["--layer", "conv1", "--out", work / "traced"],
            lambda: refmodel.gen_vectors(lenet(), work / "traced", layer="conv1", trace=True),
            [*big, *two, "--layer", "skip2", "--out", work / "traced-large"],
        ),
        "show": ([], lambda: refmodel.show(lenet()), big),
        "export-onnx": (
            ["--out", work / "a.onnx"],
            lambda: refmodel.export_onnx(lenet(), work / "a.onnx"),
            [*big, "--out", work / "b.onnx"],
        ),
        "verify": ([small], lambda: refmodel.verify(small), [large]),
        "compare": (
            [small, small / "fc3.output.hex"],
            lambda: refmodel.compare_dump(small, small / "fc3.output.hex"),
            [large, large / "fc.output.hex"],
        ),
        "explain": (
            [small, "--at", "0,0,0,0"],
            lambda: refmodel.explain(small, (0, 0, 0, 0)),
            [large, "--layer", "b7", "--at", "1,9,3,3"],
        ),
        "testbench": (
            [small, "--lang", "sv", "--out", work / "tb"],
            lambda: refmodel.write_testbench(small, "sv", work / "tb"),
            [large, "--layer", "b7", "--lang", "sv", "--out", work / "tb2"],
        ),
        "qualify": ([small], lambda: refmodel.qualify(small), None),
        "report": (
            [small, "--out", work / "a.html"],
            lambda: refmodel.write_report(small, work / "a.html"),
            [large, "--out", work / "b.html"],
        ),
        "import": (
            [zoo, "--calibrate", images, "--out", work / "zoo"],
            lambda: refmodel.import_model(zoo, work / "zoo", calibrate=[images]),
            None,
        ),
        "evaluate": (
            ["--input", images, "--labels", labels],
            lambda: refmodel.evaluate(lenet(), images, labels),
            None,
        ),
    }
    for name, (arguments, call, on_large) in jobs.items():
        statuses = (0, 1) if name == "qualify" else (0,)  # a whole network hides some faults
        seconds = min(
            command(*name.split(), *arguments, statuses=statuses).seconds for _ in range(2)
        )
        run = on_large and command(*name.split(), *on_large)
        at_size = (f"{run.seconds:.1f}", f"{run.megabytes:.0f}") if run else ("", "")
        yield (f"`{name}`", f"{seconds:.2f}", f"{best(call, 2):.2f}", *at_size)


def diagnosis(work: Path) -> Iterator[Row]:
    """Seconds for `compare` to diagnose a dump, and to make and grade the default vectors."""
    yield ("Layer", "one fault", "two faults", "noise", "`gen-vectors`", "`qualify`")
    layer = conv(64, 3, "s8f7", "s8f-4", bias={"type": "s16f7"})
    layer["weights"]["random"] = [-1, 1]  # so that the widest sums can saturate and come back
    large = network_file(work / "large.toml", [64, 56, 56], "u8", layer)
    targets = [("lenet5", name) for name in ("conv1", "conv2", "fc1", "fc2", "fc3")]
    for net, name in (*targets, (large, "conv1")):
        out, dump = work / "diagnosed", work / "dump.npy"
        made = command("gen-vectors", "--net", net, "--layer", name, "--out", out).seconds
        vectors = refmodel.VectorSet(out)
        bits = refmodel.show(vectors.network)["layers"][0]["accumulator"]["safe_bits"] - 3
        narrow = [f"{name}.accumulator.bits={bits}"]
        times = []
        for settings, causes in ((narrow, 1), ([*narrow, f"{name}.bias=none"], 2), (None, 0)):
            golden = vectors.read(name)
            if settings:
                wrong = refmodel.run(refmodel.load(out, settings), vectors.read("input"))[name]
            else:
                wrong = seeded.integers(
                    "noise", vectors.network.specs[name].type.range, golden.shape
                )
            np.save(dump, wrong)
            run = command("compare", out, dump, "--json", statuses=(1,))
            found = [c for c in json.loads(run.output)["causes"] if c["explanation"] == 1]
            require_equal(len(found), causes, f"the causes for {name}")
            times.append(run.seconds)
        times += [made, command("qualify", out).seconds]
        yield (name if net == "lenet5" else "64-channel 56x56 conv", *(f"{t:.1f}" for t in times))


def video(work: Path) -> Iterator[Row]:
    """A conv from 3 to 16 channels. Each job is to fit in 1 GB, and a diagnosis in 6x a match."""
    yield "Job", "720p", "1080p"
    layer = conv(16, 3, "s8f7", "s8f-2", bias={"type": "s16f7"})
    cells: dict[str, list[str]] = {}
    for size in ([720, 1280], [1080, 1920]):
        net, out = network_file(work / "video.toml", [3, *size], "u8", layer), work / "video"
        runs = {"`gen-vectors`": command("gen-vectors", "--net", net, "--out", out)}
        runs["`qualify`"] = command("qualify", out, statuses=(0, 1))
        runs["`report`"] = command("report", out, "--out", work / "video.html")
        dump = shutil.copy(out / "conv1.output.hex", work / "right.hex")
        match = runs["`compare`, a match"] = command("compare", out, dump)
        inputs = ("--input", out / "input.hex", "--no-check", "--out", work / "wrong")
        faults = ["--set", "conv1.output.rounding=floor", "--set", "conv1.bias=none"]
        for name, count in (("one fault", 1), ("two faults", 2)):
            command("gen-vectors", "--net", out, *faults[: 2 * count], *inputs)
            run = command("compare", out, work / "wrong/conv1.output.hex", "--json", statuses=(1,))
            found = [c for c in json.loads(run.output)["causes"] if c["explanation"] == 1]
            require_equal(len(found), count, f"the causes of {name}")
            runs[f"`compare`, {name}"] = run
        for name, run in runs.items():
            ratio = run.seconds / match.seconds if "fault" in name else 0
            cell = f"{run.seconds:.1f} s, {run.megabytes:.0f} MB" + (
                f", {ratio:.1f}x" if ratio else ""
            )
            cells.setdefault(name, []).append(judged(cell, run.megabytes <= 1024 and ratio <= 6))
    yield from ((name, *row) for name, row in cells.items())


def scaling(work: Path) -> Iterator[Row]:
    """Ten times the cases of `lenet5`: time may grow 11x, and peak memory 1.5x."""
    yield ("Command", "5,000 cases", "50,000 cases", "time", "memory")
    images, runs = data_folder() / "mnist/train-images-idx3-ubyte.gz", {}
    for cases in (5_000, 50_000):
        out = work / "scaled"
        made = command("gen-vectors", "--input", images, "--cases", cases, "--out", out)
        compared = command("compare", out, out / "conv1.output.hex", "--layer", "conv1")
        require_equal(f"{cases * prod((6, 28, 28)):,}" in compared.output, True, "compare")
        runs[cases] = {"gen-vectors": made, "compare": compared, "verify": command("verify", out)}
        shutil.rmtree(out)
    for name, few in runs[5_000].items():
        many = runs[50_000][name]
        sizes = (f"{run.seconds:.1f} s, {run.megabytes:.0f} MB" for run in (few, many))
        growth = f"{many.seconds / few.seconds:.1f}x", f"{many.megabytes / few.megabytes:.2f}x"
        yield (f"`{name}`", *sizes, *growth)


SWEEPS = (formats, layers, commands, diagnosis, video, scaling)

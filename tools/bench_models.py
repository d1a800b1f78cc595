"""Whole imported models: running them beside LiteRT, and making and grading their layers' sets."""

import ctypes
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from bench_kit import (
    DRAWS,
    Race,
    Row,
    best,
    command,
    data_folder,
    judged,
    random_input,
    readme_seconds,
    require_equal,
)

import refmodel

_MODELS = {
    "ResNet-8": "models/pretrainedResnet_quant",
    "DS-CNN": "models/kws_ref_model",
    "MobileNetV1": "zoo/tflite/mobilenet_v1_0.25_128_quant",
    "MobileNetV2": "zoo/tflite/model_mobilenetv2_160_035",
    "HPS": "zoo/tflite/hps_model_2022_01_05_74ops",
    "MoveNet": "zoo/tflite/movenet_single_pose_lightning_ptq",
    "DeepLabV3": "zoo/tflite/deeplabv3_mnv2_dm05_pascal_quant",
}
_CUTS = {"MoveNet": ("ArgMax", "Sigmoid1", "282", "285")}
_KEPT_VALUES = 1 << 27  # a gigabyte of int64


def _file(name: str) -> Path:
    return data_folder() / f"{_MODELS[name]}.tflite"


@cache
def _imported(work: Path, name: str) -> refmodel.Network:
    return refmodel.import_model(_file(name), work / name, to=_CUTS.get(name, ()), cases=3).network


def _inputs(network: refmodel.Network) -> np.ndarray:
    values = sum(layer.output.size for layer in network.layers)
    return random_input(network, min(_KEPT_VALUES // values, 200))


def _litert(name: str, x: np.ndarray, ours: dict[str, np.ndarray] | None) -> float:
    """Seconds for all the cases. With `ours`, it takes the reference kernels and must agree."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    runtime = Interpreter(
        str(_file(name)),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF if ours else OpResolverType.AUTO,
        experimental_preserve_all_tensors=bool(ours),
    )
    runtime.allocate_tensors()
    port = runtime.get_input_details()[0]
    cases = np.ascontiguousarray(x.transpose(0, 2, 3, 1))

    def run_all() -> None:
        for case in cases:
            runtime.set_tensor(port["index"], case.reshape(port["shape"]))
            runtime.invoke()

    seconds = best(run_all, 2)
    for layer, values in (ours or {}).items():
        last = values[-1].transpose(1, 2, 0).ravel()
        alike = [t["index"] for t in runtime.get_tensor_details() if t["shape"].prod() == last.size]
        is_found = any(np.array_equal(runtime.get_tensor(n).ravel(), last) for n in alike)
        require_equal(is_found, True, f"{name}, {layer}")
    return seconds


def litert(work: Path) -> Iterator[Row]:
    """Speed against LiteRT's reference kernels. The targets are 6x, 10x and 10x."""
    yield (
        *("Model", "Cases", "LiteRT, s", "`run`", "`run`, last outputs", "`evaluate`"),
        "LiteRT's default kernels, whose bits differ",
    )
    for name in _MODELS:
        network = _imported(work, name)
        x = _inputs(network)
        every = best(lambda: refmodel.run(network, x))  # noqa: B023
        last = best(lambda: refmodel.run(network, x, network.outputs))  # noqa: B023
        theirs = _litert(name, x, refmodel.run(network, x, network.outputs))
        times = (every, 6), (last, 10), (_evaluating(work, network, x), 10)
        cells = [judged(f"{theirs / s:.1f}x", theirs / s >= goal) if s else "" for s, goal in times]
        yield name, len(x), f"{theirs:.2f}", *cells, f"{theirs / _litert(name, x, None):.1f}x"


def _evaluating(work: Path, network: refmodel.Network, x: np.ndarray) -> float | None:
    last = network.layers[-1]
    if len(network.outputs) > 1 or last.output.shape[1:] != (1, 1) or last.output.size < 2:
        return None
    answers = refmodel.run(network, x, last.name)[last.name].reshape(len(x), -1).argmax(axis=1)
    files = work / "inputs.npy", work / "labels.npy"
    for file, values in zip(files, (x, answers), strict=True):
        np.save(file, values)
    require_equal(refmodel.evaluate(network, *files).correct, len(x), "evaluate")
    return best(lambda: refmodel.evaluate(network, *files))


def c_model(work: Path) -> Iterator[Race]:
    for name, target in (("ResNet-8", 2), ("DS-CNN", None)):
        network = _imported(work, name)
        x = _inputs(network)
        ours = refmodel.run(network, x, network.outputs)
        (expected,) = ours.values()
        seconds = _c_model(network, x, expected.reshape(len(x), -1), work / name / "c")
        job = f"{name}, {len(x)} inputs, by `export-c` at `-O2`"
        yield Race(job, "LiteRT's reference kernels", seconds, _litert(name, x, ours), target)


def _c_model(network: refmodel.Network, x: np.ndarray, expected: np.ndarray, out: Path) -> float:
    refmodel.export_c(network, out)
    flags = ["-O2", "-shared", "-fPIC"]
    subprocess.run(["gcc", *flags, out / "refmodel.c", "-o", out / "model.so"], check=True)
    run = ctypes.CDLL(out / "model.so").refmodel_run
    inputs, outputs = x.astype(np.int64, order="C"), np.zeros(expected.shape, np.int64)
    seconds = best(lambda: [run(a.ctypes, b.ctypes) for a, b in zip(inputs, outputs, strict=True)])
    require_equal(outputs, expected, "the C model")
    return seconds


def zoo(work: Path) -> Iterator[Row]:
    """Default `gen-vectors` of one layer, against the README's command. The target is 6x."""
    yield "Model", "Layers tried", "Median", "Worst", "Which is", "MB"
    for name in _MODELS:
        network, runs = _imported(work, name), {}
        for layer in _telling_layers(network):
            line = ("--net", work / name, "--layer", layer, "--out", work / "one", "--force")
            runs[layer] = command("gen-vectors", *line)
        ratios = sorted((run.seconds / readme_seconds(work), n) for n, run in runs.items())
        (median, _), (worst, layer) = ratios[len(ratios) // 2], ratios[-1]
        cells = f"{median:.1f}x", judged(f"{worst:.1f}x", worst <= 6), f"`{layer}`"
        yield name, len(runs), *cells, f"{max(run.megabytes for run in runs.values()):.0f}"


def _telling_layers(network: refmodel.Network) -> list[str]:
    """Those with the most weights and the most products, each kind's largest, and three more."""
    sums = [layer for layer in network.layers if layer.sum]
    chosen = [
        max(sums, key=lambda layer: layer.sum.matrix.size),
        max(sums, key=lambda layer: layer.sum.matrix.shape[1] * layer.output.size),
        *DRAWS.sample(network.layers, 3),
    ]
    by_size = sorted(network.layers, key=lambda layer: layer.output.size + layer.source.size)
    chosen += {layer.fields.op: layer for layer in by_size}.values()
    return list(dict.fromkeys(layer.name for layer in chosen))


def grading(work: Path) -> Iterator[Row]:
    """Every layer of MobileNetV2. The target for grading is 100x the README's command."""
    yield "Command", "Seconds", "Against the README's command"
    _imported(work, "MobileNetV2")
    made = command(
        "gen-vectors", "--net", work / "MobileNetV2", "--each-layer", "--out", work / "sets"
    )
    for name, run in (
        ("gen-vectors --each-layer", made),
        ("qualify", command("qualify", work / "sets")),
    ):
        ratio = run.seconds / readme_seconds(work)
        yield f"`{name}`", f"{run.seconds:.0f}", judged(f"{ratio:.0f}x", ratio <= 100)

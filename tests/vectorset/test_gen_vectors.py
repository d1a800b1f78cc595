"""gen-vectors, verify and export-onnx."""

import csv
import hashlib
import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import OVERFLOWS, build, networks

import refmodel
from refmodel import memory
from refmodel.datapath import casts
from refmodel.export.onnx import session
from refmodel.fixed import Rounding
from refmodel.layers.conv import Conv

SET = Path("vectors/lenet5-conv1")


def words(path, bits=None):
    """A hex file, read with nothing of refmodel's. With `bits`, as signed numbers."""
    numbers = [int(line, 16) for line in Path(path).read_text().splitlines()]
    return np.array([n - (n >> bits - 1 << bits) for n in numbers] if bits else numbers)


def manifest(folder):
    return json.loads(Path(folder, "manifest.json").read_text())


def test_the_main_job_against_a_calculation_from_its_files(cli):
    out = cli("gen-vectors --layer conv1").stdout
    described = manifest(SET)
    x = words(SET / "input.hex").reshape(described["cases"], 32, 32)
    weights = words(SET / "conv1.weights.hex", 8).reshape(6, 5, 5)
    bias = words(SET / "conv1.bias.hex", 16)
    windows = np.lib.stride_tricks.sliding_window_view(x, (5, 5), (1, 2))
    sums = np.einsum("nhwij,dij->ndhw", windows, weights) + bias[:, None, None]
    types = [
        described["files"][f"conv1.{name}.hex"]["type"] for name in ("weights", "bias", "output")
    ]
    assert types == ["s8f16", "s16f16", "u8f8"]
    assert (
        words(SET / "conv1.output.hex").tolist()
        == ((sums + 128) >> 8).clip(0, 255).ravel().tolist()
    )
    assert f"Checked all {sums.size:,} values against onnxruntime" in out
    assert "Next: refmodel testbench" in out
    for name, entry in described["files"].items():
        assert hashlib.sha256((SET / name).read_bytes()).hexdigest() == entry["sha256"]
    shutil.move(SET, "elsewhere")
    assert "is good" in cli("verify elsewhere").stdout


def test_layout_and_lanes(cli):
    cli("gen-vectors --layer conv1 --out plain")
    cli(
        "gen-vectors --layer conv1 --out packed --layout hwc --weight-layout hwio "
        "--lanes 6 --lane-order high"
    )
    places = 256 ** np.arange(6)[::-1]
    output = words("plain/conv1.output.hex").reshape(-1, 6, 28, 28).transpose(0, 2, 3, 1)
    assert words("packed/conv1.output.hex").tolist() == (output @ places).ravel().tolist()
    weights = words("plain/conv1.weights.hex").reshape(6, 25).T
    assert words("packed/conv1.weights.hex").tolist() == (weights @ places).tolist()
    assert manifest("packed")["files"]["input.hex"]["case_depth"] == 171  # 1024 / 6, rounded up


def test_loop_layout_is_the_order_in_which_outputs_finish(cli):
    order = "--loop-order i,height,depth/4,j,width,channel,depth%4"
    cli(f"gen-vectors --layer conv1 --cases 1 --out plain {order}")
    cli(f"gen-vectors --layer conv1 --cases 1 --out loop --layout loop {order}")
    plain = np.pad(words("plain/conv1.output.hex").reshape(6, 28, 28), ((0, 2), (0, 0), (0, 0)))
    expected = [plain[4 * a + b, h, w] for h, a, w, b in np.ndindex(28, 2, 28, 4)]
    assert words("loop/conv1.output.hex").tolist() == expected


def test_loop_layout_fills_a_tile_that_is_larger_than_the_map(cli):
    common = "gen-vectors --layer conv1 --cases 1 --stimulus random"
    cli(f"{common} --out plain")
    cli(f"{common} --out loop --layout loop --loop-order depth/8,height,width,channel,i,j,depth%8")
    plain = np.pad(words("plain/conv1.output.hex").reshape(6, -1), ((0, 2), (0, 0)))
    assert words("loop/conv1.output.hex").tolist() == plain.T.ravel().tolist()


@pytest.mark.parametrize("format", memory.WRITABLE)
def test_every_format_holds_the_same_values_and_verifies(cli, format):
    common = "gen-vectors --net lenet5-tanh --layer pool2:tanh3 --cases 2 --stimulus random"
    cli(f"{common} --out plain --format npy")
    cli(f"{common} --out other --format {format} --layout hwc --lanes 7")
    cli("verify other")
    for name in ("pool2", "fc1", "tanh3"):
        assert np.array_equal(
            refmodel.VectorSet("other").read(name), np.load(f"plain/{name}.output.npy")
        )


@pytest.mark.parametrize("stimulus", ["mixed", "random", "ramp", "impulse", "corners"])
def test_shards_join_into_a_single_run(cli, stimulus):
    common = f"gen-vectors --layer pool2 --seed 7 --stimulus {stimulus} --trace --lanes 3"
    cli(f"{common} --cases 12 --out whole")
    for first, cases in ((0, 2), (2, 1), (3, 9)):
        cli(f"{common} --first-case {first} --cases {cases} --out shard{first}")
    for name in ("input.hex", "pool2.output.hex", "pool2.trace.csv"):
        joined = b"".join(Path(f"shard{first}", name).read_bytes() for first in (0, 2, 3))
        assert joined == Path("whole", name).read_bytes()
    assert len({case.tobytes() for case in refmodel.VectorSet("whole").read("input")}) > 10


def test_stimulus_kinds(cli):
    def inputs(kind, net="prewitt"):
        cli(f"gen-vectors --net {net} --stimulus {kind} --out {kind}")
        return refmodel.VectorSet(kind).read("input")

    assert inputs("ramp")[0].ravel().tolist() == list(range(256)) * 4
    assert np.argwhere(inputs("impulse")[0]).tolist() == [[0, 16, 16]]
    response = refmodel.VectorSet("impulse").read("conv1")[0, :, 14:17, 14:17]
    assert (
        response[:, ::-1, ::-1].tolist()
        == refmodel.load("prewitt")["conv1"].weights.values[:, 0].tolist()
    )
    assert np.array_equal(inputs("mixed")[0], inputs("random")[0])
    assert np.unique(inputs("random", "conv-tanh-pool")).tolist() == list(range(1, 256))


def test_the_files_do_not_depend_on_batches_or_threads(cli, monkeypatch):
    cli("gen-vectors --cases 300 --out threads")
    monkeypatch.setattr("refmodel.engine.threads.cores", lambda: 1)
    monkeypatch.setattr("refmodel.network.graph._BATCH_VALUES", 30_000)
    cli("gen-vectors --cases 300 --out single")
    assert manifest("threads") == manifest("single")


def test_a_layer_with_two_inputs(cli):
    skip = {"op": "pool", "mode": "max", "kernel": 1}
    add = {"op": "add", "inputs": ["layer0", "input"]}
    vectors = refmodel.gen_vectors(build([2, 3, 3], "s8", skip, add), "added", layer="layer1")
    assert np.array_equal(
        vectors.read("layer1"),
        words("added/input.hex", 8).reshape(-1, 2, 3, 3) + vectors.read("input2"),
    )
    cli("verify added")
    cli("gen-vectors --net added --input added/input.hex --input added/input2.hex --out again")
    assert np.array_equal(refmodel.VectorSet("again").read("layer1"), vectors.read("layer1"))
    assert "for each" in cli("gen-vectors --net added --input added/input.hex", status=2).stderr


@settings(max_examples=settings.default.max_examples // 2)
@given(st.sampled_from(["conv", "dense", "pool"]).flatmap(lambda op: networks(op, largest=3)))
def test_the_trace_has_the_literal_model_s_steps_in_loop_order(tmp_path_factory, network):
    folder, layer = tmp_path_factory.mktemp("traced"), network.layers[0]
    vectors = refmodel.gen_vectors(network, folder, cases=1, stimulus="random", trace=True)
    maps = {name: vectors.read(name) for name in layer.wiring.values()}
    with (folder / "layer0.trace.csv").open() as file:
        rows = [{key: int(value) for key, value in row.items()} for row in csv.DictReader(file)]
    axes = ("depth", "height", "width", "channel", "i", "j")
    walked = [index for _, index in layer.nest.trimmed().walk()]
    assert [tuple(map(row.get, axes)) for row in rows if row["i"] >= 0] == walked
    for at in product(*map(range, layer.output.shape)):
        steps = list(layer.literal_steps(maps, 0, at))
        own = [row for row in rows if tuple(map(row.get, axes[:3])) == at]
        multiplied = [[read.value for read in s.reads] for s in steps if s.what == "multiply"]
        for row, reads in zip((row for row in own if row["i"] >= 0), multiplied, strict=False):
            assert [row["input"], row["weight"]][-len(reads) :] == reads
        # The output stage starts from the last sum.
        sums = [n for n, s in enumerate(steps) if s.what in ("accumulate", "max")]
        if layer.sum and layer.sum.bias and layer.sum.bias_is_last:
            sums = [n for n, s in enumerate(steps) if s.what == "add bias"]
        last = sums[-1]
        while last + 1 < len(steps) and is_cast(steps[last + 1]):
            last += 1
        assert own[-1]["sum"] == steps[last].value


def is_cast(step):
    return step.what.startswith("round") or step.what.split()[0] in OVERFLOWS


def round_wrongly(monkeypatch, mode, nudged=casts._nudged):
    monkeypatch.setattr(casts, "_nudged", lambda values, shift, _: nudged(values, shift, mode))


def test_a_planted_engine_bug_fails_the_check_and_leaves_no_set(cli, monkeypatch):
    round_wrongly(monkeypatch, Rounding.HALF_DOWN)  # only ties go wrong
    assert "conv1: onnxruntime gives" in cli("gen-vectors --layer conv1", status=1).stderr
    assert not Path("vectors").exists()

    assert "NOT checked" in cli("gen-vectors --layer conv1 --no-check").stdout
    assert {check["verdict"] for check in manifest(SET)["checks"].values()} == {"skipped"}
    round_wrongly(monkeypatch, Rounding.HALF_UP)
    assert "onnxruntime gives" in cli("verify", SET, status=1).stderr


def test_a_planted_lowering_bug_is_caught_by_the_literal_model(cli, monkeypatch):
    monkeypatch.setattr(Conv, "weight_moves", lambda self: ())  # forgets the flip, for ONNX too
    failure = cli("gen-vectors --layer conv1 --set conv1.flip_kernel=true", status=1).stderr
    assert "the literal model gives" in failure


def test_a_planted_writer_bug_is_caught_by_reading_back(cli, monkeypatch):
    body = memory.Encoder.body
    monkeypatch.setattr(
        memory.Encoder, "body", lambda self, batch, *rest: body(self, batch ^ 1, *rest)
    )
    assert "does not read back" in cli("gen-vectors --layer conv1", status=1).stderr


def test_a_layer_that_onnx_cannot_express_gets_a_larger_literal_sample(cli, monkeypatch):
    Path("wide.toml").write_text(
        '[input]\nshape = [4, 9, 9]\ntype = "s32f16"\n'
        '[[layer]]\nname = "wide"\nop = "conv"\nfilters = 2\nkernel = 3\n'
        'weights = { type = "s32f16" }\noutput = { type = "s32f-4" }\n'
        "accumulator = { bits = 65 }\n"
        '[[layer]]\nname = "pool"\nop = "pool"\nmode = "max"\nkernel = 2\n'
    )
    command = "gen-vectors --net wide.toml --stimulus random"
    assert "wide is not expressible in ONNX: a value needs" in cli(command).stdout
    checks = manifest("vectors/wide")["checks"]
    assert (checks["onnxruntime"]["verdict"], checks["onnxruntime"]["values"]) == (
        "not expressible",
        8 * 18,
    )
    assert checks["literal"]["values"] >= 8 * 98
    assert "not expressible" in cli("verify vectors/wide").stdout
    assert "not expressible" in cli("export-onnx --net wide.toml --out wide.onnx", status=2).stderr
    round_wrongly(monkeypatch, Rounding.FLOOR)
    assert "the literal model gives" in cli(command, status=1).stderr


def test_verify_fails_on_any_changed_or_missing_file(cli):
    cli("gen-vectors --net lenet5-tanh --layer conv1:tanh1 --cases 2 --out set")
    for name in manifest("set")["files"]:
        path = Path("set", name)
        data = path.read_bytes()
        path.write_bytes(data[:-2] + bytes([data[-2] ^ 1]) + data[-1:])
        assert f"{name} is not as it was written" in cli("verify set", status=1).stderr
        path.unlink()
        assert f"{name} is missing" in cli("verify set", status=1).stderr
        path.write_bytes(data)
    assert json.loads(cli("verify set --json").stdout)["good"]


@pytest.mark.parametrize(
    "name", ["input.hex", "conv1.weights.hex", "tanh1.table.hex", "tanh1.output.hex"]
)
def test_verify_fails_on_a_wrong_value_even_with_a_right_hash(cli, name):
    cli("gen-vectors --net lenet5-tanh --layer conv1:tanh1 --cases 2 --out set")
    lines, described = Path("set", name).read_text().splitlines(True), manifest("set")
    lines[99] = f"{int(lines[99], 16) ^ 0x40:02x}\n"
    Path("set", name).write_text("".join(lines))
    described["files"][name]["sha256"] = hashlib.sha256("".join(lines).encode()).hexdigest()
    Path("set/manifest.json").write_text(json.dumps(described))
    assert not json.loads(cli("verify set --json", status=1).stdout)["good"]


def test_verify_fails_on_a_wrong_depth(cli):
    cli("gen-vectors --net prewitt --out set")
    described = manifest("set")
    described["files"]["input.hex"]["depth"] -= 1
    Path("set/manifest.json").write_text(json.dumps(described))
    assert "wrong width or depth" in cli("verify set", status=1).stderr


def test_a_64_bit_bias_survives_the_real_format(cli):
    cli(
        "gen-vectors --net prewitt --format real --out set "
        "--set conv1.bias.type=s62f3 --set conv1.output=none"
    )
    assert refmodel.verify("set").cases == 8


def test_the_seed_means_the_same_from_python(cli):
    cli("gen-vectors --net lenet5-tanh --layer fc3 --seed 5 --out typed")
    refmodel.gen_vectors(refmodel.load("lenet5-tanh"), "called", layer="fc3", seed=np.int64(5))
    assert manifest("typed") == manifest("called")


def test_what_is_not_a_set_of_this_version_is_refused(cli):
    assert "has no manifest.json" in cli("verify .", status=2).stderr
    Path("manifest.json").write_text('{"format_version": 99}')
    assert "upgrade refmodel" in cli("verify .", status=2).stderr
    Path("manifest.json").write_text("[")
    assert "damaged" in cli("verify .", status=2).stderr


def test_export_has_standard_operators_and_an_output_for_each_layer(cli):
    saturating = "--set conv2.accumulator.bits=16"
    cli(f"export-onnx --out net.onnx {saturating}")
    model, network = onnx.load("net.onnx"), refmodel.load("lenet5", saturating.split()[1:])
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert {"ConvInteger", "MaxPool", "Scan"} <= {node.op_type for node in model.graph.node}
    x = np.random.default_rng(0).integers(0, 256, (3, 1, 32, 32))
    ours = refmodel.run(network, x)
    assert [port.name for port in model.graph.output] == list(ours)
    for theirs, values in zip(
        session("net.onnx").run(None, {"input": x}), ours.values(), strict=True
    ):
        assert np.array_equal(theirs, values)

"""`--partials`, and comparing dumps of them."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, note, settings
from hypothesis import strategies as st
from strategies import lively_inputs, networks

import refmodel
from refmodel.export.onnx import Checker, export
from refmodel.layers.loops import END_OF_PASS
from refmodel.network.partials import Partials, has_sums

NETWORK = """
input = { shape = [10, 3, 3], type = "s8", zero_point = -3 }

[[layer]]
name = "conv1"
op = "conv"
filters = 6
kernel = 2
weights = { type = "s8" }
bias = { type = "s16" }
accumulator = { bits = 32, overflow = "wrap" }
loop_order = "depth/4,channel/4,i,j,height,width,depth%4,channel%4"
unroll = "channel%4"
output = { type = "s8", multiplier = 3, shift = 12 }
"""
PLAIN = "gen-vectors --net net.toml --stimulus random --cases 3"
TILES = f"{PLAIN} --partials channel/4"

# Its port shows each tile's sums on their way to a memory of SPILL bits.
ARRAY = """
module array;
  parameter SPILL = 32;
  reg signed [7:0] x[0:269], w[0:239];
  reg signed [15:0] bias[0:5];
  reg signed [SPILL-1:0] stored[0:15];
  reg signed [31:0] sum;
  reg [127:0] port;
  integer dump, n, kt, ct, p, k, c, t;
  initial begin
    $readmemh("set/input.hex", x);
    $readmemh("set/conv1.weights.hex", w);
    $readmemh("set/conv1.bias.hex", bias);
    dump = $fopen("sums.txt");
    for (n = 0; n < 3; n++) for (kt = 0; kt < 2; kt++) for (ct = 0; ct < 3; ct++)
      for (p = 0; p < 4; p++) begin
        for (k = 4 * kt; k < 4 * kt + 4; k++) begin
          sum = ct == 0 ? bias[k] : stored[4 * p + k % 4];
          for (t = 0; t < 4; t++) for (c = 4 * ct; c < 4 * ct + 4 && c < 10; c++)
            sum += (x[90*n + 9*c + 3*(p/2 + t/2) + p%2 + t%2] + 3) * w[40*k + 4*c + t];
          stored[4 * p + k % 4] = sum;
          port[32 * (k % 4) +: 32] = sum;
        end
        $fdisplay(dump, "%h", port);
      end
    $fclose(dump);
  end
endmodule
"""


@pytest.fixture(autouse=True)
def network(cli):
    Path("net.toml").write_text(NETWORK)


def by_numpy(folder, spill=32):
    """[case, pass, channel, row, column] for tiles of four input channels."""
    vectors = refmodel.VectorSet(folder)
    layer = vectors.network["conv1"]
    weights, bias = (
        vectors.read(f"conv1.{key}") if key in layer.per_case else layer.tensors[key].values[None]
        for key in ("weights", "bias")
    )
    cells = np.lib.stride_tricks.sliding_window_view(vectors.read("input") + 3, (2, 2), (2, 3))
    by_channel = np.einsum("nchwij,ndcij->cndhw", cells, weights.astype(np.int64))
    total, found, half = bias.astype(np.int64)[..., None, None], [], 1 << spill - 1
    for first in range(0, 10, 4):
        found.append(total + by_channel[first : first + 4].sum(axis=0))
        total = (found[-1] + half) % (2 * half) - half
    return np.stack(found, axis=1)


def numbers(path):
    return np.array(Path(path).read_text().split(), np.int64)


@pytest.mark.parametrize("op", ["conv", "dense", "pool"])
@settings(max_examples=settings.default.max_examples // 5)
@given(data=st.data())
def test_the_engine_the_literal_model_and_onnx_agree_on_every_sum(op, data):
    network = data.draw(networks(op, most=data.draw(st.sampled_from([12, 32])), largest=4))
    layer = network.layers[-1]
    assume(has_sums(layer) and layer.sum.outer_loops)
    sums = Partials(layer, data.draw(st.integers(1, layer.sum.outer_loops)))
    assume(sums.spec.type.bits <= 64)
    note(f"{network.document} seed {network.origin.seed}, {sums.loop}")
    maps = network.forward(lively_inputs(network, 2))
    ours = sums.run(maps)
    for case, *at in np.ndindex(2, *sums.spec.shape):
        steps = sums.watched.literal_steps(maps, case, at)
        literal = [step.value for step in steps if step.what.startswith(END_OF_PASS)]
        assert ours[case, :, *at].tolist() == literal
    exported = export(network, [sums])
    if sums.name not in exported.not_expressible:
        onnx.checker.check_model(exported.model, full_check=True)
        assert Checker(exported.model).run(maps)[sums.name].tolist() == ours.tolist()


@pytest.mark.parametrize("more", ["", "--per-case weights,bias"])
@pytest.mark.parametrize("spill", [32, 16])
def test_the_file_follows_the_loop_nest_and_is_from_before_the_spill(cli, more, spill):
    cast = f"conv1.spill={{loop='channel/4',bits={spill},overflow='wrap'}}"
    line = f"{TILES} {more} --set {cast} --format dec --out set --json"
    manifest = json.loads(cli(line).stdout)
    expected = np.pad(by_numpy("set", spill), [(0, 0), (0, 0), (0, 2), (0, 0), (0, 0)])
    in_order = expected.reshape(3, 3, 2, 4, 2, 2).transpose(0, 2, 1, 4, 5, 3)
    assert np.array_equal(numbers("set/conv1.partials.dec"), in_order.ravel())
    assert manifest["files"]["conv1.partials.dec"]["type"] == "s32"
    values = 3 * 6 * 2 * 2 * (1 + 3)
    assert manifest["checks"]["onnxruntime"] == {"verdict": "passed", "values": values}
    assert json.loads(cli("verify set --json").stdout)["checks"]["engine"]["values"] == values
    assert "LAYER_PARTIALS_PASSES=3\n" in Path("set/settings.env").read_text()


def test_layouts_and_types(cli):
    cli(f"{TILES} --format dec --layout hwc --layout partials=hwc --out hwc")
    sums = by_numpy("hwc")
    assert np.array_equal(numbers("hwc/conv1.partials.dec"), sums.transpose(0, 1, 3, 4, 2).ravel())
    cli(f"{TILES} --format dec --layout conv1.partials=width,pass,height,channel --out own")
    assert np.array_equal(numbers("own/conv1.partials.dec"), sums.transpose(0, 4, 1, 3, 2).ravel())
    cli(f"{TILES} --format npy --set conv1.accumulator=none --out npy")
    assert np.array_equal(np.load("npy/conv1.partials.npy"), sums)
    cli("compare npy npy/conv1.partials.npy --layer conv1.partials")

    tensors = refmodel.load("npy")["conv1"].tensors
    weights, bias = tensors["weights"].values.reshape(6, -1).astype(int), tensors["bias"].values
    ends = np.stack([weights * -125, weights * 130])
    size = max((ends.max(0).sum(1) + bias).max(), ~(ends.min(0).sum(1) + bias).min())
    assert (
        refmodel.VectorSet("npy").storage("conv1.partials").type.bits == int(size).bit_length() + 1
    )


def test_passes_whose_loops_lie_apart(cli):
    order = "--loop-order channel/4,depth,i,height,width,j,channel%4"
    cli(f"{PLAIN} {order} --partials conv1=i --format dec --out set")
    sums = numbers("set/conv1.partials.dec").reshape(3, 3, 6, 2, 2, 2)
    assert np.array_equal(sums[:, :, :, 1], by_numpy("set"))


def test_shards_join(cli):
    line = "gen-vectors --net net.toml --partials channel/4 --per-case weights --stimulus random"
    for name, first, cases in (("a", 0, 2), ("b", 2, 3), ("whole", 0, 5)):
        cli(f"{line} --lanes partials=3 --first-case {first} --cases {cases} --out {name}")
    a, b, whole = (Path(name, "conv1.partials.hex").read_bytes() for name in ("a", "b", "whole"))
    assert a + b == whole


def test_a_narrow_spill_fails_from_the_second_pass(cli, need):
    need("iverilog")
    cli(f"{TILES} --lanes partials=4 --out set")
    Path("array.sv").write_text(ARRAY)

    def compared(spill, status):
        command = f"iverilog -g2012 -Parray.SPILL={spill} array.sv && vvp a.out"
        subprocess.run(command, shell=True, check=True, capture_output=True)
        line = "compare set sums.txt --layer conv1.partials"
        return cli(line, status=status).stdout, json.loads(
            cli(line, "--json", status=status).stdout
        )

    assert compared(32, 0)[1]["compared"] == 3 * 3 * 6 * 4
    text, found = compared(16, 1)
    wrong = by_numpy("set", 16) != by_numpy("set")
    case, channel, row, column = np.argwhere(wrong[:, 1])[0].tolist()
    assert found["passes"]["mismatches"] == wrong.sum(axis=(0, 2, 3, 4)).tolist()
    first = {"case": case, "pass": 1, "channel": channel, "height": row, "width": column}
    assert found["passes"]["first_wrong"] == first
    assert f"pass 1, channel {channel}, row {row}, column {column} of case {case}" in text
    assert "16-bit register" in text
    listed = found["first"][0]
    at = tuple(listed[key] for key in first)
    assert (listed["expected"], listed["actual"]) == (by_numpy("set")[at], by_numpy("set", 16)[at])
    cli("report set sums.txt --layer conv1.partials --no-qualify --out page.html", status=1)

    steps = json.loads(cli("explain set --layer conv1.partials --at 1,4,0,1 --json").stdout)[
        "steps"
    ]
    ends = [step["value"] for step in steps if step["what"].startswith("end of pass")]
    assert ends == by_numpy("set")[1, :, 4, 0, 1].tolist()


def test_a_folder_of_dumps(cli):
    cli(f"{TILES} --out set")
    cli("compare set set", status=2)  # golden files are no dumps
    Path("dumps").mkdir()
    shutil.copy("set/conv1.partials.hex", "dumps/conv1_psum.txt")
    assert "--layer conv1.partials" in cli("compare set dumps/conv1_psum.txt", status=2).stderr
    cli("compare set dumps", status=1)  # the output has no dump
    cli("compare set dumps --layer conv1.partials")
    shutil.copy("set/conv1.output.hex", "dumps/dut_conv1.txt")
    assert set(json.loads(cli("compare set dumps --json").stdout)["dumps"]) == {
        "conv1",
        "conv1.partials",
    }
    words = Path("dumps/conv1_psum.txt").read_text().split()
    words[2 * 16 + 1] = "xxxxxxxx"
    Path("dumps/conv1_psum.txt").write_text("\n".join(words))
    assert "pass 2, channel 1, row 0, column 0" in cli("compare set dumps", status=1).stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{PLAIN} --partials channel%4", "inside the accumulator's step"),
        (f"{PLAIN} --partials height", "channel/4, i, j, channel%4"),
        (f"{PLAIN} --partials conv2=i", "unknown layer 'conv2'"),
        ("gen-vectors --layer pool1 --partials i", "no accumulator"),
        (
            f"{PLAIN} --set conv1.unroll=none --partials channel%4 "
            "--loop-order channel/4,depth,i,channel%4,height,width,j",
            "--layout partials=",
        ),
    ],
)
def test_refusals(cli, line, message):
    assert message in cli(f"{line} --out set", status=2).stderr
    assert not Path("set").exists()


def test_a_set_without_them_says_how_to_get_them(cli):
    cli(f"{PLAIN} --out set")
    assert "--partials" in cli("compare set net.toml --layer conv1.partials", status=2).stderr


def test_a_wrong_engine_is_noticed(cli, monkeypatch):
    right = Partials.run
    monkeypatch.setattr(Partials, "run", lambda *arguments: right(*arguments) ^ 1)
    assert "conv1.partials: onnxruntime gives" in cli(f"{TILES} --out set", status=1).stderr
    monkeypatch.setattr(Checker, "check", lambda *_: 0)
    assert "conv1.partials: the literal model" in cli(f"{TILES} --out set", status=1).stderr

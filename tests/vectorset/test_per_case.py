"""`--per-case`, through the commands. Expected values come from numpy."""

import csv
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import refmodel

NETWORK = """
input = { shape = [3, 3, 3], type = "s8", zero_point = -3 }

[[layer]]
name = "conv1"
op = "conv"
filters = 4
kernel = 2
weights = { type = "s8" }
bias = { type = "s16" }

[layer.output]
type = "s8"
multiplier = [200, 130, 255, 170]
shift = [17, 16, 18, 17]
rounding = "half_up"
"""
GEMM = """
input = { shape = [5, 1, 3], type = "s8" }

[[layer]]
name = "gemm"
op = "conv"
filters = 4
kernel = 1
weights = { type = "s8" }
output = { type = "s32" }
"""
KEYS = ("weights", "bias", "multiplier", "shift")
TENSORS = ("input", *(f"conv1.{key}" for key in KEYS), "conv1.output")
ALL = f"gen-vectors --net net.toml --per-case {','.join(KEYS)}"
RANDOM = f"{ALL} --stimulus random --cases 3"


@pytest.fixture(autouse=True)
def network(cli):
    Path("net.toml").write_text(NETWORK)


@pytest.fixture(scope="module")
def directed(tmp_path_factory):
    """The default set, as npy."""
    folder = tmp_path_factory.mktemp("directed")
    (folder / "net.toml").write_text(NETWORK)
    network = refmodel.load(folder / "net.toml")
    return refmodel.gen_vectors(network, folder / "set", per_case=KEYS, format="npy").folder


def loaded(folder):
    return [np.load(Path(folder, f"{name}.npy")).astype(np.int64) for name in TENSORS]


def sums_of(x, weights, bias):
    cells = np.lib.stride_tricks.sliding_window_view(x + 3, (2, 2), (2, 3))
    return np.einsum("nchwij,ndcij->ndhw", cells, weights) + bias[..., None, None]


def scaled(sums, multiplier, shift):
    """Rounded half up, and not yet saturated."""
    multiplier, shift = multiplier[..., None, None], shift[..., None, None]
    return (sums * multiplier + (1 << shift - 1)) >> shift


def test_every_case_is_computed_with_its_own_tensors(cli, directed):
    x, weights, bias, multiplier, shift, output = loaded(directed)
    assert weights.shape == (len(x), 4, 3, 2, 2) and bias.shape == shift.shape == (len(x), 4)
    assert np.array_equal(
        scaled(sums_of(x, weights, bias), multiplier, shift).clip(-128, 127), output
    )
    checks = json.loads(cli("verify --json", directed).stdout)["checks"]
    assert checks["onnxruntime"] == {"verdict": "passed", "values": output.size}


def test_the_directed_cases_hold_both_ends_and_zeros(directed):
    x, weights, bias, multiplier, shift, output = loaded(directed)
    ends = [(-128, 127), (-128, 127), (-32768, 32767), (0, 255), (-128, 127)]
    for values, (low, high) in zip((x, weights, bias, multiplier, output), ends, strict=True):
        assert (values.min(), values.max()) == (low, high) and (values == 0).any()
    assert (weights == 0).all(axis=(1, 2, 3, 4)).any()
    # The sum has 19 bits and the multiplier 8. These make a factor below 1 that leaves something.
    assert set(shift.ravel()) == set(range(8, 27))


def test_they_reach_the_bounds_of_the_sum_for_any_weights_and_show_them(directed):
    x, weights, bias, _, _, output = loaded(directed)
    sums, is_unsaturated = sums_of(x, weights, bias), (output > -128) & (output < 127)
    lowest, highest = 12 * 130 * -128, 12 * 130 * 127
    for bound in (lowest, highest, lowest - 32768, highest + 32767):
        assert ((sums == bound) & is_unsaturated).any(), bound


def test_they_have_a_tie_that_shows_at_each_shift(directed):
    # At 26, even a multiplier of 128 would need a sum of 2**18, which no weights give.
    assert shifts_with_ties(*loaded(directed)) == set(range(8, 26))


def test_without_a_varying_bias_the_inputs_make_the_ties(cli):
    cli("gen-vectors --net net.toml --per-case multiplier,shift --format npy --out set")
    x, weights, bias, *rest = loaded("set")
    assert shifts_with_ties(x, weights[None], bias[None], *rest) >= set(range(8, 24))


def shifts_with_ties(x, weights, bias, multiplier, shift, output):
    products = sums_of(x, weights, bias) * multiplier[..., None, None]
    places = np.broadcast_to(shift[..., None, None], products.shape)
    is_tie = products % (1 << places) == 1 << places - 1
    shows = output != ((products + (1 << places - 1) - 1) >> places).clip(-128, 127)
    return set(places[is_tie & shows].tolist())


def test_qualify_leaves_nothing_to_other_weights(cli, directed):
    graded = json.loads(cli("qualify --json", directed).stdout)
    assert graded["caught"] and not graded["missed"] and not graded["dormant"]


def test_compare_names_a_fault(cli, directed):
    x, weights, bias, multiplier, shift, output = loaded(directed)
    np.save("right.npy", output)
    cli("compare", directed, "right.npy")
    narrow = (sums_of(x, weights, bias) + (1 << 17)) % (1 << 18) - (1 << 17)
    np.save("wrong.npy", scaled(narrow, multiplier, shift).clip(-128, 127))
    cause = json.loads(cli("compare --json", directed, "wrong.npy", status=1).stdout)["causes"][0]
    assert cause["fault"] == "accumulator_width" and "18 bits" in cause["text"]


def test_report_grades_the_set_and_pictures_each_cases_filters(cli):
    cli("gen-vectors --net net.toml --per-case weights --stimulus random --cases 2 --out set")
    cli("report set --case 0 --out first.html")
    cli("report set --case 1 --no-qualify --out second.html")
    first, second = (Path(name).read_text() for name in ("first.html", "second.html"))
    pictures = [set(re.findall(r"data:image/png[^\"']+", page)) for page in (first, second)]
    assert "0 dormant" in first and len(pictures[0]) >= 3 and not pictures[0] & pictures[1]


@pytest.mark.parametrize("format", ["hex", "bin", "dec", "real", "coe", "mif", "ihex", "raw", "c"])
def test_files_hold_the_cases_one_after_another(cli, format):
    cli(f"{RANDOM} --format npy --out plain")
    cli(f"{RANDOM} --format {format} --out set")
    cli("verify set")
    vectors = refmodel.VectorSet("set")
    for name, expected in zip(TENSORS, loaded("plain"), strict=True):
        assert np.array_equal(vectors.read(name.removesuffix(".output")), expected)
        assert len({case.tobytes() for case in expected}) == 3
    path, weights = Path("set", vectors.files["conv1.weights"]), loaded("plain")[1].ravel()
    if format == "raw":
        assert np.array_equal(np.fromfile(path, np.int8), weights)
    elif base := {"hex": 16, "bin": 2, "dec": 10}.get(format):
        assert [int(word, base) % 256 for word in path.read_text().split()] == list(weights % 256)


def test_shards_join_and_keep_their_case_numbers(cli):
    line = "gen-vectors --net net.toml --per-case weights --lanes 5 --fill noise --trace"
    for name, first, cases in (("a", 0, 2), ("b", 2, 3), ("whole", 0, 5)):
        cli(f"{line} --first-case {first} --cases {cases} --out {name}")
    for file in ("input.hex", "conv1.weights.hex", "conv1.output.hex", "conv1.trace.csv"):
        a, b, whole = (Path(name, file).read_bytes() for name in ("a", "b", "whole"))
        assert a + b == whole
    shard, whole = (cli(f"explain {name} --at 3,1,0,0 --json").stdout for name in ("b", "whole"))
    values = [[step["value"] for step in json.loads(text)["steps"]] for text in (shard, whole)]
    assert values[0] == values[1]


def test_explain_and_the_trace_use_the_cases_own_tensors(cli):
    cli(f"{RANDOM} --format npy --trace --out set")
    x, weights, bias, _, _, output = loaded("set")
    explained = json.loads(cli("explain set --at 2,3,1,0 --json").stdout)
    assert explained["output"]["value"] == output[2, 3, 1, 0]
    operands = [each for step in explained["steps"] for each in step["operands"]]
    read = [each for each in operands if each["tensor"] == "conv1.weights"]
    assert [each["value"] for each in read] == weights[2, 3].ravel().tolist()
    assert [weights.ravel()[each["word"]] for each in read] == weights[2, 3].ravel().tolist()

    sums = np.zeros_like(output)
    for row in csv.DictReader(Path("set/conv1.trace.csv").read_text().splitlines()):
        case, depth, height, width, *tap, _, weight, _, total = map(int, row.values())
        assert weight == (bias[case, depth] if tap[0] < 0 else weights[case, depth, *tap])
        sums[case, depth, height, width] = total
    assert np.array_equal(sums, sums_of(x, weights, bias))


def test_the_users_inputs_get_tensors_of_their_own(cli):
    given = np.random.default_rng(0).integers(-128, 128, (4, 3, 3, 3))
    np.save("x.npy", given)
    cli(f"{ALL} --input x.npy --input-axes nchw --format npy --out set")
    x, weights, bias, multiplier, shift, output = loaded("set")
    assert np.array_equal(x, given) and len({case.tobytes() for case in weights}) == 4
    assert np.array_equal(
        scaled(sums_of(x, weights, bias), multiplier, shift).clip(-128, 127), output
    )


def test_a_set_is_a_network_that_makes_the_same_kind_of_set(cli):
    cli(f"{RANDOM} --out first")
    cli("gen-vectors --net first --stimulus random --cases 3 --out second")
    for name in TENSORS:
        assert Path(f"second/{name}.hex").read_text() == Path(f"first/{name}.hex").read_text()


def test_a_gemm_of_two_varying_matrices_runs_in_a_streaming_testbench(cli, need):
    Path("net.toml").write_text(GEMM)
    cli("gen-vectors --net net.toml --per-case weights --out set")
    vectors = refmodel.VectorSet("set")
    a, b = vectors.read("gemm.weights")[..., 0, 0], vectors.read("input")[:, :, 0]
    assert np.array_equal(vectors.read("gemm")[:, :, 0], a @ b)
    assert ((a @ b).min(), (a @ b).max()) == (5 * 127 * -128, 5 * 128 * 128)

    need("make", "iverilog")
    cli("testbench set --lang sv --stream weights,input --out tb")
    Path("dut.sv").write_text(MULTIPLIER)
    for flags, status in (("", 0), ("-DSTALE", 2)):
        make = ["make", "-B", "-C", "tb", "SIM=icarus", "DESIGN=../dut.sv", f"FLAGS={flags}"]
        done = subprocess.run(make, capture_output=True, text=True)
        assert (done.returncode, "PASS: " in done.stdout) == (status, not status), done.stdout


# With STALE it keeps the first case's matrix, which a set with fixed weights would pass.
MULTIPLIER = """
module dut(input clk, rst, in_valid, output in_ready, input [7:0] in_data,
           output out_valid, input out_ready, output reg [31:0] out_data);
  reg signed [7:0] m[0:34];
  reg is_first;
  integer got, sent;
  assign in_ready = got < 35, out_valid = got == 35;
  always @(got, sent) begin
    out_data = 0;
    for (int k = 0; k < 5; k++)
      out_data = $signed(out_data) + m[sent/3*5 + k] * m[20 + 3*k + sent%3];
  end
  always @(posedge clk)
    if (rst) begin got <= 0; sent <= 0; is_first <= 1; end
    else if (in_valid && in_ready) begin
`ifdef STALE
      if (is_first || got >= 20)
`endif
      m[got] = in_data;
      got <= got + 1;
    end else if (out_valid && out_ready) begin
      sent <= (sent + 1) % 12;
      if (sent == 11) begin got <= 0; is_first <= 0; end
    end
endmodule
"""


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--per-case weight", "Did you mean 'weights'?"),
        ("--per-case conv2.bias", "unknown layer 'conv2'"),
        ("--per-case bias --set conv1.bias=none", "add it to the network file"),
    ],
)
def test_refusals(cli, more, message):
    assert message in cli(f"gen-vectors --net net.toml {more} --out set", status=2).stderr

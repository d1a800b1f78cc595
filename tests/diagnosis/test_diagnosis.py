"""Naming faults. The faulty dumps come from numpy here, or from the model under `--set`."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from strategies import build

import refmodel


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    made = {}

    def make(layer, net="lenet5", settings=(), **options):
        key = repr((layer, net, settings, options))
        if key not in made:
            network = refmodel.load(net, settings, until=layer.split(":")[-1])
            made[key] = refmodel.gen_vectors(
                network, tmp_path_factory.mktemp("set"), layer=layer, **options
            )
        return made[key]

    return make


@pytest.fixture
def diagnose(tmp_path):
    def diagnose(vectors, values):
        lines = ("x" if value is None else str(value) for value in np.ravel(values).tolist())
        (tmp_path / "dump.txt").write_text("\n".join(lines) + "\n")
        result = refmodel.compare_dump(
            vectors, tmp_path / "dump.txt", format="dec", lanes=vectors.storage("input").lanes
        )
        assert not result.match
        return result.deciding

    return diagnose


def simplest(result):
    return sorted(cause["fault"] for cause in result.causes if cause["explanation"] == 1)


def conv1(vectors, x=lambda x: x, w=lambda w: w, sums=lambda s: s, bias=1, half=128):
    """lenet5's conv1, with a hook at each stage."""
    layer = vectors.network["conv1"]
    windows = sliding_window_view(x(vectors.read("input")[:, 0]), (5, 5), (1, 2))
    total = np.einsum("nhwij,dij->ndhw", windows, w(layer.weights.values[:, 0].astype(int)))
    return (sums(total + layer.bias.values.astype(int)[:, None, None] * bias) + half >> 8).clip(
        0, 255
    )


def wrapped(bits):
    return lambda values: (values + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def flipped(w):
    return w[:, ::-1, ::-1]


@pytest.mark.parametrize(
    ("hooks", "faults"),
    [
        ({"half": 0}, "rounding"),
        ({"half": 127}, "rounding"),
        ({"sums": wrapped(17)}, "accumulator_width"),
        (
            {"sums": lambda s: s.reshape(len(s), -1).cumsum(1).reshape(s.shape)},
            "accumulator_not_cleared",
        ),
        ({"sums": lambda s: wrapped(24)(s.cumsum().reshape(s.shape))}, "accumulator_not_cleared"),
        ({"sums": lambda s: s % 2**20}, "logical_shift"),
        ({"sums": lambda s: s * 2}, "shift"),
        ({"x": wrapped(8)}, "signedness"),
        ({"x": lambda x: x % 128}, "operand_width"),
        ({"x": lambda x: np.roll(x, 1, 2)}, "window_offset"),
        ({"w": lambda w: w % 256}, "signedness"),
        ({"w": flipped}, "kernel_flipped"),
        ({"w": lambda w: w.swapaxes(1, 2)}, "kernel_transposed"),
        ({"w": lambda w: w * (np.arange(25) != 13).reshape(5, 5)}, "tap_dropped"),
        ({"w": lambda w: np.roll(w, 1)}, "address"),
        ({"w": lambda w: w | 2}, "stuck_bit"),
        ({"x": lambda x: x & ~4}, "stuck_bit"),
        ({"half": 0, "sums": lambda s: wrapped(15)(s + 128)}, "accumulator_width"),
        ({"bias": 0}, "bias_missing"),
        ({"bias": 8}, "bias_alignment"),
        ({"w": flipped, "bias": 0}, "bias_missing kernel_flipped"),
        ({"half": 0, "sums": wrapped(17)}, "accumulator_width rounding"),
        ({"half": 0, "x": wrapped(8)}, "rounding signedness"),
    ],
)
def test_faults_in_conv1(vectors, diagnose, hooks, faults):
    assert np.array_equal(conv1(vectors("conv1")), vectors("conv1").read("conv1"))
    result = diagnose(vectors("conv1"), conv1(vectors("conv1"), **hooks))
    first = simplest(result)
    assert first == faults.split() or (
        faults == "logical_shift" and faults in [c["fault"] for c in result.causes]
    )


def test_the_words_and_the_settings_of_a_cause(vectors, diagnose):
    cause = diagnose(vectors("conv1"), conv1(vectors("conv1"), sums=wrapped(17))).causes[0]
    assert cause["text"] == "conv1's accumulator wraps at 17 bits; it needs 18"
    assert cause["set"] == ["conv1.accumulator.bits=17", "conv1.accumulator.overflow=wrap"]


@pytest.mark.parametrize(
    ("net", "layer", "base", "settings", "faults"),
    [
        ("lenet5", "fc3", "", "fc3.output.overflow=wrap", "overflow"),
        ("lenet5", "fc3", "", "fc3.activation=relu", "activation"),
        ("lenet5", "fc1", "", "fc1.bias.at=output", "bias_position"),
        (
            "lenet5",
            "fc1",
            "",
            "fc1.accumulator.bits=17 fc1.bias=none",
            "accumulator_width bias_missing",
        ),
        (
            "lenet5",
            "conv2",
            "",
            "conv2.product.type=s16f7 conv2.product.rounding=floor",
            "product_rounding",
        ),
        (
            "lenet5",
            "conv2",
            "conv2.accumulator.bits=15",
            "conv2.loop_order=depth,height,width,i,j,channel",
            "loop_order",
        ),
        ("lenet5", "conv1", "conv1.padding=2", "conv1.pad_mode=edge", "padding"),
        ("lenet5", "conv1:pool1", "", "conv1.flip_kernel=true", "kernel_flipped"),
        ("lenet5", "conv1:fc3", "", "conv2.bias=none", "bias_missing"),
        ("lenet5", "conv1:conv2", "", "*.output.rounding=floor", "rounding rounding"),
        (
            "lenet5",
            "conv1:conv2",
            "",
            "conv1.flip_kernel=true conv2.output.rounding=floor",
            "kernel_flipped rounding",
        ),
        ("lenet5-tanh", "pool1", "", "pool1.mode=sum pool1.output.type=s8f7", "pool_divide"),
        ("lenet5-tanh", "pool1", "", "pool1.mode=max", "pool_mode"),
        ("lenet5-tanh", "tanh1", "", "tanh1.index.rounding=floor", "rounding"),
    ],
)
def test_the_settings_of_a_cause_reproduce_the_dump(
    vectors, diagnose, net, layer, base, settings, faults
):
    made, last = vectors(layer, net, tuple(base.split())), layer.split(":")[-1]

    def under(settings):
        return refmodel.run(refmodel.load(made.folder, settings), made.read("input"))[last]

    result = diagnose(made, under(settings.split()))
    assert simplest(result) == faults.split()
    assert np.array_equal(under(result.causes[0]["set"]), under(settings.split()))


@pytest.mark.parametrize("narrow", [wrapped(15), lambda s: s.clip(-(2**14), 2**14 - 1)])
def test_a_narrow_partial_sum_for_each_channel(vectors, diagnose, narrow):
    made = vectors("conv2")
    weights, bias = (
        made.network["conv2"].tensors[k].values.astype(int) for k in ("weights", "bias")
    )
    windows = sliding_window_view(made.read("input"), (5, 5), (2, 3))
    sums = narrow(np.einsum("nchwij,dcij->ncdhw", windows, weights)).sum(1) + bias[:, None, None]
    cause = diagnose(made, (sums + 128 >> 8).clip(0, 255)).causes[0]
    assert "partial sum of each input channel" in cause["text"]
    assert "at 15 bits" in cause["text"]


def test_an_add_whose_binary_points_are_not_lined_up(tmp_path, diagnose):
    coarse = {"op": "requantize", "output": {"type": "s8f2"}}
    add = {"op": "add", "inputs": ["input", "layer0"], "output": {"type": "s8f4"}}
    made = refmodel.gen_vectors(
        build([2, 4, 4], "s8f4", coarse, add), tmp_path / "set", layer="layer1"
    )
    result = diagnose(made, (made.read("input") + made.read("input2")).clip(-128, 127))
    assert result.causes[0]["text"] == "layer1 lines input2 up 2 bits too far right"


def test_one_glitch_in_a_small_set_gets_no_cause(vectors, diagnose):
    made = vectors("fc3", cases=2)
    for at in range(20):
        values = made.read("fc3").ravel()
        values[at] += 1 if values[at] < 0 else -1
        assert diagnose(made, values).causes == []


def test_pooling_that_reads_channel_0(vectors, diagnose):
    golden = vectors("pool1").read("pool1")
    assert simplest(diagnose(vectors("pool1"), golden[:, [0] * 6])) == ["pool_channel"]


@pytest.mark.parametrize(
    ("move", "faults", "words"),
    [
        (lambda y: y.transpose(0, 2, 3, 1), "layout", "height,width,channel"),
        (lambda y: [None, None, *y.ravel()[:-2]], "latency", "2 words late"),
        (lambda y: [*[0] * 100, *y.ravel()], "latency", "100 words late"),
        (lambda y: y.ravel()[1:], "latency", "1 word early"),
        (
            lambda y: np.pad(y.reshape(len(y), -1), ((0, 0), (3, 0))),
            "latency",
            "3 words late in each",
        ),
        (lambda y: y.reshape(len(y), -1)[:, 1:], "latency", "1 word early in each"),
        (lambda y: np.delete(y, 499), "latency", "1 word missing at word"),
        (lambda y: np.insert(y, 30_000, [7, 7]), "latency", "2 words too many at word 30,000"),
        (lambda y: y | 4, "stuck_bit", "bit 2 of conv1's output is stuck at 1"),
    ],
)
def test_dumps_that_are_moved(vectors, diagnose, move, faults, words):
    result = diagnose(vectors("conv1"), move(vectors("conv1").read("conv1")))
    assert simplest(result) == faults.split()
    assert words in result.causes[0]["text"]


def test_a_moved_dump_with_a_fault_too(vectors, diagnose):
    values = conv1(vectors("conv1"), w=flipped).transpose(0, 2, 3, 1)
    assert simplest(diagnose(vectors("conv1"), values)) == ["kernel_flipped", "layout"]


def test_lanes_packed_the_other_way(vectors, diagnose):
    made = vectors("conv1", lanes=4)
    words = made.read("conv1").reshape(-1, 4) @ 256 ** np.arange(4)[::-1]
    assert diagnose(made, words).causes[0]["option"] == "--lane-order high"


@pytest.mark.parametrize("layer", ["conv1", "pool2", "fc3"])
def test_noise_gets_no_cause(vectors, diagnose, layer):
    golden, rng = vectors(layer).read(layer), np.random.default_rng(5)
    few = golden ^ (rng.random(golden.shape) < 0.02)
    for values in (
        rng.permutation(golden.ravel()),
        few,
        golden * 0 + 127,
        np.full(golden.shape, None),
    ):
        result = diagnose(vectors(layer), values)
        assert result.causes == []
        is_constant = len(set(np.ravel(values).tolist())) == 1
        assert [finding["kind"] for finding in result.findings] == ["unwritten"] * is_constant


def test_a_fault_that_fits_all_but_one_value_is_only_a_hint(vectors, diagnose):
    values = conv1(vectors("conv1"), w=flipped)
    values[-1, -1, -1, -1] ^= 1
    result = diagnose(vectors("conv1"), values)
    assert result.causes == []
    assert "turns its kernel" in result.hint


def test_too_few_values_name_no_cause(vectors, diagnose):
    made = vectors("conv1", "prewitt", ("input.shape=[1,3,3]", "conv1.output.type=s4f-6"), cases=1)
    result = diagnose(made, -made.read("conv1"))
    assert result.causes == []
    assert "so few values" in result.hint


def test_faults_of_quantised_layers(data, tmp_path, diagnose):
    network = refmodel.import_model(
        data / "models/pretrainedResnet_quant.tflite", tmp_path / "net"
    ).network
    made = refmodel.gen_vectors(network, tmp_path / "set", layer="conv3")
    assert (tmp_path / "set/conv3.multiplier.hex").read_text().count("\n") == 16
    for settings, words in (
        (
            ["conv3.output.scaling=once", "conv3.output.rounding=half_up"],
            "rounds once where the model rounds twice",
        ),
        (["conv3.pad_value=0"], "pads with 0, not the zero point"),
    ):
        values = refmodel.run(refmodel.load(made.folder, settings), made.read("input"))["conv3"]
        assert words in diagnose(made, values).causes[0]["text"]

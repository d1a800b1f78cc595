"""What `--vary` means, and which layers are drawn from it."""

import json
from itertools import islice, product

import pytest
from fuzz_helpers import NETWORK, QUICK, fuzz, network

import refmodel
from refmodel.fuzzing.draws import Draws
from refmodel.fuzzing.edges import Edges
from refmodel.fuzzing.request import layers_of
from refmodel.fuzzing.space import Space

WIDE = [
    "input.shape=[1..40,4..300,4..300]",
    "conv1.kernel=1|3|5|7",
    "conv1.filters=1..40",
    "conv1.stride=1..3",
    "conv1.padding=0..2",
]


def drawn(net, vary, count, where=(), seed=0, **options):
    layers = layers_of(net, vary, where, None, False)
    points = Draws(layers, Edges(layers.space, net, options), seed)
    return [layers.space.values(point) for point in islice(points, count)]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1..3", ["1", "2", "3"]),
        (" -1 .. 1 ", ["-1", "0", "1"]),
        ("4..13:4", ["4", "8", "12"]),
        ("5|1..2 | 2", ["1", "2", "5"]),
        ("same|0..1", ["0", "1", "same"]),
        ("[1..2, 3|4]", ["[1,3]", "[1,4]", "[2,3]", "[2,4]"]),
        ("1..2,7", ["[1,7]", "[2,7]"]),
        ("[3,3]|[1,1..2]", ["[1,1]", "[1,2]", "[3,3]"]),
        ("3x3|1x1", ["1x1", "3x3"]),
        ("i,j,channel|channel,i,j", ["i,j,channel", "channel,i,j"]),
        ('{ bits = 9 }|"a|b"|none', ["{ bits = 9 }", '"a|b"', "none"]),
        (range(2, 7, 2), ["2", "4", "6"]),
        (["1..2", 5], ["[1,5]", "[2,5]"]),
    ],
)
def test_the_values_of_a_text(text, values):
    space = Space.read({"a.b": text})
    assert [space.settings(point) for point in space.points()] == [[f"a.b={v}"] for v in values]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--vary conv1.filters=8..2", "write the lower end first"),
        ("--vary conv1.filters=1...4", "is not a range"),
        ("--vary conv1.filters=1-4", "is not a range"),
        ("--vary conv1.filters=1..", "is not a range"),
        ("--vary conv1.filters=1..8:0", "step of 0"),
        ("--vary conv1.filters=1||2", "a value is missing"),
        ("--vary conv1.filters", "a value is missing"),
        (f"--vary conv1.filters=1..{10**20}", "over the limit"),
        ("--vary filters=1..4", "write LAYER.KEY=VALUES"),
        ("--vary conv1.filter=1..4", "Did you mean 'filters'"),
        ("--vary conv2.filters=1..4", "unknown layer 'conv2'"),
        ("--vary input.shape=[1..4,2..8", "brackets do not pair up"),
        ("--vary conv1.output.rounding=floor|flor", "'flor'"),
        ("--vary conv1.kernel=7..9", "none of its 3 layers is legal"),
        ("--vary conv1.kernel=7..9", "the kernel spans 7 rows, but the padded input has only 6"),
        ("--vary conv1.kernel=1..3 --where conv1.kernel>3", "it is not true that conv1.kernel>3"),
        ("--vary conv1.kernel=1..3 --where conv1.kernl>1", "Did you mean 'conv1.kernel'"),
        ("--vary conv1.kernel=1..3 --where len(input.width)>1", "write a condition"),
        ("--vary conv1.padding=0|same --where conv1.padding<1", "calculates with a word"),
        ("--vary conv1.kernel=1..3 --shard 0/2", "K from 1 to N"),
        ("--vary conv1.kernel=1..3 --timeout nan", "above 0"),
        ("--vary conv1.kernel=1..3 --run=", "--run is empty"),
        ("--vary conv1.kernel=1..3 --format hax", "Did you mean 'hex'"),
        ("", "nothing varies"),
    ],
)
def test_an_unusable_space_is_refused(cli, tmp_path, option, message):
    network(tmp_path)
    assert message in cli(f"fuzz --net net.toml {option}", status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["net.toml"]


def test_draws_are_legal_and_favour_edges(tmp_path):
    net = network(tmp_path, NETWORK + 'loop_order = "depth/12,height,width,channel,i,j,depth%12"')
    layers = drawn(net, WIDE, 150, layout="width/20,channel,height,width%20", lanes=["input=11"])
    keys = ("input.channels", "input.height", "input.width", "conv1.filters", "conv1.kernel")
    rows = [[each[key] for key in (*keys, "conv1.stride", "conv1.padding")] for each in layers]
    assert len({tuple(row) for row in rows}) == 150
    assert all(min(h, w) + 2 * p >= k for _, h, w, _, k, _, p in rows)
    assert rows[0] == [1, 4, 4, 1, 1, 1, 0]
    assert [40, 300, 300, 40, 7, 1, 0][:5] in [row[:5] for row in rows]
    channels, _, widths, filters = ({row[n] for row in rows} for n in range(4))
    assert {4, 19, 20, 21, 63, 64, 65, 255, 256, 257, 300} <= widths
    assert {1, 11, 12, 13, 23, 24, 25, 40} <= filters
    assert {10, 11, 12, 21, 22, 23} <= channels
    assert sum(k in (h, w) for _, h, w, _, k, _, _ in rows) >= 10
    assert {(s, p) for *_, s, p in rows} == set(product((1, 2, 3), (0, 1, 2)))


def test_a_seed_repeats_the_draws(tmp_path):
    net = network(tmp_path)
    assert drawn(net, WIDE, 12, seed=5)[:9] == drawn(net, WIDE, 9, seed=5) != drawn(net, WIDE, 9)


def test_a_small_space_is_gone_through_before_a_layer_repeats(tmp_path):
    layers = drawn(network(tmp_path), ["conv1.kernel=1..9", "conv1.padding=0..1"], 14)
    legal = {(k, p) for k in range(1, 10) for p in (0, 1) if k <= 6 + 2 * p}
    assert {tuple(each.values()) for each in layers} == legal


def test_conditions_and_names_narrow_the_space(tmp_path):
    vary = ["input.shape=[1..9,1..99,input.height]", "conv1.groups=input.channels"]
    vary += ["conv1.filters=input.channels", "conv1.stride=1..2"]
    where = ["input.channels * input.width <= 100", "not conv1.output.width % 5 == 0"]
    layers = drawn(network(tmp_path), vary, 40, where)
    assert len({tuple(each.values()) for each in layers}) == 40
    for channels, height, width, groups, filters, stride in (each.values() for each in layers):
        assert (height, groups, filters) == (width, channels, channels)
        assert channels * width <= 100
        assert -(-width // stride) % 5


def test_a_value_that_is_never_legal_is_named(tmp_path):
    result = fuzz(tmp_path, "conv1.kernel=5|7", runs=2)
    assert "no legal layer was found with conv1.kernel=7: conv1: the kernel" in result.warnings[0]
    assert result.coverage["values"]["conv1.kernel"]["edges_missed"] == [7]


VARY = (
    '[vary]\n"input.shape" = ["1..2", 6, 6]\nconv1.filters = "3|4"\nwhere = "conv1.filters > 0"\n'
)


def test_the_file_gives_a_space_that_other_commands_ignore(cli, tmp_path):
    def values(options):
        done = cli(f"fuzz --net net.toml --runs 4 --stimulus random --json {options}")
        found = json.loads(done.stdout)["coverage"]["values"]
        return {name: each["covered"] for name, each in found.items()}

    network(tmp_path, NETWORK + VARY)
    assert values("") == {"input.channels": [1, 2], "conv1.filters": [3, 4]}
    assert values("--vary conv1.filters=7..8")["conv1.filters"] == [7, 8]
    assert values("--set conv1.filters=5") == {"input.channels": [1, 2]}
    cli("show --net net.toml")
    cli("gen-vectors --net net.toml --stimulus random --out set")
    assert refmodel.VectorSet("set").network.specs["conv1"].shape == (2, 6, 6)
    network(tmp_path, NETWORK + "[vary]\nconv1.kernel = [1, 3]")
    assert 'write "1|3"' in cli("fuzz --net net.toml", status=2).stderr


LISTED = NETWORK.partition("weights")[0] + (
    'weights = { type = "s8", raw = [1, 2, 3, 4, 5, 6] }\n'
    'bias = { type = "s16", raw = [7, -9] }\n'
    'output = { type = "s16", multiplier = [3, 5], shift = [1, 2] }\n'
    '[[layer]]\nname = "last"\nop = "requantize"\noutput = { type = "s16", shift = [0, 1] }\n'
)


def test_listed_tensors_are_fitted_and_the_settings_remake_the_set(tmp_path):
    result = fuzz(tmp_path, "conv1.filters=1|2|5", text=LISTED, runs=3)
    assert {each.values["conv1.filters"] for each in result.layers} == {1, 2, 5}
    for each in result.layers:
        filters, made = each.values["conv1.filters"], refmodel.VectorSet(each.folder)
        tensors = {
            key: t.values.ravel().tolist() for key, t in made.network["conv1"].tensors.items()
        }
        assert tensors["bias"] == [7, -9, 7, -9, 7][:filters]
        assert tensors["multiplier"] == [3, 5, 3, 5, 3][:filters]
        assert (tensors["weights"] == [1, 2, 3, 4, 5, 6]) == (filters == 2)
        net = refmodel.load(tmp_path / "net.toml", each.settings, each.seed)
        assert refmodel.gen_vectors(net, tmp_path / "again", **QUICK).manifest == made.manifest


STAGED = NETWORK.partition("output")[0] + (
    'stages = [{ multiplier = { raw = [3, 5] }, shift = 9, offset = [1, -1], type = "s16" }]\n'
    'thresholds = { type = "s16", count = 3, raw = [[-9, 0, 9], [-5, 1, 5]] }\n'
    'output = { type = "u2" }\n'
)


@pytest.mark.parametrize("from_files", [False, True])
def test_stages_and_thresholds_follow_the_channels(tmp_path, from_files):
    net = network(tmp_path, STAGED)
    if from_files:
        net = refmodel.gen_vectors(net, tmp_path / "set", lanes=2, **QUICK).network
    [run] = refmodel.fuzz(net, tmp_path / "out", vary="conv1.filters=3", runs=1, **QUICK).layers
    tensors = refmodel.VectorSet(run.folder).network["conv1"].tensors
    assert tensors["stage1_multiplier"].values.tolist() == [3, 5, 3]
    assert tensors["stage1_offset"].values.tolist() == [1, -1, 1]
    assert tensors["thresholds"].values.tolist() == [[-9, 0, 9], [-5, 1, 5], [-9, 0, 9]]


def test_per_case_reaches_the_sets(cli, tmp_path):
    network(tmp_path)
    cli("fuzz --net net.toml --vary conv1.filters=5 --runs 1 --cases 4 --per-case weights")
    weights = (tmp_path / "fuzz-runs/run-0001/conv1.weights.hex").read_text().split()
    assert len(weights) == 4 * 5 * 3


def test_one_layer_of_a_trained_network(tmp_path):
    vary = ["conv2.filters=1..20", "conv2.kernel=1|3|5"]
    result = refmodel.fuzz(
        refmodel.load("lenet5"), tmp_path, vary=vary, layer="conv2", runs=3, **QUICK
    )
    for each in result.layers:
        filters, kernel = each.values.values()
        [layer] = refmodel.VectorSet(each.folder).network.layers
        assert layer.output.shape == (filters, 15 - kernel, 15 - kernel)


def test_coverage_is_of_the_sets_that_were_written(tmp_path):
    result = fuzz(tmp_path, ["input.shape=[1..30,6,6]", "conv1.kernel=1|3"], runs=6)
    sets = [refmodel.VectorSet(path).network for path in tmp_path.glob("out/run-*")]
    pairs = {(net.specs["input"].shape[0], 7 - net.specs["conv1"].shape[1]) for net in sets}
    assert len(sets) == result.runs == 6
    assert not result
    assert result.coverage["values"]["input.channels"]["covered"] == sorted({c for c, _ in pairs})
    [found] = result.coverage["pairs"]
    assert set(map(tuple, found["covered"])) == pairs
    assert set(map(tuple, found["ends_missed"])) == set(product((1, 30), (1, 3))) - pairs


def test_shards_are_the_whole_run_between_them(cli, tmp_path):
    def written(out, options=""):
        cli(f"{line} --out {out} {options}")
        return {p.parent.name: p.read_bytes() for p in tmp_path.glob(f"{out}/*/manifest.json")}

    network(tmp_path)
    line = "fuzz --net net.toml --vary conv1.filters=1..30 --runs 5 --stimulus random --lanes 4"
    first, second = written("a", "--shard 1/2"), written("b", "--shard 2/2")
    assert sorted(second) == ["run-0002", "run-0004"]
    assert first | second == written("whole")
    assert "holds shard 1/2" in cli(f"{line} --out a --shard 2/2", status=2).stderr
    assert refmodel.verify(tmp_path / "a/run-0003").files

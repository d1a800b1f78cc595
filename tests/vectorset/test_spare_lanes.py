"""A design that lets the empty slots of its files into its sums is graded and named."""

import json
from pathlib import Path

import numpy as np
import pytest

CONV = """
input = { shape = [5, 4, 4], type = "s8", zero_point = -3 }

[[layer]]
name = "mac"
op = "conv"
filters = 3
kernel = 3
weights = { type = "s8" }
output = { type = "s16", shift = 3, rounding = "floor" }
"""
DENSE = CONV.replace('"conv"', '"dense"').replace("filters = 3\nkernel = 3", "units = 3")
COMMON = "gen-vectors --net net.toml --stimulus random --cases 4 --format dec --out set"
WEIGHTS = "--layout weights=depth,i,j,channel/4,channel%4"
TILED = f"{COMMON} {WEIGHTS} --layout input=height,width,channel/4,channel%4"


@pytest.fixture(autouse=True)
def network(cli):
    Path("net.toml").write_text(CONV)


def slots(name, *shape):
    return np.array(Path(f"set/{name}.dec").read_text().split(), np.int64).reshape(shape)


def verdicts(cli):
    found = json.loads(cli("qualify set --json", status=1).stdout)  # four cases miss others
    lists = ("caught", "missed", "dormant", "equivalent")
    return [name for name in lists for each in found[name] if each["fault"] == "spare_lanes"]


def cause_of(cli, sums):
    np.savetxt("dump.txt", (sums >> 3).clip(-32768, 32767).ravel(), "%d")
    line = "compare set dump.txt --format dec --lanes 1 --json"
    (cause,) = json.loads(cli(line, status=1).stdout)["causes"]
    assert (cause["fault"], cause["set"]) == ("spare_lanes", [])
    return cause["text"]


def convolved(x, weights):
    """From [case, row, column, channel] and [case, depth, i, j, channel]."""
    cells = np.lib.stride_tricks.sliding_window_view(x + 3, weights.shape[2:4], (1, 2))
    return np.einsum("nhwcij,ndijc->ndhw", cells, weights)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (TILED, ["dormant"]),
        (f"{TILED} --fill noise", ["caught"]),
        (f"{TILED} --per-case weights", ["dormant"]),
        (f"{TILED} --set mac.weights.zero_point=7", ["caught"]),  # (0 + 3) * (0 - 7) is added
        (f"{TILED} --fill noise --set mac.output.shift=40", ["missed"]),
        (f"{COMMON} --fill noise --lanes 7", []),  # no slot lies along a summed axis
        (f"{COMMON} --fill noise --layout weights=depth/4,channel,i,j,depth%4", []),
    ],
)
def test_verdicts(cli, options, expected):
    if expected == ["missed"]:  # only the sign is left, which this bias settles
        options = f"{options} --set mac.bias={{type='s32',random=[-1000000000,-900000000]}}"
    cli(options)
    assert verdicts(cli) == expected


@pytest.mark.parametrize("more", ["", "--per-case weights", "--set mac.unroll=j"])
def test_spare_channels_are_named(cli, more):
    cli(f"{TILED} --fill noise {more}")
    sums = convolved(slots("input", 4, 4, 4, 8), slots("mac.weights", -1, 3, 3, 3, 8))
    assert "sums over 8 input channels, not 5" in cause_of(cli, sums)


def test_spare_kernel_columns_are_named(cli):
    cli(f"{COMMON} --fill noise --layout input=hwc --layout weights=depth,i,j%4,channel")
    x = np.pad(slots("input", 4, 4, 4, 5), [(0, 0), (0, 0), (0, 1), (0, 0)], constant_values=-3)
    sums = convolved(x, slots("mac.weights", 1, 3, 3, 4, 5))
    assert "sums over 4 kernel columns, not 3" in cause_of(cli, sums)


def test_the_spare_lanes_of_a_dense_layers_last_word_are_named(cli):
    Path("net.toml").write_text(DENSE)
    line = f"{COMMON} --fill noise --layout weights=depth,channel/6,channel%6 --lanes 6"
    cli(f"{line} --format hex")

    def signed(name):
        words = [bytes.fromhex(word)[::-1] for word in Path(f"set/{name}.hex").read_text().split()]
        return np.frombuffer(b"".join(words), np.int8).astype(int).reshape(-1, 84)

    sums = (signed("input") + 3) @ signed("mac.weights").T
    assert "sums over 84 inputs, not 80" in cause_of(cli, sums)
    assert verdicts(cli) == ["caught"]

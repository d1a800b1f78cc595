"""settings.env, settings.h and settings.args, as the tools that they are for read them."""

import subprocess
from pathlib import Path

import pytest

NETWORK = """
input = { shape = [4, 9, 8], type = "s8f2", zero_point = -3 }

[[layer]]
name = "conv-1"
op = "conv"
filters = 6
kernel = [3, 2]
stride = [2, 1]
padding = "same"
groups = 2
weights = { type = "s4f3" }
bias = { type = "s16f5", at = "end" }
accumulator = { bits = 21, overflow = "wrap" }
output.type = "s8"
output.multiplier = [1, 2, 3, 4, 5, 6]
output.shift = 4
output.zero_point = -5
output.clamp = [-90, 99]
activation = "relu"

[[layer]]
name = "conv_1"
op = "pool"
mode = "max"
kernel = 2

[[layer]]
name = "wide"
op = "requantize"
output = { type = "s64" }
"""
EXPECTED = {
    "SET_CASES": 2,
    "SET_FIRST_CASE": 7,
    "CONV_1_OP_CONV": 1,
    "CONV_1_INPUT_CHANNELS": 4,
    "CONV_1_INPUT_HEIGHT": 9,
    "CONV_1_INPUT_WIDTH": 8,
    "CONV_1_INPUT_ZERO_POINT": -3,
    "CONV_1_INPUT_FRACTION": 2,
    "CONV_1_INPUT_WORDS": 4 * 9 * 8 // 4,
    "CONV_1_OUTPUT_HEIGHT": 5,
    "CONV_1_OUTPUT_ZERO_POINT": -5,
    "CONV_1_OUTPUT_SHIFT": 4,
    "CONV_1_OUTPUT_ROUNDING_HALF_UP": 1,
    "CONV_1_FILTERS": 6,
    "CONV_1_GROUPS": 2,
    "CONV_1_KERNEL_HEIGHT": 3,
    "CONV_1_KERNEL_WIDTH": 2,
    "CONV_1_STRIDE_HEIGHT": 2,
    "CONV_1_PADDING_TOP": 1,
    "CONV_1_PADDING_LEFT": 0,
    "CONV_1_PADDING_BOTTOM": 1,
    "CONV_1_PADDING_RIGHT": 1,
    "CONV_1_WEIGHTS_BITS": 4,
    "CONV_1_WEIGHTS_WORDS": 6 * 2 * 3 * 2 // 4,
    "CONV_1_BIAS_LANES": 1,
    "CONV_1_BIAS_AT_END": 1,
    "CONV_1_ACCUMULATOR_BITS": 21,
    "CONV_1_RELU": 1,
    "CONV_1_CLAMP_LOW": -5,
    "CONV_1_CLAMP_HIGH": 99,
    "CONV_1__MODE_MAX": 1,
    "CONV_1__STRIDE_WIDTH": 2,
    "CONV_1__INPUT_CHANNELS": 6,
    "CONV_1__OUTPUT_ZERO_POINT": -5,
    "CONV_1__CLAMP_LOW": -128,
    "WIDE_CLAMP_LOW": -(2**63),
    "WIDE_CLAMP_HIGH": 2**63 - 1,
}


@pytest.fixture(autouse=True)
def vectors(cli):
    Path("net.toml").write_text(NETWORK)
    cli(
        "gen-vectors --net net.toml --stimulus random --cases 2 --first-case 7 --out set "
        "--lanes 4 --lanes bias=1 --no-check"
    )


def printed(script):
    done = subprocess.run(["sh", "-euc", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(zip(EXPECTED, map(int, done.stdout.split()), strict=True))


def test_a_shell_sources_them():
    assert printed(". set/settings.env; echo " + " ".join(f"${n}" for n in EXPECTED)) == EXPECTED


def test_make_includes_them(need):
    need("make")
    names = " ".join(f"$({name})" for name in EXPECTED)
    Path("Makefile").write_text(f"include set/settings.env\nall:\n\t@echo {names}\n")
    assert printed("make -s") == EXPECTED


def test_c_includes_them(need):
    need("gcc")
    prints = "".join(f'printf("%lld\\n", (long long){name});' for name in EXPECTED)
    Path("a.c").write_text(
        f'#include <stdio.h>\n#include "set/settings.h"\nint main() {{{prints}}}'
    )
    assert printed("gcc -Wall -Werror a.c && ./a.out") == EXPECTED


def test_a_simulator_takes_them_as_plusargs(need):
    need("iverilog", "vvp")
    reads = "".join(f'if ($value$plusargs("{n}=%d", v)) $display("%0d", v);' for n in EXPECTED)
    Path("t.sv").write_text(f"module t; reg signed [63:0] v; initial begin {reads} end endmodule")
    assert printed("iverilog -g2012 t.sv && vvp a.out $(cat set/settings.args)") == EXPECTED


def test_a_list_of_values_is_left_to_its_file_and_a_lone_layer_needs_no_name(cli):
    text = Path("set/settings.env").read_text()
    assert "CONV_1_MULTIPLIER_WORDS=2\n" in text
    assert "CONV_1_OUTPUT_MULTIPLIER" not in text
    assert "LAYER_" not in text
    cli("gen-vectors --layer fc3 --stimulus random --out set")
    lines = Path("set/settings.env").read_text().splitlines()
    assert {"FC3_UNITS=10", "LAYER_UNITS=10", "LAYER_INPUT_CHANNELS=84"} <= set(lines)

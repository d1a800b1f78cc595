"""Arrays in C, Verilog and VHDL. Compilers and simulators say what the valid ones hold."""

import subprocess

import numpy as np
import pytest
from damage import edited, or_a_short_message
from hypothesis import given
from hypothesis import strategies as st
from memory_helpers import encode, flat, saved

import refmodel
from refmodel import InputError
from refmodel.memory import read_reals, read_tensor

W = [5, -3, 127, -128, 0, 16]
NET = """[input]
shape = [1, 1, 3]
type = "s8"
[[layer]]
name = "fc"
op = "dense"
units = 2
weights = {{ type = "{}", file = "{}"{} }}
"""

# Each of these defines w as W.
C = [
    "const int8_t w[6] = {5, -3, 127, -128, 0, 16,};",
    "int8_t w[2][3] = {{5, -3, +127}, /* {9} */ {-128, 0, 020}}; // w[1] = {1};",
    "static const signed char w[2][3] = {0x05, 0xfd, 0x7F, 0x80, 0, 0b10000};",
    "typedef int8_t q;\nq w[] = {(q)5, (int8_t)0xFD, q(127), static_cast<q>(-128), (0), 16u};",
    "int w[6] = {5, 0xfffffffd, 127, -0x80, 0, 16L};",
    "#define N (2 * 3)\nint8_t w[N] __attribute__((aligned(4))) = {5, -3, 127, \\\n-128, 0, 16};",
    'const char *s = "w[1] = {1}; /*";\nint b[2] = {1, 2};\nint8_t w[6] {5, -3, 127, -128, 0, 16};',
    "#ifdef SIM\nextern short w[6];\n#else\nshort w[6] = {5.0, -3.0, 127, -128, 0, 16};\n#endif",
]
VERILOG = [
    "reg signed [7:0] w [0:5]; initial begin w[0] = 8'sd5; w[1] = -8'sd3; w[2] = 8'h7f;\n"
    "w[3] = -8'sd128; w[5] = 8'b0001_0000; w[4] = 0; end",
    "wire [7:0] w [5:0]; assign w[0] = 5, w[1] = 8'd253; assign w[2] = 'h7f;\n"
    "assign w[3] = {1'b1, {7{1'b0}}}; assign w[2*2] = '0; assign w[5] = 8 'd 16;",
    "reg [7:0] w [0:5]; integer i; localparam B = 3; initial begin : load\n"
    "for (i = 0; i <= 5; i = i + 1) w[i] = 1;\n"
    "w[0] = 5; w[1] = -3; w[2] = 127; w[B] = 8'sh80; w[B+1] = 0; w[B + 2] = $signed(8'o20); end",
]
ROMS = [
    "function signed [7:0] w(input [2:0] a); case (a) 3'd0: w = 8'sh05; 3'd1: w = 8'shfd;\n"
    "3'b010 : begin w = 127; end 3'h3: w = -128; 5: w = 16; default: w = 0; endcase endfunction",
    "function [7:0] w(input [2:0] a); begin w = 9; case (a / 3)\n"
    "0: case (a % 3) 0: w = 5; 1: w = -3; 2: w = 127; endcase\n"
    "1: case (a % 3) 0: w = -128; 1: w = 0; 2: w = 16; endcase endcase end endfunction",
]
VHDL = [
    "type t is array (0 to 5) of integer; constant W : t := (5, -3, 16#7F#, -128, 0, 1_6); -- (1)",
    "type t is array (5 downto 0) of integer; constant w : t := (16, 0, -128, 127, -3, 5);",
    "constant N : natural := 6; type t is array (natural range <>) of signed(7 downto 0);\n"
    'constant w : t(0 to N-1) := (1 => x"FD", 0 => "00000101", 2 => to_signed(127, 8),\n'
    '3 => to_signed(-128, 8), 5 => x"1" & x"0", others => (others => \'0\'));',
    'type t is array (0 to 5) of std_logic_vector(7 downto 0); signal w : t := (8d"5",\n'
    'std_logic_vector(to_signed(-3, 8)), X"7f", b"1000_0000", (others => \'0\'), x"10");',
]
OTHERS = [
    ("w.h", "#define W {5, -3, 127, \\\n -128, 0, 16}\n#define W_SHIFT 7\n", ""),
    ("w.h", "{5, -3, 127},\n{-128, 0, 16},\n", ""),
    ("w.inc", "5, -3, 127, -128, 0, 16\n", 'format = "c"'),
    ("w.c", "int8_t w[6] = {[1] = -3, [0] = 5, [2] = 127, [3] = -128, [5] = 16};", ""),
    ("w.c", "void f() { w[0]=5; w[1]=-3; w[2]=127; w[3]=-128; w[4]=0; w[5]=16; }", ""),
    ("w.c", "int8_t w[2][4] = {{5, -3, 127}, {-128, 0, 16}};", 'layout = "depth,channel%4"'),
    ("w.c", "int8_t w[3][2] = {{5, -128}, {-3}, {127, 16}};", 'layout = "channel,depth"'),
    ("w.c", "uint8_t w[] = {5, 253, 127, 128, 0, 16};", "masked = true"),
    ("w.c", "int8_t w[9] = {1, 5, -3, 127, -128, 0, 16};", "skip = 1"),
    ("w.h", 'ap_uint<24> w[] = {ap_uint<24>("0x7ffd05", 16), 0x100080};', "lanes = 3"),
    ("w.h", "int a[] = {5, -3, 127}, b[] = {-128, 0, 16};", 'array = ["a", "b"]'),
    ("w.h", "int w10[] = {-128, 0, 16};\nint w9[] = {5, -3, 127};", 'array = "w*"'),
    ("w.sv", "localparam logic [7:0] W [6] = '{5, -3, 8'h7f, 8'h80, '0, 8'(16)};", ""),
    ("w.sv", "parameter [7:0] W [5:0] = {8'd16, 8'd0, -8'd128, 8'd127, -8'd3, 8'd5};", ""),
    ("w.sv", "localparam byte W [0:1][2:0] = '{'{127, -3, 5}, '{16, 0, -128}};", ""),
    ("w.sv", "typedef logic [7:0] r [N-1:0];\nlocalparam r W = '{16, 0, -128, 127, -3, 5};", ""),
    ("w.sv", "logic [5:0][7:0] W;\nassign W = '{16, 0, -128, 127, -3, 5};", ""),
    ("w.sv", "byte W [6] = '{0: 5, 1: -3, 2: 127, 3: -128, 5: 16, default: 0};", ""),
    ("w.v", "localparam [47:0] W = {8'd5, -8'd3, 8'd127, 8'h80, 8'd0, 8'd16};",
     'lanes = 6, lane_order = "high"'),
    ("w.v", "assign W[23:0] = 24'h7ffd05; assign W[24 +: 24] = 24'h100080;", "lanes = 3"),
    ("w.v", "reg [7:0] w [1:6]; initial begin w[1]=5; w[2]=-3; w[3]=127; w[4]=-128; w[5]=0;"
     "w[6]=16; end always @(posedge c) if (w[1] <= 3) w[a] <= d;", ""),
    ("w.v", "localparam K0=5, K1=-3, K2=127, K3=-128, K4=0, K5=16, N=6;", 'array = "K?"'),
    ("w.v", "always @(posedge c) if (r) a <= 0; else case (n) 0: begin a <= 5; b <= -128; end\n"
     "1: begin a <= -3; b <= 0; end 2: begin a <= 127; b <= 16; end endcase",
     'array = ["a", "b"]'),
    ("w.v", "localparam A = 2; case (a) 0: w = 5; 1: w = -3; A: w = 127; 3: w = -128; 5: w = 16;"
     "default: w = 0; endcase", ""),
    ("w.v", "case (state) IDLE: n <= 0; LOAD: begin w[0] <= 5; w[1] <= -3; w[2] <= #1 127;"
     "w[3] <= -128; w[4] <= 0; w[5] <= 16; end endcase", 'array = "w"'),
    ("w.vhd", "signal w : t(0 to 1, 0 to 2) := (1 => (-128, 0, 16), 0 => (5, -3, 127));", ""),
    ("w.vhd", 'case a is when "000" => q <= x"05"; when "001" => q <= x"fd"; when "010" =>\n'
     'q <= x"7f"; when "011" => q <= x"80"; when "101" => q <= x"10";\n'
     "when others => q <= (others => '0'); end case;", 'array = "Q"'),
]  # fmt: skip
VALID = [
    *(("w.h", text, 'array = "w"') for text in C),
    *(("w.v", text, 'array = "w"') for text in VERILOG + ROMS),
    *(("w.vhd", text, "") for text in VHDL),
    *OTHERS,
]
HLS4ML = """//Numpy array shape [3, 2]
#ifndef __SYNTHESIS__
weight2_t w2[6];
#else
weight2_t w2[6] = {0.3125, -8.0000, -0.1875, 0.0000, 7.9375, 1.0000};
#endif
"""
REAL = [
    ("w.h", HLS4ML, 'layout = "channel,depth"'),
    ("w.h", "float w[] = {.3125f, -1.875e-1, 7.94F, -8, 0, 1};", ""),
    ("w.h", "ap_fixed<8,4> w[] = {ap_fixed<8,4>(0.3125), -0.1875, 7.9375, -8, 0, 1};", ""),
    ("w.h", "fix w[] = {(fix)0.3125, fix(-0.1875), 7.9375, -8, 0, 1};", ""),
    ("w.h", "q7_t w[] = {5, -3, 127, -128, 0, 16};", ""),
    ("w.h", "weight_t w[] = {5, -3, 127, -128, 0, 16};", "real = false"),
    ("w.sv", "localparam real W [6] = '{0.3125, -0.1875, 7.9375, -8, 0, 1};", ""),
    (
        "w.vhd",
        "constant w : t := (" + ", ".join(f"to_sfixed({n / 16}, 3, -4)" for n in W) + ");",
        "",
    ),
]
BAD = [
    ("w.h", "int a[] = {1};\nint b[] = {2};", "", "has 2 arrays; name one.*: a, b"),
    ("w.h", "int w2[] = {1};", 'array = "w3"', "unknown array .* Choose from: w2"),
    ("w.h", "q15_t w[] = {1,\nQ15(0.5)};", "", r"line 2: 'Q15\(0.5\)' uses the macro or function"),
    ("w.h", "#define to_t(x) 2*x\nint w[] = {to_t(1), 2};", "", "uses the macro"),
    ("w.h", "int w[] = {1, (int)(0.5 * 128)};", "", "not a plain number"),
    ("w.h", "int w[] = {1, (OFFSET)-5};", "", "not a plain number"),
    ("w.h", "int w[6] = {1, 2\n-3};", "", "not a plain number"),
    ("w.h", "int w[6] = {1,, 2};", "", "empty element"),
    ("w.h", "int w[6] = {1, 09};", "", "not a plain number"),
    ("w.h", "int8_t w[6] = {1, 0.5};", "", "is not whole"),
    ("w.h", "int8_t w[6] = {1, 300};", "", "does not fit the 8 bits"),
    ("w.h", "int w[6] = {1, 300};", "", "'300' does not fit s8f4"),
    ("w.h", "uint8_t w[6] = {1, 200};", "", "masked = true"),
    ("w.h", "int w[6] = {0xc8, -1};", "", "masked = true"),
    ("w.h", "weight_t w[6] = {1, -1};", "", "add real = false; .* real = true"),
    ("w.h", 'int w[6] = {\n#include "w.txt"\n};', "", "line 2: .* give the included file"),
    ("w.h", "#if A\nint w[6] = {1};\n#else\nint w[6] = {2};\n#endif", "", "line 4: .* on line 2"),
    ("w.h", "int w[][N] = {{1, 2, 3, 4}, {5, 6}};", "", "a row of 2 values"),
    ("w.h", "int w[3][2] = {{1, 2}, {3, 4}, {5, 6}};", "", r"shape \[3, 2\].*give the layout"),
    ("w.h", HLS4ML, "", r"shape \[3, 2\].*give the layout"),
    ("w.h", "int w[6] = {1, 2, 3", "", "not a plain number"),
    ("w.h", "int w[] = {1, 2, 3};", "", "has 3 words"),
    ("w.h", "int w[999999999] = {1};", "", "over the limit"),
    ("w.h", "int w[] = " + "{" * 99 + "}" * 99 + ";", "", "nested too deeply"),
    ("w.h", "int w[6] = {1};", "column = 2", "column does not apply"),
    ("w.v", 'initial $readmemh("w.hex", w);', "", "give that file"),
    ("w.v", "assign w[0] = 1; assign w[5] = 1;", "", "element 1 of w is a hole"),
    ("w.v", "assign w[0] = 1;\nassign w[0] = 2;", "", "line 2: '2' differs"),
    ("w.v", "assign w[0] = 4'd20;", "", "more than its 4 bits"),
    ("w.v", "assign w[0] = 8'hxx;", "", "not a plain number"),
    ("w.v", "assign w = {6{8'd1}};", "", "give lanes = 6"),
    ("w.v", "casez (a) 2'b1?: w = 1; endcase", "", "give each address by itself"),
]  # fmt: skip


def weights(folder, name, text, keys, type="s8"):
    saved(folder, text, name)
    net = saved(folder, NET.format(type, name, f", {keys}" if keys else ""), "n.toml")
    return refmodel.load(net)["fc"].tensors["weights"].values.ravel().tolist()


@pytest.mark.parametrize(("name", "text", "keys"), VALID)
def test_values(tmp_path, name, text, keys):
    assert weights(tmp_path, name, text, keys) == W
    assert weights(tmp_path, name, "\ufeff" + text.replace("\n", "\r\n"), keys) == W


@pytest.mark.parametrize(("name", "text", "keys"), REAL)
def test_a_type_with_fraction_bits(tmp_path, name, text, keys):
    assert weights(tmp_path, name, text, keys, "s8f4") == W


@pytest.mark.parametrize(("name", "text", "keys", "message"), BAD)
def test_messages(tmp_path, name, text, keys, message):
    with pytest.raises(InputError, match=message):
        weights(tmp_path, name, text, keys, "s8f4")


def test_whole_real_numbers(tmp_path):
    text = "weight_t w[] = {1, -1, 0, 2, 0, 0};"
    assert weights(tmp_path, "w.h", text, "real = true", "s8f4") == [16, -16, 0, 32, 0, 0]


def test_a_narrow_signed_declaration_keeps_its_sign_in_a_wider_type(tmp_path):
    assert weights(tmp_path, "w.h", "int8_t w[6] = {0xc8};", "", "s16")[0] == -56
    text = "localparam signed [7:0] w [6] = '{8'hc8, -8'sd128, 0, 0, 0, 0};"
    assert weights(tmp_path, "w.sv", text, "", "s16")[:2] == [-56, -128]


@pytest.mark.parametrize(("type", "lanes"), [("s10", 1), ("u64", 1), ("s8", 3)])
def test_our_own_header_reads_back(tmp_path, type, lanes):
    storage = flat(type, 4, "c", lanes)
    values = [storage.type.range.low, storage.type.range.high, 0, 1]
    path = saved(tmp_path, encode(storage, [values]))
    assert read_tensor(path, storage).tolist() == values


def printed(folder, *commands):
    for command in commands:
        run = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
    return [int(word) for word in run.stdout.split()]


def test_the_c_compiler_agrees(tmp_path, need):
    need("g++")
    spaces = [f"namespace n{n} {{\n{text}\n}}" for n, text in enumerate(C)]
    calls = [f"show(n{n}::w);" for n in range(len(C))]
    show = 'template <class T> void show(T *w) { for (int i = 0; i < 6; i++) printf("%d ", w[i]); }'
    rows = "template <class T> void show(T (*w)[3]) { show(w[0]); }"
    head = ["#include <stdint.h>", "#include <stdio.h>", *spaces, show, rows]
    saved(tmp_path, "\n".join([*head, "int main() {", *calls, "}"]), "a.cpp")
    assert printed(tmp_path, "g++ -fpermissive -Wno-narrowing a.cpp", "./a.out") == W * len(C)


def test_icarus_agrees(tmp_path, need):
    need("iverilog")
    modules = []
    for n, text in enumerate(VERILOG + ROMS):
        word = "w(k)" if text in ROMS else "w[k]"
        show = f'initial #{n + 1} for (k = 0; k < 6; k = k + 1) $display("%0d", $signed({word}));'
        modules.append(f"module m{n}; {text}\ninteger k; {show} endmodule\n")
    saved(tmp_path, "".join(modules), "a.v")
    assert printed(tmp_path, "iverilog -g2012 a.v", "vvp a.out") == W * len(modules)


def test_ghdl_agrees(tmp_path, need):
    need("ghdl")
    blocks = []
    for n, text in enumerate(VHDL):
        word = "w(k)" if "of integer" in text else "to_integer(signed(w(k)))"
        show = f"for k in 0 to 5 loop write(l, {word}); writeline(output, l); end loop;"
        process = f"process variable l : line; begin {show} wait; end process;"
        blocks.append(f"b{n}: block {text}\nbegin {process} end block;\n")
    head = "library ieee; use ieee.std_logic_1164.all, ieee.numeric_std.all, std.textio.all;\n"
    body = f"entity a is end; architecture b of a is begin {''.join(blocks)} end;"
    saved(tmp_path, head + body, "a.vhd")
    assert printed(tmp_path, "ghdl -c --std=08 a.vhd -r a") == W * len(VHDL)


@given(
    st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=8),
    st.sampled_from(["{!r}", "{:.9E}", "{:.12f}", "{:+.3e}"]),
    st.sampled_from(["float", "double", "weight_t"]),
    st.sampled_from(["", "f", "F"]),
    st.sampled_from(["{}", "({})"]),
)
def test_real_numbers_are_rounded_as_c_does(tmp_path_factory, numbers, form, type, end, around):
    texts = [form.format(number) for number in [0.1, *numbers]]
    content = f"{type} w[] = {{{', '.join(around.format(text + end) for text in texts)}}};"
    path = saved(tmp_path_factory.getbasetemp(), content, "reals.h")  # the same file each time
    expected = np.array(texts, np.float64).astype("f4" if end or type == "float" else "f8")
    found = read_reals(path, flat("s8", len(texts)).order, format="c")
    assert found.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("w.h", "short w[] = {5, 0xfffd, 127, 0xff80, 0, 16};"),
        ("w.h", "q15_t w[] = {5, 0xfffd, 127, 0xff80, 0, 16};"),
        ("w.h", "q31_t w[] = {5, 0xfffffffd, 127, 0xffffff80, 0, 16};"),
        ("w.sv", "byte w [6] = '{5, 8'hfd, 127, 8'h80, 0, 16};"),
        ("w.sv", "shortint w [6] = '{5, 16'hfffd, 127, 16'hff80, 0, 16};"),
    ],
)
def test_a_signed_type_gives_hex_its_sign_in_a_wider_tensor(tmp_path, name, text):
    assert weights(tmp_path, name, text, "", "s32") == W


PIECES = [
    *"{}()[]<>,;:='\"-+.#`&|\\\n 019xeé",
    "'{",
    "=>",
    "/*",
    "8'sh",
    "case",
    "others",
    "9" * 30,
]


@given(st.sampled_from(VALID + REAL), st.data())
def test_damaged_source_gives_values_or_a_message(tmp_path_factory, sample, data):
    name, text, keys = sample
    text = data.draw(edited([text], PIECES))
    with or_a_short_message():
        assert len(weights(tmp_path_factory.mktemp("source"), name, text, keys, "s8f4")) == 6

"""Everything that must make a testbench fail, in each language and simulator."""

import pytest
from rtl_helpers import FLOWS, Flow, identity_set, small_conv

from refmodel import gen_vectors

# Designs that hand their input on. `beats` counts those that have moved.
WIRE = {
    "sv": """
module dut (input clk, rst, in_valid, output in_ready, input [9:0] in_data,
            output out_valid, input out_ready, output [{top}:0] out_data);
  integer beats = 0;
  always @(posedge clk) if (out_valid && out_ready) beats <= beats + 1;
  assign in_ready = {ready};
  assign out_valid = {valid};
  assign out_data = {data};
  {more}
endmodule
""",
    "vhdl": """
library ieee; use ieee.std_logic_1164.all;
entity dut is
  port (clk, rst, in_valid, out_ready : in std_logic; in_ready, out_valid : out std_logic;
        in_data : in std_logic_vector(9 downto 0); out_data : out std_logic_vector({top} downto 0));
end entity;
architecture wire of dut is
  signal beats : natural;
begin
  beats <= beats + 1 when rising_edge(clk) and out_valid = '1' and out_ready = '1';
  in_ready <= {ready};
  out_valid <= {valid};
  out_data <= {data};
  {more}
end architecture;
""",
}
GOOD = {"top": 9, "ready": "out_ready", "valid": "in_valid", "data": "in_data", "more": ""}
BEATS = 24

# The part to replace, in SystemVerilog and in VHDL, and what the testbench must say.
FAULTS = {
    "x": (
        "data",
        "beats == 7 ? 'x : in_data",
        "(others => 'X') when beats = 7 else in_data",
        f"1 of {BEATS} values are wrong or unknown",
    ),
    "z": (
        "data",
        "beats == 7 ? {in_data[9:1], 1'bz} : in_data",
        "in_data(9 downto 1) & 'Z' when beats = 7 else in_data",
        f"1 of {BEATS} values are wrong or unknown",
    ),
    "unknown valid": (
        "valid",
        "in_valid ? 1'b1 : 1'bx",
        "'1' when in_valid else 'X'",
        "valid or ready of the design is X or Z",
    ),
    "missing beat": (
        "valid",
        f"in_valid && beats < {BEATS - 1}",
        f"in_valid when beats < {BEATS - 1} else '0'",
        f"timeout after {BEATS - 1} of {BEATS} output beats",
    ),
    "extra beat": (
        "valid",
        f"in_valid || beats == {BEATS}",
        f"'1' when beats = {BEATS} else in_valid",
        "extra output beats: 1",
    ),
    "endless beats": ("ready", "0", "'0'", "extra output beats"),
    "ignores stalls": ("ready", "1", "'1'", "timeout after"),
    "stops early": (
        "more",
        "always @(posedge clk) if (beats == 5) $finish;",
        "process begin wait until beats = 5; std.env.finish; end process;",
        "the simulation did not pass",
    ),
    "failed assertion": (
        "more",
        'always @(posedge clk) assert (beats != 5) else $error("my own check");',
        'assert beats /= 5 report "my own check";',
        "my own check",
    ),
    "error in the middle of a line": (
        "more",
        'always @(posedge clk) if (beats == 5) begin $write("5 "); $error("my own check"); end',
        'assert beats /= 5 report "my own check" severity error;',
        "my own check",
    ),
    "breakpoint": (
        "more",
        "always @(posedge clk) if (beats == 5) $stop;",
        "process begin wait until beats = 5; std.env.stop; end process;",
        "the simulation did not pass",
    ),
    "wide port": ("top", 10, 10, "out_data"),
}
TWO_STATE_BLIND = {("verilator", fault) for fault in ("z", "unknown valid")}


def wire_bench(flow, folder, changes, **packing):
    flow.write(identity_set(folder, **packing), folder)
    return flow.design(folder, WIRE, **GOOD | changes)


@pytest.mark.parametrize("name", FLOWS)
def test_a_design_of_ones_own_passes_whatever_its_empty_slots_hold(need, tmp_path, name):
    flow = Flow(need, name)
    data = "(others => 'X') when beats mod 4 = 3 else in_data"
    data = data if name == "ghdl" else "beats % 4 == 3 ? 'x : in_data"
    more = "" if name == "ghdl" else 'initial $display("PARITY_ERROR: 0");'
    design = wire_bench(
        flow, tmp_path, {"data": data, "more": more}, layout="channel,height,width%4"
    )
    run = flow.run(tmp_path, design)
    assert run.passed(), run.text
    assert f"All {BEATS} values match" in run.text
    assert "PASS: your design" in run.text


@pytest.mark.parametrize(
    ("name", "fault"), [(n, f) for n in FLOWS for f in FAULTS if (n, f) not in TWO_STATE_BLIND]
)
def test_a_faulty_design_fails(need, tmp_path, name, fault):
    flow, (part, sv, vhdl, reason) = Flow(need, name), FAULTS[fault]
    design = wire_bench(flow, tmp_path, {part: vhdl if name == "ghdl" else sv})
    run = flow.run(tmp_path, design, "TIMEOUT=100")
    assert run.failed(reason), run.text


@pytest.mark.parametrize("name", FLOWS)
def test_one_changed_golden_word_fails_and_leaves_a_whole_dump(need, tmp_path, name):
    flow = Flow(need, name)
    packing = {"layout": "hwc", "lanes": 2, "lane_order": "high"}
    vectors = gen_vectors(small_conv(), tmp_path / "set", cases=2, **packing)
    assert flow.simulate(vectors, tmp_path / "tb").passed()

    golden = tmp_path / "set/conv-1.output.hex"
    words = golden.read_text().split()
    changed = f"{int(words[19], 16) ^ 1:05x}"  # a case has 14 words, so this is its slot 11
    golden.write_text("\n".join([*words[:19], changed, *words[20:], ""]))
    run = flow.run(tmp_path / "tb", *flow.as_built(tmp_path / "tb"))
    assert run.failed("mismatch: case 1, channel 2, row 1, column 0"), run.text
    assert "1 of 54 values are wrong" in run.text
    dump = tmp_path / "tb/conv-1.dump.hex"
    assert dump.read_text().lower().split() == words
    assert f"refmodel compare '{vectors.folder}' '{dump}'\n" in run.text


DAMAGE = {
    "missing": lambda words: None,
    "short": lambda words: words[:-1],
    "long": lambda words: [*words, words[-1]],
    "unknown": lambda words: [*words[:-1], "x" * len(words[-1])],
    "too wide": lambda words: [*words[:-1], f"{int(words[-1][0], 16) | 8:x}{words[-1][1:]}"],
}
DAMAGED = [("conv-1.output.hex", damage) for damage in DAMAGE] + [
    (file, damage) for file in ("input.hex", "conv-1.bias.hex") for damage in ("missing", "short")
]


@pytest.mark.parametrize("name", FLOWS)
def test_a_damaged_file_fails(need, tmp_path, name):
    flow = Flow(need, name)
    flow.write(gen_vectors(small_conv(), tmp_path / "set", cases=2), tmp_path / "tb")
    assert flow.run(tmp_path / "tb").passed()
    built = flow.as_built(tmp_path / "tb")
    for file, damage in DAMAGED:
        path = tmp_path / "set" / file
        whole = path.read_text()
        path.unlink()
        if words := DAMAGE[damage](whole.split()):
            path.write_text("\n".join(words) + "\n")
        run = flow.run(tmp_path / "tb", *built)
        assert run.failed(file), (damage, run.text)
        assert not (tmp_path / "tb/conv-1.dump.hex").exists()
        path.write_text(whole)

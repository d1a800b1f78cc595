"""Long stalls find a missing flag, and a delayed clock fails no right design."""

import pytest
from rtl_helpers import FLOWS, QUICK_FLOWS, Flow, identity_set

# A FIFO of DEPTH words on a clock that comes DELAY ns late.
FIFO = {
    "sv": """
module dut (input clk, rst, in_valid, output in_ready, input [9:0] in_data,
            output out_valid, input out_ready, output [9:0] out_data);
  localparam DEPTH = {depth};
  logic late = 0;
  always @(clk) late <= {sv_delay} clk;
  logic [9:0] words[0:DEPTH-1];
  integer taken, given, starved;
  assign in_ready = !{has_full} || taken - given < DEPTH;
  assign out_valid = taken > given || (starved >= {patience} && taken % 12 != 0);
  assign out_data = words[given % DEPTH];
  always @(posedge late)
    if (rst) {{taken, given, starved}} <= 0;
    else begin
      starved <= in_valid ? 0 : starved + 1;
      if (in_valid && in_ready) begin words[taken % DEPTH] <= in_data; taken <= taken + 1; end
      if (out_valid && out_ready) given <= given + 1;
    end
endmodule
""",
    "vhdl": """
library ieee; use ieee.std_logic_1164.all;
entity dut is
  port (clk, rst, in_valid, out_ready : in std_logic; in_ready, out_valid : out std_logic;
        in_data : in std_logic_vector(9 downto 0); out_data : out std_logic_vector(9 downto 0));
end entity;
architecture fifo of dut is
  constant DEPTH : natural := {depth};
  type words_t is array (0 to DEPTH - 1) of std_logic_vector(9 downto 0);
  signal words : words_t;
  signal late : std_logic;
  signal taken, given, starved : natural;
begin
  late <= transport clk after {delay} ns;
  in_ready <= '1' when {has_full} = 0 or taken - given < DEPTH else '0';
  out_valid <= '1' when taken > given or (starved >= {patience} and taken mod 12 /= 0) else '0';
  out_data <= words(given mod DEPTH);
  process (late) begin
    if rising_edge(late) and rst = '0' then
      starved <= 0 when in_valid else starved + 1;
      if in_valid and in_ready then words(taken mod DEPTH) <= in_data; taken <= taken + 1; end if;
      if out_valid and out_ready then given <= given + 1; end if;
    end if;
  end process;
end architecture;
""",
}

# It stores a case, and then puts a word into its FIFO every 50 clocks.
SLOW = """
module dut (input clk, rst, in_valid, output in_ready, input [9:0] in_data,
            output out_valid, input out_ready, output [9:0] out_data);
  logic [9:0] frame[0:1023], fifo[0:127];
  integer stored = 0, put = 0, given = 0, clocks = 0;
  assign in_ready = stored < 1024, out_valid = put > given, out_data = fifo[given % 128];
  always @(posedge clk) if (!rst) begin
    clocks <= clocks + 1;
    if (in_valid && in_ready) begin frame[stored] <= in_data; stored <= stored + 1; end
    if (!in_ready && put < 1024 && clocks % 50 == 0 && (!{has_full} || put - given < 128)) begin
      fifo[put % 128] <= frame[put];
      put <= put + 1;
    end
    if (out_valid && out_ready) given <= given + 1;
  end
endmodule
"""


def run_fifo(flow, folder, *variables, depth=4, has_full=1, delay=0, patience=10**9):
    flow.write(identity_set(folder, cases=4), folder)  # 48 words
    blanks = {"depth": depth, "has_full": has_full, "delay": delay, "patience": patience}
    design = flow.design(folder, FIFO, sv_delay=f"#{delay}" if delay else "", **blanks)
    return flow.run(folder, design, *variables)


@pytest.mark.parametrize("name", QUICK_FLOWS)
@pytest.mark.parametrize("depth", [32, 4096])
def test_only_a_fifo_with_a_full_flag_passes(need, tmp_path, name, depth):
    flow = Flow(need, name)
    run = run_fifo(flow, tmp_path, depth=depth)
    assert run.passed(), run.text
    dump, golden = tmp_path / "same.dump.hex", tmp_path / "set/same.output.hex"
    assert dump.read_text().lower() == golden.read_text()
    run = run_fifo(flow, tmp_path, depth=depth, has_full=0)
    assert run.failed("values are wrong"), run.text


@pytest.mark.parametrize("has_full", [0, 1])
def test_a_slow_design_is_held_until_its_fifo_fills(need, tmp_path, has_full):
    flow = Flow(need, "icarus")
    flow.write(identity_set(tmp_path, (1, 32, 32), cases=1), tmp_path)
    run = flow.run(tmp_path, flow.design(tmp_path, {"sv": SLOW}, has_full=has_full))
    assert run.passed() if has_full else run.failed("values are wrong"), run.text


@pytest.mark.parametrize("name", QUICK_FLOWS)
def test_a_design_that_cannot_wait_for_its_input_fails(need, tmp_path, name):
    flow = Flow(need, name)
    assert run_fifo(flow, tmp_path, patience=1024).failed("values are wrong")
    for off in ("HOLD=0", "STALL=0"):
        assert run_fifo(flow, tmp_path, off, patience=1024).passed()


@pytest.mark.parametrize("name", FLOWS)
@pytest.mark.parametrize(("delay", "period"), [(0, 100), (39, 100), (300, 1000)])
def test_a_delayed_clock_passes(need, tmp_path, name, delay, period):
    run = run_fifo(Flow(need, name), tmp_path, f"PERIOD={period}", delay=delay)
    assert run.passed(), run.text

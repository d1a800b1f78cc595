"""Several outputs, streamed parameters, last and keep, no back-pressure, and resets."""

import json
import re

import pytest
from rtl_helpers import FLOWS, QUICK_FLOWS, Flow, identity_set, small_conv
from strategies import build

from refmodel import InputError, gen_vectors, write_testbench
from refmodel.folder import sha256


def design(flow, folder, written, sv, vhdl):
    """A design with the ports that the testbench asks for, around the given statements."""
    ports = []
    for port in written.ports:
        direction, top, name = re.fullmatch(r"(\w+)put (?:\[(\d+):0\] )?(\w+)", port).groups()
        type = f"std_logic_vector({top} downto 0)" if top else "std_logic"
        ports.append(f"{name} : {direction} {type}")
    texts = {
        "sv": "module dut ({ports});\ninteger n = 0, clocks = 0;\n{sv}\nendmodule\n",
        "vhdl": "library ieee; use ieee.std_logic_1164.all;\n"
        "entity dut is port ({vhdl_ports}); end;\n"
        "architecture a of dut is signal n, clocks : natural; begin\n{vhdl}\nend;\n",
    }
    blanks = {"ports": ", ".join(written.ports), "vhdl_ports": "; ".join(ports)}
    return flow.design(folder, texts, sv=sv, vhdl=vhdl, **blanks)


@pytest.mark.parametrize("name", QUICK_FLOWS)
def test_every_output_is_checked(need, tmp_path, name):
    flow = Flow(need, name)
    relu = {"name": "relu", "op": "requantize", "activation": "relu", "output": {"type": "s8"}}
    network = build(
        [1, 2, 4], "s8", relu, {"name": "same", "op": "requantize", "inputs": ["input"]}
    )
    vectors = gen_vectors(network, tmp_path / "set", cases=2, stimulus="random")
    written = flow.write(vectors, tmp_path)
    sv = """assign in_ready = out_ready && out2_ready, out_data = in_data;
        assign out_valid = in_valid && out2_ready, out2_valid = in_valid && out_ready;
        assign out2_data = in_data[%d] ? 0 : in_data;"""
    vhdl = """in_ready <= out_ready and out2_ready; out_data <= in_data;
        out_valid <= in_valid and out2_ready; out2_valid <= in_valid and out_ready;
        out2_data <= x"00" when in_data(%d) else in_data;"""
    run = flow.run(tmp_path, design(flow, tmp_path, written, sv % 7, vhdl % 7))
    assert run.passed() and "All 32 values match" in run.text, run.text
    for layer, dump in written.dumps.items():
        assert dump.read_text().lower() == (vectors.folder / f"{layer}.output.hex").read_text()

    run = flow.run(tmp_path, design(flow, tmp_path, written, sv % 6, vhdl % 6))
    assert run.failed("mismatch: relu.output, case 0"), run.text
    assert "relu.dump.hex' --layer relu" in run.text


# It prints each beat that it takes, and gives nothing.
SPY = (
    """assign s_axis_tready = 1, m_axis_tvalid = 0;
    always @(posedge aclk) if (aresetn && s_axis_tvalid)
      $display("beat %h %h %b", s_axis_tdata, s_axis_tkeep, s_axis_tlast);""",
    """s_axis_tready <= '1'; m_axis_tvalid <= '0';
    assert not (rising_edge(aclk) and aresetn = '1' and s_axis_tvalid = '1')
      report "beat " & to_hstring(s_axis_tdata) & " " & to_hstring(s_axis_tkeep) & " "
        & to_string(s_axis_tlast) severity note;""",
)


def beats_seen(flow, vectors, folder, **options):
    written = flow.write(vectors, folder, axis=True, **options)
    run = flow.run(folder, design(flow, folder, written, *SPY), "TIMEOUT=50")
    assert run.failed("timeout after 0 of"), run.text
    found = re.findall(r"beat (\w+) (\w+) ([01])$", run.text, re.MULTILINE)
    return [tuple(int(field, 16) for field in beat) for beat in found]


def packet(words, keeps):
    return [
        (w, k, int(n == len(words) - 1)) for n, (w, k) in enumerate(zip(words, keeps, strict=True))
    ]


def packed(values, lanes):
    """Bytes, the first of a word in its lowest lane."""
    data = bytes(value % 256 for value in values)
    return [int.from_bytes(data[at : at + lanes], "little") for at in range(0, len(data), lanes)]


def scaled_dense():
    layer = {"name": "fc", "op": "dense", "units": 2, "weights": {"type": "s8"}}
    layer["bias"] = {"type": "s12", "values": [-5, 7]}
    return build([5, 1, 1], "s8", layer | {"output": {"type": "s8", "multiplier": 3, "shift": 9}})


@pytest.mark.parametrize("name", FLOWS)
def test_packets_come_in_the_chosen_order_with_their_marks(need, tmp_path, name):
    network = scaled_dense()
    vectors = gen_vectors(network, tmp_path / "set", cases=3, lanes=3, weight_lanes=1)
    stream = "bias, input,fc.weights,shift"
    options = {"stream": stream, "stream_bits": 32, "per_channel": True}
    weights = [value % 2**32 for value in network["fc"].tensors["weights"].values.ravel().tolist()]
    expected = []
    for case in vectors.read("input"):
        expected += packet([2**32 - 5, 7], [15, 15])
        expected += packet(packed(case.ravel().tolist(), 3), [0b111, 0b011])
        expected += packet(weights, [15] * 10)
        expected += packet([9, 9], [15, 15])
    assert beats_seen(Flow(need, name), vectors, tmp_path / "tb", **options) == expected


@pytest.mark.parametrize("name", QUICK_FLOWS)
def test_a_file_with_words_for_each_case_is_streamed_case_by_case(need, tmp_path, name):
    flow, folder = Flow(need, name), tmp_path / "set"
    inputs = gen_vectors(scaled_dense(), folder, cases=3).read("input")
    (folder / "fc.shift.hex").write_text("09\n0a\nfe\n")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["files"]["fc.shift.hex"] |= {"depth": 3, "sha256": sha256(folder / "fc.shift.hex")}
    (folder / "manifest.json").write_text(json.dumps(manifest))

    (reason,) = flow.write(folder, tmp_path / "plain").no_example
    assert "no way to load shift, which the set changes from case to case" in reason
    expected = []
    for shift, case in zip([9, 10, 254], inputs, strict=True):
        expected += packet([shift, shift], [1, 1]) + packet(
            packed(case.ravel().tolist(), 1), [1] * 5
        )
    seen = beats_seen(flow, folder, tmp_path / "tb", stream="shift,input", per_channel=True)
    assert seen == expected


WIRE = {
    "tvalid": ("s_axis_tvalid", "s_axis_tvalid"),
    "tkeep": ("s_axis_tkeep", "s_axis_tkeep"),
    "tlast": ("s_axis_tlast", "s_axis_tlast"),
    "tdata": ("s_axis_tdata", "s_axis_tdata"),
}
AXIS_FAULTS = {
    "none": ({}, None),
    "keep": ({"tkeep": ("3", '"11"')}, "word 1 of 4: m_axis_tkeep should be 1, but is 3"),
    "last": ({"tlast": ("0", "'0'")}, "word 3 of 4: m_axis_tlast should be 1, but is 0"),
    "valid waits for ready": (
        {"tvalid": ("s_axis_tvalid && m_axis_tready", "s_axis_tvalid and m_axis_tready")},
        "m_axis_tvalid must rise without waiting for ready",
    ),
    "changes in a stall": (
        {"tdata": ("m_axis_tready ? s_axis_tdata : n", "s_axis_tdata and m_axis_tready")},
        "changed or left before it was taken",
    ),
}


@pytest.mark.parametrize("name", QUICK_FLOWS)
@pytest.mark.parametrize("fault", AXIS_FAULTS)
def test_an_axi_stream_output_is_checked(need, tmp_path, name, fault):
    flow, (changes, reason) = Flow(need, name), AXIS_FAULTS[fault]
    layout = "height,width,channel/2,channel%2"
    vectors = identity_set(tmp_path, (3, 1, 2), "s7", lanes=2, layout=layout)
    written = flow.write(vectors, tmp_path, axis=True)
    assert "output [15:0] m_axis_tdata" in written.ports
    sv, vhdl = "assign s_axis_tready = m_axis_tready;", "s_axis_tready <= m_axis_tready;"
    for signal, (in_sv, in_vhdl) in (WIRE | changes).items():
        sv += f"assign m_axis_{signal} = {in_sv};"
        vhdl += f"m_axis_{signal} <= {in_vhdl};"
    run = flow.run(tmp_path, design(flow, tmp_path, written, sv, vhdl), "TIMEOUT=100")
    assert run.failed(reason) if reason else run.passed(), run.text


@pytest.mark.parametrize("name", QUICK_FLOWS)
def test_a_design_without_ready_is_fed_at_its_pace(need, tmp_path, name):
    flow = Flow(need, name)
    written = flow.write(identity_set(tmp_path), tmp_path, backpressure="none")
    assert not [port for port in written.ports if "ready" in port]
    # It misses a word within 3 clocks of the one before, or within 20 of the end of a case.
    sv = """assign out_valid = in_valid && clocks == 0, out_data = in_data;
        always @(posedge clk) if (out_valid) begin n <= n + 1; clocks <= n == 11 ? 20 : 2; end
          else if (clocks > 0) clocks <= clocks - 1;"""
    vhdl = """out_valid <= in_valid when clocks = 0 else '0'; out_data <= in_data;
        process (clk) begin if rising_edge(clk) then
          if out_valid then n <= n + 1; clocks <= 20 when n = 11 else 2;
          elsif clocks > 0 then clocks <= clocks - 1; end if;
        end if; end process;"""
    mine = design(flow, tmp_path, written, sv, vhdl), "TIMEOUT=100", "STALL=0"
    run = flow.run(tmp_path, *mine, "PACE=3", "GAP=20")
    assert run.passed(), run.text
    assert flow.run(tmp_path, *mine, "PACE=2", "GAP=20").failed("timeout")
    assert flow.run(tmp_path, *mine, "PACE=3", "GAP=19").failed("timeout")


@pytest.mark.parametrize("name", QUICK_FLOWS)
def test_a_design_that_does_one_case_is_reset_for_the_next(need, tmp_path, name):
    flow = Flow(need, name)
    written = flow.write(identity_set(tmp_path, cases=3), tmp_path, reset_between=True)
    sv = """assign in_ready = out_ready && n < 12, out_data = in_data;
        assign out_valid = n < 12 ? in_valid : n < %d;
        always @(posedge clk) n <= rst ? 0 : n + (out_valid && out_ready);"""
    vhdl = """in_ready <= out_ready when n < 12 else '0'; out_data <= in_data;
        out_valid <= in_valid when n < 12 else '1' when n < %d else '0';
        process (clk) begin if rising_edge(clk) then
          if rst then n <= 0; elsif out_valid and out_ready then n <= n + 1; end if;
        end if; end process;"""
    mine = design(flow, tmp_path, written, sv % 12, vhdl % 12)
    run = flow.run(tmp_path, mine)
    assert run.passed(), run.text
    assert flow.run(tmp_path, mine, "RESET=0", "TIMEOUT=100").failed("timeout after 12 of 36")
    mine = design(flow, tmp_path, written, sv % 13, vhdl % 13)
    assert flow.run(tmp_path, mine).failed("extra output beats: 3")


def test_parameters_can_have_ports_of_their_own(cli):
    gen_vectors(small_conv(), "set", cases=1)
    found = json.loads(cli("testbench set --out tb --stream weights --stream bias --json").stdout)
    assert found["streams"] == {
        "param_data": ["conv-1.weights"],
        "param2_data": ["conv-1.bias"],
        "in_data": ["input"],
        "out_data": ["conv-1.output"],
    }
    assert "input [8:0] param2_data" in found["ports"]
    assert found["no_example"] == ["the example has no port for parameters"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stream": "wieghts"}, "Did you mean 'fc.weights'"),
        ({"stream": ["input,bias", "bias"]}, "names fc.bias twice"),
        ({"stream": "bias", "stream_bits": 16}, "a word of fc.bias has 24 bits"),
        ({"stream": "shift", "per_channel": True}, "fc.shift has 2 lanes"),
        ({"backpressure": "output"}, "Choose from: both, input, none"),
    ],
)
def test_an_impossible_interface_is_refused(tmp_path, options, message):
    vectors = gen_vectors(scaled_dense(), tmp_path / "set", cases=1, lanes=2)
    with pytest.raises(InputError, match=message):
        write_testbench(vectors, "sv", tmp_path / "tb", **options)
    assert not (tmp_path / "tb").exists()

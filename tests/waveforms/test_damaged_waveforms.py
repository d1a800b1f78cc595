"""Spoilt files and odd names give samples or a message."""

from pathlib import Path

import pytest
from damage import edited, or_a_short_message
from hypothesis import given, settings
from hypothesis import strategies as st

from refmodel.waveforms.loading import load
from refmodel.waveforms.request import Probe, Request
from refmodel.waveforms.sampling import Sampler

HERE = Path(__file__).parent
PROBE = Probe("out_data", "out_valid,out_ready")
BYTES = [bytes([code]) for code in b"\0\x01\x7f\x80\xff \n#$b1xr"] + [b"9" * 25, b"$end"]
CHARACTERS = [*"[](){}:,./\\!~ -09\0é²", "downto", "9" * 20, "µs", "1e3"]
SIGNALS = ["out_data", "{dut.acc[19:16], mac_tb/out_data(3 downto 0)}", "acc[0]"]


@pytest.mark.parametrize("name", ["verilator.vcd", "verilator.fst"])
@settings(max_examples=max(settings().max_examples // 10, 1))  # each starts a process
@given(data=st.data())
def test_a_damaged_file(tmp_path_factory, name, data):
    path = tmp_path_factory.mktemp("wave") / name
    path.write_bytes(data.draw(edited([(HERE / name).read_bytes()], BYTES)))
    with or_a_short_message():
        [bus] = load(path, Request((PROBE,), "clk"))
        assert len(bus.times) == len(bus.values.bits)
        assert (bus.times[1:] >= bus.times[:-1]).all()


@pytest.fixture(scope="module")
def waveform():
    return pytest.importorskip("pywellen").Waveform(str(HERE / "verilator.vcd"))


@given(
    st.sampled_from(SIGNALS) | edited(SIGNALS, CHARACTERS),
    st.none() | edited(["out_valid,!out_ready", "~acc[0]"], CHARACTERS),
    st.just("clk") | edited(["mac_tb.clk"], CHARACTERS),
    st.none() | edited(["20ns:0.5us", "5000:"], CHARACTERS),
)
def test_any_names(waveform, signal, valid, clock, time):
    """In this process, where a slip of ours is not put down to the file."""
    probe = Probe(signal, valid, is_register=True)
    with or_a_short_message():
        bus = Sampler(waveform, Request((probe,), clock, time=time)).sample(probe)
        assert len(bus.times) == len(bus.values.bits) <= bus.edges

"""Which values are taken from a waveform, and which files are refused."""

import json

import numpy as np
import pytest
from waves import BIAS, OUTPUTS, SUMS, write_set, write_vcd

import refmodel
from refmodel import InputError
from refmodel.waveforms.request import Timescale


@pytest.fixture(scope="module")
def mac_set(tmp_path_factory):
    return write_set(tmp_path_factory.mktemp("mac"))


@pytest.fixture
def compare(mac_set, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(signals, **options):
        dump = write_vcd(signals) if isinstance(signals, dict) else signals
        options = {"signal": "data", "clock": "clk", "diagnose": False} | options
        return refmodel.compare_dump(mac_set, dump, **options)

    return run


def test_active_low_falling_edge_a_part_and_a_range_of_time(compare):
    words = [7, 7, *OUTPUTS[:5], 7, *OUTPUTS[5:], 7]
    words[-2] += 1
    stall = [int(n == 7) for n in range(len(words))]
    signals = {"data:100": [word % 256 << 60 | 1 << 99 | 5 for word in words], "stall": stall}
    options = {"signal": "data[67:60]", "valid": "!stall"}
    for edge, span, time in (("rising", "30:0.15us", 150), ("falling", "25ns:145", 145)):
        result = compare(signals, edge=edge, time=span, **options)
        assert result.deciding.length_problem is None
        assert [(d.word, d.time) for d in result.first] == [(11, time)]


def test_unknown_bits_never_match_but_those_outside_the_part_do_not_count(compare):
    words = [f"x{word % 256:08b}" for word in OUTPUTS]
    words[3], words[4] = words[3][:-1] + "z", words[4].replace("1", "h").replace("0", "l")
    result = compare({"data:9": words}, signal="data[7:0]")
    assert [(d.word, d.actual, d.text[-1]) for d in result.first] == [(3, None, "x")]


def test_an_unknown_valid_is_a_mismatch_once_words_flow(compare):
    data, ready = [0, *OUTPUTS[:6], 0, *OUTPUTS[6:]], [1] * 7 + [0] + [1] * 6
    valid = ["x", *[1] * 6, "x", *[1] * 6]
    signals = {"data:8": data, "valid": valid, "ready": ready}
    assert compare(signals, valid="valid,ready").match
    first = compare(signals, valid="valid").first[0]
    assert (first.time, first.actual, first.text) == (80, None, "valid is x")


def test_a_gap_in_the_recording_and_repeated_values_make_no_edges(compare):
    path = write_vcd({"data:8": OUTPUTS, "valid": [1] * 12})
    gap = "#31\n$dumpoff x! bx s0 xs1 $end\n#32\n$dumpon 1! b{:b} s0 1s1 $end\n#33\n1!\n#35\n"
    text = path.read_text().replace("#35\n", gap.format(OUTPUTS[3] % 256))
    path.write_bytes(text.replace("\n", "\r\n").encode())
    assert compare(path, valid="valid").match


def test_lanes_and_wider_buses(compare):
    packed = np.array(OUTPUTS).reshape(4, 3) % 256 @ [1, 1 << 8, 1 << 16]
    assert compare({"data:24": packed}, lanes=3).match
    assert compare({"data:32": OUTPUTS}).match
    assert compare({"data:32": [OUTPUTS[0] + 512, *OUTPUTS[1:]]}).first[0].unfit
    with pytest.raises(InputError, match="give --lanes 3"):
        compare({"data:24": packed})
    with pytest.raises(InputError, match="has 7 bits, but a word of s8 has 8"):
        compare({"data:7": OUTPUTS})


def test_too_few_words_or_none_never_pass(compare):
    assert "1 short" in compare({"data:8": OUTPUTS[:-1]}).deciding.length_problem
    result = compare({"data:8": OUTPUTS, "valid": [0] * 12}, valid="valid")
    assert not result.match
    assert "none of 12 clock edges" in result.deciding.length_problem


def test_a_cause_is_named(mac_set, cli):
    rounded = ((SUMS[:, :, -1] + 32) >> 6).ravel()
    line = "compare --signal data --clock clk --json"
    found = json.loads(cli(line, mac_set, write_vcd({"data:8": rounded}), status=1).stdout)
    assert "rounding" in {cause["fault"] for cause in found["causes"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signal": "dada"}, "no signal 'dada'. Did you mean tb.a.data"),
        ({}, "data is ambiguous; give more of its path: tb.a.data, tb.b.data"),
        ({"signal": "a/data[8:1]"}, r"has the bits \[7:0\]"),
        ({"signal": "a.data", "valid": "b.data"}, "--valid tb.b.data has 8 bits"),
        ({"signal": "a.data", "clock": None}, "give --clock.* tb.clk"),
        ({"signal": "a.data", "time": "1us:"}, "no rising edge in --time 1us:"),
        ({"signal": "a.data", "format": "hex"}, "no --format"),
    ],
)
def test_bad_options(compare, options, message):
    with pytest.raises(InputError, match=message):
        compare({"a.data:8": OUTPUTS, "b.data:8": OUTPUTS[::-1]}, **options)


@pytest.mark.parametrize("line", ["what is this", "b1q1 s0", "#3", "b111111111111 s0"])
def test_a_damaged_file_is_an_error_and_prints_nothing(compare, capfd, line):
    path = write_vcd({"data:8": OUTPUTS})
    path.write_text(path.read_text().replace("#50\n", f"{line}\n#50\n"))
    with pytest.raises(InputError, match=r"wave\.vcd: it is damaged"):
        compare(path)
    assert capfd.readouterr() == ("", "")


def test_waveform_options_on_another_dump_are_refused(compare, mac_set):
    with pytest.raises(InputError, match="is no VCD, FST or GHW file"):
        compare(mac_set / "fc.output.hex")


def test_times_with_units():
    scale = Timescale(10, "ps")
    assert scale.span("1.005ns:2 US") == (101, 200_000)
    assert (scale.words(100), Timescale(1, "ns").words(5000)) == ("100 (1 ns)", "5000 ns")
    for text in ("5", "9:1", "1 parsec:", "-1:"):
        with pytest.raises(InputError):
            scale.span(text)


WITH_BIAS = np.concatenate([np.full((4, 3, 1), BIAS), SUMS], axis=2)


@pytest.mark.parametrize(
    ("sums", "delay", "timing"),
    [
        (SUMS, 0, "sees the sum after one step"),
        (WITH_BIAS, 1, "loads the sum after one step, or after the bias"),
        (SUMS[:, :, -1], 0, "sees a finished sum"),
    ],
)
def test_the_accumulator_is_lined_up_with_the_trace(compare, sums, delay, timing):
    values = sums.ravel().tolist()
    signals = {"acc:70": [*[0] * delay, *values, *[0] * (1 - delay)], "en": [1] * len(values) + [0]}
    options = {"signal": None, "accumulator": "acc", "enable": "en"}
    result = compare(signals, **options)
    assert (result.match, result.as_json()["timing"]) == (True, f"each enabled edge {timing}")
    short = compare(signals, time=f":{10 * len(values) - 10}", **options)
    assert (short.match, short.mismatches, short.compared) == (False, 0, len(values) - 1)


def test_partial_sums(compare):
    sums = {"data:20": SUMS.ravel()}
    assert compare(sums, layer="fc.partials", layout="channel,pass").match
    assert compare(sums, layer="fc.partials", signal=None, accumulator="data").match

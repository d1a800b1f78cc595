"""compare, explain and report."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import refmodel


@pytest.fixture
def golden(cli):
    """The lines of the output of `set`: two cases of prewitt, 2x30x30 values of s11f2 each."""
    cli(
        "gen-vectors --net prewitt --stimulus random --cases 2 --out set "
        "--set input.type=u8f2 --set conv1.output.type=s11f2"
    )
    return Path("set/conv1.output.hex").read_text().splitlines()


def dump(lines, name="dump.hex"):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def compared(cli, *arguments, status=1):
    return json.loads(cli("compare set --json", *arguments, status=status).stdout)


def signed(line):
    return int(line, 16) - (int(line, 16) >> 10 << 11)


def test_a_match_says_how_many_values_were_compared(cli, golden):
    assert "All 3,600 values are equal" in cli("compare set", dump(golden)).stdout
    extended = [f"{signed(line) % 2**32:08X}\r" for line in golden]
    result = compared(cli, dump(["// 0x00000000", *extended]), status=0)
    assert (result["match"], result["compared"], result["mismatches"], result["causes"]) == (
        True,
        3600,
        0,
        [],
    )


def test_a_mismatch_is_placed_and_given_as_stored_and_as_real(cli, golden):
    at = 1800 + 900 + 7 * 30 + 29
    expected = signed(golden[at])
    golden[at] = "3ff"
    result = compared(cli, dump(["// header", *golden]))
    wanted = {
        "case": 1,
        "channel": 1,
        "height": 7,
        "width": 29,
        "line": at + 2,
        "lane": 0,
        "expected": expected,
        "actual": 1023,
    }
    assert result["first"][0].items() >= wanted.items()
    assert (result["mismatches"], result["causes"]) == (1, [])
    text = cli("compare set dump.hex", status=1).stdout
    for words in ("1023 (255.75)", "channel 1 of 2", "only on the border", "unexplained"):
        assert words in text


@pytest.mark.parametrize("word", ["xxx", "zzz", "0X0", "800", "7000"])
def test_unknown_and_overwide_words_never_match(cli, word):
    cli("gen-vectors --net prewitt --stimulus impulse --cases 1 --out set")
    golden = Path("set/conv1.output.hex").read_text().splitlines()
    assert golden[0] == "000"
    result = compared(cli, dump([word, *golden[1:]]))
    assert (result["mismatches"], result["unknown"], result["first"][0]["actual"]) == (1, 1, None)


@pytest.mark.parametrize(
    ("change", "words", "cure"),
    [
        (lambda lines: [], "is empty: 3,600 words are missing", None),
        (lambda lines: ["// only a comment"], "is empty", None),
        (lambda lines: lines[:-1], "is 1 short", None),
        (lambda lines: lines[:1800], "is 1,800 short", "--cases 1"),
        (lambda lines: [*lines, "xxx", "xxx"], "is 2 too long", "--count 3600"),
        (lambda lines: ["000", "000", "000", *lines], "is 3 too long", "--skip 3"),
    ],
)
def test_a_dump_of_the_wrong_length_fails_and_names_the_option(cli, golden, change, words, cure):
    text = cli("compare set", dump(change(golden)), status=1).stdout
    assert words in text
    assert "MATCH." not in text.replace("MISMATCH.", "")
    if cure:
        assert cure in text
        assert "MATCH" in cli(f"compare set dump.hex {cure}").stdout


def test_options_cannot_make_a_pass_out_of_nothing(cli, golden):
    for options in ("--count 0", "--count 10", "--skip 3600"):
        assert not compared(cli, dump(golden), *options.split())["match"]
    cli("compare set nothing.hex", status=2)


def test_an_edited_golden_file_is_not_believed(cli, golden):
    golden[5] = "3ff"
    dump(golden, "set/conv1.output.hex")
    assert "not as it was written" in cli("compare set", dump(golden), status=1).stderr


@pytest.mark.parametrize(
    ("format", "write"),
    [
        ("dec", signed),
        ("bin", lambda line: f"{int(line, 16):011b}"),
        ("real", lambda line: signed(line) / 4),
    ],
)
def test_a_wrong_radix_gets_a_message(cli, golden, format, write):
    dump(map(write, golden), "dump.txt")
    assert f"--format {format}" in cli("compare set dump.txt", status=2).stderr
    cli(f"compare set dump.txt --format {format}")


def test_unsigned_decimals_read_as_hex_get_a_message_too(cli):
    cli(
        "gen-vectors --layer pool2 --out set --set pool1.output.type=u16f8 "
        "--set conv2.output.type=u16f2"
    )
    values = refmodel.VectorSet("set").read("pool2").ravel() % 10000
    np.save("input.npy", values[:1600].reshape(1, 16, 10, 10))
    cli("gen-vectors --layer pool2 --out set --set conv2.output.type=u16 --input input.npy")
    dump([f"{n:04d}" for n in refmodel.VectorSet("set").read("pool2").ravel()], "dump.txt")
    assert "--format dec" in cli("compare set dump.txt", status=2).stderr


def test_other_lanes_and_layouts_and_their_padding(cli, golden):
    values = (
        np.array([int(line, 16) for line in golden]).reshape(2, 2, 30, 30).transpose(0, 2, 3, 1)
    )
    dump(f"{0x7FF << 22 | b << 11 | a:09x}" for a, b in values.reshape(-1, 2).tolist())
    assert (
        compared(cli, "dump.hex", "--layout", "height,width,channel%3", "--lanes", 3, status=0)[
            "compared"
        ]
        == 3600
    )
    dump(
        f"{int(b, 16) << 11 | int(a, 16):06x}"
        for a, b in zip(golden[::2], golden[1::2], strict=True)
    )
    assert "--lanes 2" in cli("compare set dump.hex", status=2).stderr


def test_real_values_allow_for_the_zero_point(cli):
    cli("gen-vectors --net prewitt --stimulus impulse --out set --set conv1.output.zero_point=5")
    golden = Path("set/conv1.output.hex").read_text().splitlines()
    first = compared(cli, dump(["007", *golden[1:]]))["first"][0]
    assert (first["expected"], first["expected_real"], first["actual_real"]) == (5, "0", "2")
    assert "= 5, which is 0 in s11 zero point 5" in cli("explain set --at 0,0,0,0").stdout


def test_a_capture_with_a_valid_column(cli, golden):
    rows = [
        f"{n},{valid},{line if valid else 'XXX'}"
        for n, line in enumerate(golden)
        for valid in (0, 1)
    ]
    dump(
        ["Sample in Buffer,dut/valid,dut/data[10:0]", "Radix - UNSIGNED,HEX,HEX", *rows], "ila.csv"
    )
    assert (
        compared(cli, "ila.csv", "--column", "data", "--valid", "valid", status=0)["compared"]
        == 3600
    )


@pytest.fixture
def folder(cli):
    """`dumps` holds what a design whose conv2 rounds down makes of `set`."""
    cli("gen-vectors --stimulus random --cases 2 --out set")
    cli("gen-vectors --stimulus random --cases 2 --out design --set conv2.output.rounding=floor")
    Path("dumps").mkdir()
    for layer in ("conv1", "pool1", "conv2", "fc3"):
        Path(f"design/{layer}.output.hex").rename(f"dumps/dut_{layer}.hex")


def test_a_folder_names_the_first_layer_that_goes_wrong(cli, folder):
    result = compared(cli, "dumps", "--junit", "out/results.xml")
    assert (result["layer"], result["not_compared"]) == ("conv2", ["pool2", "fc1", "fc2"])
    assert result["causes"][0]["set"] == ["conv2.output.rounding=floor"]
    assert "The first layer that goes wrong is conv2" in cli("compare set dumps", status=1).stdout
    cases = {
        case.get("name"): case[0].tag
        for case in ElementTree.parse("out/results.xml").iter("testcase")
    }
    assert (cases["conv1"], cases["conv2"], cases["fc1"]) == ("system-out", "failure", "skipped")


def test_a_folder_without_the_last_layer_does_not_pass(cli, folder):
    for layer in ("conv2", "fc3"):
        Path(f"dumps/dut_{layer}.hex").unlink()
    assert "--layer pool1" in cli("compare set dumps", status=1).stdout
    assert compared(cli, "dumps", "--layer", "pool1", status=0)["compared"] == 2 * (4704 + 1176)
    assert "holds no dump" in cli("compare set set", status=2).stderr


def test_a_dump_of_another_layer_is_named_as_such(cli, folder):
    assert "give --layer conv1" in cli("compare set dumps/dut_conv1.hex", status=2).stderr
    Path("dumps/dut_conv2.hex").rename("dumps/conv2out.hex")
    Path("dumps/dut_conv1.hex").rename("dumps/c1.hex")
    text = cli("compare set dumps", status=1).stdout
    assert "goes wrong is conv2" in text
    assert "Named after no layer: c1.hex" in text


def test_an_error_replaces_an_earlier_pass_in_the_junit_file(cli, golden):
    cli("compare set --junit results.xml", dump(golden))
    assert ElementTree.parse("results.xml").find("testsuite").get("failures") == "0"
    cli("compare set <gone>.hex --junit results.xml", status=2)
    assert "<gone>" in ElementTree.parse("results.xml").find(".//error").get("message")


def test_explain_follows_the_files_and_ends_at_the_golden_value(cli):
    settings = (
        "--set conv1.accumulator.bits=15 --set conv1.padding=1 --loop-order depth,height,width,j,i"
    )
    cli(
        "gen-vectors --layer conv1 --out set --first-case 40 --cases 2 --layout hwc "
        f"--lanes 2 {settings}"
    )
    result = json.loads(cli("explain set --layer conv1 --at 41,1,0,3 --json").stdout)
    total, saturated = 0, 0
    for step in result["steps"]:
        for operand in (each for each in step["operands"] if each["file"]):
            word = Path("set", operand["file"]).read_text().splitlines()[operand["word"]]
            bits = 2 * len(word)
            assert (
                int(word, 16) >> bits * operand["lane"] & 2**bits - 1 == operand["value"] % 2**bits
            )
        if step["operands"]:
            total += int(np.prod([operand["value"] for operand in step["operands"]]))
            saturated += not -(2**14) <= total < 2**14
            total = min(max(total, -(2**14)), 2**14 - 1)
    taps = [step["tap"] for step in result["steps"] if step["what"] == "multiply"]
    assert taps == [[0, i, j] for j in range(5) for i in range(5)]
    assert (
        result["output"]["value"]
        == max(total + 128 >> 8, 0)
        == refmodel.VectorSet("set").read("conv1")[1, 1, 0, 3]
    )
    text = cli("explain set --at 41,1,0,3").stdout
    assert text.count("saturate to s15f16") == saturated > 0
    assert "padding = 0" in text
    assert "run from 40 to 41" in cli("explain set --at 0,0,0,0", status=2).stderr


def test_the_report_is_one_page_with_the_diagnosis_and_no_markup_from_users(cli, folder):
    Path("dumps/dut_conv2.hex").rename("<i>.hex")
    cli("report set <i>.hex --layer conv2 --out page.html", status=1)
    page = Path("page.html").read_text()
    assert "conv2 rounds its output with floor" in page
    assert all(f"channel {n}: " in page for n in range(16))
    assert "faults caught" in page
    assert "&lt;i&gt;.hex" in page
    assert "<i>" not in page
    assert all(
        link.startswith("data:image/png") for link in re.findall(r'(?:src|href)="([^"]*)', page)
    )


def test_the_report_of_a_large_set_is_small(cli):
    cli(
        "gen-vectors --net prewitt --set input.shape=[1,400,400] --stimulus random "
        "--cases 70 --out set --format raw"
    )
    cli("report set --out page.html")
    assert Path("page.html").stat().st_size < 200_000
    assert "Only the first 64 cases were graded" in Path("page.html").read_text()

"""Small text files, each with its right values or its message."""

import numpy as np
import pytest
from memory_helpers import UNFIT, X, elements, flat, saved

from refmodel.errors import InputError
from refmodel.memory import Selection, read_slots, text

COE = "memory_initialization_radix={};\nmemory_initialization_vector={}"
MIF = "DEPTH=16; WIDTH={}; ADDRESS_RADIX=HEX; DATA_RADIX={};\nCONTENT\nBEGIN\n{}\nEND;\n"
MEM = "// instance=/tb/ram\n// format={} addressradix={} dataradix={} version=1.0\n{}"
END = ":00000001FF\n"


def record(address, data, kind=0):
    octets = bytes([len(data) // 2, *divmod(address, 256), kind]) + bytes.fromhex(data)
    return f":{octets.hex()}{-sum(octets) % 256:02x}\n"


GOOD = [
    ("hex", "s10", "fffffe00 00000200 e00 1ff 7\n", [-512, UNFIT, -512, 511, 7]),
    ("hex", "s10", "00000200 3ff 7\n", [-512, -1, 7]),
    ("hex", "s10", "400 c00 d00 0e00 fffffdff 7fffffff\n", [UNFIT] * 6),
    ("hex", "u10", "3ff\nfff\n", [1023, UNFIT]),
    ("hex", "s8", f"{'f' * 40}\n{'0' * 40}\n1{'0' * 39}\n", [-1, 0, UNFIT]),
    ("hex", "u8", "x1f\n01f\n", [X, 31]),
    ("hex", "s10", "0x1f 0X3FF 0x0\n", [31, -1, 0]),
    ("hex", "u8", "0x1f\n0x20\n", [31, 32]),
    ("hex", "u8", "0x1f 0 0x2\n", [31, 0, 2]),
    ("hex", "s10", "005\n0x3\n", [5, X]),
    ("hex", "s10", "00000005\n0x000003\n", [5, X]),
    ("hex", "s10", "10'h1f, 'h2, 10'sh3FF, x\"1f\", 1_f", [31, 2, -1, 31, 31]),
    ("hex", "u8", "-- 1- uu ww zz ??\n", [X] * 6),
    ("hex", "u8", "\ufeff1F\r\n\r\n2a // 3b\r\n/* 4c\r\n5d */ 6e # 7f\r\n", [31, 42, 110]),
    ("hex", "u8", "1f // one\r2a\r", [31, 42]),
    ("hex", "u8", "1f;2a;\n3b\t4c,,\n,,\n\x1a", [31, 42, 59, 76]),
    ("hex", "u8", "1f/**/2a // /* \n3b /* // */ 4c\n", [31, 42, 59, 76]),
    ("hex", "u8", "@2 a b @6 c", [X, X, 10, 11, X, X, 12]),
    ("hex", "u8", "@2 a b\n@0 c d e\n@9\n", [12, 13, 14, 11]),
    ("hex", "u8", "", []),
    ("hex", "s10f6", "F.FC X.XX FF.FC 10.00", [-1, X, -1, UNFIT]),
    ("bin", "s4", "0b0101 1111_1111 LHLH -101 4'b11 10", [5, -1, 5, X, 3, 2]),
    ("dec", "s8", "-1.27e+02 +5 8'd12 -8'd3 007 1.0 -0", [-127, 5, 12, -3, 7, 1, 0]),
    ("dec", "s8", "200 255 256 127", [-56, -1, UNFIT, 127]),
    ("dec", "s8", "200 -56 -129", [UNFIT, -56, UNFIT]),
    ("dec", "u8", f"-1 256 255 {2**64 + 1} 1e+30", [UNFIT, UNFIT, 255, UNFIT, UNFIT]),
    ("dec", "s64", f"{-(2**63)} {-(2**63) - 1} {2**63}", [-(2**63), UNFIT, UNFIT]),
    ("dec", "s10", "   x-512   Z XX", [X, -512, X, X]),
    ("real", "s8f4", "-8 7.9375 .5 +1. -1.25e-1 0.50000000000", [-128, 127, 8, 16, -2, 8]),
    ("real", "s8f4", "8.0 0.1 0.06251 1e-9999 1e9999 inf nan x", [UNFIT] * 6 + [X, X]),
    ("real", "s8f4", "0.500000000000000000001 0.5", [UNFIT, 8]),
    ("real", "s32f30", f"{2.0**-30!r} {3 * 2.0**-30:.18e} 0.000000001", [1, 3, UNFIT]),
    ("real", "s64", "9007199254740993 9007199254740992.5", [2**53 + 1, UNFIT]),
    ("real", "s8f4", '"1.5","-2"', [24, -32]),
    ("real", "s52f41", "781.806", [UNFIT]),
    ("real", "s8f-2", "8 -512 6", [2, -128, UNFIT]),
    ("real", "s8f4", "-1.5-0.5,2.0", [-24, -8, 32]),
    ("coe", "s8", "; a; memory_initialization_radix=2;\n" + COE.format(16, "7f,\n80; x\n;y"),
     [127, -128]),
    ("coe", "s8", "MEMORY_INITIALIZATION_RADIX = 10; Memory_Initialization_Vector =\n-1 2\n;",
     [-1, 2]),
    ("coe", "s8", "; taps\nRadix = 10;\nCoefficient_Width = 8;\nCoefData= 1,-2,\n3;", [1, -2, 3]),
    ("coe", "s8", "radix=16; coefdata=ff 02;\n", [-1, 2]),
    ("coe", "s4", COE.format(2, "1111, 0010;"), [-1, 2]),
    ("mif", "u8", MIF.format(8, "HEX", "[0..3]:0; 1 : a b; % c;\n % [ 5 .. 7 ]: 1 2; -- d"),
     [0, 10, 11, 0, X, 1, 2, 1]),
    ("mif", "u8", MIF.format(8, "DEC", "0:-1; 1:7;").lower(), [255, 7]),
    ("mif", "s8", MIF.format(9, "OCT", "0:777 177 400;"), [-1, 127, UNFIT]),
    ("mif", "s8", MIF.format(16, "UNS", "0:65535 255 256;"), [-1, UNFIT, UNFIT]),
    ("mif", "s8", MIF.format(16, "DEC", "0:200;"), [UNFIT]),
    ("mif", "s4", MIF.format(4, "BIN", "1:1111; 0:10;"), [2, -1]),
    ("mem", "u8", MEM.format("mti", "d", "h", " 0: 1 2\n 2: xx 4\n10: ff\n"),
     [1, 2, X, 4, *[X] * 6, 255]),
    ("mem", "s8", MEM.format("mti", "h", "d", "4: -4 3\n2: 2 1\n0: 0\n"), [0, 1, 2, 3, -4]),
    ("mem", "s4", MEM.format("mti", "h", "s", "0: 1111 UUUU\n"), [-1, X]),
    ("mem", "u8", MEM.format("hex", "h", "h", "@0 10 11\n@2 12\n"), [16, 17, 18]),
    ("hex", "u8", MEM.format("hex", "h", "h", "10\n11\n"), [16, 17]),
    ("ihex", "s16", record(0, "fffe") + record(1, "0102") + record(3, "0003") + END,
     [-2, 258, X, 3]),
    ("ihex", "u16", record(0, "00010002") + record(2, "00030004") + END, [1, 2, 3, 4]),
    ("ihex", "u16", record(4, "00030004") + record(0, "00010002") + END, [1, 2, 3, 4]),
    ("ihex", "u16", record(0, "00010002") + END, [1, 2]),
    ("ihex", "u8", record(0, "0001") + record(1, "0102") + END, [1, UNFIT]),
    ("ihex", "u8", record(0, "0001", 2) + record(1, "07") + END, [X] * 17 + [7]),
]  # fmt: skip

BAD = [
    ("hex", "u8", "1f\n\n2g\n", "line 3: '2g' is not a hex number"),
    ("hex", "u8", "1f\n2\x01\n", "line 2: .* is not a hex number"),
    ("hex", "u8", "1f\n2\u00a0a\n", "not ASCII"),
    ("hex", "s10", "0x3\n0x5\n", "0x may be a prefix, or the x an unknown digit"),
    ("hex", "s8", "1f\n-1f\n", "line 2: '-1f' has a minus sign"),
    ("hex", "s8", "12\n-13\n", "looks like dec"),
    ("hex", "u8", "\n".join(map(str, range(60))), "looks like dec"),
    ("hex", "u8", "00000000\n00000010\n00000011\n", "line 2: .* looks like bin"),
    ("hex", "u8", "8'd12", "looks like dec"),
    ("hex", "s16", "8'shff", "depends on its size"),
    ("hex", "s10f4", "8.D4", "digits and point of s10f4"),
    ("hex", "s10f6", "8.D5", "more fraction bits"),
    ("hex", "u8", "1f ; 31\n", "may be a comment or data"),
    ("hex", "u8", "1f,,31\n", "empty cell"),
    ("hex", "u8", "1f\n/* 31\n", "never ends"),
    ("hex", "u12", "01f\n3ff\n3f", "line 3: '3f' .* cut off"),
    ("hex", "u8", "1f\n".encode("utf-16-le"), "UTF-16"),
    ("hex", "u8", "@ffffffff\n1\n", "past the last address"),
    ("hex", "u8", "@7fffffff\n1 2\n", "past the last address"),
    ("hex", "u8", "@x 1\n", "is not an address"),
    ("hex", "u8", "@ 1\n", "is empty"),
    ("hex", "u8", MEM.format("bin", "h", "b", "10\n"), "give the format mem"),
    ("hex", "u8", MEM.format("mti", "h", "h", "0: 10\n"), "looks like mem"),
    ("dec", "s8", "12\n1f\n", "line 2: '1f' is not a decimal number; the file looks like hex"),
    ("dec", "s8", "1.5\n", "looks like real"),
    ("dec", "s16", "1\n1e3\n", "looks like hex"),
    ("dec", "s16", "-512\n1,234\n77\n", "line 2: .* thousands"),
    ("real", "s8f4", "1.5,2\n#N/A,3\n", "line 2: .* spreadsheet's error"),
    ("real", "s8f4", "1.5,2,3\n,4,5\n", "line 2: .* empty cell"),
    ("real", "s8f4", "1,5\n2,25\n", "read two ways"),
    ("real", "s8f4", "1.5\n1.2.3\n", "line 2: '1.2.3' is not a real number"),
    ("coe", "u8", COE.format(16, "1,2"), "cut off"),
    ("coe", "u8", COE.format(16, "1;\n2;"), "line 3: '2;' follows"),
    ("coe", "u8", COE.format(16, "1;2;3;"), "line 2: .* follows"),
    ("coe", "u8", COE.format(7, "1;"), "needs one `memory_initialization_radix"),
    ("coe", "u8", COE.format(10, "\n1,\nff;"), "line 4: 'ff'"),
    ("mif", "u8", MIF.format(8, "HEX", "0:1;\n1 2;"), "line 5: '1 2;' is not an entry"),
    ("mif", "u8", MIF.format(8, "HEX", "f:1 2;"), "past DEPTH = 16"),
    ("mif", "u8", MIF.format(8, "HEX", "[0..ffffffff]:0;"), "past the last address"),
    ("mif", "u8", MIF.format(8, "HEX", "[3..1]:0;"), "runs backwards"),
    ("mif", "u8", MIF.format(8, "HEX", "0:1;").replace("16", "9" * 12), "DEPTH is .* limit"),
    ("mif", "u8", MIF.format(8, "HEX", "0:1;").replace("END;", ""), "cut off"),
    ("mif", "s16", MIF.format(8, "HEX", "0:ff;"), "WIDTH is 8"),
    ("mif", "u8", "00000001\n", "give the format bin"),
    ("mem", "u8", "01\n", "no ModelSim header"),
    ("ihex", "u8", ":0100000001FF\n" + END, "line 1: .* wrong checksum"),
    ("ihex", "u8", record(0, "01"), "no end record"),
    ("ihex", "u8", END + record(0, "01"), "follows the end record"),
    ("ihex", "u16", record(0, "0001") + record(2, "0002") + END, "by byte or by word"),
    ("ihex", "u16", record(0, "01") + record(1, "02") + END, "by byte or by word"),
    ("ihex", "u16", record(8, "00010002") + END, "by byte or by word"),
    ("ihex", "u16", record(0, "00010002") + record(4, "03") + END, "only 1 of its 2 bytes"),
    ("ihex", "u8", record(0, "ffff", 4) + record(0, "01") + END, "past the last address"),
    ("raw", "s16", b"\1\2\3", "ends with 1 of the 2 bytes"),
    ("c", "s16", "", "unknown input format"),
]  # fmt: skip


@pytest.mark.parametrize(("format", "type", "content", "expected"), GOOD)
def test_values(tmp_path, format, type, content, expected):
    assert elements(saved(tmp_path, content), flat(type, 1, format)) == expected
    windows = content.removeprefix("\ufeff").replace("\n", "\r\n").encode("utf-16")
    assert elements(saved(tmp_path, windows), flat(type, 1, format)) == expected


@pytest.mark.parametrize(("format", "type", "content", "message"), BAD)
def test_messages(tmp_path, format, type, content, message):
    with pytest.raises(InputError, match=rf"words\.txt: .*{message}"):
        elements(saved(tmp_path, content), flat(type, 1, format))


def test_unknown_is_per_lane_and_unfit_per_word(tmp_path):
    path = saved(tmp_path, "12xx\n1_2x_34\nx4\n05_06\n")
    assert elements(path, flat("u8", 1, "hex", 2)) == [X, 0x12, UNFIT, X, X, X, 6, 5]


def test_lanes_that_were_printed_apart_are_not_run_together(tmp_path):
    with pytest.raises(InputError, match="read two ways"):
        elements(saved(tmp_path, "001_3ff\n"), flat("s10", 1, "hex", 2))


@pytest.mark.parametrize("size", [64, 1 << 18])
def test_lines_and_text(tmp_path, monkeypatch, size):
    monkeypatch.setattr(text, "CHUNK_BYTES", size)
    rows = [f"// 0x{n:08x}\n" * (n % 16 == 0) + f"{n:04X}\n" for n in range(100)]
    runs = read_slots(saved(tmp_path, "".join(rows)), flat("u8", 1, "hex", 2), Selection(5))
    found = [(run.line(at), run.text(at)) for run in runs for at in range(1, len(run.values), 2)]
    assert found == [(n + n // 16 + 2, f"{n:04X}") for n in range(5, 100)]


def test_what_a_file_showed_earlier_still_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 16)
    assert elements(saved(tmp_path, "005\n" * 8 + "0x3\n"), flat("s10"))[-1] == X
    assert (
        elements(saved(tmp_path, "-1\n" + "5\n" * 20 + "200\n"), flat("s8", 1, "dec"))[-1] == UNFIT
    )
    with pytest.raises(InputError, match="line 1: '200' is too large"):
        elements(saved(tmp_path, "200\n" + "5\n" * 20 + "-1\n"), flat("s8", 1, "dec"))
    with pytest.raises(InputError, match="looks like bin"):
        elements(saved(tmp_path, "00000000\n" * 9 + "00000010\n"), flat("s8"))
    with pytest.raises(InputError, match="goes back to address 0x0"):
        elements(saved(tmp_path, "1a\n" * 99 + "@0 2b\n"), flat("s8"), count=1)


@pytest.mark.parametrize(
    ("format", "content"),
    [
        ("hex", "1a " * 400_000),
        ("hex", "1a /* " + "2b " * 300_000 + "*/ " + "1a," * 399_999 + "// " + "3c " * 200_000),
        ("hex", "0" * 100_000 + "1a " * 400_000),
        ("dec", "-230" * 400_000),
        ("hex", "1a " * 400_000 + " ;" * 200_000),
    ],
    ids=["words", "comments", "one long word", "glued", "separators"],
)
def test_one_huge_line(tmp_path, format, content):
    runs = read_slots(saved(tmp_path, content), flat("s9", 1, format))
    values = np.concatenate([run.values for run in runs])
    assert (len(values), set(values.tolist())) == (400_000, {26 if format == "hex" else -230})


def test_an_endless_word_is_refused(tmp_path):
    with pytest.raises(InputError, match="runs on for over"):
        elements(saved(tmp_path, "1" * 2_000_000), flat("u8"))


def test_huge_holes_and_repeats_are_streamed(tmp_path):
    hole = saved(tmp_path, "1 @7ffffffe 2")
    assert len(next(read_slots(hole, flat("u8"))).values) <= 1 << 20
    assert elements(hole, flat("u8"), skip=2**31 - 3) == [X, 2]
    repeat = saved(tmp_path, MIF.format(8, "HEX", "[0..7fffffff]:1 2;").replace("16", str(2**31)))
    assert elements(repeat, flat("u8", 1, "mif"), count=3) == [1, 2, 1]
    assert elements(repeat, flat("u8", 1, "mif"), skip=2**31 - 1) == [2]


ILA = """Sample in Buffer,TRIGGER,top/a/data[11:0],top/b/data[7:0],top/valid,top/ready
Radix - UNSIGNED,UNSIGNED,HEX,SIGNED,HEX,BINARY
0,0,fff,-3,1,1
1,1,XXX,9,0,1
2,0,07f,100,1,0
3,0,100,-128,1,1
"""


@pytest.mark.parametrize(
    "content",
    [
        ILA,
        ILA.replace("\n", "\r\n").rstrip(),
        ILA.replace(",", ";"),
        ILA.replace(",", "\t"),
        ILA.replace(",", ", "),
        "Capture 7\n\n" + ILA.replace("\n1,", '\n,,,,,\n\n"1",'),
    ],
)
def test_csv(tmp_path, content):
    path, storage = saved(tmp_path, content), flat("s8", 1, "csv")
    assert elements(path, storage, column="top/a/data") == [-1, X, 127, UNFIT]
    assert elements(path, storage, column="top/b/data[7:0]", valid="valid") == [-3, 100, -128]
    assert elements(path, storage, column="top/b/data", valid="valid,ready", skip=1) == [-128]
    run = next(read_slots(path, storage, Selection(column="top/b/data", valid="valid")))
    assert "-128" in content.splitlines()[run.line(2) - 1]


def test_csv_with_a_given_radix(tmp_path):
    path = saved(tmp_path, "n,y\n0,1.5\n1,-0.25\n")
    assert elements(path, flat("s8f4", 1, "csv"), column="y", radix="real") == [24, -4]


@pytest.mark.parametrize(
    ("content", "selection", "message"),
    [
        (ILA, {}, "give the column, from: Sample in Buffer"),
        (ILA, {"column": "data"}, "several columns named 'data'"),
        (ILA, {"column": "top/valdi"}, "Did you mean 'top/valid'"),
        (ILA, {"column": "top/a/data", "radix": "dec"}, "says that .* is HEX"),
        (ILA, {"column": "top/a/data", "valid": "top/b/data"}, "line 3: '-3' .* neither 0 nor 1"),
        (ILA + "4,0,001,1,X,1\n", {"column": "top/a/data", "valid": "valid"}, "line 7: 'X'"),
        (ILA + "4,0,001\n", {"column": "top/a/data"}, "line 7: .* has 3 cells"),
        (ILA + "4,0,,1,1,1\n", {"column": "top/a/data"}, "line 7: '' is empty"),
        ("a,b\n1,2\n", {"column": "a"}, "no Radix row"),
        ("1\n2\n", {"radix": "dec"}, "numbers, not column names"),
        ("1f\n2a\n", {"radix": "hex"}, "numbers, not column names"),
        ("d[3:0]\nf\n", {"radix": "hex"}, "has 4 bits"),
    ],
)
def test_csv_messages(tmp_path, content, selection, message):
    with pytest.raises(InputError, match=message):
        elements(saved(tmp_path, content), flat("s8", 1, "csv"), **selection)

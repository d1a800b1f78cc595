"""Files that real simulators and srecord wrote."""

import subprocess

import pytest
from memory_helpers import X, elements, flat, saved

from refmodel.errors import InputError
from refmodel.memory import format_of

T = [53 * i - 512 for i in range(20)]
WHOLE = {
    "hex": """ghdl_hwrite_sfixed.txt ghdl_hwrite_signed.txt ghdl_hwrite_slv.txt
        icarus_fdisplay_0h.txt icarus_fdisplay_h.txt icarus_fdisplay_h_signext32.txt
        icarus_writememh.hex verilator_writememh.hex srecord_16bit.vmem""",
    "bin": """ghdl_write_sfixed.txt ghdl_write_slv.txt icarus_fdisplay_b.txt icarus_writememb.txt
        verilator_writememb.txt""",
    "dec": """ghdl_write_integer.txt icarus_fdisplay_d.txt icarus_fdisplay_d_unsigned.txt
        icarus_fwrite_glued.txt icarus_fwrite_rows.txt""",
    "real": "ghdl_write_real.txt",
    "mif": "srecord_16bit.mif",
    "ihex": "srecord_16bit.ihex",
}
FILES = [(name, format) for format, names in WHOLE.items() for name in names.split()]
FOUR_STATE, TWO_STATE = [5, X, X, X, X, -1], [5, 0, 0, 83, 0, -1]


@pytest.mark.parametrize(("name", "format"), FILES)
def test_whole_tensors(data, name, format):
    path = data / "dumps" / name
    assert elements(path, flat("s10f6", 20, format)) == T
    assert format_of(path) in (None, format)


@pytest.mark.parametrize(("name", "format"), FILES)
def test_any_other_format_is_refused(data, name, format):
    for wrong in {"hex", "bin", "dec", "real", "coe", "mif", "ihex", "npy", "mem", "csv"} - {
        format
    }:
        with pytest.raises(InputError) as error:
            elements(data / "dumps" / name, flat("s10f6", 20, wrong))
        if {format, wrong} <= {"hex", "bin", "dec"} and "sfixed" not in name and "vmem" not in name:
            assert f"looks like {format}" in str(error.value)


@pytest.mark.parametrize(
    ("name", "format", "expected"),
    [
        ("icarus_writememh_range.hex", "hex", T[3:7]),
        ("verilator_writememh_range.hex", "hex", T[3:7]),
        ("icarus_fdisplay_d_xz.txt", "dec", FOUR_STATE),
        ("icarus_fdisplay_h_xz.txt", "hex", FOUR_STATE),
        ("icarus_writememb_xz.txt", "bin", FOUR_STATE),
        ("icarus_writememh_xz.hex", "hex", FOUR_STATE),
        ("verilator_fdisplay_d_xz.txt", "dec", TWO_STATE),
        ("verilator_fdisplay_h_xz.txt", "hex", TWO_STATE),
        ("verilator_writememb_xz.txt", "bin", TWO_STATE),
        ("verilator_writememh_xz.hex", "hex", TWO_STATE),
        ("ghdl_hwrite_xz.txt", "hex", [*FOUR_STATE, 95, X]),
        ("ghdl_write_xz.txt", "bin", [*FOUR_STATE, 95, X]),
        ("ghdl_write_integer_xz.txt", "dec", [5, 0, 0, 0, 0, -1]),
    ],
)
def test_parts_and_unknowns(data, name, format, expected):
    assert elements(data / "dumps" / name, flat("s10", 1, format)) == expected


@pytest.mark.parametrize("name", ["icarus_wide72.hex", "verilator_wide72.hex"])
def test_wide_words(data, name):
    found = elements(data / "dumps" / name, flat("s8", 9, "hex", 9, "high"))
    assert found == [-1] * 8 + [-2, *range(1, 10)]


@pytest.mark.parametrize("size", [1, 2, 3, 4, 40])
def test_srecord_intel_hex_is_read_by_byte(tmp_path, need, size):
    need("srec_cat")
    octets = bytes(n * 7 % 251 for n in range(72_000))
    path = tmp_path / "image.hex"
    source = saved(tmp_path, octets, "image.bin")
    subprocess.run(["srec_cat", source, "-binary", "-o", path, "-intel"], check=True)
    assert format_of(path) == "ihex"
    assert elements(path, flat("u8", size, "ihex", size, "high")) == list(octets)

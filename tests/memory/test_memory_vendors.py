"""Files as the FPGA vendors' tools write them and take them."""

from pathlib import Path

import numpy as np
import pytest
from damage import edited, or_a_short_message
from hypothesis import given
from hypothesis import strategies as st
from memory_helpers import X, elements, flat, saved

import refmodel
from refmodel import InputError
from refmodel.memory import count_cases, read_cases, read_reals, read_slots, read_tensor
from refmodel.memory.storage import Selection

VALUES = [5, -3, 127, -128]


def signal_tap(radix="hex", buses=True, others=0):
    bits = [f"core:u0|q[{n}]" for n in range(7, -1, -1)]
    lines = ["Groups:", *(f"b{n}[1..0] =, b{n}[1], b{n}[0],  bin" for n in range(others))]
    lines += [f"core:u0|q[7..0] =, {', '.join(bits)},  {radix}"] if buses else []
    names = ["core:u0|ok", *(["core:u0|q[7..0]"] if buses else []), *bits]
    gap = ["X", *(["XX"] if buses else []), *"X" * 8]
    rows = [gap]
    for value in VALUES:
        word = f"{value % 256:02X}" if radix == "hex" else str(value)
        cells = [*([word] if buses else []), *f"{value % 256:08b}"]
        rows += [["1", *cells], ["0", *cells], gap]
    lines += ["", "Data:", f"time unit: ns, {', '.join(names)}, "]
    return "\n".join(lines + [f"{n}, {', '.join(row)}, " for n, row in enumerate(rows)]) + "\n"


@pytest.mark.parametrize(
    "content",
    [
        signal_tap(),
        signal_tap().replace("\n", "\r\n"),
        signal_tap().replace(", \n", "\n"),
        signal_tap().replace(", ", ";").replace("\n", ";;\n"),
        signal_tap("signed dec"),
        signal_tap(others=50),
        signal_tap(buses=False),
        signal_tap().replace("core:u0|q[7..0] =", "CORE:U0|Q[7..0] ="),
    ],
    ids=["plain", "crlf", "no comma", "spreadsheet", "signed", "many groups", "bits", "capitals"],
)
@pytest.mark.parametrize("column", ["q", "core:u0|q"])
def test_signal_tap(tmp_path, content, column):
    path, storage = saved(tmp_path, content), flat("s8", 1, "csv")
    assert elements(path, storage, column=column, valid="ok") == VALUES
    assert elements(path, storage, column=column) == np.repeat(VALUES, 2).tolist()
    run = next(read_slots(path, storage, Selection(column=column, valid="ok")))
    assert content.splitlines()[run.line(1) - 1].startswith(("4, 1, ", "4;1;"))


def test_signal_tap_keeps_unknown_data_and_wants_every_bit(tmp_path):
    storage = flat("s8", 1, "csv")
    path = saved(tmp_path, signal_tap().replace("1, FD", "1, XX"))
    assert elements(path, storage, column="q", valid="ok") == [5, X, 127, -128]
    path = saved(tmp_path, signal_tap(buses=False).replace("q[3]", "other"))
    with pytest.raises(InputError, match="no column for bit 3"):
        elements(path, storage, column="q")


@given(
    st.sampled_from([signal_tap(), signal_tap("signed dec"), signal_tap(buses=False)]), st.data()
)
def test_a_damaged_signal_tap_file_gives_words_or_a_message(tmp_path_factory, whole, data):
    content = data.draw(edited([whole], [*',;"\n\r X[]=|09']))
    path, storage = saved(tmp_path_factory.mktemp("tap"), content), flat("s8", 1, "csv")
    with or_a_short_message():
        assert len(elements(path, storage, column="q", valid="ok")) <= content.count("\n")
    with or_a_short_message():
        found = elements(path, storage, column="q")
        if content.startswith(whole[: whole.index("\n0, X") + 1]):  # only rows are spoilt
            assert len(set(VALUES) & set(found)) >= 2


def mif(folder, depth, entries):
    return saved(folder, f"DEPTH={depth}; WIDTH=8; CONTENT BEGIN {entries} END;\n")


def test_a_mifs_gaps_load_as_zeros_but_are_unknown_in_a_dump(tmp_path):
    storage = flat("s8", 4, "mif")
    assert read_tensor(mif(tmp_path, 4, "0:1; 3:fc;"), storage).tolist() == [1, 0, 0, -4]
    assert elements(mif(tmp_path, 4, "0:1; 3:fc;"), storage) == [1, X, X, -4]
    assert read_tensor(mif(tmp_path, 4, "1:7;"), storage).tolist() == [0, 7, 0, 0]
    assert read_tensor(mif(tmp_path, 16, "3:7;"), storage).tolist() == [0, 0, 0, 7]
    assert read_tensor(mif(tmp_path, 16, "0:1; 9:7;"), storage, 2).tolist() == [0, 0, 0, 0]
    path = mif(tmp_path, 8, "0:1; 5:2;")
    assert count_cases(path, storage) == 2
    assert np.concatenate(list(read_cases(path, storage))).tolist() == [[1, 0, 0, 0], [0, 2, 0, 0]]
    with pytest.raises(InputError, match="has 2 words"):
        read_tensor(mif(tmp_path, 16, "0:1 2;"), storage)


def test_a_filters_real_coefficients(tmp_path):
    path = saved(tmp_path, "radix=10;\ncoefdata=1,0.5,\n-0.25;\n", "fir.coe")
    assert read_reals(path, flat("s8", 3).order).tolist() == [1, 0.5, -0.25]


def test_intel_hex_has_the_ending_that_quartus_takes(cli):
    cli("gen-vectors --net prewitt --cases 1 --format ihex --out intel")
    cli("gen-vectors --net prewitt --cases 1 --out plain")
    assert Path("intel/input.hex").read_text().endswith(":00000001FF\n")
    assert not list(Path("intel").glob("*.ihex"))
    (golden,) = Path("plain").glob("*.output.hex")
    Path("dump.hex").write_text(golden.read_text())
    cli("compare intel dump.hex")
    cli("testbench intel --out tb")
    copies = {path.name for path in Path("tb").glob("*.hex")}
    assert copies
    assert not copies & {path.name for path in Path("intel").iterdir()}


def test_a_set_with_the_ending_ihex_still_opens(cli, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("refmodel.memory.names._SUFFIXES", {})
        cli("gen-vectors --net prewitt --cases 1 --format ihex --out old")
    assert Path("old/input.ihex").is_file()
    cli("verify old")
    assert refmodel.VectorSet("old").read("input").shape == (1, 1, 32, 32)

"""Well-formed files agree with a simple oracle; any others give values or an InputError."""

import csv
import io
from decimal import Decimal
from fractions import Fraction
from itertools import islice
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from memory_helpers import UNFIT, X, elements, encode, flat, saved

from refmodel.errors import InputError
from refmodel.memory import READABLE, Selection, SignDoubt, read_slots, text

GAPS = ["\n", "\r\n", " ", "\t", ", ", "\n\n", " // 1f /*\n", "/* 2\n// */", "\n# 3\n"]
PIECES = [
    *(bytes([code]) for code in b"019afxXzL-+._,;:@[]%#/*\"'e \t\r\n\0\xff"),
    *(b"//", b"--", b"..", b"0x", b"8'h", b"END;", b"ffffffff", b"7ffffff0", b"9" * 30, b"e999"),
]
CHUNKS = st.sampled_from([7, 50, 1 << 18])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def read(folder, content, storage, size, **selection):
    with patch.object(text, "CHUNK_BYTES", size):
        return elements(saved(folder, content), storage, **selection)


def lanes_of(word, storage):
    bits = storage.type.bits
    patterns = [word >> bits * lane & (1 << bits) - 1 for lane in range(storage.lanes)]
    return [p - (p >> bits - 1 << bits) * storage.type.signed for p in patterns]


@st.composite
def storages(draw, format):
    type = f"{draw(st.sampled_from('su'))}{draw(st.integers(1, 64))}"
    return flat(type, 1, format, draw(st.sampled_from([1, 1, 2, 3, 17])))


@pytest.mark.parametrize("format", ["hex", "bin"])
@given(data=st.data(), size=CHUNKS)
def test_patterns(folder, format, data, size):
    storage = data.draw(storages(format))
    width, step = storage.width, 4 if format == "hex" else 1
    # A first word that shows its radix, whatever follows.
    content, expected = ("a\n", lanes_of(10, storage)) if step == 4 and width > 3 else ("", [])
    if step == 4 and width <= 3:
        content, expected = "0a\n", [UNFIT] * storage.lanes
    masked = [0] if expected and expected[-1] != UNFIT and expected[-1] < 0 else []
    signed = []  # as in `masked`, the first slot of each word that is written this way
    for _ in range(data.draw(st.integers(0, 8))):
        length = data.draw(st.integers(1, width // step + 20))
        top = length * step
        word = data.draw(st.integers(-(1 << width), 1 << width + 1)) % (1 << top)
        content += f"{word:0{length}{'x' if step == 4 else 'b'}}" + data.draw(st.sampled_from(GAPS))
        extended = storage.type.signed and 0 < (1 << top) - word <= 1 << width - 1
        fits = word < 1 << width or extended
        if storage.type.signed and fits and word >> width - 1:
            (signed if word >> width else masked).append(len(expected))
        expected += lanes_of(word, storage) if fits else [UNFIT] * storage.lanes
    for slot in masked if signed else []:
        expected[slot : slot + storage.lanes] = [UNFIT] * storage.lanes
    try:
        assert read(folder, content + "\n", storage, size) == expected
    except SignDoubt:  # a masked word had already been passed on
        assert masked[0] < signed[0]


@given(data=st.data(), storage=storages("dec"), size=CHUNKS)
def test_decimals(folder, data, storage, size):
    width = storage.width
    numbers = [-1, *data.draw(st.lists(st.integers(-(1 << width), 1 << width + 1), max_size=8))]
    content = "".join(f"{n}{data.draw(st.sampled_from(GAPS))}" for n in numbers)
    low = -(1 << width - 1) if storage.type.signed else 0
    expected = []
    for n in numbers:
        expected += lanes_of(n, storage) if 0 <= n - low < 1 << width else [UNFIT] * storage.lanes
    assert read(folder, content, storage, size) == expected


@given(data=st.data(), bits=st.integers(1, 64), fraction=st.integers(-3, 45), size=CHUNKS)
def test_reals(folder, data, bits, fraction, size):
    storage = flat(f"s{bits}f{fraction}", 1, "real")
    finer = flat(f"s64f{fraction + 1}").type
    exact = st.integers(-(2 << bits), 2 << bits).map(finer.real)
    loose = st.decimals(-9999, 9999, places=3).map("{:f}".format)
    texts = [t + "0" * 21 if "." in t else t + ".0" for t in data.draw(st.lists(exact, max_size=6))]
    texts += data.draw(st.lists(loose, max_size=2))
    if data.draw(st.booleans()):
        texts = [f"{Decimal(t):e}" for t in texts]
    low, high = storage.type.range
    stored = [Fraction(t) * Fraction(2) ** fraction for t in texts]
    expected = [int(s) if s.denominator == 1 and low <= s <= high else UNFIT for s in stored]
    assert read(folder, "\n".join(texts), storage, size) == expected


@given(
    entries=st.lists(
        st.tuples(
            st.integers(0, 99),
            st.lists(st.integers(0, 255), min_size=1, max_size=4),
            st.integers(0, 90),
        ),
        max_size=6,
    ),
    size=st.sampled_from([30, 1 << 18]),
    skip=st.integers(0, 40),
    count=st.none() | st.integers(0, 99),
)
def test_mif_entries(folder, entries, size, skip, count):
    memory, content = {}, "DEPTH=999;WIDTH=8;ADDRESS_RADIX=UNS;DATA_RADIX=UNS;CONTENT BEGIN\n"
    for start, words, repeats in entries:
        length = len(words) + repeats * (repeats % 2)
        label = f"[{start}..{start + length - 1}]" if repeats % 2 else start
        content += f"{label} : {' '.join(map(str, words))}; % c %\n"
        memory |= {start + at: words[at % len(words)] for at in range(length)}
    expected = [memory.get(at, X) for at in range(max(memory, default=-1) + 1)][skip:][:count]
    found = read(folder, content + "END;", flat("u8", 1, "mif"), size, skip=skip, count=count)
    assert found == expected


@given(data=st.data(), format=st.sampled_from(["hex", "bin", "dec"]), size=CHUNKS)
def test_verilog_literals(folder, data, format, size):
    storage = data.draw(storages(format))
    width, digits = storage.width, {"hex": "x", "bin": "b", "dec": "d"}[format]
    words = data.draw(st.lists(st.integers(0, (1 << width) - 1), min_size=1, max_size=8))
    content = "".join(f"{width}'{format[0]}{word:{digits}}\n" for word in words)
    expected = [value for word in words for value in lanes_of(word, storage)]
    assert read(folder, content, storage, size) == expected
    with pytest.raises(InputError, match="depends on its size"):
        read(folder, f"{content}{width}'{format[0]}{(4 << width) - 1:{digits}}\n", storage, size)


@given(
    rows=st.lists(st.tuples(st.text('a ,;"#', max_size=3), st.integers(-128, 127)), min_size=1),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    delimiter=st.sampled_from(",;\t"),
)
def test_quoted_tables(folder, rows, quoting, delimiter):
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter, quoting=quoting).writerows([("note", "d"), *rows])
    found = read(folder, table.getvalue(), flat("s8", 1, "csv"), 1 << 18, column="d", radix="dec")
    assert found == [value for _, value in rows]


def sample(storage):
    if storage.format == "mem":
        return b"// format=mti addressradix=d dataradix=h\n0: 1a 2b\n2: xx 4\n"
    if storage.format == "csv":
        return b"n,d[89:0],v\nRadix - UNSIGNED,HEX,HEX\n0,1a,1\n1,2b,0\n2,3c,1\n"
    if storage.format == "npy":
        file = io.BytesIO()
        np.save(file, np.arange(6, dtype=np.int16))
        return file.getvalue()
    return encode(storage, [[1], [-2], [30], [-128]])


@pytest.mark.parametrize("format", READABLE)
@given(
    edits=st.lists(
        st.tuples(st.integers(0, 999), st.integers(0, 3), st.sampled_from([b"", *PIECES])),
        max_size=5,
    ),
    shape=st.sampled_from([("s8", 1), ("s10f6", 1), ("s10", 9), ("s64", 1)]),
    size=CHUNKS,
)
def test_damaged_files(folder, format, edits, shape, size):
    storage = flat(shape[0], 1, format, shape[1])
    content = sample(storage)
    for at, removed, added in edits:
        at %= len(content) + 1
        content = content[:at] + added + content[at + removed :]
    selection = Selection(column="d", valid="v") if format == "csv" else Selection()
    path = saved(folder, content)
    try:
        with patch.object(text, "CHUNK_BYTES", size):
            for run in islice(read_slots(path, storage, selection), 2):
                last = len(run.values) - 1
                assert last >= 0
                assert len(run.values) % storage.lanes == 0
                assert run.text(last)
                assert 1 <= (run.line(last) or 1) <= len(content.splitlines())
    except InputError as error:
        assert str(error).startswith(f"{path}: ")

import io
import subprocess
import sys
from fractions import Fraction

import bincopy
import numpy as np
import pytest
from memory_helpers import elements, encode, flat, packed, saved

from refmodel.errors import InputError
from refmodel.fixed import NumberType
from refmodel.memory import WRITABLE, Encoder, Storage, decimal_rows, read_cases, suffix
from refmodel.order import MAP_AXES, WEIGHT_AXES, Order

VALUES = [-512, -1, 0, 18, 511]
MIF_HEAD = "DEPTH = {};\nWIDTH = {};\nADDRESS_RADIX = HEX;\nDATA_RADIX = HEX;\nCONTENT BEGIN\n"
COE_HEAD = "memory_initialization_radix=16;\nmemory_initialization_vector=\n"
SHAPES = [
    ("u1", 1), ("s1", 9), ("s3f5", 5), ("u8", 1), ("s8f4", 3), ("s12f-3", 1), ("s12f6", 11),
    ("s16f8", 1), ("u16", 8), ("s20f10", 1), ("s20f10", 7), ("s32f16", 1), ("u32f36", 2),
    ("s33f40", 1), ("s47f60", 3), ("s63", 1), ("s64", 1), ("u64", 1), ("s64f9", 2), ("u64f-2", 1),
    ("s10", 100),
]  # fmt: skip


def random_values(type, size):
    low, high = type.range
    rng = np.random.default_rng(size)
    values = rng.integers(low, high, size, type.dtype, endpoint=True)
    values >>= rng.integers(0, type.bits, size).astype(type.dtype) * (rng.random(size) < 0.5)
    return [low, high, 0, *values.tolist()[3:]]


@pytest.mark.parametrize(
    ("format", "lanes", "text"),
    [
        ("hex", 1, "200\n3ff\n000\n012\n1ff\n"),
        ("hex", 2, "ffe00\n04800\n001ff\n"),
        ("bin", 1, "1000000000\n1111111111\n0000000000\n0000010010\n0111111111\n"),
        ("dec", 1, "-512\n-1\n0\n18\n511\n"),
        ("dec", 2, "1048064\n18432\n511\n"),
        ("real", 1, "-8\n-0.015625\n0\n0.28125\n7.984375\n"),
        ("real", 2, "-8 -0.015625\n0 0.28125\n7.984375 0\n"),
        ("coe", 1, COE_HEAD + "200,\n3ff,\n000,\n012,\n1ff;\n"),
        ("mif", 2, MIF_HEAD.format(3, 20) + "0 : ffe00;\n1 : 04800;\n2 : 001ff;\nEND;\n"),
        ("ihex", 2, ":030000000FFE00F0\n:03000100004800B4\n:030002000001FFFB\n:00000001FF\n"),
        ("raw", 1, "\x00\xfe\xff\xff\x00\x00\x12\x00\xff\x01"),
        ("raw", 2, "\x00\xfe\x0f\x00\x48\x00\xff\x01\x00"),
    ],
)
def test_literal_files(tmp_path, format, lanes, text):
    storage, text = flat("s10f6", 5, format, lanes), text.encode("latin-1")
    assert encode(storage, [VALUES]) == text
    assert elements(saved(tmp_path, text), storage) == VALUES + [0] * (lanes - 1)


@pytest.mark.parametrize(("type", "lanes"), SHAPES)
@pytest.mark.parametrize("lane_order", ["low", "high"])
def test_words_agree_with_python_integers(type, lanes, lane_order):
    number = NumberType.parse(type)
    values = random_values(number, 4100)
    words, width = packed(values, number.bits, lanes, lane_order), number.bits * lanes

    def written(format):
        return encode(flat(type, len(values), format, lanes, lane_order), [values])

    assert written("hex").decode() == "".join(f"{w:0{-(-width // 4)}x}\n" for w in words)
    assert written("bin").decode() == "".join(f"{w:0{width}b}\n" for w in words)
    shown = values if lanes == 1 else words
    assert written("dec").decode() == "".join(f"{w}\n" for w in shown)
    size = -(-width // 8)
    assert written("raw") == b"".join((w % 256**size).to_bytes(size, "little") for w in shown)
    if lane_order == "low":
        reals = written("real").decode().split()[: len(values)]
        assert reals == [number.real(value) for value in values]
        assert [Fraction(r) * Fraction(2) ** number.fraction for r in reals[:50]] == values[:50]


@pytest.mark.parametrize(("type", "lanes"), SHAPES)
def test_every_format_reads_back(tmp_path, type, lanes):
    values = random_values(NumberType.parse(type), 3 * 37)
    cases = [values[at : at + 37] for at in (0, 37, 74)]
    for format in set(WRITABLE) - {"c"} - ({"npy"} if lanes > 1 else set()):
        storage = flat(type, 37, format, lanes, "high")
        text = encode(storage, cases, step=2)
        assert text == encode(storage, cases)
        assert np.concatenate(list(read_cases(saved(tmp_path, text), storage))).tolist() == cases


@pytest.mark.parametrize("format", ["hex", "bin", "dec", "mif"])
def test_the_widest_word(tmp_path, format):
    storage = flat("s64", 1024, format, 1024)
    values = random_values(storage.type, 1024)
    assert elements(saved(tmp_path, encode(storage, [values])), storage) == values


def test_layouts_pad_with_zeros(tmp_path):
    order = Order.layout("depth,channel,i,j%4", WEIGHT_AXES, (1, 1, 2, 3))
    storage = Storage(NumberType.parse("u8"), order, "hex", 3, "high")
    cases = np.arange(1, 13).reshape(2, 1, 1, 2, 3)
    assert encode(storage, cases) == b"010203\n000405\n060000\n070809\n000a0b\n0c0000\n"
    assert (storage.depth, storage.address(0, 0, 1, 1)) == (3, (1, 2))
    path = saved(tmp_path, "010203\nxx0405\n06xxff\n070809\n000a0b\n0c0000\n")
    assert np.array_equal(np.concatenate(list(read_cases(path, storage))), cases)


def test_a_batch_may_be_any_view_of_any_integer_type():
    storage = Storage(NumberType.parse("s8"), Order.layout("hwc", MAP_AXES, (2, 1, 2)))
    batch = np.array([[[[1, 3]], [[2, -4]]]], np.int64).transpose(0, 3, 2, 1)
    for dtype in (np.int64, ">i2", object):
        assert bytes(Encoder(storage, 1, "t").body(batch.astype(dtype), 0)) == b"01\n03\n02\nfc\n"


def test_a_value_outside_the_type_is_not_masked():
    with pytest.raises(InputError, match=r"t has values in 0\.\.128, but s8 holds"):
        Encoder(flat("s8", 2), 1, "t").body(np.array([[0, 128]]), 0)


@pytest.mark.parametrize(("cases", "shape"), [(None, (3,)), (1, (1, 3))])
def test_numpy_loads_npy(cases, shape):
    encoder = Encoder(flat("s12", 3, "npy"), cases, "t")
    array = np.load(io.BytesIO(encoder.head() + encoder.body(np.array([[1, -2, 3]]), 0)))
    assert (array.shape, array.dtype, array.ravel().tolist()) == (shape, np.int16, [1, -2, 3])


def test_bincopy_reads_ihex_past_the_first_page(tmp_path):
    storage = flat("u16", 1000, "ihex")
    cases = (np.arange(66_000) * 7 % 65536).reshape(66, 1000)
    text = encode(storage, cases, step=7)
    image = bincopy.BinFile(word_size_bits=16)
    lines = text.decode().splitlines()
    image.add_ihex("\n".join(lines[65_000:]))
    assert image.minimum_address == 65_000
    assert image.as_binary() == cases[65].astype(">u2").tobytes()
    assert elements(saved(tmp_path, text), storage) == cases.ravel().tolist()


@pytest.mark.parametrize("compiler", ["gcc", "g++"])
def test_c_headers_compile_together(tmp_path, need, compiler):
    need(compiler)
    headers = {
        "conv1.weights": (flat("s8", 3, "c"), [-128, 0, 127]),
        "9": (flat("s64", 2, "c"), [-(2**63), 2**63 - 1]),
        "int": (flat("u64", 1, "c"), [2**64 - 1]),
        "s32": (flat("s32", 1, "c"), [-(2**31)]),
        "lanes": (flat("s12", 2, "c", 2), [-1, 5]),
        "wide": (flat("u40", 2, "c", 2), [1, 2**39]),
        "a*/\n#error": (flat("u1", 1, "c"), [1]),
        "a/*\n#error": (flat("u1", 1, "c"), [0]),
    }
    source = "#include <stdio.h>\n"
    for at, (name, (storage, values)) in enumerate(headers.items()):
        saved(tmp_path, encode(storage, [values], name), f"{at}{suffix('c')}")
        source += f'#include "{at}.h"\n' * 2
    source += """int main(void) {
        printf("%d %lld %llu %d %x %llx %llx", refmodel_conv1_weights[0], (long long)refmodel_9[0],
            (unsigned long long)refmodel_int[0], refmodel_s32[0], refmodel_lanes[0],
            (unsigned long long)refmodel_wide[0][0], (unsigned long long)refmodel_wide[0][1]);
    }\n"""
    flags = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-o", tmp_path / "main"]
    subprocess.run([compiler, *flags, saved(tmp_path, source, "main.c")], check=True)
    printed = subprocess.check_output([tmp_path / "main"], text=True)
    assert printed == f"-128 {-(2**63)} {2**64 - 1} {-(2**31)} 5fff 1 8000"


@pytest.mark.parametrize(("format", "task"), [("hex", "readmemh"), ("bin", "readmemb")])
def test_icarus_loads_lanes(tmp_path, need, format, task):
    need("iverilog", "vvp")
    path = saved(tmp_path, encode(flat("s10", 5, format, 7), [VALUES]))
    bench = f"""module t; reg [69:0] m [0:0]; integer i; initial begin ${task}("{path}", m);
        for (i = 0; i < 5; i = i + 1) $display("%0d", $signed(m[0][10*i +: 10])); end endmodule"""
    subprocess.run(["iverilog", "-o", tmp_path / "t", saved(tmp_path, bench, "t.v")], check=True)
    assert list(map(int, subprocess.check_output(["vvp", tmp_path / "t"]).split())) == VALUES


def test_decimal_rows():
    columns = [
        np.array([0, -128, 5], np.int8),
        np.array([2**64 - 1, 10_000, 0], np.uint64),
        np.array([-(10**30), 0, 7], object),
    ]
    assert decimal_rows(columns, b", ").decode() == (
        f"0, {2**64 - 1}, {-(10**30)}\n-128, 10000, 0\n5, 0, 7\n"
    )
    many = np.arange(-20_000, 20_000) * 123_457
    assert decimal_rows([many]).decode() == "".join(f"{n}\n" for n in many.tolist())
    assert decimal_rows([many[:0]]) == b""


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: flat("s8", format="hexx"), "Did you mean 'hex'"),
        (lambda: flat("s8", lanes=0), "lanes is 0"),
        (lambda: flat("s8", lane_order="big"), "low, high"),
        (lambda: flat("s65"), "over the limit of 64"),
        (lambda: flat("s8", lanes=8193), "use fewer lanes"),
        (lambda: flat("s8", format="ihex", lanes=256), "record holds no more"),
        (lambda: Encoder(flat("s8", format="csv"), 1, "t"), "unknown output format"),
        (lambda: Encoder(flat("s8", 2, "mif"), 2**31, "t"), "write fewer cases"),
        (lambda: Encoder(flat("s8", 2, "npy", 2), 1, "t"), "one lane"),
    ],
)
def test_unusable_descriptions(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_the_import_is_light():
    code = "import sys, refmodel.memory; print({'bincopy', 'llvmlite', 'onnx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

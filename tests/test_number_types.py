"""Number types and casts."""

from fractions import Fraction

import numpy as np
import pytest
from apytypes import APyFixed, OverflowMode, QuantizationMode
from damage import edited, or_a_short_message
from hypothesis import given
from hypothesis import strategies as st
from strategies import build, stored, types

import refmodel
from refmodel import CheckError, InputError, exact
from refmodel.fixed import Cast, NumberType, Overflow, Rounding
from refmodel.layers.schema import CastFields

APYTYPES = {
    "floor": QuantizationMode.TRN,
    "ceil": QuantizationMode.TRN_INF,
    "toward_zero": QuantizationMode.TRN_ZERO,
    "away_from_zero": QuantizationMode.TRN_AWAY,
    "half_up": QuantizationMode.RND,
    "half_down": QuantizationMode.RND_MIN_INF,
    "half_away": QuantizationMode.RND_INF,
    "half_toward_zero": QuantizationMode.RND_ZERO,
    "half_even": QuantizationMode.RND_CONV,
    "to_odd": QuantizationMode.JAM_UNBIASED,
    "half_odd": QuantizationMode.RND_CONV_ODD,
}
APYTYPES_OVERFLOW = {
    "saturate": OverflowMode.SAT,
    "wrap": OverflowMode.WRAP,
    "keep_sign": OverflowMode.NUMERIC_STD,
}


def requantized(values, source, **output):
    """By the engine, after checking that the literal model agrees."""
    network = build([1, 1, len(values)], source, {"op": "requantize", "output": output})
    x = np.array(values, object).reshape(1, 1, 1, -1)
    found = refmodel.run(network, x)["layer0"].ravel().tolist()
    assert network.layers[0].literal([x[0]]).ravel().tolist() == found
    return found


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("s16f8", "s16f8"),
        (" U8 ", "u8"),
        ("s8f-2", "s8f-2"),
        ("u4f9", "u4f9"),
        ("ap_fixed<16, 6>", "s16f10"),
        ("ap_ufixed<8,10>", "u8f-2"),
        ("ac_fixed<12,4,false>", "u12f8"),
        ("sfixed(7 downto -8)", "s16f8"),
        ("ufixed(3 DOWNTO 1)", "u3f-1"),
        ("sfix16_En8", "s16f8"),
        ("ufix8_E2", "u8f-2"),
        ("int8", "s8"),
        ("uint16_t", "u16"),
    ],
)
def test_type_names(text, meaning):
    assert str(NumberType.parse(text)) == meaning


@pytest.mark.parametrize(
    ("parse", "text", "words"),
    [
        (NumberType.parse, "Q4.12", "s16f12 if .* or s17f12"),
        (NumberType.parse, "s0", "at least one"),
        (NumberType.parse, "float", "not a number type"),
        (NumberType.parse, "ap_fixed<16,8,AP_RND,AP_WRAP,2>", "2 saturation bits"),
        (NumberType.parse, "s8f99999", "over the limit"),
        (Rounding.parse, "round", "half_up.*half_away.*half_even"),
        (Rounding.parse, "truncate", "floor.*toward_zero"),
        (Rounding.parse, "flor", "Did you mean 'floor'"),
        (Overflow.parse, "clip", "saturate"),
    ],
)
def test_unclear_names_get_their_meanings(parse, text, words):
    with pytest.raises(InputError, match=words):
        parse(text)


def test_vendor_names():
    names = ["AP_RND_CONV", "fixed_truncate", "Convergent", "AC_RND_INF", "AP_TRN_ZERO", "Nearest"]
    meant = ["half_even", "floor", "half_even", "half_away", "toward_zero", "half_up"]
    assert [Rounding.parse(name) for name in names] == meant
    assert Overflow.parse("AP_SAT_SYM") == "saturate_symmetric"


@given(types(64), st.data())
def test_real_values_are_printed_exactly(name, data):
    type, value = NumberType.parse(name), data.draw(stored(name))
    assert Fraction(type.real(value)) == value * Fraction(2) ** -type.fraction


@pytest.mark.parametrize("rounding", APYTYPES)
@given(
    st.tuples(st.integers(2, 64), st.integers(-4, 40)),
    st.tuples(st.integers(2, 64), st.integers(-4, 40)),
    st.sampled_from(list(APYTYPES_OVERFLOW)),
    st.data(),
)
def test_casts_match_apytypes(rounding, source, target, overflow, data):
    names = ["s{}f{}".format(*type) for type in (source, target)]
    near_tie = st.integers(-8, 8).map(lambda n: n << max(source[1] - target[1] - 1, 0))
    low, high = NumberType.parse(names[0]).range
    values = data.draw(st.lists(stored(names[0]) | near_tie, min_size=1, max_size=8))
    values, expected = [min(max(value, low), high) for value in values], []
    for value in values:
        # In two steps, with room for the rounding's carry, as the manual defines a cast.
        number = APyFixed(value % 2 ** source[0], bits=source[0], frac_bits=source[1])
        number = number.cast(int_bits=120, frac_bits=source[1])
        number = number.cast(int_bits=120, frac_bits=target[1], quantization=APYTYPES[rounding])
        bits = number.cast(
            bits=target[0], frac_bits=target[1], overflow=APYTYPES_OVERFLOW[overflow]
        ).to_bits()
        expected.append(bits - (bits >> target[0] - 1 << target[0]))
    assert (
        requantized(values, names[0], type=names[1], rounding=rounding, overflow=overflow)
        == expected
    )


@pytest.mark.parametrize(
    ("type", "overflow", "expected"),
    [
        ("s8", "saturate", [127, -128, -128, 5]),
        ("s8", "saturate_symmetric", [127, -127, -127, 5]),
        ("s8", "wrap", [-56, 56, -128, 5]),
        ("s8", "zero", [0, 0, -128, 5]),
        ("s8", "keep_sign", [72, -72, -128, 5]),
        ("u7", "saturate", [127, 0, 0, 5]),
        ("u7", "keep_sign", [72, 56, 0, 5]),
    ],
)
def test_overflow_modes(type, overflow, expected):
    assert requantized([200, -200, -128, 5], "s16", type=type, overflow=overflow) == expected


def test_overflow_error_names_the_layer_and_the_value():
    assert requantized([127], "s16", type="s8", overflow="error") == [127]
    with pytest.raises(CheckError, match="layer0: the output reaches 128, outside s8"):
        requantized([1, 128], "s16", type="s8", overflow="error")
    with pytest.raises(CheckError):
        exact.handle_overflow(128, Cast(NumberType(True, 8), overflow=Overflow.ERROR))


def test_rounding_twice_differs_from_rounding_once():
    scale = {"type": "s8", "multiplier": 1583594044, "shift": 40}
    assert requantized([7984], "s32", scaling="twice", rounding="half_away", **scale) == [12]
    assert requantized([7984], "s32", **scale) == [11]


@given(st.integers(-(2**31), 2**31 - 1), st.floats(2.0**-30, 0.5, width=32))
def test_float32_scaling_is_numpy_s(value, factor):
    multiplier, divisor = factor.as_integer_ratio()
    scale = {"multiplier": multiplier, "shift": divisor.bit_length() - 1, "scaling": "float32"}
    expected = int(np.rint(np.float32(value) * np.float32(factor)))
    assert requantized([value], "s32", type="s32", rounding="half_even", **scale) == [expected]


@given(st.booleans(), st.integers(1, 64), st.integers(-70, 70), st.sampled_from(["", " "]))
def test_every_vendor_s_name_for_a_type(signed, bits, fraction, gap):
    u, whole = "" if signed else "u", bits - fraction
    point = f"_En{fraction}" if fraction >= 0 else f"_E{-fraction}"
    for name in (
        f"ap_{u}fixed<{bits},{gap}{whole}{gap}>",
        f"sc_{u}fixed<{gap}{bits},{whole},{gap}SC_RND,{gap}SC_SAT,{gap}0>",
        f"ac_fixed<{bits},{gap}{whole},{gap}{str(signed).lower()},AC_TRN>",
        f"{u or 's'}fixed{gap}({whole - 1} downto {-fraction})",
        f"{u or 's'}fix{bits}{point}",
    ):
        assert NumberType.parse(name) == NumberType(signed, bits, fraction)


TYPE_NAMES = [
    "ap_fixed<16,8,AP_RND_CONV,AP_WRAP,0>",
    "ac_fixed<16,8,true,AC_RND,AC_SAT_SYM>",
    "ac_int<9,false>",
    "sfixed(7 downto -8)",
    "ufix16_En8",
    "Q1.15",
]


@given(edited(TYPE_NAMES, [*"<>(),_-.0 ²٣İ", "9" * 9, "9" * 30, "AP_", ",AP_SAT"]))
def test_a_damaged_name_gives_a_cast_or_a_message(name):
    with or_a_short_message():
        type = CastFields.read({"type": name}).type
        assert NumberType.parse(str(type)) == type

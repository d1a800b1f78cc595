"""The ways in which people write a number type, and the modes that a vendor's type brings."""

import re
from typing import NamedTuple

from refmodel.errors import InputError

_N = r"(-?\d{1,9})"
_MODES = r"((?:,(?:ap|ac|sc)_[a-z_]+){0,2})"
_HLS_DEFAULTS = ("floor", "wrap")
_VHDL_DEFAULTS = ("half_even", "saturate")


class Named(NamedTuple):
    """What a type's name says. Only a vendor's type has modes."""

    signed: bool
    bits: int
    fraction: int
    rounding: str | None = None
    overflow: str | None = None


def read_type_name(text: str) -> Named:
    name = re.sub(r"\s+", "", text).lower()
    if m := re.fullmatch(rf"([su]){_N}(?:f{_N})?", name):
        return Named(m[1] == "s", int(m[2]), int(m[3] or 0))
    if m := re.fullmatch(rf"(u?)int{_N}(?:_t)?", name):
        return Named(not m[1], int(m[2]), 0)
    if m := re.fullmatch(rf"(?:ap|sc)_(u?)int<{_N}>", name):
        return Named(not m[1], int(m[2]), 0, *_HLS_DEFAULTS)
    if m := re.fullmatch(rf"ac_int<{_N}(?:,(true|false))?>", name):
        return Named(m[2] != "false", int(m[1]), 0, *_HLS_DEFAULTS)
    if m := re.fullmatch(rf"(?:ap|sc)_(u?)fixed<{_N},{_N}{_MODES}(?:,{_N})?>", name):
        rounding, overflow = _hls_modes(m[4])
        # The last argument counts saturation bits, which only a wrapping type looks at.
        if int(m[5] or 0) and overflow.endswith("wrap"):
            raise InputError(
                f"{text!r} wraps with {m[5]} saturation bits, which no overflow mode does; "
                'for a signed type with one, drop it and give overflow = "keep_sign"'
            )
        return Named(not m[1], int(m[2]), int(m[2]) - int(m[3]), rounding, overflow)
    if m := re.fullmatch(rf"ac_fixed<{_N},{_N}(?:,(true|false){_MODES})?>", name):
        return Named(m[3] != "false", int(m[1]), int(m[1]) - int(m[2]), *_hls_modes(m[4] or ""))
    if m := re.fullmatch(rf"([su])fixed\({_N}downto{_N}\)", name):
        return Named(m[1] == "s", int(m[2]) - int(m[3]) + 1, -int(m[3]), *_VHDL_DEFAULTS)
    if m := re.fullmatch(r"([su])fix(\d{1,9})(?:_e(n?)(\d{1,9}))?", name):
        return Named(m[1] == "s", int(m[2]), int(m[4] or 0) * (1 if m[3] else -1))
    if m := re.fullmatch(r"q(\d{1,9})\.(\d{1,9})", name):
        bits = int(m[1]) + int(m[2])
        raise InputError(
            f"{text!r} is read two ways; write s{bits}f{m[2]} if the {m[1]} integer bits "
            f"include the sign, or s{bits + 1}f{m[2]} if the sign is extra"
        )
    raise InputError(
        f"{text!r} is not a number type; write one like s16f8 (signed, 16 bits, 8 of them "
        "fraction), u8, int8, bipolar, ap_fixed<16,8,AP_RND,AP_SAT>, ac_fixed<16,8,true>, "
        "sfixed(7 downto -8) or sfix16_En8"
    )


def _hls_modes(arguments: str) -> tuple[str, str]:
    given = arguments.split(",")[1:]
    rounding, overflow = (*given, *_HLS_DEFAULTS[len(given) :])
    return rounding, overflow

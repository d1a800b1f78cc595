"""c: a header with one array, for C and C++. Its reader is that of any source code."""

import re
import zlib

from refmodel.fixed import Array
from refmodel.memory import printing
from refmodel.memory.formats.writer import Writer, decimal_bound
from refmodel.memory.lanes import pack
from refmodel.memory.storage import Contents, Storage
from refmodel.memory.words import limb_count, limb_type

_LEAST = str(-(1 << 63)).encode()  # C has no literal for it


def _identifier(name: str) -> str:
    """A name with more than dots to replace gets a checksum, which keeps it apart from others."""
    plain = "_".join(["refmodel", *re.findall("[A-Za-z0-9]+", name)])
    if re.fullmatch("[A-Za-z0-9]+([._][A-Za-z0-9]+)*", name):
        return plain
    return f"{plain}_{_checksum(name)}"


def _checksum(text: str) -> str:
    return f"{zlib.crc32(ascii(text).encode()):08x}"


def _head(contents: Contents) -> bytes:
    storage, name = contents.storage, _identifier(contents.name)
    about = f"{'x'.join(map(str, storage.order.shape))} {storage.type}, layout {storage.order}"
    if contents.cases is not None:
        about += f", {contents.cases} cases"
    element, size = storage.type.dtype, f"[{contents.words}]"
    if storage.lanes > 1:
        about += f", {storage.lanes} lanes, {storage.lane_order} first"
        element = limb_type(storage.width)
    if storage.width > 64:
        about += ", least significant 64 bits first"
        size += f"[{limb_count(storage.width)}]"
    guard = f"{name}_{_checksum(contents.name + about)}_h".upper()
    return (
        f"/* {about} */\n#ifndef {guard}\n#define {guard}\n\n#include <stdint.h>\n\n"
        "#ifdef __GNUC__\n__attribute__((unused))\n#endif\n"
        f"static const {element.name}_t {name}{size} = {{\n"
    ).encode()


def _body(contents: Contents, elements: Array, address: int) -> bytes | memoryview:
    storage, type = contents.storage, contents.storage.type
    if storage.lanes == 1:
        end = b"u,\n" if type.bits == 64 and not type.signed else b",\n"
        text = printing.integer_lines(elements[:, 0], type, end)
        return text.replace(_LEAST, b"INT64_MIN") if type.bits == 64 else text
    bits = pack(elements, storage)
    if storage.width <= 64:
        return printing.lines([b"0x", printing.hex_field(bits, storage.width), b",\n"]).data
    limbs = printing.lines([b"0x", printing.hex_field(bits.reshape(-1, 1), 64), b","])
    return printing.lines([b"{", limbs.reshape(len(bits), -1)[:, :-1], b"},\n"]).data


def _word_bound(storage: Storage) -> int:
    if storage.lanes == 1:
        return decimal_bound(storage.width) + 3
    return 19 * limb_count(storage.width) + 3


WRITER = Writer(_body, _word_bound, _head, lambda contents: b"};\n\n#endif\n")

"""mif: Intel's memory initialisation file."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from refmodel import limits
from refmodel.errors import InputError, unknown_name
from refmodel.fixed import Array
from refmodel.memory import printing
from refmodel.memory.addresses import Block, in_address_order, read_addresses
from refmodel.memory.decoding import declared_decoder
from refmodel.memory.formats.writer import Writer
from refmodel.memory.lanes import pack
from refmodel.memory.storage import Contents, Selection, Storage
from refmodel.memory.text import Chunk, Comments, chunks, shown, split_header
from refmodel.memory.tokens import Tokens
from refmodel.memory.words import Words, limb_type

_COMMENTS = Comments((b"--",), (b"%", b"%"))
_RADICES = {"BIN": "bin", "OCT": "oct", "HEX": "hex", "DEC": "dec", "UNS": "dec"}
_BEGIN = re.compile(rb"\bCONTENT\s++BEGIN\b", re.IGNORECASE)
_END = re.compile(rb"(?<![^\s;])END\s*+;?\s*+\Z", re.IGNORECASE)
_RANGE = re.compile(rb"\[[ \t]*+(\w++)[ \t]*+\.\.[ \t]*+(\w++)[ \t]*+\]")
_ENTRY = re.compile(rb"\s*+[^\s:;,]++\s*+:[\s,]*+[^\s:;,][^:;]*+;")


def _head(contents: Contents) -> bytes:
    return (
        f"DEPTH = {contents.words};\nWIDTH = {contents.storage.width};\n"
        "ADDRESS_RADIX = HEX;\nDATA_RADIX = HEX;\nCONTENT BEGIN\n"
    ).encode()


def _body(contents: Contents, elements: Array, address: int) -> memoryview:
    address_bits = max(contents.words - 1, 1).bit_length()
    addresses = np.arange(address, address + len(elements), dtype=limb_type(address_bits))
    label = printing.hex_field(addresses[:, None], address_bits)
    digits = printing.hex_field(pack(elements, contents.storage), contents.storage.width)
    return printing.lines([label, b" : ", digits, b";\n"]).data


WRITER = Writer(_body, lambda storage: -(-storage.width // 4) + 13, _head, lambda _: b"END;\n")


def read(path: Path, storage: Storage, selection: Selection) -> Iterator[Words]:
    header, stream = split_header(
        chunks(path, _COMMENTS, storage.word_bytes),
        _BEGIN,
        "has no `CONTENT BEGIN`, so it is not an Intel mif file; "
        "for a Xilinx .mif, which is lines of binary digits, give the format bin",
    )
    fields = _fields(header)
    depth = _size(fields, "DEPTH", limits.ADDRESS)
    width = _size(fields, "WIDTH", limits.WORD_BITS)
    if width < storage.width:
        raise InputError(
            f"WIDTH is {width}, but a word of {storage.lanes} x {storage.type} has "
            f"{storage.width} bits; check the type and lanes"
        )
    address_radix, data_radix = (_radix(fields, key) for key in ("ADDRESS_RADIX", "DATA_RADIX"))
    decode = declared_decoder(_RADICES[data_radix], width, data_radix == "DEC", storage)

    def blocks() -> Iterator[Block]:
        reached = 0
        for chunk in _whole_entries(stream):
            labels, data, counts = _entries(chunk)
            block = _placed(decode(data), labels, counts, _RADICES[address_radix])
            if block.stops.max() > depth:
                problem = f"reaches past DEPTH = {depth}; correct one of them"
                raise labels.place(int(block.stops.argmax())).error(problem)
            reached = max(reached, int(block.stops.max()))
            yield block
        # DEPTH is often rounded up, so only a case that ends just there is filled to its end.
        ends_at_depth = (depth - selection.skip) % storage.depth == 0
        if selection.as_loaded and ends_at_depth and depth - storage.depth < reached < depth:
            yield Block.following(decode(Tokens.of([b"0"])), depth - 1)

    return in_address_order(blocks(), selection, zero_gaps=selection.as_loaded)


def _fields(header: bytes) -> dict[str, str]:
    fields: dict[str, str] = {}
    for key, value in re.findall(rb"\b(\w++)\s*+=\s*+([^\s;]*+)", header.upper()):
        if fields.setdefault(shown(key), shown(value)) != shown(value):
            raise InputError(f"gives {shown(key)} twice; remove one")
    return fields


def _size(fields: dict[str, str], key: str, limit: int) -> int:
    if not re.fullmatch("[0-9]+", fields.get(key, "")):
        raise InputError(f"needs a line such as `{key} = 16;`, in decimal, before CONTENT BEGIN")
    limits.require(key, int(fields[key]), limit, "correct it")
    return int(fields[key])


def _radix(fields: dict[str, str], key: str) -> str:
    name = fields.get(key, "HEX")  # Intel's default
    if name not in _RADICES:
        raise unknown_name(key, name, _RADICES)
    return name


def _whole_entries(stream: Iterator[Chunk]) -> Iterator[Chunk]:
    """The text before END, cut after semicolons."""
    held: list[Chunk] = []
    for chunk in stream:
        text = chunk.text
        cut = text.rfind(b";", 0, max(text.rfind(b";"), 0)) + 1  # the last may be that of END
        if cut:
            held.append(Chunk(text[:cut], chunk.line))
            yield Chunk(b"".join(part.text for part in held), held[0].line)
            held = []
        held.append(chunk.part(cut))
    last = Chunk(b"".join(part.text for part in held), held[0].line)
    end = _END.search(last.text)
    if not end:
        raise InputError("does not finish with `END;`, so it seems cut off; write it again")
    if last.text[: end.start()].strip():
        yield last.part(0, end.start())


def _entries(chunk: Chunk) -> tuple[Tokens, Tokens, Array]:
    """The address or range of each entry, all the words, and how many each entry has."""
    if b"[" in chunk.text:
        chunk = Chunk(_RANGE.sub(rb"[\1..\2]", chunk.text), chunk.line)
    tokens = Tokens.split(chunk, b":;,")
    codes = np.frombuffer(chunk.text, np.uint8)
    marks = np.flatnonzero((codes == ord(":")) | (codes == ord(";")))
    firsts, stops = tokens.before(marks[0::2]), tokens.before(marks[1::2])
    if not (
        len(firsts) > 0
        and codes.take(marks).tobytes() == b":;" * len(firsts)
        and firsts[0] == 1
        and stops[-1] == len(tokens)
        and np.array_equal(firsts[1:], stops[:-1] + 1)
        and (stops > firsts).all()
    ):
        at = 0
        while entry := _ENTRY.match(chunk.text, at):
            at = entry.end()
        at = len(chunk.text) - len(chunk.text[at:].lstrip())
        raise chunk.error(at, "is not an entry; write `address : word;` or `[first..last] : word;`")
    if len(tokens) == 2 * len(firsts):
        return tokens[0::2], tokens[1::2], stops - firsts
    return tokens[firsts - 1], tokens.without(firsts - 1), stops - firsts


def _placed(words: Words, labels: Tokens, counts: Array, radix: str) -> Block:
    if b"[" not in labels.chunk.text:
        return Block.at(words, read_addresses(labels, radix), counts)
    rows = np.flatnonzero(labels.character(0) == ord("["))
    ranges = labels[rows]
    starts, ends = labels.starts.copy(), labels.ends.copy()
    for row, text in zip(rows.tolist(), ranges.texts(), strict=True):
        if not _RANGE.fullmatch(text):
            raise labels.place(row).error("is not a range; write one like [0..15]")
        ends[row] = starts[row] + text.index(b".")
        starts[row] += 1
    block = Block.at(words, read_addresses(Tokens(labels.chunk, starts, ends), radix), counts)
    stops = block.stops.copy()
    stops[rows] = read_addresses(Tokens(labels.chunk, ends[rows] + 2, ranges.ends - 1), radix) + 1
    short = stops < block.stops
    if short.any():
        problem = "runs backwards, or has more words than addresses; correct it"
        raise labels.place(int(short.argmax())).error(problem)
    return replace(block, stops=stops)

"""Tokens to words, in any radix. A decoder remembers how its file has spelt numbers so far."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np

from refmodel.errors import InputError
from refmodel.fixed import Array, NumberType
from refmodel.memory import digits
from refmodel.memory.digits import BASES, DIGIT_BITS
from refmodel.memory.spelling import other_radix, plain_digits
from refmodel.memory.storage import Storage
from refmodel.memory.text import Chunk
from refmodel.memory.tokens import Tokens, even_matrix
from refmodel.memory.words import Words, fitted, flags, joined, limb_type, ones, resized

_FIRST_WORD = re.compile(rb"([0-9a-fA-F]+)(,?\r?\n|[ ,])")
_ICARUS_COMMENT = re.compile(rb"//(?<![^\n]//) 0x[0-9a-f]{8}\n")
_PROOFS = {"hex": re.compile(rb"[a-fA-F]"), "dec": re.compile(rb"[-2-9]")}
_SAMPLE = 256


class Decoder:
    """Reads words of `lanes` elements of `type`.

    A radix that the user gave is `doubted`: text that looks like another one is refused.
    """

    def __init__(self, radix: str, type: NumberType, lanes: int = 1, doubted: bool = False):
        self.radix, self.type, self.lanes = radix, type, lanes
        self.doubted = doubted and radix in _PROOFS
        self.width = type.bits * lanes
        self.bare_lengths: set[int] = set()  # of hex words that did not start with 0x
        self.has_prefixes = False
        self.signed_only = False  # a decimal above the signed range is then never a bit pattern

    def __call__(self, tokens: Tokens) -> Words:
        if not len(tokens):
            return Words(self.width, resized(np.zeros((0, 1), np.uint8), self.width), tokens.place)
        words = joined([self._batch(batch) for batch in tokens.batches()])
        self._doubt(words, lambda: tokens)
        return words

    def even(self, chunk: Chunk) -> Words | None:
        """The words of a chunk that has only hex or binary words of one length, else None."""
        text = chunk.raw
        if self.radix not in DIGIT_BITS or chunk.abrupt:
            return None
        if b"/" in text:
            text = _without_icarus_comments(text)
        if not (first := _FIRST_WORD.match(text)):
            return None
        length = len(first[1])
        matrix = even_matrix(text, length, first[2], digits.pattern_columns(length, self.radix))
        bits = None if matrix is None else digits.pattern_limbs(matrix, self.radix)
        if bits is None:
            return None
        self.bare_lengths.add(length)
        self.doubted = self.doubted and not _PROOFS[self.radix].search(text, 0, _SAMPLE)
        tokens = cache(lambda: Tokens.listed(chunk))
        read = Words(length * DIGIT_BITS[self.radix], bits, lambda row: tokens().place(row))
        words = fitted(read, self.width, self.type.signed)
        if words.unfit is not None or read.width >= self.width + 4:
            self._doubt(words, tokens)
        return words

    def _batch(self, tokens: Tokens) -> Words:
        if tokens.lengths.min() == 0:
            raise tokens.place(int(tokens.lengths.argmin())).error("is empty; give it a value")
        decode = self._patterns if self.radix in DIGIT_BITS else self._numbers
        words = decode(tokens, tokens, False)
        if words is not None:
            return words
        if literals := self._without_sizes(tokens):
            words = decode(literals, tokens, False)
            if words is not None and words.unfit is None and words.negative is None:
                return words
        bare = self._without_prefixes(tokens) if self.radix == "hex" else tokens
        words = None if bare is tokens else decode(bare, tokens, False)
        if words is not None:
            return words
        plain = self._respelt(bare, tokens)
        runs, at = [], 0
        for batch in plain.batches():
            run = decode(batch, tokens[at : at + len(batch)], True)
            assert run is not None, "plain digits always decode"
            runs.append(run)
            at += len(batch)
        return joined(runs)

    def _without_sizes(self, tokens: Tokens) -> Tokens | None:
        """The digits, if all are Verilog literals of the word's own width, such as 8'h1f."""
        prefix = f"{self.width}'{self.radix[0]}".encode()
        if tokens.lengths.min() <= len(prefix):
            return None
        has_prefix = tokens.window(0, len(prefix)).tobytes() == prefix * len(tokens)
        return tokens.without_first(len(prefix)) if has_prefix else None

    def _respelt(self, bare: Tokens, tokens: Tokens) -> Tokens:
        texts = bare.texts()
        plain = {}
        distinct = list(dict.fromkeys(texts))
        if self.radix == "bin":  # of the bad words, one with a letter shows the true radix best
            distinct.sort(key=bytes.isdigit)
        for text in distinct:
            try:
                plain[text] = plain_digits(text, self.radix, self.type, self.lanes)
            except InputError as error:
                raise tokens.place(texts.index(text)).error(str(error)) from None
        return Tokens.of([plain[text] for text in texts])

    def _patterns(self, tokens: Tokens, source: Tokens, plain: bool) -> Words | None:
        """Hex or binary words. None if the spelling needs a closer look, unless it is `plain`."""
        matrix = tokens.matrix(digits.pattern_columns(tokens.longest, self.radix))
        bits, unknown = digits.pattern_limbs(matrix, self.radix), None
        tops = tokens.lengths * DIGIT_BITS[self.radix]
        if bits is None:
            first = tokens.character(0)
            if not plain and ((first == ord("-")) | self._prefixed(tokens)).any():
                return None
            marks = digits.marked(matrix)
            zero, full = np.uint8(ord("0")), np.uint8(ord("f" if self.radix == "hex" else "1"))
            bits = digits.pattern_limbs(matrix * ~marks + zero * marks, self.radix)
            unknown = digits.pattern_limbs(zero * ~marks + full * marks, self.radix)
            if bits is None or unknown is None:
                return None
            room = max(self.width, 8 * bits.itemsize * bits.shape[1])
            bits, unknown = resized(bits, room), resized(unknown, room)
            # As in Verilog, a short word that starts with x is unknown all the way up.
            above = ones(self.width, bits) & ~ones(tops, bits)
            unknown = np.where(digits.marked(first)[:, None], unknown | above, unknown)
        if tokens is source:
            self.bare_lengths.add(tokens.longest)
        read = Words(self.width, bits, source.place, unknown)
        return fitted(read, self.width, self.type.signed, tops)

    def _prefixed(self, tokens: Tokens) -> Array:
        starts: Array = (tokens.character(0) == ord("0")) & (tokens.character(1) | 32 == ord("x"))
        return starts & (tokens.lengths > 2) & (self.radix == "hex")

    def _without_prefixes(self, tokens: Tokens) -> Tokens:
        """Drop each `0x` that is a prefix. Simulators print a zero and an unknown digit alike."""
        prefixed, lengths = self._prefixed(tokens), tokens.lengths
        if not prefixed.any():
            return tokens
        needed = -(-self.width // 4)
        self.bare_lengths.update(np.flatnonzero(np.bincount(lengths[~prefixed])).tolist())
        if self.bare_lengths - {1}:  # C's %#x prints zero bare
            prefixed &= ~np.isin(lengths, [needed, *self.bare_lengths])
        elif not self.has_prefixes and needed <= lengths.min() == tokens.longest < needed + 2:
            raise tokens.place(0).error(
                f"is read two ways: 0x may be a prefix, or the x an unknown digit of a "
                f"{self.width}-bit word; if it is a prefix, remove it or pad to {needed} digits"
            )
        self.has_prefixes |= bool(prefixed.any())
        return tokens.without_first(2 * prefixed)

    def _numbers(self, tokens: Tokens, source: Tokens, plain: bool) -> Words | None:
        """Decimal or octal words, or None as for `_patterns`."""
        base = BASES[self.radix]
        negative = (tokens.character(0) == ord("-")) & (tokens.lengths > 1) & (base == 10)
        body = tokens.without_first(negative) if negative.any() else tokens
        values = body.matrix(digits.whole_groups(body.longest))
        values ^= ord("0")
        lost = None
        if values.max() >= base:
            lost = digits.marked(tokens.character(0)) & (tokens.lengths == 1)
            values[lost] = 0
            if values.max() >= base:
                return None
        groups = digits.group_values(values, base)
        if body.longest <= 18 and self.width < 64:
            numbers = digits.small_numbers(groups, base).view(np.int64)
            if body is not tokens:
                numbers = numbers * (1 - 2 * negative.view(np.int8))
            words = self._small(numbers, source)
        else:
            bits = digits.wide_numbers(groups, negative, base, self.width)
            words = fitted(
                Words(64 * bits.shape[1], bits, source.place), self.width, self.type.signed
            )
        if lost is not None:
            words = replace(words, unknown=ones(self.width, words.bits) * lost[:, None])
        if not self.type.signed:
            return words
        limb, bit = divmod(self.width - 1, 64)
        sign = words.bits[:, limb] >= 1 << bit
        if self.signed_only:
            unfit = sign & ~negative
            unfit = unfit if words.unfit is None else unfit | words.unfit
            words = replace(words, unfit=flags(unfit))
        if base == 10:
            words = replace(words, negative=flags(negative & sign), decimal=True)
        return words

    def _small(self, numbers: Array, source: Tokens) -> Words:
        low, high = -(1 << self.width - 1) if self.type.signed else 0, (1 << self.width) - 1
        fits = low <= numbers.min() and numbers.max() <= high
        bits = numbers.astype(limb_type(self.width))[:, None] & high
        unfit = None if fits else (numbers < low) | (numbers > high)
        return Words(self.width, bits, source.place, None, unfit)

    def _doubt(self, words: Words, tokens: Callable[[], Tokens]) -> None:
        """Check the radix, once, on the first words that another radix would read otherwise."""
        if not self.doubted:
            return
        telling = (words.bits[:, 0] > 1) | words.bits[:, 1:].any(axis=1)
        if words.unfit is not None:
            telling |= words.unfit
        if not telling.any():
            return
        self.doubted = False
        row = int(telling.argmax())
        if _PROOFS[self.radix].search(b"".join(tokens()[row : row + _SAMPLE].texts())):
            return
        if advice := other_radix(set(tokens().texts()), self.radix, self.width):
            raise words.place(row).error(f"is unlikely to be {self.radix}; {advice}")


def _without_icarus_comments(text: bytes) -> bytes:
    """Icarus writes one before every 16 words, so most can be cut out as columns of a matrix."""
    found = list(islice(_ICARUS_COMMENT.finditer(text), 2))
    if len(found) == 2:
        start, period = found[0].start(), found[1].start() - found[0].start()
        rows = (len(text) - start) // period
        matrix = np.frombuffer(text, np.uint8, rows * period, start).reshape(rows, period)
        size = len(found[0][0])
        comments = matrix[:, :size].T.copy()
        in_line = (comments[2:-1] >= ord(" ")).all() and (comments[-1] == ord("\n")).all()
        at_line_start = (matrix[:, -1] == ord("\n")).all()
        if in_line and at_line_start and (comments[:2] == ord("/")).all():
            rest = _ICARUS_COMMENT.sub(b"", text[start + matrix.size :])
            return text[:start] + matrix[:, size:].tobytes() + rest
    return _ICARUS_COMMENT.sub(b"", text)


def declared_decoder(
    radix: str, width: int, signed: bool, storage: Storage
) -> Callable[[Tokens], Words]:
    """Reads a file that states the `width` of its words, and whether decimals are `signed`."""
    if signed and storage.type.signed:
        decoder = Decoder(radix, storage.type, storage.lanes)
        decoder.signed_only = width > storage.width
        return decoder
    if width == storage.width and not signed:
        return Decoder(radix, storage.type, storage.lanes)
    decoder = Decoder(radix, NumberType(signed, width))
    return lambda tokens: fitted(decoder(tokens), storage.width, storage.type.signed)

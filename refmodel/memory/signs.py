"""Words whose sign is in doubt. In s8, 200 and 000000c8 are either -56 or too large.

A file shows which it means by how it writes its other negative numbers. A minus sign, or ones
above the width, make every word a number in its own right.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.memory.storage import Storage
from refmodel.memory.words import Place, Words


class SignDoubt(InputError):
    """The message gives the two readings. The caller knows the option for each, and adds them."""


def one_convention(runs: Iterable[Words], storage: Storage, mark: bool) -> Iterator[Words]:
    """Refuse the words that are in doubt or, with `mark`, make them unfit while there is time."""
    if not storage.type.signed or storage.signs == "masked" or storage.format in ("npy", "real"):
        yield from runs
        return
    negative: Place | None = None
    passed: Place | None = None  # the first word that was taken for a masked negative number
    for words in runs:
        if negative is None and words.negative is not None:
            negative = words.place(int(words.negative.argmax()))
        if negative and passed:
            raise _doubt(passed, negative, storage)
        needs_minus = words.decimal and storage.signs == "written" and storage.lanes == 1
        if passed is None and (masked := _masked(words)).any():
            first = words.place(int(masked.argmax()))
            if not (negative or needs_minus):
                passed = first
            elif mark:
                unfit = masked if words.unfit is None else masked | words.unfit
                words = replace(words, unfit=unfit)
            else:
                raise _doubt(first, negative, storage)
        yield words


def _masked(words: Words) -> Array:
    """The sound words whose sign bit is set, though they were not written as negative."""
    limb, bit = divmod(words.width - 1, 64)
    masked: Array = words.bits[:, limb] >= 1 << bit
    for other in (words.negative, words.unfit):
        if other is not None:
            masked &= ~other
    if words.unknown is not None:
        masked &= ~words.unknown.any(axis=1)
    return masked


def _doubt(word: Place, negative: Place | None, storage: Storage) -> SignDoubt:
    problem = f"is too large for {storage.width} signed bits as a number, and negative as bits"
    if negative:
        where = "" if negative.line is None else f" on line {negative.line}"
        problem += f", but {negative.text!r}{where} is written with its sign"
    return SignDoubt(str(word.error(problem)))

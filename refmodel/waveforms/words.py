"""The samples of a bus as the words of a dump."""

from collections.abc import Iterator
from dataclasses import dataclass

from refmodel.errors import InputError
from refmodel.memory import Selection, Storage
from refmodel.memory.words import Place, Words, fitted, ones, resized, run_length
from refmodel.waveforms.request import Sampled, Values

_LONGEST_TEXT = 64


def text(sampled: Sampled, values: Values, row: int) -> str:
    """One word in hex, with an x for each digit that has an unknown bit."""
    if sampled.in_doubt[row]:
        return "valid is x"
    digits = -(-sampled.width // 4)
    word, doubts = (
        f"{0 if limbs is None else int.from_bytes(limbs[row].tobytes(), 'little'):0{digits}x}"
        for limbs in values
    )
    whole = "".join(own if doubt == "0" else "x" for own, doubt in zip(word, doubts, strict=True))
    return whole if len(whole) <= _LONGEST_TEXT else whole[:_LONGEST_TEXT] + "..."


@dataclass(frozen=True, eq=False)
class BusWords:
    """Stands in for the reader of a file's format."""

    sampled: Sampled

    def __call__(self, storage: Storage, selection: Selection) -> Iterator[Words]:
        """Bits above a word must be zeros or, for one signed lane, copies of its sign."""
        width, chosen = self.sampled.width, selection.within(0, len(self.sampled.times))
        step = run_length(max(width, storage.width))
        for start in range(chosen.start, chosen.stop, step):
            run = self._run(start, min(start + step, chosen.stop))
            yield fitted(run, storage.width, storage.type.signed and storage.lanes == 1)

    def _run(self, start: int, stop: int) -> Words:
        sampled, width = self.sampled, self.sampled.width
        bits, unknown = sampled.values

        def place(row: int) -> Place:
            at = start + row
            return Place(None, text(sampled, sampled.values, at), time=int(sampled.times[at]))

        if unknown is not None:
            unknown = resized(unknown[start:stop] & ones(width, unknown), width)
        return Words(width, resized(bits[start:stop], width), place, unknown)

    def require_suited(self, storage: Storage) -> None:
        """Refuse a bus that is plainly not of this many lanes of this type."""
        name, width, bits = self.sampled.name, self.sampled.width, storage.type.bits
        word = f"{storage.lanes} lanes of {storage.type}" if storage.lanes > 1 else storage.type
        problem = f"{name} has {width} bits, but a word of {word} has {storage.width}"
        lanes = f"give --lanes {width // bits}, or " if width % bits == 0 else ""
        if width < storage.width:
            raise InputError(f"{problem}; {lanes}name another bus, or another --layer")
        if width > storage.width:
            runs = self(storage, Selection())
            unfit = sum(int(run.unfit.sum()) for run in runs if run.unfit is not None)
            if 2 * unfit > len(self.sampled.times):
                part = f"--signal '{name}[{storage.width - 1}:0]'"
                raise InputError(
                    f"{problem}, and most samples use the rest; {lanes}name a part, as in {part}"
                )

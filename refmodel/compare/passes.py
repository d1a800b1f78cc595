"""In which passes a dump of partial sums is wrong, and what the earliest of them shows."""

from typing import Any

import numpy as np

from refmodel.diagnosis.mismatch import Seen
from refmodel.fixed import Array
from refmodel.network.partials import Partials, place

_LEAST_LOST_BITS = 8  # errors that are all multiples of a lower power of two could be luck


class Passes:
    def __init__(self, partials: Partials) -> None:
        self._partials, self.count = partials, partials.shape[0]
        self._mismatches = np.zeros(self.count, np.int64)
        self._first: dict[str, int] = {}
        """The first wrong sum of the earliest wrong pass."""
        self._wrong_bits = 0
        """Those in which any known value differs."""

    def add(self, first_case: int, golden: Array, seen: Seen, wrong: Array) -> None:
        """A batch that has a mismatch."""
        counts = wrong.sum(axis=(0, 2, 3, 4))
        self._mismatches += counts
        number = int(np.flatnonzero(counts)[0])
        if number < self._first.get("pass", self.count):
            in_pass = wrong[:, number]
            case, channel, row, column = map(int, np.unravel_index(in_pass.argmax(), in_pass.shape))
            self._first = {"case": first_case + case, "pass": number, "channel": channel}
            self._first |= {"height": row, "width": column}
        known = wrong & seen.known
        self._wrong_bits |= int(np.bitwise_or.reduce(seen.values[known] ^ golden[known]))

    @property
    def wrong(self) -> list[int]:
        return [int(number) for number in np.flatnonzero(self._mismatches)]

    def first_words(self) -> str:
        case, *at = self._first.values()
        counters = self._partials.counters(at[0])
        loops = " and ".join(f"{loop} is {value}" for loop, value in counters.items())
        return f"It first goes wrong at {place(at)} of case {case}, where {loops}."

    def hint(self) -> str:
        right_bits = (self._wrong_bits & -self._wrong_bits).bit_length() - 1
        if right_bits >= _LEAST_LOST_BITS:
            return (
                f"the low {right_bits} bits of every known sum are right; look for a "
                f"{right_bits}-bit register, port or memory on the sum's way, or for a lost sign"
            )
        if self._first["pass"] == 0:
            return (
                "the first pass is already wrong; look at the products, at what the accumulator "
                "starts from, and at the dump's layout. A dump of the output can name the cause"
            )
        return (
            f"all passes before pass {self._first['pass']} are right; look at the taps that it "
            "adds, and at how the sums are stored and read back. "
            "A dump of the output can name the cause"
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "loop": str(self._partials.loop),
            "mismatches": self._mismatches.tolist(),
            "first_wrong": self._first or None,
        }

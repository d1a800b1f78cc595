"""Golden maps that are read from a set's files once, and gone through many times."""

from collections.abc import Iterable, Iterator
from itertools import count
from os import SEEK_END
from typing import IO
from weakref import WeakValueDictionary

import numpy as np

from refmodel.fixed import Array
from refmodel.network import Maps

_MEMORY_BYTES = 1 << 26


class Kept:
    """The first batches stay in memory, and the others go to a temporary file."""

    def __init__(self, batches: Iterable[Maps], file: IO[bytes]) -> None:
        self._coming, self._file, self._room = iter(batches), file, _MEMORY_BYTES
        self._batches: list[dict[str, Array | int]] = []
        """Each array, or where it is in the file."""
        self._in_use = WeakValueDictionary[int, Array]()

    def __iter__(self) -> Iterator[Maps]:
        for number in count():
            if number < len(self._batches):
                yield {name: self._loaded(kept) for name, kept in self._batches[number].items()}
            elif maps := next(self._coming, None):
                self._batches.append({name: self._stored(values) for name, values in maps.items()})
                yield maps
            else:
                return

    def _stored(self, values: Array) -> Array | int:
        if values.dtype.hasobject or (len(values) > 1 and values.strides[0] == 0):
            return values  # the second is one tensor that all cases share
        if values.nbytes <= self._room:
            self._room -= values.nbytes
            return values
        place = self._file.seek(0, SEEK_END)
        np.save(self._file, values)
        self._in_use[place] = values
        return place

    def _loaded(self, kept: Array | int) -> Array:
        if not isinstance(kept, int):
            return kept
        if (values := self._in_use.get(kept)) is None:
            self._file.seek(kept)
            values = self._in_use[kept] = np.load(self._file)
        return np.asarray(values)

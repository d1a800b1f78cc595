"""A set as its faults see it: the maps, and the files whose empty slots a design might read."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat

import numpy as np

from refmodel import memory
from refmodel.faults.catalogue.spare_lanes import slots_read
from refmodel.faults.subject import SLOTS
from refmodel.fixed import Array
from refmodel.network import Maps
from refmodel.order import MAP_AXES, Order
from refmodel.vectorset.opened import VectorSet


class Slotted:
    def __init__(self, vectors: VectorSet) -> None:
        self._vectors, files = vectors, vectors.storages
        self._read = slots_read(vectors.network, files)
        self.storages = files | self._read
        """Faults that are made from these need `batches`."""

    def batches(self, names: list[str], size: int, cases: int) -> Iterator[Maps]:
        streams = {name: self._stream(name, size, cases) for name in self._read}
        for maps in self._vectors.batches(names, size, cases):
            count = len(maps[names[0]])
            for name, stream in streams.items():
                slots = next(stream)
                maps[name] = np.broadcast_to(slots, (count, *slots.shape[1:]))
            yield maps

    def _stream(self, name: str, size: int, cases: int) -> Iterator[Array]:
        vectors, tensor, stored = self._vectors, name.removesuffix(SLOTS), self._read[name]
        flat = replace(stored, order=Order.plain(MAP_AXES, (1, 1, stored.depth * stored.lanes)))
        if tensor in vectors.network.inputs or tensor in vectors.network.varying:
            return vectors.streamed(tensor, flat, size, cases)
        return repeat(memory.read_tensor(vectors.path(vectors.files[tensor]), flat)[None])

"""Trying many faulty datapaths on a few outputs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from refmodel.faults.carry import Held
from refmodel.faults.datapath import PADDING, Back, Core, Datapath, Feed, Positions
from refmodel.fixed import Array
from refmodel.network import Maps, Network

_CHUNK_VALUES = 1 << 22


def outcomes(paths: Sequence[Datapath], sums_of: "Sums") -> Array:
    """The outputs of each datapath, as [window, channel, datapath]. Shared parts run once."""
    fronts: dict[Core, dict[Feed, None]] = defaultdict(dict)
    backs: dict[tuple[Back, int], list[int]] = defaultdict(list)
    for n, path in enumerate(paths):
        fronts[path.core][path.feed] = None
        backs[path.back, path.core.bounds.fraction].append(n)
    sums = {core: sums_of(core, list(feeds)) for core, feeds in fronts.items()}
    found = None
    for (back, fraction), numbers in backs.items():
        stacked = _joined([sums[paths[n].core][paths[n].feed] for n in numbers])
        outputs = back.at(sums_of.at).outputs(stacked, fraction)[..., 0]
        if found is None:
            found = np.empty((*outputs.shape[:2], len(paths)), outputs.dtype)
        found[:, :, numbers] = outputs
    assert found is not None
    return found


def _joined(sums: list[Array]) -> Array:
    is_mixed = len({values.dtype.kind for values in sums}) > 1  # numpy would make floats of those
    wide = is_mixed and any(values.dtype == np.uint64 for values in sums)
    return np.concatenate(sums, axis=2, dtype=object if wide else None, casting="unsafe")


class Sums:
    """The sums at some windows, for any core and feed. It remembers what it has worked out."""

    def __init__(
        self,
        at: Positions,
        cells: Callable[[Feed], list[Array]],
        carried: Callable[[Core, Feed], Array] | None = None,
    ) -> None:
        self.at, self._cells, self._carried = at, cells, carried
        self._known: dict[Core, dict[Feed, Array]] = defaultdict(dict)
        self._last: tuple[Feed, list[Array]] | None = None

    def __call__(self, core: Core, feeds: list[Feed]) -> Mapping[Feed, Array]:
        known = self._known[core]
        new = [feed for feed in feeds if feed not in known]
        if core.carry and self._carried:
            known |= {feed: self._carried(core, feed) for feed in new}
        elif new:
            by_input = zip(*map(self._cells_of, new), strict=True)
            sums = core.sums([np.concatenate(cells, axis=4) for cells in by_input], self.at)
            known |= {feed: sums[:, :, n : n + 1] for n, feed in enumerate(new)}
        return known

    def _cells_of(self, feed: Feed) -> list[Array]:
        if self._last is None or self._last[0] is not feed:
            self._last = feed, self._cells(feed)
        return self._last[1]


class Probe:
    """Some positions of one layer's output, and the windows of earlier layers that reach them."""

    def __init__(
        self, network: Network, paths: Mapping[str, Datapath], maps: Maps, target: str, at: Array
    ) -> None:
        """`at` numbers positions as in a row-major [case, row, column], in rising order."""
        self._network, self._paths, self._maps, self._target = network, paths, maps, target
        self._numbers = {target: at}
        self._sums: dict[str, Sums] = {}
        self.cells: dict[str, int] = {}
        """How many input values each layer reads for one datapath."""
        for layer in reversed(network.layers):
            if layer.name in self._numbers:
                places = self._places(layer.name)
                self.cells[layer.name] = places.size * layer.source.shape[0]
                for source in layer.inputs:
                    wanted = places[places != PADDING]
                    self._numbers[source] = np.union1d(self._numbers.get(source, wanted), wanted)

    def reaches(self, layer: str) -> bool:
        return layer in self.cells and len(self._numbers[layer]) > 0

    def windows(self, layer: str) -> int:
        return len(self._numbers[layer])

    def cells_after(self, layer: str) -> int:
        names = list(self.cells)  # the last layer first
        return sum(self.cells[name] for name in names[: names.index(layer)])

    def pick(self, values: Array) -> Array:
        """From whole maps of the target, [position, channel, 1]."""
        return self._pick(values, self._target)[..., 0]

    def outputs(self, layer: str, paths: Sequence[Datapath]) -> Iterator[Array]:
        """The target's values with each datapath in place of `layer`'s, in chunks of them."""
        fronts_share = len(paths) // len({(path.feed, path.core) for path in paths})
        size = self.windows(layer) * self._network.specs[layer].shape[0]
        size = max(size, self.cells[layer] // fronts_share, self.cells_after(layer))
        step = max(_CHUNK_VALUES // size, 1)
        for start in range(0, len(paths), step):
            yield self._onward(layer, outcomes(paths[start : start + step], self._sums_at(layer)))

    def _at(self, name: str) -> Positions:
        return Positions.numbered(self._numbers[name], *self._network.specs[name].shape[1:])

    def _pick(self, values: Array, name: str) -> Array:
        at = self._at(name)
        return np.moveaxis(values[at.case, :, at.row, at.column], 3, 1)

    def _places(self, name: str) -> Array:
        """The position numbers, in its inputs, of the cells of a layer's windows."""
        at, (_, rows, columns) = self._at(name), self._network[name].source.shape
        places = self._paths[name].feed.places(at)
        return np.where(places == PADDING, PADDING, at.case * rows * columns + places)

    def _sums_at(self, name: str) -> Sums:
        if name not in self._sums:
            at, path = self._at(name), self._paths[name]
            inputs = [self._maps[source] for source in self._network[name].inputs]
            usual = path.feed.cells(inputs, at)

            def cells(feed: Feed) -> list[Array]:
                return feed.dropping(usual) if feed.reads_as(path.feed) else feed.cells(inputs, at)

            def carried(core: Core, feed: Feed) -> Array:
                so_far = [x[: at.case.max() + 1] for x in inputs]
                return self._pick(Datapath(feed, core, path.back).whole_sums(so_far), name)

            self._sums[name] = Sums(at, cells, carried)
        return self._sums[name]

    def _onward(self, name: str, values: Array) -> Array:
        changed, count = {name: values}, values.shape[2]
        for layer in self._network.layers:
            if not self.reaches(layer.name) or changed.keys().isdisjoint(layer.inputs):
                continue
            path, at, places = (
                self._paths[layer.name],
                self._at(layer.name),
                self._places(layer.name),
            )
            cells = []
            for source in layer.inputs:
                known = changed.get(source)
                known = self._pick(self._maps[source], source)[..., 0] if known is None else known
                found = known.swapaxes(0, 1)[
                    :, np.searchsorted(self._numbers[source], places[..., 0, 0])
                ]
                if places.min() == PADDING:
                    found[:, places[..., 0, 0] == PADDING] = path.feed.pad
                cells.append(np.broadcast_to(found, (*found.shape[:4], count))[..., None])
            sums = path.core.sums(path.feed.dropping(cells), at)
            changed[layer.name] = path.back.at(at).outputs(sums, path.core.bounds.fraction)[..., 0]
        if self._target in changed:
            return changed[self._target]
        return np.repeat(self.pick(self._maps[self._target]), count, axis=2)


class Replay:
    """A network with some faulty layers, run over whole cases in their order."""

    def __init__(
        self, network: Network, models: Mapping[str, Datapath], faulty: Mapping[str, Datapath]
    ) -> None:
        self._network, self._models, self._faulty = network, models, faulty
        self._held: dict[str, Held] = defaultdict(dict)

    def __call__(self, golden: Maps, given: Maps | None = None) -> Maps:
        """`golden` has the maps of one batch, and `given` any faulty ones already worked out.

        A map that comes out unchanged is the very same array as in `golden`.
        """
        maps = golden | (given or {})
        for layer in self._network.layers:
            name = layer.name
            if name not in golden:
                continue
            inputs = [maps[source] for source in layer.inputs]
            if name in self._faulty:
                maps[name] = self._faulty[name].run(inputs, self._held[name])
            elif any(maps[source] is not golden[source] for source in layer.inputs):
                maps[name] = self._models[name].run(inputs)
            if maps[name] is not golden[name] and np.array_equal(maps[name], golden[name]):
                maps[name] = golden[name]
        return maps

"""Which files a set has, and how each tensor lies in them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from refmodel import limits, memory
from refmodel.errors import InputError, located
from refmodel.fixed import Array
from refmodel.layers.base import Layer
from refmodel.layers.tensors import Tensor
from refmodel.network import Network
from refmodel.network.partials import PARTIAL_AXES, Partials
from refmodel.order import MAP_AXES, OUTPUT_AXES, WEIGHT_AXES, Order, parse_terms
from refmodel.vectorset import trace
from refmodel.vectorset.opened import tensor_name
from refmodel.vectorset.packing import Packing


class File(NamedTuple):
    tensor: str
    storage: memory.Storage
    source: str | Array
    """Its name among a batch's maps, or the values of a tensor that all cases share."""
    is_operand: bool
    """Whether the design reads it. It must produce the others."""

    @property
    def name(self) -> str:
        return self.tensor + memory.suffix(self.storage.format)

    def encoder(self, cases: int) -> memory.Encoder:
        is_for_each_case = isinstance(self.source, str)
        return memory.Encoder(self.storage, cases if is_for_each_case else None, self.tensor)

    @property
    def keys(self) -> dict[str, Any]:
        """How a network file names it."""
        s = self.storage
        if s.format == "npy":
            return {"file": self.name}
        packed = {"lanes": s.lanes, "lane_order": s.lane_order} if s.lanes > 1 else {}
        return {"file": self.name, "format": s.format, "layout": str(s.order), **packed}


def map_layout(network: Network, name: str, layout: str) -> Order:
    """The order of one map. `loop` is the order in which its layer's loops finish outputs."""
    shape = network.specs[name].shape
    if layout.strip().lower() != "loop":
        return Order.layout(layout, MAP_AXES, shape, may_repeat=True)
    while name not in network.inputs and network.specs[name].shape == shape:
        layer = network[name]
        if layer.nest:
            finished = _whole_tiles(layer.nest.only(OUTPUT_AXES)).renamed({"depth": "channel"})
            return Order.layout(str(finished), MAP_AXES, shape)
        name = layer.inputs[0]  # a layer without loops passes values on as they come
    return Order.plain(MAP_AXES, shape)


def _whole_tiles(loops: Order) -> Order:
    """Only an axis's coarsest loop is trimmed, so a map smaller than one tile still fills it."""
    terms = []
    for term, trimmed in zip(loops.terms, loops.trimmed().terms, strict=True):
        is_inner = any(t.axis == term.axis and t.divisor > term.divisor for t in loops.terms)
        terms.append(term if is_inner else trimmed)
    return replace(loops, terms=tuple(terms))


def partials_layout(partials: Partials, layout: str) -> Order:
    """A map's layout, such as `hwc`, is that of each pass in turn."""
    if layout.strip().lower() == "loop":
        return _whole_tiles(partials.loop_layout)
    if "pass" not in layout.lower():
        layout = ",".join(["pass", *map(str, parse_terms(layout, MAP_AXES))])
    return Order.layout(layout, PARTIAL_AXES, partials.shape, may_repeat=True)


def planned(network: Network, packing: Packing, partials: Sequence[Partials] = ()) -> list[File]:
    if packing.format == "npy":
        packing = Packing.read([network], "npy")
    files = [_map_file(network, name, packing) for name in network.inputs]
    for layer in network.layers:
        for key, tensor in layer.tensors.items():
            file = _tensor_file(f"{layer.name}.{key}", tensor, packing)
            files.append(file._replace(source=file.tensor) if key in layer.per_case else file)
        files += [_partials_file(each, packing) for each in partials if each.layer is layer]
        files.append(_map_file(network, layer.name, packing))
    if packing.format == "real" and any(file.storage.type.is_bipolar for file in files):
        raise InputError("a bipolar tensor is stored as bits, not reals; use --format bin or hex")
    if packing.format not in memory.READABLE:  # the set must be able to read itself
        files += [file._replace(storage=replace(file.storage, format="hex")) for file in files]
    return files


def size_bound(files: Sequence[File], traced: Sequence[Layer[Any]], cases: int) -> int:
    """Of a set, in bytes. One past the limit is refused."""
    size = sum(file.encoder(cases).size_bound() for file in files)
    size += sum(map(trace.steps, traced)) * cases * trace.ROW_BYTES
    limits.require("the set's size in bytes", size, limits.SET_BYTES, "use fewer --cases")
    return size


def _map_file(network: Network, name: str, packing: Packing) -> File:
    tensor = tensor_name(network, name)
    with located(tensor):
        order = map_layout(network, name, packing.layout.of(tensor))
        type = network.specs[name].type
        storage = memory.Storage(type, order, packing.format, *packing.words(tensor))
    return File(tensor, storage, name, is_operand=name in network.inputs)


def _partials_file(partials: Partials, packing: Packing) -> File:
    name = partials.name
    with located(name):
        layout = packing.layout.of(name, "chw" if packing.format == "npy" else "loop")
        order = partials_layout(partials, layout)
        storage = memory.Storage(partials.spec.type, order, packing.format, *packing.words(name))
    return File(name, storage, name, is_operand=False)


def _tensor_file(name: str, tensor: Tensor, packing: Packing) -> File:
    with located(name):
        usual = packing.weight_layout if tensor.axes == WEIGHT_AXES else ",".join(tensor.axes)
        layout = packing.layout.of(name, usual)
        order = Order.layout(layout, tensor.axes, tensor.values.shape, may_repeat=True)
        is_rom = tensor.axes == ("index",)  # its address is the index, so a word is one entry
        words = packing.words(name, 1 if is_rom else packing.weight_lanes)
        storage = memory.Storage(tensor.type, order, packing.format, *words)
    return File(name, storage, tensor.values, is_operand=True)

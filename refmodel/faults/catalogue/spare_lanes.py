"""A sum that runs on to the end of its last tile, through the empty slots of the set's files.

The faulty node reads those files slot by slot, so it meets whatever they were filled with.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import prod

import numpy as np

from refmodel.datapath import Gather, Reduce
from refmodel.datapath.moves import Flip, Moves, Reshape, Take
from refmodel.faults.edits import change
from refmodel.faults.fault import Fault, fault
from refmodel.faults.subject import SLOTS, Subject, subjects
from refmodel.faults.wires import COMBINE
from refmodel.fixed import Array
from refmodel.memory import Storage
from refmodel.network import Network
from refmodel.order import TAP_AXES, Order, Term

KIND = "spare_lanes"
_NOUNS = {"channel": "input channels", "i": "kernel rows", "j": "kernel columns"}


def slots_read(network: Network, files: Mapping[str, Storage]) -> dict[str, Storage]:
    """What these faults read, by names such as `input.slots`. A batch must have them."""
    gapped = {name + SLOTS: storage for name, storage in files.items() if storage.empty}
    if not gapped:
        return {}
    read = [
        subject.wiring[own + SLOTS]
        for subject in subjects(network, {**files, **gapped})
        for each in unmasked(subject)
        for own in (("input", "weights") if each.arguments == ("channel",) else ("weights",))
    ]
    return {name: gapped[name] for name in read}


def unmasked(subject: Subject) -> Iterator[Fault]:
    sum, gather = subject.model.combine, subject.model.gathers[0]
    if not isinstance(sum, Reduce) or "weights" + SLOTS not in subject.wiring:
        return
    stored = subject.files["weights"]
    if sum.weights.name != "weights" or stored.order.shape != (sum.depth, *sum.taps.shape):
        return
    for axis, size in zip(TAP_AXES, sum.taps.shape, strict=True):
        reach = _reach(stored, axis)
        if size < _tiled_reach(sum.taps, axis):  # the design's own tiles may be smaller
            reach = min(reach, _tiled_reach(sum.taps, axis))
        if axis == "channel":
            wider = _more_channels(subject, sum, reach)
        else:
            wider = None if sum.weights.moves else _more_cells(gather, axis, reach)
        if wider is not None and wider.cell_shape != gather.cell_shape:
            yield from _widened(subject, sum, wider, axis)


def _widened(subject: Subject, sum: Reduce, gather: Gather, axis: str) -> Iterator[Fault]:
    stored, (channels, rows, columns) = subject.files["weights"], gather.cell_shape
    shape = (sum.depth, channels // sum.groups, rows, columns)
    slots = _slots(stored, shape)
    if slots is None:
        return
    weights = replace(
        sum.weights,
        values=np.zeros(stored.depth * stored.lanes, sum.weights.values.dtype),
        name="weights" + SLOTS,
        varies=stored.type.range,
        moves=(Take(0, slots), Reshape(shape), *sum.weights.moves),
    )
    taps = _longer_loops(sum.taps, axis, shape[1:])
    spill = sum.spill and replace(
        sum.spill, loops=sum.spill.loops + len(taps.terms) - len(sum.taps.terms)
    )
    size, reach = (order.shape[TAP_AXES.index(axis)] for order in (sum.taps, taps))
    noun = "inputs" if gather.window is None else _NOUNS[axis]
    files = "input and weights" if axis == "channel" else "weights"
    yield fault(
        KIND,
        (axis,),
        change(COMBINE, weights=weights, taps=taps, spill=spill),
        change((), gathers=(gather,)),
        words=f"{{}} sums over {reach} {noun}, not {size}, and so takes in the empty slots of "
        f"its {files}",
    )


def _more_channels(subject: Subject, sum: Reduce, most: int) -> Gather | None:
    """A design's own maps have no file, so what their spare lanes hold is not known."""
    gather, is_plain = subject.model.gathers[0], all(isinstance(m, Flip) for m in sum.weights.moves)
    if gather.source != "input" or "input" + SLOTS not in subject.wiring:
        return None
    if sum.groups > 1 or not is_plain:
        return None
    stored, (_, rows, columns) = subject.files["input"], gather.shape
    match gather.moves:
        case ():
            shape = (min(most, _reach(stored, "channel")), rows, columns)
        case (Reshape(shape=(_, 1, 1)),):
            reach = _tiled_reach(stored.order, "channel") * rows * columns
            reach = stored.depth * stored.lanes if stored.row_major else reach
            shape = (min(most, reach), 1, 1)
        case _:
            return None
    slots = _slots(stored, (-(-prod(shape) // (rows * columns)), rows, columns), prod(shape))
    if slots is None:
        return None
    moves: Moves = (Take(2, slots), Reshape(shape))
    return replace(
        gather, source="input" + SLOTS, shape=(1, 1, stored.depth * stored.lanes), moves=moves
    )


def _more_cells(gather: Gather, axis: str, kernel: int) -> Gather | None:
    """The further cells lie over the map itself, or over its padding."""
    if gather.window is None:
        return None
    rows, columns = gather.window.rows, gather.window.columns
    old = rows if axis == "i" else columns
    new = old._replace(kernel=kernel, after=old.after + (kernel - old.kernel) * old.dilation)
    rows, columns = (new, columns) if axis == "i" else (rows, new)
    return replace(gather, window=replace(gather.window, rows=rows, columns=columns))


def _tiled_reach(order: Order, axis: str) -> int:
    """The size of an axis with its last tile filled."""
    loops = zip(order.terms, order.extents, strict=True)
    return 1 + sum(term.divisor * (extent - 1) for term, extent in loops if term.axis == axis)


def _reach(stored: Storage, axis: str) -> int:
    """How far along an axis a file has slots. Its outermost one runs on into the spare lanes."""
    order, at = stored.order, stored.order.axes.index(axis)
    if stored.row_major and prod(order.shape[:at]) == 1:
        return stored.depth * stored.lanes // prod(order.shape[at + 1 :])
    return _tiled_reach(order, axis)


def _slots(stored: Storage, shape: tuple[int, ...], count: int | None = None) -> Array | None:
    """The slots of a larger tensor's first `count` elements, if all that it adds are empty."""
    order, size = stored.order, stored.depth * stored.lanes
    slots: Array = replace(order, shape=shape).positions.ravel()[:count]
    own = np.full(shape, -1)
    own[tuple(map(slice, order.shape))] = order.positions
    own = own.ravel()[:count]
    is_empty = np.ones(size, bool)
    is_empty[: order.slots] = order.elements < 0
    if slots.max() >= size or not np.where(own < 0, is_empty[slots], slots == own).all():
        return None
    return slots


def _longer_loops(taps: Order, axis: str, shape: tuple[int, ...]) -> Order:
    """The same loops, of which the outermost along this axis runs as far as it must."""
    own = [term for term in taps.terms if term.axis == axis]
    if not own:
        return Order((Term(axis), *taps.terms), taps.axes, shape)
    longer = replace(taps, shape=shape)
    if _tiled_reach(longer, axis) >= shape[taps.axes.index(axis)]:
        return longer
    outermost = max(own, key=lambda term: (term.divisor, term.modulus))
    terms = (term._replace(modulus=None) if term == outermost else term for term in taps.terms)
    return replace(longer, terms=tuple(terms))


FAMILIES = (unmasked,)

"""Faults in what the arithmetic is given: misread inputs and weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from refmodel.datapath import (
    ForceBit,
    Largest,
    Limit,
    Map,
    MovePoint,
    Parameter,
    Reduce,
    Scale,
    Table,
)
from refmodel.datapath.moves import First, Flip, Move, Reshape, Roll, Transpose
from refmodel.faults.arrangement import misreadings
from refmodel.faults.edits import Edit, Insert
from refmodel.faults.fault import Fault, fault
from refmodel.faults.subject import Subject
from refmodel.faults.wires import STAGES, WEIGHTS, operand_path
from refmodel.fixed import NumberType


def _misread_types(type: NumberType) -> Iterator[tuple[str, NumberType]]:
    """The fault's kind, and the type that the bits are taken as."""
    if type.bits < 64 and not type.is_bipolar:
        yield "signedness", replace(type, signed=not type.signed)
    for bits in range(type.bits - 1, 1, -1):
        yield "operand_width", replace(type, bits=bits)


def _stuck(type: NumberType) -> Iterator[ForceBit]:
    for bit, value in product(range(type.bits), (0, 1)):
        yield ForceBit(type, bit, value, role="stuck")


def inputs(subject: Subject) -> Iterator[Fault]:
    node, combine = subject.model, subject.model.combine
    # Bits that are only moved, or that only make an address, have no sign to get wrong.
    only_moves = (
        isinstance(combine, Map) and not node.stages and not any(o.stages for o in combine.operands)
    )
    has_sign = not (only_moves or any(isinstance(stage, Table) for stage in node.stages))
    sources = [gather.source for gather in node.gathers]
    for source in dict.fromkeys(s for s in sources if s in subject.layer.wiring):
        paths = [operand_path(n) for n, other in enumerate(sources) if other == source]
        type = combine.operands[sources.index(source)].type
        for kind, read in _misread_types(type):
            edits: list[Edit] = [Insert(p, (Limit(read, role="port"),), 0) for p in paths]
            if isinstance(combine, Largest) and combine.gives == "value":
                edits.append(Insert(STAGES, (Limit(type, role="port"),), 0))  # it passes bits on
            if kind == "operand_width":
                yield fault(kind, (source, read.bits), *edits)
            elif has_sign:
                yield fault(kind, (source,), *edits)
        for stage in _stuck(type) if source in subject.files else ():
            edits = [Insert(path, (stage,), 0) for path in paths]
            yield fault("stuck_bit", (source, stage.bit, stage.value), *edits, graded=False)


def addends(subject: Subject) -> Iterator[Fault]:
    combine = subject.model.combine
    if not isinstance(combine, Map) or combine.operation != "add" or len(combine.operands) < 2:
        return
    for n, term in enumerate(combine.terms):
        nothing = Scale(multiplier=Parameter.of(0), role="left out")
        yield fault("tap_dropped", ("operand", n), Insert(operand_path(n), (nothing,)))
        unaligned = term.fraction - combine.bounds.fraction
        for error in dict.fromkeys((unaligned or 1, 1, -1)):
            moved = MovePoint(-error, role="misplaced")
            yield fault("shift", ("operand", n, error), Insert(operand_path(n), (moved,)))


def weights(subject: Subject) -> Iterator[Fault]:
    sum = subject.model.combine
    if not isinstance(sum, Reduce) or sum.weights.type is None:
        return
    type, stages = sum.weights.type, (*WEIGHTS, "stages")
    for kind, read in _misread_types(type):
        arguments = ("weights", read.bits) if kind == "operand_width" else ("weights",)
        yield fault(kind, arguments, Insert(stages, (Limit(read, role="port"),), 0))
    for stage in _stuck(type):
        edit = Insert(stages, (stage,), 0)
        yield fault("stuck_bit", ("weights", stage.bit, stage.value), edit, graded=False)


@dataclass(frozen=True)
class _Misplaced:
    kind: str
    name: str
    moves: tuple[Move, ...]
    graded: bool = True


def weight_addresses(subject: Subject) -> Iterator[Fault]:
    sum = subject.model.combine
    if isinstance(sum, Reduce) and sum.weights.name:
        for each in _weight_moves(subject, sum.weights.values.shape):
            edit = Insert((*WEIGHTS, "moves"), each.moves, 0)
            yield fault(each.kind, ("weights", each.name), edit, graded=each.graded)


def _weight_moves(subject: Subject, shape: tuple[int, ...]) -> Iterator[_Misplaced]:
    filters, channels, rows, columns = shape
    if filters * channels * rows * columns > 1:
        yield _Misplaced("address", "before", (Roll(-1),))
        yield _Misplaced("address", "after", (Roll(1),))
    yield _Misplaced("address", "first", (First(),), graded=False)
    if rows * columns > 1:
        yield _Misplaced("kernel_flipped", "turned", (Flip((2, 3)),))
    if min(rows, columns) > 1:
        yield _Misplaced("kernel_flipped", "columns", (Flip((3,)),))
        yield _Misplaced("kernel_flipped", "rows", (Flip((2,)),))
        swapped = (Reshape((filters, channels, columns, rows)), Transpose((0, 1, 3, 2)))
        yield _Misplaced("kernel_transposed", "transposed", swapped)
    for kind, misread in misreadings(subject.files.get("weights")):
        yield _Misplaced(kind, misread.words, (misread,))
    gather = subject.model.gathers[0]
    if gather.map_shape[1:] == (1, 1) and 1 < gather.shape[0] < channels:
        as_hwc = (Reshape((filters, -1, gather.shape[0])), Transpose((0, 2, 1)), Reshape(shape))
        yield _Misplaced("layout", "flattened", as_hwc)


FAMILIES = (inputs, addends, weights, weight_addresses)

"""Rare faults: a register, on any wire of a node, that cannot hold all that it is given."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from refmodel.datapath import (
    Bounds,
    Chain,
    Clamp,
    Level,
    Limit,
    Offset,
    Parameter,
    Reduce,
    Scale,
    Spill,
    Stage,
    Stages,
    cast_stages,
)
from refmodel.faults.catalogue.widths import narrower
from refmodel.faults.edits import Insert, Path, change
from refmodel.faults.fault import Fault, Planted, rare
from refmodel.faults.sentences.phrases import bits, limited, named
from refmodel.faults.subject import Subject
from refmodel.faults.wires import COMBINE, STAGES, WEIGHTS, operand_path, spots
from refmodel.fixed import SIGNIFICANT_BITS, Cast, NumberType, Overflow, Range, Rounding
from refmodel.order import TAP_AXES, Order, Term

_RULES = (Overflow.WRAP, Overflow.SATURATE)
_ROUNDINGS = (Rounding.FLOOR, Rounding.HALF_UP)
_MOST_BITS = 64
_MOST_DROPPED = 24  # low bits that a wire may lose
_TILES = (2, 4, 8, 16, 32, 64)  # channels in one pass of an array
_DOES = {
    "centre": "its zero point is subtracted",
    "zero_point": "the zero point is added",
    "scale": "it is scaled",
    "limit": "it is limited",
}


class _Wire(NamedTuple):
    """A place among some stages."""

    path: Path
    before: int
    values: Bounds
    words: str

    def holding(self, *stages: Stage) -> Insert:
        return Insert(self.path, stages, self.before)


def _operands(subject: Subject) -> Iterator[tuple[Path, Chain, NumberType, str]]:
    node = subject.model
    for n, (operand, gather) in enumerate(zip(node.combine.operands, node.gathers, strict=True)):
        name = subject.wiring[gather.source]
        name = "input" if len(node.gathers) == 1 else f"operand {n + 1} ({name})"
        yield operand_path(n), operand.chain, operand.type, name
    if isinstance(node.combine, Reduce) and (weights := node.combine.weights).type:
        stored = Bounds.between(weights.varies or Range.of(weights.values), weights.fraction or 0)
        yield (*WEIGHTS, "stages"), Chain(weights.stages, stored), weights.type, "weight"


def _after(stage: Stage) -> str:
    return f"after {_DOES.get(stage.role, f'its {stage.role or named(stage.table)}')}"


def _wires(subject: Subject) -> Iterator[_Wire]:
    node = subject.model
    for path, chain, _, name in _operands(subject):
        yield _Wire(path, 0, chain.bounds[0], f"{{}}'s {name}")
        for n in chain.acting:
            yield _Wire(
                path, n + 1, chain.bounds[n + 1], f"{{}}'s {name}, {_after(chain.stages[n])},"
            )
    if node.combine.is_float:
        return
    name = "finished sum" if isinstance(node.combine, Reduce) else "result"
    yield _Wire(STAGES, 0, node.chain.bounds[0], f"{{}}'s {name}, before its output stage,")
    for n in node.chain.acting:
        if n < len(node.stages):
            words = f"{{}}'s result, {_after(node.stages[n])},"
            yield _Wire(STAGES, n + 1, node.chain.bounds[n + 1], words)


def _casts(values: Bounds) -> Iterator[Cast]:
    """Every signed register that is too narrow, and the likelier unsigned ones."""
    needed = values.range.signed_bits
    widths = [(True, n) for n in range(min(needed - 1, _MOST_BITS), 1, -1)]
    widths += [(False, n) for n in narrower(needed + 1) if n <= _MOST_BITS]
    for (signed, width), overflow in product(widths, _RULES):
        cast = Cast(NumberType(signed, width, values.fraction), overflow=overflow)
        if not cast.range.covers(values.range):
            yield cast


def _narrowed(cast: Cast, values: Range) -> str:
    sign = "signed" if cast.type.signed else "unsigned"
    needed = NumberType.holding(values)
    return f"{limited(cast)}, {sign}; it needs {needed.bits}, {'' if needed.signed else 'un'}signed"


def _without_low_bits(count: int, rounding: Rounding) -> Stages:
    down = Scale(rounding=rounding, shift=Parameter.of(count), role="drop")
    return down, Scale(multiplier=Parameter.of(1 << count), role="restore")


def narrow_wires(subject: Subject) -> Iterator[Fault]:
    for wire in _wires(subject):
        kind = "overflow" if wire.path == STAGES else "operand_width"
        for cast in _casts(wire.values):
            edit = wire.holding(Limit(cast.type, cast.overflow, role="register"))
            yield rare(kind, f"{wire.words} {_narrowed(cast, wire.values.range)}", edit)
        most = min(wire.values.range.signed_bits - 2, _MOST_DROPPED)
        for count, rounding in product(range(1, most + 1), _ROUNDINGS):
            words = f"{wire.words} loses its low {bits(count)}, with {rounding}"
            yield rare("rounding", words, wire.holding(*_without_low_bits(count, rounding)))


def lowest_values(subject: Subject) -> Iterator[Fault]:
    """The most negative value has no positive twin, which a multiplier of magnitudes needs."""
    for path, chain, type, name in _operands(subject):
        low = type.range.low
        if not type.signed or type.is_bipolar or chain.bounds[0].range.low > low:
            continue
        down, up = (Offset(Parameter.of(n), role="twin") for n in (-1, 1))
        ways = {-low: (down, Limit(type), up), low + 1: (Limit(type, Overflow.SATURATE_SYMMETRIC),)}
        for value, stages in ways.items():
            words = f"{{}} takes the most negative {name}, {low}, for {value:+}"
            yield rare("most_negative", words, Insert(path, stages, 0))


def zero_points(subject: Subject) -> Iterator[Fault]:
    """No key of the network file can say these, so the stages that they make have no table."""
    width = subject.model.output.type.bits
    for spot in spots(subject.model):
        stage = spot.stage
        if not isinstance(stage, Offset) or stage.role not in ("centre", "zero_point"):
            continue
        name = f"its {named(stage.table)} zero point"
        words = f"{{}} {'adds' if stage.subtracts else 'subtracts'} {name}, with the wrong sign"
        yield rare("zero_point", words, change(spot.path, subtracts=not stage.subtracts, table=""))
        edit = Insert(spot.wire, (replace(stage, table="", role="again"),), stage.label)
        yield rare("zero_point", f"{{}} applies {name} twice", edit)
        for signed in (True, False):
            read = stage.amount.then(Limit(NumberType(signed, width)))
            if read.bounds.range != stage.amount.bounds.range:
                words = f"{{}} reads {name} as {'signed' if signed else 'unsigned'}"
                yield rare("signedness", words, change(spot.path, amount=read, table=""))


def multipliers(subject: Subject) -> Iterator[Fault]:
    """The multiplier and the shift count of a scale, and the product of sum and multiplier."""
    for spot in spots(subject.model):
        scale = spot.stage
        if not isinstance(scale, Scale) or scale.scaling in SIGNIFICANT_BITS:
            continue
        owner = f"{{}}'s {named(scale.table)}"
        for key, held in (("multiplier", scale.multiplier), ("shift", scale.shift)):
            for cast in _casts(held.bounds) if held else ():
                if held and cast.overflow is Overflow.WRAP:
                    read = held.then(Limit(cast.type))
                    words = f"{owner} {key} {_narrowed(cast, held.bounds.range)}"
                    if key == "multiplier" or not cast.type.signed:
                        yield rare("operand_width", words, change(spot.path, **{key: read}))
        multiplier = scale.multiplier
        if multiplier is None or multiplier.point:
            continue
        size = multiplier.bounds.range.magnitude.bit_length()
        for count, rounding in product(range(1, size), _ROUNDINGS):
            edit = change(
                spot.path, multiplier=multiplier.then(*_without_low_bits(count, rounding))
            )
            words = f"{owner} multiplier loses its low {bits(count)}, with {rounding}"
            yield rare("operand_width", words, edit)
        times = Scale(multiplier=multiplier, role="multiply")
        products = times.bounds(spot.source)
        for cast in _casts(products):
            held_in = Insert(spot.wire, (times, Limit(cast.type, cast.overflow)), scale.label)
            words = f"the product with {owner} multiplier {_narrowed(cast, products.range)}"
            yield rare("overflow", words, held_in, change(spot.path, multiplier=None))


def saturating_products(subject: Subject) -> Iterator[Fault]:
    sum = subject.model.combine
    if not isinstance(sum, Reduce) or sum.term or not sum.weights.name:
        return
    needed = sum.inside.product_range.signed_bits
    for width in narrower(needed):
        cast = Cast(NumberType(True, width, sum.inside.product_fraction))
        edit = change(COMBINE, term=cast_stages(cast, "product"))
        yield rare(
            "operand_width", f"each product of {{}} {limited(cast)}; it needs {needed}", edit
        )


def tiled_sums(subject: Subject) -> Iterator[Fault]:
    """An array that takes a tile of channels, a kernel row or a kernel cell in each pass."""
    sum = subject.model.combine
    if not isinstance(sum, Reduce) or not sum.is_plain or not sum.inside.is_linear or sum.term:
        return
    bounds, (channels, rows, columns) = sum.inside, sum.taps.shape
    channel, i, j = map(Term, TAP_AXES)
    own = [term.modulus for term in sum.taps.terms if term.axis == "channel" and term.modulus]
    passes: dict[str, tuple[tuple[Term, ...], int]] = {
        f"tile of {size} channels": ((Term("channel", size), i, j, Term("channel", 1, size)), 1)
        for size in (*own, *_TILES)
        if size < channels
    }
    if rows > 1:
        passes["kernel row"] = (i, j, channel), 1
    if columns > 1 and channels > 1:
        passes["kernel cell"] = (i, j, channel), 2
    needed = bounds.partial.range.signed_bits
    for name, (terms, outer) in passes.items():
        taps, inner = Order(terms, TAP_AXES, sum.taps.shape), len(terms) - outer
        for width, overflow in product(narrower(needed), _RULES):
            cast = Cast(NumberType(True, width, bounds.fraction), overflow=overflow)
            spill = Spill(outer, cast_stages(cast, "spill"))
            edit = change(COMBINE, taps=taps, levels=(Level(inner),), spill=spill)
            how = f"{limited(cast)}; the whole sum needs {needed}"
            words = f"{{}}'s running sum, stored after each {name}, {how}"
            yield rare("accumulator_width", words, edit)
            if bounds.fraction == bounds.product_fraction:
                level = Level(inner, after=cast_stages(cast, "levels.1"))
                edit = change(COMBINE, taps=taps, levels=(level,))
                yield rare("accumulator_width", f"{{}}'s partial sum of each {name} {how}", edit)


def clamped(subject: Subject, values: Range) -> list[Planted]:
    """Limits at the least and the greatest value of a dump, where the model has none."""
    low, high = subject.model.chain.result.range
    ends = {
        f"never goes above {values.high:,}": Clamp(None, values.high),
        f"never goes below {values.low:,}": Clamp(values.low),
        f"is clamped to {values}": Clamp(*values),
    }
    faults = (
        rare(
            "activation",
            f"{{}}'s output {words}; the model's reaches {Range(low, high)}",
            Insert(STAGES, (clamp,)),
        )
        for words, clamp in ends.items()
        if clamp.low != low and clamp.high != high
    )
    return [Planted(subject, fault) for fault in faults]


FAMILIES = (lowest_values, zero_points, narrow_wires, multipliers, saturating_products, tiled_sums)

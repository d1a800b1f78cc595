"""The same combine, without the detail that its bounds show to be idle."""

from dataclasses import replace

from refmodel.datapath import (
    Chain,
    Combine,
    Level,
    Limit,
    Map,
    Node,
    Offset,
    Operand,
    Reduce,
    Scale,
    Stages,
    cast_stages,
)
from refmodel.fixed import Cast, NumberType, Overflow, Range, Rounding


def acting(chain: Chain) -> Stages:
    if len(chain.acting) == len(chain.stages):
        return chain.stages
    return tuple(chain.stages[n] for n in chain.acting)


def split(node: Node) -> tuple[Combine, Stages]:
    """A node's simplest combine, and all that follows it, down to its wire."""
    combine, stages = simple(node.combine), (*node.stages, Limit(node.output.type))
    if isinstance(combine, Map) and len(combine.operands) == 1:
        operand = combine.operands[0]
        return Map((Operand(operand.type),)), (*operand.stages, *stages)
    return combine, stages


def with_bias_outside(node: Node) -> Node:
    """Where the accumulator is exact, the bias is a stage like any other."""
    sum = node.combine
    if not isinstance(sum, Reduce) or sum.bias is None or not sum.inside.is_linear:
        return node
    if sum.inside.overflows or sum.accumulator.after:
        return node
    added = Offset(sum.bias, table="output", role="bias")
    bare = replace(sum, bias=None, bias_is_last=False, accumulator=Level(), spill=None)
    lift = Scale(sum.inside.fraction)
    return replace(node, combine=bare, stages=(lift, added, *node.stages))


def simple(combine: Combine) -> Combine:
    operands = tuple(_simple_operand(operand) for operand in combine.operands)
    if any(new is not old for new, old in zip(operands, combine.operands, strict=True)):
        combine = replace(combine, operands=operands)
    if not isinstance(combine, Reduce):
        return combine
    weights = combine.weights
    if weights.is_fixed:
        return combine if combine.is_plain else _simple_sum(combine)
    return _simple_sum(replace(combine, weights=replace(weights, stages=acting(weights.chain))))


def _simple_operand(operand: Operand) -> Operand:
    stages = acting(operand.chain)
    return operand if stages is operand.stages else replace(operand, stages=stages)


def _simple_sum(sum: Reduce) -> Reduce:
    bounds, levels = sum.inside, []
    for n, level in enumerate(sum.levels):
        if bounds.has_exact_levels or bounds.levels[n].is_exact:
            levels.append(Level(level.loops))
            continue
        known = bounds.levels[n]
        each = _simple_cast(level.cast, known.fraction, known.held)
        after = acting(known.after)
        levels.append(Level(level.loops, each, level.is_tree and bool(each), after))
    # An accumulator is compared by its own rules where it rounds or overflows.
    is_idle = not bounds.overflows and bounds.fraction == bounds.exact_fraction
    term = sum.term if sum.product else acting(bounds.term)
    return replace(
        sum,
        term=term if bounds.term.acting else (),
        levels=tuple(levels),
        accumulator=replace(sum.accumulator, each=()) if is_idle else sum.accumulator,
        spill=sum.spill if bounds.spills else None,
    )


def _simple_cast(cast: Cast | None, fraction: int, held: Range) -> Stages:
    """An adder's, with one spelling for a rounding that drops nothing and for room to spare."""
    if cast is None:
        return ()
    if cast.type.fraction >= fraction:
        cast = replace(cast, rounding=Rounding.FLOOR)
    if cast.range.covers(held):
        if cast.type.fraction == fraction:
            return ()
        roomy = NumberType(True, held.signed_bits, cast.type.fraction)
        cast = replace(cast, type=roomy, overflow=Overflow.WRAP)
    return cast_stages(cast, "")

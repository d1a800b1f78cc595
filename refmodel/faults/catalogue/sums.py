"""Faults in what is added up, and how: the products, the bias, the order and the clearing."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

from refmodel.datapath import (
    Carry,
    Largest,
    Level,
    Limit,
    MovePoint,
    Node,
    Offset,
    Parameter,
    Reduce,
    Scale,
    Stage,
    cast_stages,
)
from refmodel.datapath.moves import First, Roll
from refmodel.faults.catalogue.stages import LIKELY_ROUNDINGS
from refmodel.faults.edits import Change, Edit, Insert, Path, Remove, change
from refmodel.faults.fault import Fault, fault
from refmodel.faults.subject import Subject
from refmodel.faults.wires import ACCUMULATOR, COMBINE, STAGES
from refmodel.fixed import Cast, NumberType, Overflow, Rounding
from refmodel.order import TAP_AXES, Order, Term

_PRODUCT_ROUNDINGS = (Rounding.FLOOR, Rounding.HALF_UP, Rounding.TOWARD_ZERO)
_GRADED_PRODUCT_WIDTHS = 4
_GRADED_BIAS_ERROR, _GUESSED_BIAS_ERROR = 2, 16  # bits, either way
_TILES = (2, 4, 8, 16, 32)
_OUTPUT_SCALE, _OUTPUT_BIAS = ("output", "scale"), ("output", "bias")


def _casting(cast: Cast) -> Change:
    return change(COMBINE, term=cast_stages(cast, "product"))


def _output_point(node: Node) -> int:
    """The binary point to which the finished sum is first rounded."""
    scale = next((stage for stage in node.stages if isinstance(stage, Scale)), Scale())
    return scale.point(node.combine.bounds.fraction)


def casts_left_out(subject: Subject) -> Iterator[Fault]:
    sum = subject.model.combine
    if not isinstance(sum, Reduce):
        return
    bounds, rule = sum.inside, sum.inside.rule
    if sum.product and not sum.spill:
        yield fault("product_rounding", ("exact",), change(COMBINE, term=()))
    if rule and bounds.rounds_steps:
        more = bounds.exact_fraction - bounds.fraction
        wider = replace(rule.type, bits=rule.type.bits + more, fraction=bounds.exact_fraction)
        each = cast_stages(replace(rule, type=wider), "accumulator")
        yield fault("rounding", ("accumulator", "exact"), change(ACCUMULATOR, each=each))
    if sum.spill:
        yield fault("accumulator_width", ("spill", "exact"), change(COMBINE, spill=None))
    for n, level in enumerate(sum.levels):
        if level.cast and sum.widths[n] > 2:
            edit = change((*COMBINE, "levels", n), is_tree=not level.is_tree)
            yield fault("loop_order", ("levels", n, not level.is_tree), edit)


def products(subject: Subject) -> Iterator[Fault]:
    node, sum = subject.model, subject.model.combine
    if not isinstance(sum, Reduce) or sum.term or not sum.weights.name:
        return
    bounds, point = sum.inside, sum.inside.product_fraction
    exact = bounds.product_range
    # An accumulator that rounds takes the place of the output, and finer products are lost in it.
    is_coarse = bounds.fraction < point
    usual = point - (bounds.fraction if is_coarse else _output_point(node))
    most = min(max(usual, sum.weights.point, 1), exact.signed_bits - 1)
    # A spill is no finer than its accumulator, which an exact one would no longer be.
    for dropped in sorted(range(1, most + 1), key=lambda n: n != usual) if not sum.spill else ():
        type = NumberType(True, exact.signed_bits - dropped + 1, point - dropped)
        for mode in LIKELY_ROUNDINGS if dropped == usual else _PRODUCT_ROUNDINGS:
            graded = dropped == usual or (mode.is_blind and (dropped > usual or not is_coarse))
            yield fault(
                "product_rounding", (dropped, mode), _casting(Cast(type, mode)), graded=graded
            )
    needed = NumberType.holding(exact, point)
    for bits in range(needed.bits - 1, max(needed.bits // 2 - 2, 1), -1):
        edit = _casting(Cast(replace(needed, bits=bits), overflow=Overflow.WRAP))
        graded = bits >= needed.bits - _GRADED_PRODUCT_WIDTHS
        yield fault("operand_width", ("product", bits), edit, graded=graded)
    assert sum.weights.type
    full = sum.operands[0].type.bits + sum.weights.type.bits
    for bits in (full, full + 1):
        edit = _casting(Cast(NumberType(False, bits, point), overflow=Overflow.WRAP))
        yield fault("signedness", ("product", bits), edit, graded=False)


def early_division(subject: Subject) -> Iterator[Fault]:
    node, sum = subject.model, subject.model.combine
    divisors = [
        stage.divisor for stage in node.stages if isinstance(stage, Scale) and stage.divisor
    ]
    if not isinstance(sum, Reduce) or not divisors or sum.spill:
        return
    count, bounds = divisors[0].bounds.range.high, sum.inside
    for mode in LIKELY_ROUNDINGS if count > 1 and count & count - 1 == 0 else ():
        point = bounds.product_fraction - count.bit_length() + 1
        type = NumberType(True, bounds.product_range.signed_bits + 1, point)
        graded = mode in LIKELY_ROUNDINGS[:2]
        yield fault("pool_divide", ("each value", mode), _casting(Cast(type, mode)), graded=graded)


def bias_of(node: Node) -> tuple[str, Path, Parameter] | None:
    """Where a node adds its bias, the path of that parameter, and the parameter as it is stored."""
    sum = node.combine
    if isinstance(sum, Reduce) and sum.bias:
        return "end" if sum.bias_is_last else "start", (*COMBINE, "bias"), sum.bias
    for stage in node.stages:
        if isinstance(stage, Offset) and stage.label == _OUTPUT_BIAS:
            stored = replace(stage.amount, stages=stage.amount.stages[:-1])
            return "output", (*STAGES, _OUTPUT_BIAS, "amount"), stored
    return None


def bias_places(subject: Subject) -> Iterator[Fault]:
    node, sum, found = subject.model, subject.model.combine, bias_of(subject.model)
    if found is None or not isinstance(sum, Reduce):
        return
    ours, _, bias = found
    removal: Edit = Remove((*STAGES, _OUTPUT_BIAS))
    if ours != "output":
        # A bias of zero leaves the accumulator's binary point where it is.
        removal = change(COMBINE, bias=Parameter(bias.values * 0, fraction=bias.point))
    yield fault("bias_missing", (), removal)
    for at in ("start", "end"):
        if at != ours:
            placed = change(COMBINE, bias=bias, bias_is_last=at == "end")
            yield fault("bias_position", (at,), placed, *([removal] if ours == "output" else []))
    labels = [stage.label for stage in node.stages]
    scale = node.stages[labels.index(_OUTPUT_SCALE)] if _OUTPUT_SCALE in labels else None
    if ours == "output" or not isinstance(scale, Scale) or ("thresholds", "count") in labels:
        return
    usual = scale.rounding if isinstance(scale.rounding, Rounding) else Rounding.FLOOR
    point, following = scale.point(0), labels[labels.index(_OUTPUT_SCALE) + 1]
    for mode in dict.fromkeys((usual, Rounding.FLOOR)) if bias.point > point else (usual,):
        amount = bias.then(Scale(point, mode, role="line up"))
        added = Insert(STAGES, (Offset(amount, table="output", role="bias"),), following)
        arguments = ("output",) if mode is usual else ("output", mode)
        yield fault("bias_position", arguments, added, removal, graded=mode is usual)


def bias_values(subject: Subject) -> Iterator[Fault]:
    node, sum, found = subject.model, subject.model.combine, bias_of(subject.model)
    if found is None or not isinstance(sum, Reduce):
        return
    ours, path, bias = found
    assert bias.type

    def reading(*stages: Stage) -> Insert:
        return Insert((*path, "stages"), stages, 0)

    channels = sum.taps.shape[0]
    if channels > 1 and node.gathers[0].window:
        repeated = reading(Scale(multiplier=Parameter.of(channels), role="repeat"))
        yield fault("bias_position", ("each channel",), repeated)
    mistaken = (bias.point - sum.inside.term_fraction, bias.point - _output_point(node))
    near = [sign * size for size in range(1, _GUESSED_BIAS_ERROR + 1) for sign in (1, -1)]
    for error in dict.fromkeys(filter(None, (*mistaken, *near))):
        moved = MovePoint(-error, table="bias", role="misplaced")
        graded = abs(error) <= _GRADED_BIAS_ERROR or error in mistaken
        yield fault("bias_alignment", (error,), reading(moved), graded=graded)
        if ours != "output" and bias.point - error > sum.inside.fraction:
            cut = Insert((*path, "stages"), (Scale(sum.inside.fraction, role="cut"),))
            yield fault("bias_alignment", (error, "cut"), reading(moved), cut, graded=False)

    unsigned = Limit(replace(bias.type, signed=False), role="port")
    yield fault("signedness", ("bias",), reading(unsigned), graded=False)
    for name, move in (("first", First()), ("before", Roll(-1)), ("after", Roll(1))):
        yield fault("address", ("bias", name), Insert((*path, "moves"), (move,)), graded=False)
    needed = min(bias.type.bits, bias.bounds.range.signed_bits)
    for bits in range(needed - 1, 3, -1)[:_GUESSED_BIAS_ERROR]:
        narrow = Limit(replace(bias.type, bits=bits), role="port")
        yield fault("operand_width", ("bias", bits), reading(narrow), graded=False)


def loop_orders(subject: Subject) -> Iterator[Fault]:
    sum = subject.model.combine
    if not isinstance(sum, Reduce) or not sum.is_plain:
        return
    seen = {(sum.steps.shape, sum.steps.tobytes())}
    plain = [tuple(map(Term, axes)) for axes in permutations(TAP_AXES)]
    graded = [(terms, 0) for terms in plain] + [(sum.taps.terms, n) for n in range(4)]
    guesses = [(terms, n) for terms in plain for n in (1, 2)]
    for size in _TILES:
        if size < sum.taps.shape[0]:
            tiled = (Term("channel", size), Term("i"), Term("j"), Term("channel", 1, size))
            guesses += [(tiled, 0), (tiled, 1)]
    for terms, unrolled in graded + (guesses if sum.accumulator.each else []):
        if unrolled > len(terms):
            continue
        taps, levels = (
            Order(terms, TAP_AXES, sum.taps.shape),
            (Level(unrolled),) if unrolled else (),
        )
        steps = replace(sum, taps=taps, levels=levels).steps
        if (key := (steps.shape, steps.tobytes())) not in seen:
            seen.add(key)
            edit = change(COMBINE, taps=taps, levels=levels)
            yield fault("loop_order", (terms, unrolled), edit, graded=(terms, unrolled) in graded)


def uncleared(subject: Subject) -> Iterator[Fault]:
    combine = subject.model.combine
    is_maximum = isinstance(combine, Largest) and combine.gives == "value"
    if not isinstance(combine, Reduce | Largest) or not (is_maximum or isinstance(combine, Reduce)):
        return
    loops = [n for n, extent in enumerate(combine.outputs.trimmed().extents) if extent > 1]
    scopes = [Carry(None)]
    if loops:
        scopes += [Carry(0), Carry(None, one_each=True)]
    for carry in (*scopes, *(Carry(n + 1) for n in loops[:-1])):
        yield fault("accumulator_not_cleared", (carry,), change(COMBINE, carry=carry))
        if isinstance(combine, Reduce) and combine.bias:
            outside = replace(carry, bias_again=False)
            yield fault(
                "accumulator_not_cleared", (outside,), change(COMBINE, carry=outside), graded=False
            )


FAMILIES = (
    casts_left_out,
    products,
    early_division,
    bias_places,
    bias_values,
    loop_orders,
    uncleared,
)

"""One output of a sum of products, from the cells of its window."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np

from refmodel.datapath import Reduce
from refmodel.export.c import indices
from refmodel.export.c.program import WIDE, Memory, address, row_major, width_of
from refmodel.export.c.stages import Site, limited, through
from refmodel.export.c.values import Value
from refmodel.fixed import Cast, Range, Rounding

LANE_BITS = 16
"""Cells and weights are no narrower: compilers turn 16-bit dot products into one instruction."""

_VECTOR_TAPS = 8  # at -O2, GCC makes vector code only of a loop that leaves no odd taps over


def filters(sum: Reduce, site: Site) -> Memory | int:
    """The weights as they are multiplied, [depth, tap], or the one number that they all are."""
    program, weights = site.program, sum.weights
    if weights.is_fixed:
        low, high = weights.bounds.range
        return low if low == high else program.rom("weights", sum.matrix, LANE_BITS)
    shape = (sum.depth, *sum.taps.shape)
    memory = program.scratch("filters", weights.bounds.range, prod(shape), LANE_BITS)
    with (
        program.loop("d", shape[0]) as d,
        program.loop("k", shape[1]) as k,
        program.loop("u", shape[2]) as u,
        program.loop("v", shape[3]) as v,
    ):
        at = (d, k, u, v)
        site.moved_to(*at).read(weights, "weights").store(memory, row_major(at, shape))
    return memory


@dataclass(frozen=True)
class Sum:
    sum: Reduce
    cells: Memory
    weights: Memory | int
    site: Site

    def result(self) -> Value:
        bounds = self.sum.inside
        total = self._exact() if bounds.is_linear else self._stepped()
        return through(bounds.after, total.within(bounds.held.range), self.site)

    @property
    def _taps(self) -> int:
        return prod(self.sum.taps.shape)

    def _zero(self) -> Value:
        return Value.of(self.site.program, 0)

    def _product(self, tap: str) -> Value:
        program = self.site.program
        cell = Value.at(program, self.cells, tap)
        if isinstance(self.weights, int):
            return cell * self.weights
        index = address((self.site.at[0], self._taps), (tap, 1))
        return cell * Value.at(program, self.weights, index)

    # Where the order of the taps makes no difference

    def _exact(self) -> Value:
        sum, bounds = self.sum, self.sum.inside
        lift = bounds.fraction - bounds.product_fraction
        total = self._dot(Range(*(end >> lift for end in bounds.terms.range))) << lift
        if sum.bias:
            total = total + (self.site.read(sum.bias, "bias") << bounds.fraction - sum.bias.point)
        total = total.within(bounds.total.range).named("total")
        return limited(total, bounds.rule) if bounds.rule else total

    def _dot(self, held: Range) -> Value:
        program, taps = self.site.program, self._taps
        if width_of(held) == WIDE and self._product("0").width != WIDE:
            return self._dot_in_halves().within(held)
        total = self._zero().variable("sum", held)
        whole = taps - taps % _VECTOR_TAPS
        for start, count in ((0, whole), (whole, taps - whole)):
            if count:
                with program.loop("tap", count) as tap:
                    product = self._product(address((tap, 1), offset=start))
                    total.assign((total + product.within(held)).within(held))
        return total

    def _dot_in_halves(self) -> Value:
        """Two 64-bit sums are several times as fast as one wide one."""
        room = Range(-self._taps << 32, self._taps << 32)
        high, low = (self._zero().variable(name, room) for name in ("high", "low"))
        with self.site.program.loop("tap", self._taps) as tap:
            product = self._product(tap).named("product")
            high.assign(high + product.rounded(32, Rounding.FLOOR))
            low.assign(low + product.low_bits(32))
        return (high << 32) + low

    # Where the adders round or overflow

    def _stepped(self) -> Value:
        sum, bounds, program = self.sum, self.sum.inside, self.site.program
        rule = bounds.rule
        held = bounds.register.joined(bounds.reloaded)
        total = self._zero().variable("sum", held, "the accumulator")

        def add_bias(is_last: bool) -> None:
            if sum.bias and sum.bias_is_last == is_last:
                bias = self.site.read(sum.bias, "bias")
                _accumulate(total, bounds.fraction, bias, sum.bias.point, rule, "bias")

        add_bias(is_last=False)
        with program.loop("step", len(sum.steps)) as step:
            if bounds.spills:
                self._spill(total, step)
            if bounds.has_exact_levels:
                given = self._exact_step(step)
            else:
                given = self._level(len(sum.levels) - 1, step)
            _accumulate(total, bounds.fraction, given, bounds.step_fraction, rule, "accumulate")
        add_bias(is_last=True)
        return total

    def _spill(self, total: Value, step: str) -> None:
        sum, program = self.sum, self.site.program
        assert sum.spill and sum.inside.spill
        is_due = indices.constant(program, "spills", sum.spills_before.astype(np.int8), (step,))
        with program.block(f"if ({is_due.code})"):
            stored = through(sum.inside.spill, total.within(sum.inside.register), self.site)
            total.assign(stored << sum.inside.fraction - sum.spill.fraction, "read back")

    def _term(self, slot: str) -> Value:
        """The product in one slot of the loops, after its stages. An empty slot has zero."""
        program, taps, chain = self.site.program, self.sum.steps.ravel(), self.sum.inside.term
        if np.array_equal(taps, np.arange(len(taps))):
            return through(chain, self._product(slot), self.site)
        tap = Value.at(program, program.rom("taps", taps), slot).named("tap")
        if taps.min() >= 0:
            return through(chain, self._product(tap.code), self.site)
        term = self._zero().variable("term", chain.result.range)
        with program.block(f"if ({tap.reaches(0)})"):
            term.assign(through(chain, self._product(tap.code), self.site))
        return term

    def _exact_step(self, step: str) -> Value:
        slots = prod(self.sum.widths)
        if slots == 1:
            return self._term(step)
        terms = self.sum.inside.term.result.with_zero().range
        held = Range(terms.low * slots, terms.high * slots)
        total = self._zero().variable("part", held, "an exact adder tree")
        with self.site.program.loop("slot", slots) as slot:
            total.assign((total + self._term(address((step, slots), (slot, 1)))).within(held))
        return total

    def _level(self, number: int, group: str) -> Value:
        """What one of the inner levels gives for one group of slots."""
        if number < 0:
            return self._term(group)
        level, width = self.sum.levels[number], self.sum.widths[number]
        bounds, cast = self.sum.inside.levels[number], level.cast

        def given(slot: str) -> Value:
            inner = self._level(number - 1, address((group, width), (slot, 1)))
            return inner.within(bounds.added.joined(Range(0, 0)))

        held = _held(cast, bounds.held)
        if cast and level.is_tree:
            total = self._tree(given, width, bounds.fraction, cast, held.joined(bounds.added))
        else:
            total = self._zero().variable("part", held, f"level {number + 1}")
            point = cast.type.fraction if cast else bounds.fraction
            with self.site.program.loop("slot", width) as slot:
                _accumulate(total, point, given(slot), bounds.fraction, cast, "add")
        return through(bounds.after, total.within(bounds.after.bounds[0].range), self.site)

    def _tree(
        self, given: Callable[[str], Value], width: int, fraction: int, cast: Cast, held: Range
    ) -> Value:
        program = self.site.program
        size = max(1 << (width - 1).bit_length(), 2)
        tree = program.scratch(program.local("tree"), held.joined(Range(0, 0)), size)
        with program.loop("slot", width) as slot:
            given(slot).store(tree, slot)
        if size > width:
            with program.loop("spare", size - width) as spare:
                self._zero().store(tree, address((spare, 1), offset=width))
        while size := size // 2:
            with program.loop("pair", size) as pair:
                left, right = (
                    Value.at(program, tree, address((pair, 2), offset=n)) for n in (0, 1)
                )
                added = (left + right).moved(cast.type.fraction - fraction, cast.rounding)
                limited(added, cast).store(tree, pair)
            fraction = cast.type.fraction
        return Value.at(program, tree, "0")


def _held(rule: Cast | None, unlimited: Range) -> Range:
    """What an adder's register can hold."""
    return rule.range if rule and not rule.range.covers(unlimited) else unlimited


def _accumulate(
    total: Value, point: int, term: Value, fraction: int, rule: Cast | None, remark: str
) -> None:
    """total = cast(total + term), where the two have these binary points."""
    dropped, rounding = fraction - point, rule.rounding if rule else Rounding.FLOOR
    if dropped <= 0 or rounding.is_blind:  # rounding the term alone needs fewer bits
        added = total + term.moved(-dropped, rounding)
    else:
        added = ((total << dropped) + term).rounded(dropped, rounding)
    can_overflow = rule is not None and total.range.covers(rule.range)  # see `_held`
    total.assign(limited(added, rule) if rule and can_overflow else added, remark)

"""C expressions that know their range, and so choose a type in which they cannot overflow."""

import operator
from dataclasses import dataclass, replace

import numpy as np

from refmodel.export.c.program import WIDE, Memory, NotInCError, Program, literal, width_of
from refmodel.fixed import AddThenShift, Range, Rounding, RoundingRule

_WIDE_NAMES = {"+": "add", "-": "subtract", "*": "multiply"}
_COMPARISONS = {"<": operator.lt, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Value:
    program: Program
    code: str
    range: Range
    width: int
    """Of the expression's C type."""
    is_compound: bool = False
    """Whether it needs brackets as an operand."""
    number: int | None = None
    """What it is, if it is a constant."""

    def __post_init__(self) -> None:
        if self.width == WIDE and self.number is None:
            self.program.make_room(self.range.signed_bits)

    @classmethod
    def of(cls, program: Program, number: int) -> "Value":
        held = Range(number, number)
        return cls(program, literal(number), held, width_of(held), number=number)

    @classmethod
    def at(cls, program: Program, memory: Memory, index: str) -> "Value":
        return cls(program, f"{memory.code}[{index}]", memory.range, width_of(memory.range))

    def _like(self, other: "Value | int") -> "Value":
        return other if isinstance(other, Value) else Value.of(self.program, other)

    # Types

    def code_in(self, width: int) -> str:
        """As a whole expression of this width, which must hold it."""
        prefix = self.program.prefix
        if width == WIDE:
            self.program.make_room(self.range.signed_bits)
        if self.number is not None and self.width == WIDE:
            return self.program.rom("constant", np.array([self.number], object)).code + "[0]"
        if width == WIDE and self.width != WIDE:
            return f"{prefix}_widen({self.code})"
        if width == self.width or self.number is not None:
            return self.code
        if self.width == WIDE:
            narrowed = f"{prefix}_narrow({self.code})"
            return narrowed if width == 64 else f"(int32_t){narrowed}"
        return f"(int{width}_t){self._operand(self.width)}"

    def _operand(self, width: int) -> str:
        code = self.code_in(width)
        return f"({code})" if self.is_compound and width == self.width else code

    def within(self, known: Range) -> "Value":
        """With what the description knows of it."""
        low, high = max(self.range.low, known.low), min(self.range.high, known.high)
        if self.number is not None or low > high:  # the latter is code that is never reached
            return self
        value = replace(self, range=Range(low, high))
        if self.width == WIDE and width_of(value.range) != WIDE:
            return Value(self.program, value.code_in(64), value.range, 64)
        return value

    def named(self, wish: str, remark: str = "") -> "Value":
        """Computed once, into a constant of the narrowest type."""
        if self.code.isidentifier() or self.number is not None:
            return self
        name, width = self.program.local(wish), width_of(self.range)
        type = self.program.type(width)
        self.program.line(f"const {type} {name} = {self.code_in(width)};", remark)
        return Value(self.program, name, self.range, width)

    def variable(self, wish: str, held: Range, remark: str = "") -> "Value":
        """A variable that starts with this value, and only ever holds those of `held`."""
        held = held.joined(self.range)
        name, width = self.program.local(wish), width_of(held)
        self.program.line(f"{self.program.type(width)} {name} = {self.code_in(width)};", remark)
        return Value(self.program, name, held, width)

    def assign(self, value: "Value", remark: str = "") -> None:
        self.program.line(f"{self.code} = {value.code_in(self.width)};", remark)

    def store(self, memory: Memory, index: str) -> None:
        Value.at(self.program, memory, index).assign(self)

    def _call(self, name: str, held: Range, width: int, *more: str) -> "Value":
        arguments = ", ".join((self.code_in(width), *more))
        function = f"{self.program.prefix}_{name}{'_wide' if width == WIDE else width}"
        return Value(self.program, f"{function}({arguments})", held, width).within(held)

    # Arithmetic

    def _binary(self, sign: str, other: "Value", held: Range) -> "Value":
        if self.number is not None and other.number is not None:
            return Value.of(self.program, held.low)
        width = max(width_of(held), self.width, other.width)
        if width == WIDE:
            function = f"{self.program.prefix}_{_WIDE_NAMES[sign]}"
            code = f"{function}({self.code_in(WIDE)}, {other.code_in(WIDE)})"
            return Value(self.program, code, held, WIDE).within(held)
        code = f"{self._operand(width)} {sign} {other._operand(width)}"
        return Value(self.program, code, held, width, is_compound=True)

    def __add__(self, other: "Value | int") -> "Value":
        other = self._like(other)
        if other.number == 0 or self.number == 0:
            return self if other.number == 0 else other
        if other.number is not None and other.number < 0:
            return self - -other.number
        (a, b), (c, d) = self.range, other.range
        return self._binary("+", other, Range(a + c, b + d))

    def __sub__(self, other: "Value | int") -> "Value":
        other = self._like(other)
        if other.number is not None and other.number <= 0:
            return self + -other.number
        (a, b), (c, d) = self.range, other.range
        return self._binary("-", other, Range(a - d, b - c))

    def __mul__(self, other: "Value | int") -> "Value":
        other = self._like(other)
        if other.number == 1 or self.number == 1:
            return self if other.number == 1 else other
        corners = [a * b for a in self.range for b in other.range]
        return self._binary("*", other, Range(min(corners), max(corners)))

    def __lshift__(self, places: int) -> "Value":
        """A multiplication, since C's << of a negative number is undefined."""
        return self * (1 << places)

    def is_below(self, other: "Value | int") -> str:
        return self._compared("<", self._like(other))

    def is_above(self, other: "Value | int") -> str:
        return self._compared(">", self._like(other))

    def reaches(self, other: "Value | int") -> str:
        return self._compared(">=", self._like(other))

    def _compared(self, sign: str, other: "Value") -> str:
        if other.number is not None:  # compilers warn of a test whose answer the type gives
            answers = {_COMPARISONS[sign](end, other.number) for end in self.range}
            if len(answers) == 1:
                return str(int(answers.pop()))
        if WIDE not in (self.width, other.width):
            return f"{self._operand(self.width)} {sign} {other._operand(other.width)}"
        operands = f"{self.code_in(WIDE)}, {other.code_in(WIDE)}"
        return f"{self.program.prefix}_compare({operands}) {sign} 0"

    def unless(self, condition: str, other: "Value | int") -> "Value":
        """`other` where the condition holds, and there this one is not evaluated."""
        other = self._like(other)
        width = max(self.width, other.width)
        code = f"{condition} ? {other._operand(width)} : {self._operand(width)}"
        if self.number is not None and other.number is not None and width == 64:
            code = f"(int64_t)({code})"
        return Value(self.program, code, self.range.joined(other.range), width, is_compound=True)

    def clipped(self, kept: Range) -> "Value":
        low, high = (min(max(end, kept.low), kept.high) for end in self.range)
        result = x = self if kept.covers(self.range) else self.named("x")
        if x.range.high > kept.high:
            result = result.unless(x.is_above(kept.high), kept.high)
        if x.range.low < kept.low:
            result = result.unless(x.is_below(kept.low), kept.low)
        return result.within(Range(low, high))

    def low_bits(self, count: int) -> "Value":
        """Modulo 2**count."""
        held = Range(0, (1 << count) - 1)
        if held.covers(self.range):
            return self
        if self.number is not None:
            return Value.of(self.program, self.number & held.high)
        width = max(self.width, width_of(held))
        if width == WIDE:
            code = f"{self.program.prefix}_low_bits({self.code_in(WIDE)}, {count})"
            return Value(self.program, code, held, WIDE).within(held)
        return Value(self.program, f"{self._operand(width)} & {held.high}", held, width, True)

    def rounded(self, places: "Value | int", rule: RoundingRule) -> "Value":
        """Over 2**places, which is not negative."""
        places = self._like(places)
        fewest, most = places.range
        if places.number == 0:
            return self
        if isinstance(rule, AddThenShift):
            return self._added_then_shifted(places, rule)
        if rule is Rounding.HALF_UP and places.number:
            nudged = Range(self.range.low, self.range.high + (1 << most - 1))
            if width_of(nudged) == width_of(self.range):
                return (self + (1 << most - 1)).rounded(places, Rounding.FLOOR)
        low = min(self.range.low >> fewest, self.range.low >> most)
        high = max(-(-self.range.high >> fewest), -(-self.range.high >> most))
        if rule is Rounding.FLOOR:
            high = max(self.range.high >> fewest, self.range.high >> most)
        step = Range(0, 1 << most)
        width = max(width_of(self.range), width_of(step))
        if width == WIDE:
            self.program.make_room(step.signed_bits)
        return self._call(str(rule), Range(low, high), width, places.code_in(32))

    def _added_then_shifted(self, places: "Value", rule: AddThenShift) -> "Value":
        x, added = self.named("x"), self._like(rule.add)
        if not rule.is_blind:
            added = added.unless(x.is_below(0), rule.add_negative)
        if places.range.low == 0:
            added = added.unless(places.is_below(1), 0)
        return (x + added).rounded(places, Rounding.FLOOR)

    def moved(self, places: int, rule: RoundingRule) -> "Value":
        """Times 2**places, rounded."""
        return self << places if places >= 0 else self.rounded(-places, rule)

    def over(self, divisor: "Value") -> "Value":
        """The quotient, rounded down and then made odd if that lost anything."""
        width = max(width_of(self.range), width_of(divisor.range), 64)
        if divisor.range.low < 1 or (width == WIDE and divisor.range.high >> 32):
            raise NotInCError(f"division of {self.range.signed_bits} bits by {divisor.range}")
        corners = [end // each for end in self.range for each in divisor.range]
        held = Range(min(corners), max(corners) | 1)
        return self._call("quotient", held, width, divisor.code_in(64))

    def in_float(self, bits: int) -> "Value":
        """Rounded to this many significant bits, with ties to even."""
        if self.range.magnitude <= 1 << bits:
            return self
        error = self.range.magnitude >> bits
        held = Range(self.range.low - error, self.range.high + error)
        width = max(width_of(Range(0, held.magnitude)), 64)
        if width == WIDE:
            self.program.make_room(held.signed_bits + 1)
        return self._call("significant", held, width, str(bits))

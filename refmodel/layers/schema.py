"""The vocabulary of the network file, and its errors in users' words."""

import reprlib
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    StrictInt,
    ValidationError,
    model_validator,
)

from refmodel import limits
from refmodel.errors import InputError, LimitError, unknown_name
from refmodel.fixed import (
    AddThenShift,
    Cast,
    NumberType,
    Overflow,
    Range,
    Rounding,
    RoundingRule,
    Scaling,
)
from refmodel.type_names import read_type_name

Parsed = TypeVar("Parsed")


class Fields(BaseModel):
    """One table of the network file."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    ALTERNATIVES: ClassVar[tuple[tuple[str, ...], ...]] = ()
    """Groups of keys that exclude one another."""

    @classmethod
    def read(cls, table: object) -> Self:
        cls._build()
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            raise _kind(error)(_describe(error)) from None

    @classmethod
    def _build(cls) -> None:
        """Inner tables come first, or pydantic builds each anew wherever it is used."""
        if not cls.__pydantic_complete__:
            for inner in filter(None, map(cls.schema_at, cls.model_fields)):
                inner._build()
            cls.model_rebuild()

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: object) -> object:
        if not isinstance(table, dict):
            keys = ", ".join(cls.model_fields)
            raise InputError(f"{reprlib.repr(table)} is not a table; write {{ ... }} with: {keys}")
        for key in table:
            if key not in cls.model_fields:
                raise unknown_name("key", key, cls.model_fields)
        for group in cls.ALTERNATIVES:
            if len(given := [key for key in group if key in table]) > 1:
                raise InputError(f"{' and '.join(given)} exclude each other; keep one")
        return cls.with_vendor_modes(table)

    @classmethod
    def with_vendor_modes(cls, table: dict[str, Any]) -> dict[str, Any]:
        """A vendor's type brings its own modes. Keys that are written out win."""
        try:
            named = read_type_name(str(table.get("type")))
        except InputError:
            return table  # the type's own check names the fault
        modes = {"rounding": named.rounding, "overflow": named.overflow}
        return {
            key: mode for key, mode in modes.items() if mode and key in cls.model_fields
        } | table

    @classmethod
    def schema_at(cls, key: str) -> "type[Fields] | None":
        """The schema of the table under `key`, if that is a table or a list of them."""
        kinds = [cls.model_fields[key].annotation]
        for kind in kinds:  # it grows, as unions and lists are opened
            if isinstance(kind, type) and issubclass(kind, Fields):
                return kind
            kinds += get_args(kind)
        return None

    def written(self) -> dict[str, Any]:
        """As TOML would hold it, with the defaults written out."""
        return self.model_dump(mode="json", exclude_none=True)


def _kind(error: ValidationError) -> type[InputError]:
    first = error.errors()[0]
    is_over = first["type"] in ("less_than_equal", "too_long")
    cause = first.get("ctx", {}).get("error")
    return LimitError if is_over or isinstance(cause, LimitError) else InputError


def _describe(error: ValidationError) -> str:
    first = error.errors()[0]
    steps = list(first["loc"])
    if steps and isinstance(steps[-1], int):
        steps.pop()  # a number is kept only where it picks one of several tables
    place = ".".join(str(step + 1) if isinstance(step, int) else step for step in steps)
    if first["type"] == "missing" and isinstance(first["loc"][-1], str):
        return f"{place} is missing; add it"
    if cause := first.get("ctx", {}).get("error"):
        return f"{place}: {cause}" if place else str(cause)
    rule = first["msg"].replace("Input should", "it should").replace("Tuple should", "it should")
    return f"{place} is {reprlib.repr(first['input'])}; {rule}"


def _from_text(parse: Callable[[str], Parsed]) -> PlainValidator:
    def validate(value: object) -> Parsed:
        if not isinstance(value, str):
            raise InputError(f"{reprlib.repr(value)} is not text; write a name in quotes")
        return parse(value)

    return PlainValidator(validate)


def one_or_many(count: int) -> BeforeValidator:
    def validate(value: object) -> object:
        if not isinstance(value, list | tuple):
            return (value,) * max(count, 1)
        if len(value) != count and (count or not value):
            raise InputError(f"{reprlib.repr(value)} should be one number or {count or 'several'}")
        return value

    return BeforeValidator(validate)


def _padding(value: object) -> object:
    named = {"same": "same", "valid": (0, 0, 0, 0)}.get(str(value).lower())
    sides = tuple(value) if isinstance(value, list | tuple) else (value,) * 4
    sides = sides * 2 if len(sides) == 2 else sides
    if not named and (len(sides) != 4 or any(type(side) is not int or side < 0 for side in sides)):
        raise InputError(
            f'{reprlib.repr(value)} is not a number, [h, w], [top, left, bottom, right] or "same"'
        )
    return named or sides


def _ordered(ends: tuple[Parsed, Parsed]) -> tuple[Parsed, Parsed]:
    if ends[0] > ends[1]:  # type: ignore[operator]
        raise InputError(f"{list(ends)} is empty; write the lower end first")
    return ends


_AS_TEXT = PlainSerializer(str)
_AS_WRITTEN = PlainSerializer(lambda values: values[0] if len(values) == 1 else list(values))
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

Count = Annotated[StrictInt, Field(ge=1, le=limits.TENSOR_ELEMENTS)]
Pair = Annotated[tuple[Count, Count], one_or_many(2)]
Padding = Annotated[
    tuple[int, int, int, int] | Literal["same"],
    PlainValidator(_padding),
    PlainSerializer(lambda sides: sides),
]
Real = Annotated[float, Field(strict=True)]
Scale = Annotated[float, Field(strict=True, ge=2.0**-24, le=2.0**16)]
Ends = Annotated[tuple[StrictInt, StrictInt], AfterValidator(_ordered)]
RealEnds = Annotated[tuple[Real, Real], AfterValidator(_ordered)]
PerChannel = Annotated[tuple[Parsed, ...], one_or_many(0), _AS_WRITTEN]
TypeName = Annotated[NumberType, _from_text(NumberType.parse), _AS_TEXT]
RoundingName = Annotated[Rounding, _from_text(Rounding.parse), _AS_TEXT]
OverflowName = Annotated[Overflow, _from_text(Overflow.parse), _AS_TEXT]
ScalingName = Annotated[Scaling, AnyCase]
Axis = Annotated[Literal["channel", "height", "width"], AnyCase]
Activation = Annotated[Literal["relu", "leaky", "none"], AnyCase]
_Constant = Annotated[StrictInt, Field(gt=-1 << 64, lt=1 << 64)]


class _AddFields(Fields):
    add: _Constant
    add_negative: _Constant | None = None


def _rule(value: object) -> RoundingRule:
    if isinstance(value, str):
        return Rounding.parse(value)
    if not isinstance(value, dict):
        raise InputError(f'{reprlib.repr(value)} is not a mode; write "floor" or {{ add = 128 }}')
    fields = _AddFields.read(value)
    return AddThenShift(
        fields.add, fields.add if fields.add_negative is None else fields.add_negative
    )


RuleName = Annotated[
    RoundingRule,
    PlainValidator(_rule),
    PlainSerializer(lambda rule: str(rule) if isinstance(rule, Rounding) else asdict(rule)),
]
"""A rounding mode by name, or the constant that is added before the shift."""


class CastFields(Fields):
    type: TypeName | None = None
    rounding: RuleName = Rounding.HALF_UP
    overflow: OverflowName = Overflow.SATURATE

    def cast(self, default: NumberType) -> Cast:
        require_not_bipolar(self.type or default)
        return Cast(self.type or default, self.rounding, self.overflow)


def require_not_bipolar(type: NumberType) -> None:
    if type.is_bipolar:
        raise InputError("bipolar is a type for maps and weights only; use one such as s2 here")


def require_zero_point(values: Range, type: NumberType) -> None:
    if type.is_bipolar and values != (0, 0):
        raise InputError("a bipolar type has no zero point; drop zero_point")
    require_stored("zero_point", values, type)


def require_stored(what: str, values: Range, type: NumberType) -> None:
    """Refuse stored integers that the type cannot hold."""
    if not type.range.covers(values):
        shown = values.low if values.low == values.high else values
        raise InputError(f"{what} {shown} does not fit {type}, which stores {type.range}")


def require_channels(what: str, values: tuple[int, ...], channels: int) -> None:
    if len(values) not in (1, channels):
        raise InputError(f"{what} has {len(values)} values; give one, or {channels}: one a channel")

"""The vocabulary of the network file, and its errors in users' words."""

import reprlib
from collections.abc import Callable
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
from refmodel.errors import InputError, unknown_name
from refmodel.fixed import Cast, NumberType, Overflow, Range, Rounding, Scaling

Parsed = TypeVar("Parsed")


class Fields(BaseModel):
    """One table of the network file."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    ALTERNATIVES: ClassVar[tuple[tuple[str, ...], ...]] = ()
    """Groups of keys that exclude one another."""

    @classmethod
    def read(cls, table: object) -> Self:
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            raise InputError(_describe(error)) from None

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
        return table

    @classmethod
    def schema_at(cls, key: str) -> "type[Fields] | None":
        """The schema of the table under `key`, if that is a table."""
        annotation = cls.model_fields[key].annotation
        kinds = (annotation, *get_args(annotation))
        return next((k for k in kinds if isinstance(k, type) and issubclass(k, Fields)), None)

    def written(self) -> dict[str, Any]:
        """As TOML would hold it, with the defaults written out."""
        return self.model_dump(mode="json", exclude_none=True)


def _describe(error: ValidationError) -> str:
    first = error.errors()[0]
    place = ".".join(part for part in first["loc"] if isinstance(part, str))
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


def _one_or_many(count: int) -> BeforeValidator:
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
Pair = Annotated[tuple[Count, Count], _one_or_many(2)]
Padding = Annotated[
    tuple[int, int, int, int] | Literal["same"],
    PlainValidator(_padding),
    PlainSerializer(lambda sides: sides),
]
Real = Annotated[float, Field(strict=True)]
Scale = Annotated[float, Field(strict=True, ge=2.0**-24, le=2.0**16)]
Ends = Annotated[tuple[StrictInt, StrictInt], AfterValidator(_ordered)]
RealEnds = Annotated[tuple[Real, Real], AfterValidator(_ordered)]
PerChannel = Annotated[tuple[Parsed, ...], _one_or_many(0), _AS_WRITTEN]
TypeName = Annotated[NumberType, _from_text(NumberType.parse), _AS_TEXT]
RoundingName = Annotated[Rounding, _from_text(Rounding.parse), _AS_TEXT]
OverflowName = Annotated[Overflow, _from_text(Overflow.parse), _AS_TEXT]
ScalingName = Annotated[Scaling, AnyCase]
Activation = Annotated[Literal["relu", "none"], AnyCase]


class CastFields(Fields):
    type: TypeName | None = None
    rounding: RoundingName = Rounding.HALF_UP
    overflow: OverflowName = Overflow.SATURATE

    def cast(self, default: NumberType) -> Cast:
        return Cast(self.type or default, self.rounding, self.overflow)


def require_stored(what: str, values: Range, type: NumberType) -> None:
    """Refuse stored integers that the type cannot hold."""
    if not type.range.covers(values):
        shown = values.low if values.low == values.high else values
        raise InputError(f"{what} {shown} does not fit {type}, which stores {type.range}")


def require_channels(what: str, values: tuple[int, ...], channels: int) -> None:
    if len(values) not in (1, channels):
        raise InputError(f"{what} has {len(values)} values; give one, or {channels}: one a channel")

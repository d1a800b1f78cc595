"""`explain`: one output, step by step, by the literal model."""

from dataclasses import asdict, dataclass
from fractions import Fraction
from os import PathLike
from typing import Any

from refmodel.errors import CheckError, InputError
from refmodel.exact import Read, Step
from refmodel.layers.base import input_name
from refmodel.network.partials import SUFFIX
from refmodel.vectorset.opened import VectorSet, tensor_name


@dataclass(frozen=True)
class Operand:
    """A stored value, and where the set has it. Padding has no place."""

    tensor: str
    value: int
    index: tuple[int, ...] | None = None
    file: str | None = None
    word: int | None = None
    lane: int | None = None
    zero_point: int = 0
    """Taken off before the value is used."""


@dataclass(frozen=True)
class Explained:
    what: str
    tap: tuple[int, ...]
    """Channel, i and j, where the step belongs to one."""
    operands: tuple[Operand, ...]
    value: int | Fraction
    """In steps of 2**-fraction. It is a Fraction only just before a rounding."""
    fraction: int


@dataclass(frozen=True)
class Explanation:
    layer: str
    at: tuple[int, int, int, int]
    steps: list[Explained]
    output: Operand
    type: str
    real: str

    def as_json(self) -> dict[str, Any]:
        found = asdict(self)
        for step in found["steps"]:
            value = step["value"]
            step["value"] = int(value) if value.denominator == 1 else str(value)
        return found


def explain(
    vectors: VectorSet | str | PathLike[str],
    at: tuple[int, int, int, int],
    layer: str | None = None,
) -> Explanation:
    """`at` is the case, channel, row and column. The layer defaults to the set's last."""
    opened = VectorSet.of(vectors)
    network, first = opened.network, opened.manifest.first_case
    chosen = network[opened.result(layer).removesuffix(SUFFIX)] if layer else network.layers[-1]
    if sums := opened.partials.get(chosen.name + SUFFIX):
        chosen = sums.watched
    spans = (range(first, first + opened.cases), *map(range, chosen.output.shape))
    for name, number, span in zip(("case", "channel", "row", "column"), at, spans, strict=True):
        if number not in span:
            raise InputError(
                f"--at has {name} {number}, but {chosen.name}'s run from {span[0]} to {span[-1]}"
            )
    case, index = at[0] - first, at[1:]
    maps = {input_name(n): tensor_name(network, name) for n, name in enumerate(chosen.inputs)}

    batch = {name: opened.case(name, case)[None] for name in chosen.wiring.values()}
    zeros = {}
    if "weights" in chosen.tensors:  # elsewhere the steps themselves show the subtraction
        zeros["input"] = chosen.source.zero_point
    if of_weights := chosen.tensors.get("weight_zero_point"):
        zeros["weights"] = int(of_weights.values[at[1] % len(of_weights.values)])

    def operand(read: Read) -> Operand:
        tensor = maps.get(read.tensor, f"{chosen.name}.{read.tensor}")
        zero = zeros.get(read.tensor, 0)
        if read.at is None:
            return Operand(tensor, read.value, zero_point=zero)
        storage = opened.storage(tensor)
        word, lane = storage.address(*read.at)
        if read.tensor in (*maps, *chosen.per_case, "output"):
            word += case * storage.depth
        return Operand(tensor, read.value, read.at, opened.files[tensor], word, lane, zero)

    steps: list[Step] = list(chosen.literal_steps(batch, 0, index))
    value, golden = int(steps[-1].value), opened.case(chosen.name, case).item(index)
    if value != golden:
        raise CheckError(
            f"the literal model gives {value}, but the set has {golden}; run `refmodel verify`"
        )
    explained = [
        Explained(s.what, s.tap, tuple(map(operand, s.reads)), s.value, s.fraction) for s in steps
    ]
    return Explanation(
        chosen.name,
        at,
        explained,
        operand(Read("output", index, value)),
        str(chosen.output).partition(" ")[2],
        chosen.output.real(value),
    )

import re
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import click

from refmodel.cli import options, output
from refmodel.errors import InputError

if TYPE_CHECKING:
    from refmodel.vectorset.explain import Explained, Operand


@click.command("explain", epilog="Example: refmodel explain vectors/lenet5-conv1 --at 0,2,10,11")
@options.vector_set
@click.option("--layer", help="Default: the set's last.")
@click.option("--at", required=True, metavar="CASE,C,H,W", help="Case, channel, row and column.")
@options.as_json
def command(vectors: Path, layer: str | None, at: str, as_json: bool) -> None:
    """Print one output step by step, in loop order."""
    from refmodel.vectorset.explain import explain

    numbers = re.fullmatch(",".join([r"\s*(-?[0-9]{1,18})\s*"] * 4), at)
    if not numbers:
        raise InputError(f"--at is {at!r}; give case, channel, row and column, such as 0,2,10,11")
    case, channel, row, column = map(int, numbers.groups())
    result = explain(vectors, (case, channel, row, column), layer)
    if as_json:
        output.print_json(result.as_json())
        return
    click.echo(f"{result.layer}, case {case}, channel {channel}, row {row}, column {column}")
    click.echo(
        "Values count steps of their point. @ is the word in the file, from 0, and .n its lane.\n"
    )
    output.print_table(
        [
            ("step", "channel,i,j", "operands", "result", "point", "partial sum"),
            *_rows(result.steps),
        ]
    )
    click.echo(f"\nOutput: {_operand(result.output)}, which is {result.real} in {result.type}")


def _rows(steps: "list[Explained]") -> list[list[str]]:
    """A product and the sum that takes it share a row."""
    from refmodel.layers.loops import END_OF_PASS

    rows: list[list[str]] = []
    for step in steps:
        if step.what == "accumulate" and rows and not rows[-1][-1]:
            rows[-1][-1] = _number(step.value)
            continue
        operands = "  x  ".join if step.what == "multiply" else ", ".join
        is_sum = step.what.startswith(("accumulate", END_OF_PASS)) or (
            step.what == "add bias" and not any(r[0].startswith(("align", "times")) for r in rows)
        )
        value = _number(step.value)
        place = [step.what, ",".join(map(str, step.tap)), operands(map(_operand, step.operands))]
        rows.append([*place, "" if is_sum else value, f"f{step.fraction}", value if is_sum else ""])
    return rows


def _operand(operand: "Operand") -> str:
    zero = f" less {operand.zero_point}" if operand.zero_point else ""
    if operand.index is None:
        return f"padding = {operand.value}{zero}"
    place = f"@{operand.word}.{operand.lane}" if operand.lane else f"@{operand.word}"
    return f"{operand.tensor}[{','.join(map(str, operand.index))}] {place} = {operand.value}{zero}"


def _number(value: int | Fraction) -> str:
    """In decimal, with an ellipsis where digits are left out."""
    if value.denominator == 1:
        return str(value)
    whole, part = divmod(abs(value.numerator) * 10**12 // value.denominator, 10**12)
    digits = f"{part:012}"
    digits = digits.rstrip("0") if 10**12 % value.denominator == 0 else f"{digits}..."
    return f"{'-' if value < 0 else ''}{whole}.{digits}"

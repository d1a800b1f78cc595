from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from refmodel.cli import options, output

if TYPE_CHECKING:
    from refmodel.faults.grading import Qualification
    from refmodel.faults.records import Record

_SHOWN_OF_A_KIND = 3


@click.command("qualify", epilog="Example: refmodel qualify vectors/lenet5-conv1")
@options.vector_set
@click.option("--all", "everything", is_flag=True, help="List every fault that is not caught.")
@options.as_json
def command(vectors: Path, everything: bool, as_json: bool) -> None:
    """Which hardware faults a set would catch, and which it would miss."""
    from refmodel.vectorset.qualify import qualify

    with output.progress_bar("grading") as progress:
        result = qualify(vectors, progress=progress)
    if as_json:
        output.print_json(result.as_json())
    else:
        _print(result, everything)
    raise SystemExit(1 if result.missed else 0)


def _print(result: "Qualification", everything: bool) -> None:
    output.print_table(result.count_rows)
    click.echo()
    output.print_table(result.coverage_rows)
    title = "Equivalent: proved unable to change any output, for any input and any weights"
    _print_records(title, result.equivalent, everything)
    _print_records("Dormant: hidden by this set's own weights or fill", result.dormant, everything)
    _print_records("Missed", result.missed, everything)
    click.echo()
    if result.dormant:
        click.echo(
            "If the design loads its weights, generate with --per-case and --fill noise "
            "to show the dormant faults."
        )
    if result.missed and len({point.layer for point in result.coverage}) > 1:
        click.echo(
            "Later layers hide faults. A set for each single layer (--layer) catches the most."
        )
    click.echo(result.verdict)


def _print_records(title: str, records: "list[Record]", everything: bool) -> None:
    if records:
        click.echo(f"\n{title}")
    for _, group in groupby(records, key=lambda record: (record["layer"], record["fault"])):
        members = list(group)
        shown = members if everything else members[:_SHOWN_OF_A_KIND]
        for record in shown:
            click.echo(f"  {record['text']}: {record['reason']}")
        if len(members) > len(shown):
            click.echo(
                f"    and {len(members) - len(shown):,} more of this kind (--all lists them)"
            )

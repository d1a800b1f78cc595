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
    """Which hardware faults a set would catch, and which it would miss.

    SET may be a folder that `gen-vectors --each-layer` wrote.
    """
    from refmodel.vectorset.qualify import qualify

    with output.progress_bar("grading") as progress:
        result = qualify(vectors, progress=progress)
    if as_json:
        output.print_json(result.as_json())
    else:
        _print(result, everything)
    raise SystemExit(1 if result.missed else 0)


def _print(result: "Qualification", everything: bool) -> None:
    from refmodel.faults.grading.qualification import VERDICTS
    from refmodel.vectorset.qualify import LayerQualifications

    output.print_table(result.count_rows)
    click.echo()
    is_one_set = not isinstance(result, LayerQualifications)
    if isinstance(result, LayerQualifications):
        rows = [(layer, *counts.values()) for layer, counts in result.counts.items()]
        totals = ("total", *(len(getattr(result, verdict)) for verdict in VERDICTS))
        output.print_table([("layer", *VERDICTS), *rows, totals])
    else:
        output.print_table(result.coverage_rows)
    if is_one_set or everything:
        title = "Equivalent: proved unable to change any output, for any input and any weights"
        _print_records(title, result.equivalent, everything)
        title = "Dormant: hidden by this set's own weights or fill"
        _print_records(title, result.dormant, everything)
    _print_records("Missed", result.missed, everything)
    click.echo()
    if result.dormant:
        click.echo(
            "If the design loads its weights, generate with --per-case and --fill noise "
            "to show the dormant faults."
        )
    if is_one_set and result.missed and len({point.layer for point in result.coverage}) > 1:
        click.echo("Later layers hide faults. A set for each (--each-layer) catches the most.")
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

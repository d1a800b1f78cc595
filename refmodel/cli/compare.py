from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from refmodel import sealed
from refmodel.cli import options, output
from refmodel.errors import RefmodelError

if TYPE_CHECKING:
    from refmodel.compare import Comparisons


@click.command(
    "compare", epilog="Example: refmodel compare vectors/lenet5-conv1 dump.txt --format dec"
)
@options.vector_set
@click.argument("dump", type=options.PATH)
@options.dump_reading
@options.waveform_checks
@click.option("--junit", type=options.PATH, metavar="FILE", help="Also write JUnit XML.")
@click.option("--diagnose/--no-diagnose", default=True, help="Look for the cause of a mismatch.")
@options.force
@options.as_json
def command(
    vectors: Path,
    dump: Path,
    junit: Path | None,
    gtkw: Path | None,
    force: bool,
    as_json: bool,
    **rest: Any,
) -> None:
    """Compare a simulation dump, or a folder of them, and name the cause of a mismatch."""
    from refmodel.compare import compare_dump, write_gtkw
    from refmodel.compare.junit import write_junit

    if junit:
        sealed.JUNIT.require_room(junit, force)
    if gtkw:
        sealed.GTKWAVE.require_room(gtkw, force)
    try:
        results = compare_dump(vectors, dump, **rest)
        if gtkw:
            write_gtkw(results, gtkw, force)
    except (RefmodelError, OSError) as error:
        if junit:
            write_junit(error, vectors.name, junit, force)
        raise
    if junit:  # before anything is printed, since stdout may be closed
        write_junit(results, vectors.name, junit, force)
    if as_json:
        output.print_json(results.as_json())
    else:
        _print(results, vectors)
    if results.deciding.is_own_file:
        output.warn(f"{dump} is the set's own golden file, so this says nothing about a design")
    raise SystemExit(0 if results.match else 1)


def _print(results: "Comparisons", vectors: Path) -> None:
    from refmodel.compare import words

    for result in results.layers:
        click.echo(words.verdict(result))
    for line in words.summary(results):
        click.echo(line)
    wrong = results.first_wrong
    if wrong is None:
        return
    if wrong.length_problem:
        click.echo(wrong.length_problem)
    if wrong.first:
        click.echo(f"\n{wrong.dump}, read as {wrong.storage.format}:")
        output.print_table(words.difference_rows(wrong), "  ")
        click.echo(f"\nPattern: {words.pattern(wrong)}.")
        for line in words.diagnosis(wrong):
            click.echo(line)
        at = "{0.case},{0.channel},{0.height},{0.width}".format(wrong.first[0])
        where = (
            f"{output.quoted(vectors)} --layer {wrong.layer.removesuffix('.accumulator')} --at {at}"
        )
        click.echo(f"Step by step: refmodel explain {where}")

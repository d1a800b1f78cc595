from pathlib import Path
from typing import Any

import click

from refmodel import sealed
from refmodel.cli import options


@click.command(
    "report", epilog="Example: refmodel report vectors/lenet5-conv1 dump.hex --out conv1.html"
)
@options.vector_set
@click.argument("dump", type=options.PATH, required=False)
@click.option("--out", type=options.PATH, metavar="FILE", required=True, help="The HTML file.")
@click.option(
    "--case", type=options.NATURAL, help="The case to picture. Default: the first wrong one."
)
@click.option("--qualify/--no-qualify", "qualification", default=True, help="Grade the vectors.")
@options.dump_reading
@options.waveform_checks
@options.force
def command(vectors: Path, dump: Path | None, out: Path, gtkw: Path | None, **rest: Any) -> None:
    """Write one HTML page about a set and, with a dump, where that goes wrong.

    The exit status is 1 if the dump does not match.
    """
    from refmodel.compare import words, write_gtkw
    from refmodel.report import write_report

    if gtkw:
        if dump is None:
            raise click.UsageError("--gtkw marks the errors in a waveform; give one as DUMP")
        sealed.GTKWAVE.require_room(gtkw, rest["force"])
    results = write_report(vectors, out, dump, **rest)
    click.echo(f"Wrote {out}")
    if results is not None:
        if gtkw:
            write_gtkw(results, gtkw, rest["force"])
        for line in (words.verdict(results.deciding), *words.summary(results)):
            click.echo(line)
        raise SystemExit(0 if results.match else 1)

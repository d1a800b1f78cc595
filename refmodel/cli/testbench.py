from pathlib import Path

import click

from refmodel.cli import options, output


@click.command(
    "testbench", epilog="Example: refmodel testbench vectors/lenet5-conv1 --lang sv --out tb"
)
@options.vector_set
@click.option(
    "--lang",
    type=click.Choice(["sv", "vhdl", "cocotb"], case_sensitive=False),
    default="sv",
    show_default=True,
    help="The testbench's language.",
)
@click.option("--out", type=options.PATH, required=True, metavar="DIR", help="Where to write it.")
@options.layers("One layer, or a fused run FIRST:LAST. Default: all.")
@options.force
def command(vectors: Path, lang: str, out: Path, layer: str | None, force: bool) -> None:
    """Write a self-checking testbench, an example design and a Makefile."""
    from refmodel.testbench import write_testbench

    written = write_testbench(vectors, lang, out, layer=layer, force=force)
    click.echo(f"Wrote {out}: a testbench for {', '.join(written.layers)}")
    click.echo(f"  {', '.join(written.files)}")
    if len(written.inputs) > 1:
        ports = ", ".join(f"{prefix}_*" for prefix in written.inputs)
        click.echo(f"It drives {len(written.inputs)} inputs, on the ports {ports}.")
    if written.no_example:
        click.echo("There is no example design:")
        for reason in written.no_example:
            click.echo(f"  {reason}")
    design = " DESIGN=YOUR_FILES" if written.no_example else ""
    click.echo(f"Next: make -C {output.quoted(out)} SIM={written.simulators[0]}{design}")

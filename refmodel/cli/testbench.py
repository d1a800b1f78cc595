from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from refmodel.cli import options, output

if TYPE_CHECKING:
    from refmodel.testbench import Testbench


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
@click.option(
    "--stream",
    multiple=True,
    metavar="TENSOR,...",
    help="What one port carries in each case, such as weights,bias,input. Repeat for more ports.",
)
@click.option(
    "--stream-bits", type=options.POSITIVE, help="The input ports' width. Default: the widest word."
)
@click.option(
    "--per-channel", is_flag=True, help="Stream a shared multiplier or shift once for each channel."
)
@click.option("--axis", is_flag=True, help="Use AXI-Stream's names and rules.")
@click.option("--last/--no-last", default=None, help="Mark each packet's end. Default: --axis.")
@click.option("--keep/--no-keep", default=None, help="Mark the bytes in use. Default: --axis.")
@click.option(
    "--backpressure",
    type=click.Choice(["both", "input", "none"], case_sensitive=False),
    default="both",
    show_default=True,
    help="Which sides of the design have a ready.",
)
@click.option("--reset-between", is_flag=True, help="Reset the design between cases.")
@options.force
@options.as_json
def command(vectors: Path, lang: str, out: Path, as_json: bool, **rest: Any) -> None:
    """Write a self-checking testbench, an example design and a Makefile."""
    from refmodel.testbench import write_testbench

    written = write_testbench(vectors, lang, out, **rest)
    if as_json:
        dumps = {layer: str(path) for layer, path in written.dumps.items()}
        output.print_json(asdict(written) | {"folder": str(out), "dumps": dumps})
    else:
        _print(written)


def _print(written: "Testbench") -> None:
    click.echo(f"Wrote {written.folder}: a testbench for {', '.join(written.layers)}")
    click.echo(f"  {', '.join(written.files)}")
    if written.no_example:
        click.echo("There is no example design:")
        for reason in written.no_example:
            click.echo(f"  {reason}")
    click.echo("Give your design a wrapper named dut, with these ports:")
    for port in written.ports:
        tensors = written.streams.get(port.split()[-1])
        click.echo(f"  {port}: {', then '.join(tensors)}" if tensors else f"  {port}")
    make = f"make -C {output.quoted(written.folder)} SIM={written.simulators[0]}"
    click.echo(f"Next: {make} DESIGN=YOUR_FILES")
    if not written.no_example:
        click.echo(f"  or, for the example design: {make}")

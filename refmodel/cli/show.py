from typing import TYPE_CHECKING

import click

from refmodel.cli import options, output

if TYPE_CHECKING:
    from refmodel.network import Network


@click.command("show", epilog="Example: refmodel show --set conv1.accumulator.bits=16")
@options.network
@options.layers("One layer, or a fused run FIRST:LAST. Default: all.")
@options.as_json
def command(network: "Network", layer: str | None, as_json: bool) -> None:
    """Print a network as resolved, with safe accumulator widths."""
    from refmodel.network.summary import accumulator_rows, layer_rows, show

    network = network.part(layer)
    summary = show(network)
    if as_json:
        output.print_json(summary)
        return
    click.echo(f"{summary['name']}: {summary['macs']:,} MACs a case\n")
    output.print_table(layer_rows(summary))
    if len(rows := accumulator_rows(summary)) > 1:
        click.echo("\nAccumulators. One of the safe width, signed, can never overflow.")
        output.print_table(rows)

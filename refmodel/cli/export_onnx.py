from pathlib import Path
from typing import TYPE_CHECKING

import click

from refmodel.cli import options

if TYPE_CHECKING:
    from refmodel.network import Network


@click.command("export-onnx", epilog="Example: refmodel export-onnx --out lenet5.onnx")
@options.network
@options.layers("One layer, or a fused run FIRST:LAST. Default: all.")
@click.option("--out", type=options.PATH, metavar="FILE", required=True, help="The .onnx file.")
@options.force
def command(network: "Network", layer: str | None, out: Path, force: bool) -> None:
    """Write the bit-exact ONNX graph, with one output for each layer."""
    from refmodel.export.onnx import export_onnx

    network = network.part(layer)
    export_onnx(network, out, force=force)
    outputs = ", ".join(layer.name for layer in network.layers)
    click.echo(f"Wrote {out}: int64 stored integers, from {', '.join(network.inputs)} to {outputs}")

from typing import TYPE_CHECKING, Any

import click

from refmodel.cli import options, output

if TYPE_CHECKING:
    from refmodel.network import Network


@click.command("show", epilog="Example: refmodel show --set conv1.accumulator.bits=16")
@options.network
@click.option("--layer", metavar="NAME|FIRST:LAST", help="One layer, or a run. Default: all.")
@options.as_json
def command(network: "Network", layer: str | None, as_json: bool) -> None:
    """Print a network as resolved, with its safe accumulator widths."""
    from refmodel.network.summary import show

    network = network.part(layer)
    summary = show(network)
    if as_json:
        output.print_json(summary)
        return
    click.echo(f"{summary['name']}: {summary['macs']:,} MACs a case\n")
    header = ("layer", "op", "shape", "type", "weights", "bias", "output stage", "MACs")
    inputs = [(name, "", *_map(spec), "", "", "", "") for name, spec in summary["inputs"].items()]
    output.print_table([header, *inputs, *map(_layer_row, summary["layers"])])
    if rows := [_sum_row(each) for each in summary["layers"] if each["accumulator"]]:
        click.echo("\nAccumulators. One of the safe width, signed, can never overflow.")
        names = ("layer", "modelled as", "safe bits", "for any weights", "can loop order matter?")
        output.print_table([names, *rows])


def _map(spec: dict[str, Any]) -> tuple[str, str]:
    zero = f" zero {spec['zero_point']}" if spec["zero_point"] else ""
    return "x".join(map(str, spec["shape"])), spec["type"] + zero


def _layer_row(layer: dict[str, Any]) -> tuple[object, ...]:
    reads = " + ".join(layer["inputs"]) if len(layer["inputs"]) > 1 else ""
    stage = [layer["scaling"] and f"scaled {layer['scaling']}", layer["rounding"]]
    stage += [layer["activation"] != "none" and layer["activation"], layer["overflow"]]
    return (
        layer["name"],
        f"{layer['op']} {layer['geometry']}{reads}",
        *_map(layer),
        *(layer["tensors"].get(name, {}).get("type", "") for name in ("weights", "bias")),
        ", ".join(filter(None, stage)),
        layer["macs"] or "",
    )


def _sum_row(layer: dict[str, Any]) -> tuple[object, ...]:
    sums = layer["accumulator"]
    model = sums["cast"] or f"exact, {sums['fraction']} fraction bits"
    return (
        layer["name"],
        model + (f"; products {sums['product']}" if sums["product"] else ""),
        sums["safe_bits"],
        sums["safe_bits_any_weights"],
        f"{'yes' if sums['order_matters'] else 'no'}: {sums['order_reason']}",
    )
